//! Shared locks on a file that can be taken, and asked about, without ever waiting.
//!
//! They belong to the open file, as an `flock` does, and so end with the process however it ends.

use std::fs::File;
use std::io;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

/// It lasts until the file is closed.
pub fn lock_shared(file: &File) -> io::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_RDLCK)))?;
    Ok(())
}

/// Whether the file is locked through any other descriptor than this one.
pub fn is_locked_elsewhere(file: &File) -> io::Result<bool> {
    // Any lock would be in the way of an exclusive one.
    let mut lock = whole_file(libc::F_WRLCK);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    Ok(libc::c_int::from(lock.l_type) != libc::F_UNLCK)
}

fn whole_file(kind: libc::c_int) -> libc::flock {
    libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}
