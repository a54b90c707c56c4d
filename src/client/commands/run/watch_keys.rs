//! Reads the keys of a watch from the terminal. They are Rush's.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr};
use nix::unistd::read;

use crate::client::job_control::is_in_foreground;
use crate::protocol::WatchCommand;

pub const KEYS_HELP: &str = "keys: q quit, w pause, b build, a abort, i invalidate, x end IPC workers, v verbose, d explain, \
                             + and - parallelism";

const BACKGROUND_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub enum Key {
    Quit,
    Command(WatchCommand),
}

/// While it lives, the terminal passes each key on at once, and does not show it. Ctrl+C and Ctrl+Z work as ever.
pub struct WatchKeys {
    /// `None` until this job has been in the foreground.
    original_settings: Option<Termios>,
    /// SIGCONT, after which the shell may have changed the settings, or have kept the terminal.
    continued: SignalFd,
    /// As [`Self::take_terminal`] last found it. A fresh look could find the foreground with the shell's settings still in place.
    has_terminal: bool,
    has_hung_up: bool,
}

impl WatchKeys {
    /// `None` if stdin is no terminal.
    pub fn start() -> Option<Self> {
        if !io::stdin().is_terminal() {
            return None;
        }
        let signals = SigSet::from(Signal::SIGCONT);
        let continued = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).ok()?;
        signals.thread_block().ok()?;
        let mut keys = Self {
            original_settings: None,
            continued,
            has_terminal: false,
            has_hung_up: false,
        };
        keys.take_terminal();
        Some(keys)
    }

    /// Readable when [`Self::take_terminal`] is due.
    pub fn continue_descriptor(&self) -> BorrowedFd<'_> {
        self.continued.as_fd()
    }

    pub fn take_terminal(&mut self) {
        let _ = self.continued.read_signal();
        self.has_terminal = is_in_foreground(io::stdin());
        if self.can_read()
            && let Ok(mut settings) = tcgetattr(io::stdin())
        {
            self.original_settings.get_or_insert(settings.clone());
            settings.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO);
            settings.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
            let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &settings);
        }
    }

    pub fn can_read(&self) -> bool {
        !self.has_hung_up && self.has_terminal
    }

    /// When to try [`Self::take_terminal`] again. A shell sends no signal to a running job that it brings to the foreground.
    pub fn deadline(&self) -> Option<Instant> {
        let is_in_background = !self.has_hung_up && !self.has_terminal;
        is_in_background.then(|| Instant::now() + BACKGROUND_POLL_INTERVAL)
    }

    /// For when stdin is readable.
    pub fn read(&mut self) -> Vec<Key> {
        self.take_terminal();
        if !self.can_read() {
            return Vec::new();
        }
        let mut bytes = [0; 64];
        match read(io::stdin(), &mut bytes) {
            Err(Errno::EAGAIN | Errno::EINTR) => Vec::new(),
            Ok(0) | Err(_) => {
                self.has_hung_up = true;
                Vec::new()
            }
            // The sequence of an arrow or a function key has letters in it.
            Ok(count) => bytes[..count]
                .iter()
                .take_while(|&&byte| byte != 0x1b)
                .filter_map(key_of)
                .collect(),
        }
    }
}

impl Drop for WatchKeys {
    fn drop(&mut self) {
        if is_in_foreground(io::stdin())
            && let Some(settings) = &self.original_settings
        {
            let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, settings);
        }
        let _ = SigSet::from(Signal::SIGCONT).thread_unblock();
    }
}

fn key_of(byte: &u8) -> Option<Key> {
    Some(Key::Command(match byte {
        b'q' => return Some(Key::Quit),
        b'a' => WatchCommand::AbortPass,
        b'b' => WatchCommand::Build,
        b'd' => WatchCommand::ToggleExplain,
        b'i' => WatchCommand::Invalidate,
        b'v' => WatchCommand::ToggleVerbose,
        b'w' => WatchCommand::TogglePause,
        b'x' => WatchCommand::EndIpcWorkers,
        b'+' | b'=' => WatchCommand::RaiseParallelism,
        b'-' => WatchCommand::LowerParallelism,
        _ => return None,
    }))
}
