//! `rushd --observe`: gets itself a tracer and becomes the script, which so has the pid that the daemon has started.
//!
//! If anything fails, it exits before the script has run, and the daemon starts that unobserved.

use std::ffi::CString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;

use super::message::{Launch, ObserverMessage};
use super::tracer::tracer_main;
use crate::base::{Context, Result};
use crate::platform::tracing;

/// Its stdin is the daemon's socket. It returns only in the tracer, or after a failure.
pub fn launcher_main() -> Result<()> {
    let daemon = io::stdin().as_fd().try_clone_to_owned();
    let daemon = UnixStream::from(daemon.context(|| "there is no socket")?);
    if let Err(reason) = launch(&daemon) {
        ObserverMessage::Unavailable(reason.to_string()).send(&daemon);
    }
    Ok(())
}

fn launch(daemon: &UnixStream) -> Result<()> {
    let launch = receive(daemon).context(|| "the script cannot be read")?;
    tracing::check_traceable()?;
    tracing::empty_stdin().context(|| "stdin cannot be replaced")?;

    let launcher_pid = std::process::id();
    let (mut to_tracer, to_launcher) = UnixStream::pair().context(|| "a socket cannot be made")?;
    let Some(tracer_pid) = tracing::fork_sibling().context(|| "the tracer cannot be started")? else {
        drop(to_tracer);
        drop(launch);
        return tracer_main(launcher_pid, to_launcher, daemon);
    };
    drop(to_launcher);
    ObserverMessage::TracerStarted { pid: tracer_pid }.send(daemon);

    // One byte says that the tracer may attach, and one that it has.
    tracing::allow_tracer(tracer_pid);
    let attached = to_tracer.write_all(&[0]).and_then(|()| to_tracer.read_exact(&mut [0]));
    attached.context(|| "the tracer has ended at its start")?;

    tracing::install_filter().context(|| "seccomp filters are not allowed")?;
    execute(launch).context(|| "the script cannot be started")
}

fn receive(daemon: &UnixStream) -> io::Result<Launch> {
    let mut line = String::new();
    BufReader::new(daemon).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn execute(launch: Launch) -> io::Result<()> {
    let program = CString::new(launch.program.into_os_string().into_vec())?;
    let mut arguments = Vec::new();
    for argument in launch.arguments {
        arguments.push(CString::new(argument)?);
    }
    let mut variables = Vec::new();
    for (name, value) in &launch.environment.0 {
        variables.push(CString::new(format!("{name}={value}"))?);
    }
    match tracing::execute(&program, &arguments, &variables)? {}
}
