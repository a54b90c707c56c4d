//! System calls about descriptors that std and nix lack.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::fstat;

/// How many bytes wait in a pipe.
pub fn unread_bytes(pipe: BorrowedFd<'_>) -> io::Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: FIONREAD writes one `int`, and `count` is one.
    Errno::result(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut count) })?;
    Ok(count as usize)
}

/// The width of the terminal behind `stream`, if it is one.
pub fn terminal_columns(stream: BorrowedFd<'_>) -> Option<u16> {
    let (_rows, columns) = terminal_size(stream)?;
    Some(columns)
}

/// Its rows, and its columns, of which there is at least one.
pub fn terminal_size(stream: BorrowedFd<'_>) -> Option<(u16, u16)> {
    let mut size = libc::winsize {
        ws_row: 0,
        ws_col: 0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: TIOCGWINSZ writes one `winsize`, and `size` is one.
    let result = unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) };
    if result != 0 || size.ws_col == 0 {
        return None;
    }
    Some((size.ws_row, size.ws_col))
}

/// Node does the same, so the hard limit is the one that scripts have under native Rush.
pub fn raise_open_file_limit() -> io::Result<()> {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?)
}

/// Whether two descriptors lead to one file or pipe, as after `2>&1`.
pub fn is_same_file(left: BorrowedFd<'_>, right: BorrowedFd<'_>) -> bool {
    match (fstat(left), fstat(right)) {
        (Ok(left), Ok(right)) => left.st_dev == right.st_dev && left.st_ino == right.st_ino,
        _ => false,
    }
}

/// An empty file whose content reaches no file system.
pub fn create_memory_file() -> io::Result<File> {
    Ok(memfd_create("rushd", MFdFlags::MFD_CLOEXEC)?.into())
}

/// A short path at which this process finds what `descriptor` has open, whatever becomes of its real path.
pub fn path_for_this_process(descriptor: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

/// The same for the user's other processes. It works for as long as this process keeps the descriptor open.
pub fn path_for_other_processes(descriptor: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), descriptor.as_raw_fd()).into()
}

/// Closes all but the standard streams. It must run first in a process, before anything opens a descriptor.
pub fn close_inherited() -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?;
    let open: Vec<i32> = entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: No value in this process owns an inherited descriptor. The listing's own is closed already.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}
