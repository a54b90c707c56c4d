//! The daemon: the turn, the endpoint and the connections. It performs what the engine decides.

mod blueprint;
mod build_request;
mod caller;
mod clients;
mod configuration;
mod dependency_check;
mod dispatcher;
mod ending;
mod estimate;
mod explain;
mod fleet;
mod init;
mod lineage;
mod lock;
mod logging;
mod node;
mod order;
mod origin;
mod parsed_build;
mod performance;
mod plain;
mod planner;
mod presence;
mod reading;
mod records;
mod report;
mod request;
mod restoring;
mod routing;
mod run;
mod run_output;
mod services;
mod session;
mod sourcing;
mod status;
mod storing;
mod suitability;
mod timeline;
mod turn;
mod verifier;
mod watch;
mod worker;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use lexopt::Arg::{Long, Short};

use self::presence::Presence;
use self::services::Services;
use self::suitability::Suitability;
use self::turn::Daemon;
use crate::base::{Context, Environment, Result, bail, error, parse_seconds};
use crate::platform;
use crate::protocol::Endpoint;
use crate::workspace::{find_root, missing_root};

const HELP: &str = "\
Runs the build daemon of a Rush workspace in the foreground, for a supervisor.
You do not need this otherwise: rushd-client starts the daemon by itself.

usage: rushd [-C DIR] [--idle-timeout SECONDS]

  -C DIR                  Serve the workspace that contains DIR
  --idle-timeout SECONDS  Exit after that long without work (default: 900)
  -h, --help              Show this help
  -V, --version           Show the version
";

#[derive(Default)]
struct Options {
    folder: PathBuf,
    idle_timeout: Option<Duration>,
    mode: Mode,
}

/// The client and the daemon itself start all but the first.
#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Foreground,
    Detached,
    /// Serves the one client whose socket is its stdin.
    Private,
    Worker,
    Print(&'static str),
}

/// Returns the exit code.
pub fn main() -> Result<u8> {
    let options = parse_options().map_err(|error| error!("{error}. See rushd --help."))?;
    match options.mode {
        Mode::Print(text) => io::stdout().write_all(text.as_bytes()).context(|| "cannot print")?,
        Mode::Worker => worker::work()?,
        Mode::Foreground if std::process::id() == 1 => return init::supervise().context(|| "cannot run the daemon"),
        Mode::Foreground | Mode::Detached | Mode::Private => serve(&options)?,
    }
    Ok(0)
}

fn parse_options() -> Result<Options, lexopt::Error> {
    let (mut parser, mut options) = (lexopt::Parser::from_env(), Options::default());
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => options.mode = Mode::Print(HELP),
            Short('V') | Long("version") => {
                options.mode = Mode::Print(concat!("rushd ", env!("CARGO_PKG_VERSION"), "\n"))
            }
            Short('C') => options.folder.push(parser.value()?),
            Long("idle-timeout") => {
                let timeout = parse_seconds("--idle-timeout", &parser.value()?.to_string_lossy());
                options.idle_timeout = Some(timeout.map_err(|error| error.to_string())?);
            }
            Long("detached") => options.mode = Mode::Detached,
            Long("private") => options.mode = Mode::Private,
            Long("worker") => options.mode = Mode::Worker,
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(options)
}

fn serve(options: &Options) -> Result<()> {
    shed_inheritance(options.mode).context(|| "cannot set the daemon up")?;
    let folder = PathBuf::from(".").join(&options.folder);
    let folder = folder.canonicalize().context(|| folder.display())?;
    std::env::set_current_dir("/").context(|| "cannot leave the working folder")?;
    let suitability = Suitability::of_this_process(options.mode == Mode::Foreground).context(|| "cannot read /proc")?;
    if options.mode == Mode::Private {
        let run = || {
            let mut daemon = Daemon::new(Services::new(folder, true)?, suitability, None, None)?;
            daemon.welcome(io::stdin().as_fd().try_clone_to_owned()?.into())?;
            daemon.run()
        };
        return run().context(|| "the engine failed");
    }

    let root = find_root(&folder).ok_or_else(|| missing_root(&folder))?;
    let environment = Environment::of_this_process();
    let from_variable = environment.non_empty("RUSHD_IDLE_TIMEOUT_SECONDS");
    let from_variable = from_variable
        .map(|text| parse_seconds("RUSHD_IDLE_TIMEOUT_SECONDS", text))
        .transpose()?;
    let endpoint = Endpoint::new(Endpoint::runtime_folder(&environment), &root);
    let claim = match endpoint.bind()? {
        Some(claim) => claim,
        None if options.mode == Mode::Detached => return Ok(()),
        None => bail!(
            "a daemon already serves {}; \"rushd-client daemon stop\" ends it",
            root.display()
        ),
    };
    let log_file = (options.mode == Mode::Detached)
        .then(|| endpoint.open_log(&claim))
        .transpose()?;
    let run = || {
        let presence = Presence::new(endpoint, claim, &root);
        let idle_timeout = options.idle_timeout.or(from_variable);
        let mut daemon = Daemon::new(
            Services::new(root.clone(), false)?,
            suitability,
            Some(presence),
            idle_timeout,
        )?;
        if log_file.is_some() {
            // An empty line tells the client that this process stays. If the client has gone, it stays all the same.
            let _ = writeln!(io::stderr());
        }
        logging::start(log_file)?;
        log::info!(
            "rushd {} (pid {}) serves {}",
            env!("CARGO_PKG_VERSION"),
            std::process::id(),
            root.display()
        );
        daemon.preload();
        daemon.run()
    };
    run().context(|| "the daemon failed")
}

/// Nothing of the process that started us may reach the scripts of others.
fn shed_inheritance(mode: Mode) -> io::Result<()> {
    if mode != Mode::Foreground {
        nix::unistd::setsid()?;
    }
    // Started through /proc/self/exe, it would be listed as `exe`.
    nix::sys::prctl::set_name(c"rushd")?;
    platform::descriptor::close_inherited()?;
    platform::process::reset_signals()?;
    platform::descriptor::raise_open_file_limit()
}
