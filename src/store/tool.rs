//! Giving input to `tar` and `curl`, and reading their complaints.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::base::{Context, Result};

const MESSAGE_CHARACTERS_MAX: usize = 300;

/// A child's stdin that is all there before it starts, so that neither side can block. It never reaches a disk.
pub fn input(bytes: &[u8]) -> Result<File> {
    let attempt = || "cannot prepare a child's input";
    let file = File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC).context(attempt)?);
    file.write_all_at(bytes, 0).context(attempt)?;
    Ok(file)
}

pub fn first_line(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    text.trim_start().chars().take_while(|character| !character.is_control()).take(MESSAGE_CHARACTERS_MAX).collect()
}
