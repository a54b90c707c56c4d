//! Starting a daemon from this very executable.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::base::{Context, Environment, Result, bail, parse_seconds};
use crate::platform::this_process;
use crate::protocol::Endpoint;

/// Longer than a daemon that is leaving can take to end its children.
const START_TIME_MAX: Duration = Duration::from_secs(10);

pub fn connect_or_launch(endpoint: &Endpoint, root: &Path, environment: &Environment) -> Result<UnixStream> {
    let started = Instant::now();
    let mut pause = Duration::ZERO;
    loop {
        if let Some(stream) = endpoint.connect()? {
            return Ok(stream);
        }
        if started.elapsed() > START_TIME_MAX {
            let (socket, log) = (endpoint.socket_path(), endpoint.log_path());
            bail!(
                "another daemon owns {} but does not listen there; see {}",
                socket.display(),
                log.display()
            );
        }
        // Ours may lose to one that is about to listen, or to one that is about to exit.
        std::thread::sleep(pause);
        pause = (pause * 2).clamp(Duration::from_millis(5), Duration::from_millis(200));
        launch(root, environment)?;
    }
}

/// Returns once the new process listens or has given way to another.
fn launch(root: &Path, environment: &Environment) -> Result<()> {
    let attempt = || "cannot start the daemon";
    let mut command = daemon_command(root);
    command
        .arg("--detached")
        .env("RUSHD_RUNTIME_DIR", Endpoint::runtime_folder(environment));
    if let Some(text) = environment.non_empty("RUSHD_IDLE_TIMEOUT_SECONDS") {
        parse_seconds("RUSHD_IDLE_TIMEOUT_SECONDS", text)?;
        command.args(["--idle-timeout", text]);
    }
    command.envs(environment.get("RUSHD_LOG").map(|filter| ("RUSHD_LOG", filter)));
    // The daemon moves its stderr to its log once it listens, which closes this pipe.
    let mut daemon = command
        .stdin(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context(attempt)?;
    let mut said = Vec::new();
    daemon
        .stderr
        .take()
        .map(|mut pipe| pipe.read_to_end(&mut said))
        .transpose()
        .context(attempt)?;
    if said == b"\n" {
        return Ok(());
    }
    let status = daemon.wait().context(attempt)?;
    match String::from_utf8_lossy(&said).trim().trim_start_matches("rushd: ") {
        "" if status.success() => Ok(()),
        "" => bail!("{}: pid {} ended with {status}", attempt(), daemon.id()),
        complaint => bail!("{complaint}"),
    }
}

/// An engine that inherits this process's limits, listens nowhere, and ends when its one connection does.
pub fn private_engine(root: &Path) -> Result<(UnixStream, Child)> {
    let start = || {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = daemon_command(root);
        command.arg("--private").stdin(OwnedFd::from(theirs));
        std::io::Result::Ok((ours, command.spawn()?))
    };
    start().context(|| "cannot start the build engine")
}

fn daemon_command(root: &Path) -> Command {
    // Unlike its path, this is our own file even after an upgrade.
    let mut command = Command::new(this_process::executable());
    command
        .arg0("rushd")
        .arg("-C")
        .arg(root)
        .env_clear()
        .current_dir("/")
        .stdout(Stdio::null());
    command
}
