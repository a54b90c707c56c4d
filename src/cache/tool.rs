//! Gives input to `tar` and `curl`, and reads their error messages.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::base::{Context, Result};
use crate::platform::descriptor::create_memory_file;

const MESSAGE_CHARACTERS_MAX: usize = 300;

/// A stream for a child on which neither side can block, and whose content reaches no file system.
pub fn memory_file(bytes: &[u8]) -> Result<File> {
    let attempt = || "cannot create a file in memory";
    let file = create_memory_file().context(attempt)?;
    file.write_all_at(bytes, 0).context(attempt)?;
    Ok(file)
}

pub fn first_line(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    text.trim_start()
        .chars()
        .take_while(|character| !character.is_control())
        .take(MESSAGE_CHARACTERS_MAX)
        .collect()
}
