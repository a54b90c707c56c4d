//! The paths that belong to the kernel, and their links, which lead elsewhere for each process.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::tracee::Tracee;
use crate::base::is_within;

/// Whether a resolved path is in `/proc`, `/sys` or `/dev`. `/dev/shm` holds ordinary files.
pub fn is_kernel_path(path: &Path) -> bool {
    let is_in = |folder| is_within(path, folder);
    is_in("/proc") || is_in("/sys") || (is_in("/dev") && !is_in("/dev/shm"))
}

/// Where `link` leads for that tracee. `None` for what has no path, such as a pipe or a file that was removed.
pub fn read_link_as(tracee: Tracee, link: &Path) -> io::Result<Option<PathBuf>> {
    if !is_within(link, "/proc") {
        return link.read_link().map(Some);
    }
    if link.as_os_str() == "/proc/self" || link.as_os_str() == "/proc/thread-self" {
        return Ok(Some(tracee.file("")));
    }

    let target = link.read_link()?;
    let is_removed = target.as_os_str().as_bytes().ends_with(b" (deleted)") && !is_same_file(link, &target);
    if target.is_relative() || is_removed {
        return Ok(None);
    }
    Ok(Some(target))
}

fn is_same_file(left: &Path, right: &Path) -> bool {
    match (left.metadata(), right.metadata()) {
        (Ok(left), Ok(right)) => left.dev() == right.dev() && left.ino() == right.ino(),
        _ => false,
    }
}
