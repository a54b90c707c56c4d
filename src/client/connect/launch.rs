//! Connects to the workspace's daemon, and starts one from this executable if none listens.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::base::{Context, Environment, Result, bail, parse_seconds};
use crate::platform::this_process;
use crate::protocol::Endpoint;

/// Longer than a daemon that is stopping can take to end its children.
const START_TIME_MAX: Duration = Duration::from_secs(10);

const RETRY_DELAY_MIN: Duration = Duration::from_millis(5);
const RETRY_DELAY_MAX: Duration = Duration::from_millis(200);

/// What a new daemon writes to its stderr once it listens. It then moves its stderr to its log, which closes our pipe.
const LISTENING: &[u8] = b"\n";

const CANNOT_START: &str = "cannot start the daemon";

pub fn connect_or_launch(endpoint: &Endpoint, root: &Path, environment: &Environment) -> Result<UnixStream> {
    let started_at = Instant::now();
    let mut retry_delay = Duration::ZERO;
    loop {
        if let Some(socket) = endpoint.connect()? {
            return Ok(socket);
        }
        if started_at.elapsed() > START_TIME_MAX {
            bail!(
                "another daemon owns {} but does not listen there; see {}",
                endpoint.socket_path().display(),
                endpoint.log_path().display()
            );
        }

        // Ours may lose the socket to one that is about to listen, or to one that is about to exit.
        std::thread::sleep(retry_delay);
        retry_delay = (retry_delay * 2).clamp(RETRY_DELAY_MIN, RETRY_DELAY_MAX);
        launch_daemon(root, environment)?;
    }
}

/// Returns once the new process listens, or has exited because another daemon owns the socket.
fn launch_daemon(root: &Path, environment: &Environment) -> Result<()> {
    let mut command = detached_daemon_command(root, environment)?;
    let mut daemon = command.spawn().context(|| CANNOT_START)?;

    let mut stderr = Vec::new();
    if let Some(mut pipe) = daemon.stderr.take() {
        pipe.read_to_end(&mut stderr).context(|| CANNOT_START)?;
    }
    if stderr == LISTENING {
        return Ok(());
    }

    let status = daemon.wait().context(|| CANNOT_START)?;
    let stderr = String::from_utf8_lossy(&stderr);
    let error_message = stderr.trim().trim_start_matches("rushd: ");
    if !error_message.is_empty() {
        bail!("{error_message}");
    }
    if !status.success() {
        bail!("{CANNOT_START}: pid {} ended with {status}", daemon.id());
    }
    Ok(())
}

fn detached_daemon_command(root: &Path, environment: &Environment) -> Result<Command> {
    let mut command = daemon_command(root);
    command.arg("--detached").stdin(Stdio::null()).stderr(Stdio::piped());
    command.env("RUSHD_RUNTIME_DIR", Endpoint::runtime_folder(environment));

    if let Some(seconds) = environment.non_empty("RUSHD_IDLE_TIMEOUT_SECONDS") {
        // Checked here, where the error can name the variable.
        parse_seconds("RUSHD_IDLE_TIMEOUT_SECONDS", seconds)?;
        command.args(["--idle-timeout", seconds]);
    }
    if let Some(filter) = environment.get("RUSHD_LOG") {
        command.env("RUSHD_LOG", filter);
    }
    Ok(command)
}

/// A private daemon is a daemon that inherits this process's limits, listens nowhere, and ends with its one connection.
/// Messages to the user call it the build engine.
pub fn launch_private_daemon(root: &Path) -> io::Result<(UnixStream, Child)> {
    let (client_socket, daemon_socket) = UnixStream::pair()?;
    let mut command = daemon_command(root);
    command.arg("--private").stdin(OwnedFd::from(daemon_socket));
    let daemon = command.spawn()?;
    Ok((client_socket, daemon))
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
