//! Asks the kernel for a signal when something happens to a descriptor. nix has none of these `fcntl` commands.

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
/// remembers the group itself and not its number, so the signal cannot reach an unrelated process.
pub struct KillOnDaemonExit {
    reader: PipeReader,
    writer: PipeWriter,
}

impl KillOnDaemonExit {
    pub fn to_group(group: u32) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let pipe = Self { reader, writer };
        for end in pipe.ends() {
            // A negative owner is a process group.
            fcntl(end, libc::F_SETOWN, -(group as c_int))?;
            fcntl(end, F_SETSIG, libc::SIGKILL)?;
            fcntl(end, libc::F_SETFL, libc::O_ASYNC)?;
        }
        Ok(pipe)
    }

    /// Lets the group live on.
    pub fn release(self) {
        for end in self.ends() {
            let _ = fcntl(end, libc::F_SETFL, 0);
        }
    }

    fn ends(&self) -> [BorrowedFd<'_>; 2] {
        [self.reader.as_fd(), self.writer.as_fd()]
    }
}

/// Sends this process SIGIO whenever a name leaves `folder`, for as long as the descriptor is open.
pub fn signal_removals(folder: BorrowedFd<'_>) -> io::Result<()> {
    fcntl(folder, libc::F_NOTIFY, DN_DELETE | DN_MULTISHOT)
}

fn fcntl(descriptor: BorrowedFd<'_>, command: c_int, argument: c_int) -> io::Result<()> {
    // SAFETY: Each command of this file takes an integer and touches no memory.
    Errno::result(unsafe { libc::fcntl(descriptor.as_raw_fd(), command, argument) })?;
    Ok(())
}
