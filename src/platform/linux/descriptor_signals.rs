//! Signals that the kernel sends on behalf of a descriptor. nix has none of these `fcntl` commands.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc::{self, c_int};

// From <linux/fcntl.h>.
const F_SETSIG: c_int = 10;
const DN_DELETE: c_int = 0x8;
const DN_MULTISHOT: c_int = c_int::MIN;

/// Has the kernel kill a process group when this process dies, even of SIGKILL. So does dropping it.
///
/// It is a pipe that nobody else holds. Whichever end our death closes first, the other signals its owner. The kernel
/// remembers the group itself and not its number, so the signal cannot reach a stranger.
pub struct KillOnDaemonExit(PipeReader, PipeWriter);

impl KillOnDaemonExit {
    pub fn to_group(group: u32) -> io::Result<Self> {
        let lifeline = io::pipe().map(|(reader, writer)| Self(reader, writer))?;
        for end in lifeline.ends() {
            control(end, libc::F_SETOWN, -(group as c_int))?;
            control(end, F_SETSIG, libc::SIGKILL)?;
            control(end, libc::F_SETFL, libc::O_ASYNC)?;
        }
        Ok(lifeline)
    }

    /// Lets the group live on.
    pub fn release(self) {
        for end in self.ends() {
            let _ = control(end, libc::F_SETFL, 0);
        }
    }

    fn ends(&self) -> [BorrowedFd<'_>; 2] {
        [self.0.as_fd(), self.1.as_fd()]
    }
}

/// Sends this process SIGIO whenever a name leaves `folder`, for as long as the descriptor is open.
pub fn signal_removals(folder: BorrowedFd<'_>) -> io::Result<()> {
    control(folder, libc::F_NOTIFY, DN_DELETE | DN_MULTISHOT)
}

fn control(descriptor: BorrowedFd<'_>, command: c_int, argument: c_int) -> io::Result<()> {
    // SAFETY: Each command of this file takes an integer and touches no memory.
    Errno::result(unsafe { libc::fcntl(descriptor.as_raw_fd(), command, argument) })?;
    Ok(())
}
