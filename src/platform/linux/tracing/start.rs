//! The calls by which a process gets itself a tracer, and then becomes another program.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::path::Path;

use nix::errno::Errno;
use nix::libc::{self, c_ulong};
use nix::sys::signal::SigSet;
use nix::unistd;

use super::super::process_table::{read_proc_file, status_field};
use crate::base::{Context, Result, bail};

/// Finds the obstacles that can be known without trying.
pub fn check_traceable() -> Result<()> {
    if !super::IS_SUPPORTED {
        bail!("only x86-64 processors are supported");
    }
    let status = read_proc_file(Path::new("/proc/self/status")).context(|| "/proc cannot be read")?;
    if status_field(&status, "Pid") != Some(&std::process::id().to_string()) {
        bail!("/proc belongs to another PID namespace");
    }
    if status_field(&status, "TracerPid") != Some("0") {
        bail!("rushd is itself being traced");
    }
    Ok(())
}

/// Like `fork`, but the new process is a child of our parent. It gets `None`, and this one gets its pid.
///
/// This process must have only one thread.
pub fn fork_sibling() -> io::Result<Option<u32>> {
    let flags = (libc::CLONE_PARENT | libc::SIGCHLD) as c_ulong;
    // SAFETY: With no new stack, the call returns twice as `fork` does, and no memory is shared. With one thread,
    // no lock is held that the copy could wait for.
    let pid = Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize) })?;
    if pid == 0 { Ok(None) } else { Ok(Some(pid as u32)) }
}

/// As std's `Stdio::null` does for a child.
pub fn empty_stdin() -> io::Result<()> {
    Ok(unistd::dup2_stdin(File::open("/dev/null")?)?)
}

/// Leaves the session, the output pipes and the working folder. Only SIGKILL can end this process afterwards.
pub fn detach(name: &CStr) -> io::Result<()> {
    SigSet::all().thread_block()?;
    unistd::setsid()?;
    let null = File::options().write(true).open("/dev/null")?;
    unistd::dup2_stdout(&null)?;
    unistd::dup2_stderr(&null)?;
    nix::sys::prctl::set_name(name)?;
    std::env::set_current_dir("/")
}

/// The Yama security module lets only ancestors trace a process, unless it names another.
pub fn allow_tracer(pid: u32) {
    // SAFETY: The call takes integers and touches no memory. It fails where there is no Yama.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, c_ulong::from(pid), 0_usize, 0_usize, 0_usize) };
}

/// std's `exec` would hand a file of an unknown format to a shell, which its `spawn` does not.
pub fn execute(program: &CStr, arguments: &[CString], variables: &[CString]) -> io::Result<Infallible> {
    // SAFETY: The default action runs no code of ours. std has made this process ignore the signal.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    Ok(unistd::execve(program, arguments, variables)?)
}
