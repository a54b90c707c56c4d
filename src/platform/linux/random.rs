//! Random values from the kernel.

use std::{fs, io};

/// A UUID of version 4, in its usual spelling.
pub fn uuid() -> io::Result<String> {
    let line = fs::read_to_string("/proc/sys/kernel/random/uuid")?;
    Ok(line.trim().to_owned())
}
