//! Tells whether the client's job has the terminal.

use std::os::fd::AsFd;

use nix::unistd::{getpgrp, tcgetpgrp};

/// A job in the background is stopped if it reads the terminal, or changes its settings.
pub fn is_in_foreground(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal) == Ok(getpgrp())
}
