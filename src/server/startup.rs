//! The entry point of `rushd`: sets the process up, binds the workspace's socket, and starts the event loop.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::client_check::ClientCheck;
use super::event_loop::Server;
use super::listener::Listener;
use super::options::{DaemonMode, DaemonOptions};
use super::{init, logging};
use crate::base::{Context, Environment, Result, Umask, bail, error, parse_seconds};
use crate::helpers::worker_main;
use crate::observer::launcher_main;
use crate::platform;
use crate::protocol::Endpoint;
use crate::workspace::{find_root, missing_root};

const IDLE_TIMEOUT_VARIABLE: &str = "RUSHD_IDLE_TIMEOUT_SECONDS";

/// Returns the exit code.
pub fn main() -> Result<u8> {
    let options = DaemonOptions::of_this_process().map_err(|error| error!("{error}. See rushd --help."))?;
    match options.mode {
        DaemonMode::Print(text) => io::stdout().write_all(text.as_bytes()).context(|| "cannot print")?,
        DaemonMode::Worker => {
            platform::process::survive_file_size_limit();
            worker_main()?;
        }
        DaemonMode::Observe => launcher_main()?,
        DaemonMode::Foreground if std::process::id() == 1 => {
            return init::run_daemon_as_child().context(|| "cannot run the daemon");
        }
        DaemonMode::Foreground | DaemonMode::Detached | DaemonMode::Private => serve(&options)?,
    }
    Ok(0)
}

fn serve(options: &DaemonOptions) -> Result<()> {
    reset_process(options.mode).context(|| "cannot set the daemon up")?;
    let folder = Path::new(".").join(&options.folder);
    let folder = folder.canonicalize().context(|| folder.display())?;
    std::env::set_current_dir("/").context(|| "cannot leave the working folder")?;
    let client_check = ClientCheck::of_this_process(options.mode).context(|| "cannot read /proc")?;
    if options.mode == DaemonMode::Private {
        return serve_one_client(folder, client_check).context(|| "the engine failed");
    }

    let root = find_root(&folder).ok_or_else(|| missing_root(&folder))?;
    let environment = Environment::of_this_process();
    let mut idle_timeout = options.idle_timeout;
    if let Some(text) = environment.non_empty(IDLE_TIMEOUT_VARIABLE) {
        idle_timeout.get_or_insert(parse_seconds(IDLE_TIMEOUT_VARIABLE, text)?);
    }

    let endpoint = Endpoint::new(Endpoint::runtime_folder(&environment), &root);
    let Some(bound) = endpoint.bind()? else {
        // Clients that start at the same time each launch a daemon, and one of those wins.
        if options.mode == DaemonMode::Detached {
            return Ok(());
        }
        bail!(
            "a daemon already serves {}; \"rushd-client daemon stop\" ends it",
            root.display()
        );
    };
    let log_file = if options.mode == DaemonMode::Detached {
        Some(endpoint.open_log(&bound)?)
    } else {
        None
    };
    let listener = Listener::new(endpoint, bound);
    serve_workspace(&root, listener, client_check, idle_timeout, log_file).context(|| "the daemon failed")
}

fn serve_one_client(folder: PathBuf, client_check: ClientCheck) -> io::Result<()> {
    let stream = io::stdin().as_fd().try_clone_to_owned()?.into();
    Server::private(folder, client_check, stream)?.run()
}

fn serve_workspace(
    root: &Path,
    listener: Listener,
    client_check: ClientCheck,
    idle_timeout: Option<Duration>,
    log_file: Option<File>,
) -> io::Result<()> {
    let server = Server::shared(root.to_owned(), client_check, listener, idle_timeout)?;
    if log_file.is_some() {
        // An empty line tells the client that this process stays. If the client has gone, it stays all the same.
        let _ = writeln!(io::stderr());
    }
    logging::start(log_file)?;
    let version = env!("CARGO_PKG_VERSION");
    log::info!("rushd {version} (pid {}) serves {}", std::process::id(), root.display());
    server.run()
}

/// Nothing of the process that started us may reach the scripts of others.
fn reset_process(mode: DaemonMode) -> io::Result<()> {
    if mode != DaemonMode::Foreground {
        nix::unistd::setsid()?;
    }
    // Started through the link to its own executable, it would be listed as `exe`.
    nix::sys::prctl::set_name(c"rushd")?;
    platform::umask::set_process_umask(Umask::DEFAULT);
    platform::descriptor::close_inherited()?;
    platform::process::reset_signals()?;
    platform::process::survive_file_size_limit();
    platform::descriptor::raise_open_file_limit()
}
