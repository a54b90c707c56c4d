//! System calls about processes that std and nix lack, or get wrong for us.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::SigSet;

use crate::base::Exit;

/// A descriptor that becomes readable when the process exits. Old kernels and some sandboxes refuse it.
pub fn open_pidfd(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: The call takes two integers and touches no memory.
    let descriptor = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: The kernel has just made this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}

/// How a child ended, if it has. It stays unreaped, so its group's id cannot pass to a stranger.
///
/// nix's `waitid` fails on a child that a real-time signal killed.
pub fn peek_exit(pid: u32) -> io::Result<Option<Exit>> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `info` is valid for writes. All zeros is a valid `siginfo_t`, and `waitid` either leaves it so or
    // fills in the SIGCHLD fields, which are the ones read.
    unsafe {
        Errno::result(libc::waitid(
            libc::P_PID,
            pid,
            info.as_mut_ptr(),
            libc::WEXITED | libc::WNOHANG | libc::WNOWAIT,
        ))?;
        let info = info.assume_init();
        let exit = if info.si_code == libc::CLD_EXITED {
            Exit::Code
        } else {
            Exit::Signal
        };
        Ok((info.si_pid() != 0).then(|| exit(info.si_status())))
    }
}

/// Undoes the blocked and ignored signals that a parent passed on, which would otherwise reach every child.
pub fn reset_signals() -> io::Result<()> {
    // std ignores SIGPIPE for us and restores it in children.
    for signal in (1..=libc::SIGRTMAX()).filter(|&signal| signal != libc::SIGPIPE) {
        // SAFETY: The default action runs no code of ours. Signals that cannot be changed just fail.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}
