//! System calls about processes that std and nix lack, or get wrong for us.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::base::Exit;

/// A descriptor that becomes readable when a process exits. The process need not be our child.
pub struct ProcessExitWatch(OwnedFd);

impl ProcessExitWatch {
    /// Fails on old kernels and in some sandboxes, which refuse `pidfd_open`.
    pub fn open(pid: u32) -> io::Result<Self> {
        // SAFETY: The call takes two integers and touches no memory.
        let number = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
        // SAFETY: The kernel has just made this descriptor, so nothing else owns it.
        let descriptor = unsafe { OwnedFd::from_raw_fd(number as i32) };
        Ok(Self(descriptor))
    }
}

impl AsFd for ProcessExitWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// How a child ended, if it has. It stays unreaped, so its group's id cannot pass to another process.
///
/// nix's `waitid` fails on a child that a real-time signal killed.
pub fn peek_exit(pid: u32) -> io::Result<Option<Exit>> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: `info` is valid for writes. All zeros is a valid `siginfo_t`, and `waitid` either leaves it so or
    // fills in the SIGCHLD fields, which are the ones read.
    let (exited_pid, cause, status) = unsafe {
        Errno::result(libc::waitid(libc::P_PID, pid, info.as_mut_ptr(), flags))?;
        let info = info.assume_init();
        (info.si_pid(), info.si_code, info.si_status())
    };

    if exited_pid == 0 {
        Ok(None)
    } else if cause == libc::CLD_EXITED {
        Ok(Some(Exit::Code(status)))
    } else {
        Ok(Some(Exit::Signal(status)))
    }
}

/// Makes a write past `ulimit -f` fail instead of killing this process.
///
/// The signal is caught and not ignored, because children would inherit the ignoring.
pub fn survive_file_size_limit() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: The handler does nothing. The call fails only for a signal that cannot be caught.
    let _ = unsafe { sigaction(Signal::SIGXFSZ, &action) };
}

/// Gives the child this mask of blocked signals, in place of the one that we have when it starts.
pub fn set_signal_mask(command: &mut Command, mask: SigSet) {
    // SAFETY: The closure allocates nothing, and `pthread_sigmask` may be called between `fork` and `exec`.
    unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) };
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
