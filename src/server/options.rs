//! Parses the command line of `rushd`.

use std::path::PathBuf;
use std::time::Duration;

use lexopt::Arg::{Long, Short};

use crate::base::parse_seconds;

const HELP: &str = "\
Runs the build daemon of a Rush workspace in the foreground, for a supervisor.
You do not need this otherwise: rushd-client starts the daemon by itself.

usage: rushd [-C DIR] [--idle-timeout SECONDS]

  -C DIR                  Serve the workspace that contains DIR
  --idle-timeout SECONDS  Exit after that long without work (default: 900)
  -h, --help              Show this help
  -V, --version           Show the version
";

const VERSION: &str = concat!("rushd ", env!("CARGO_PKG_VERSION"), "\n");

#[derive(Default)]
pub struct DaemonOptions {
    pub folder: PathBuf,
    pub idle_timeout: Option<Duration>,
    pub mode: DaemonMode,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum DaemonMode {
    /// Started by a person or a supervisor.
    #[default]
    Foreground,
    /// Started by a client, to serve the workspace until it is idle.
    Detached,
    /// Started by a client for itself alone, as with `--no-daemon`. Its stdin is that client's socket.
    Private,
    /// Started by the daemon, to do one job.
    Worker,
    /// Started by the daemon, to become a script that is observed.
    Observe,
    Print(&'static str),
}

impl DaemonOptions {
    pub fn of_this_process() -> Result<Self, lexopt::Error> {
        let mut parser = lexopt::Parser::from_env();
        let mut options = Self::default();
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => options.mode = DaemonMode::Print(HELP),
                Short('V') | Long("version") => options.mode = DaemonMode::Print(VERSION),
                Short('C') => options.folder.push(parser.value()?),
                Long("idle-timeout") => {
                    let timeout = parse_seconds("--idle-timeout", &parser.value()?.to_string_lossy());
                    options.idle_timeout = Some(timeout.map_err(|error| error.to_string())?);
                }
                Long("detached") => options.mode = DaemonMode::Detached,
                Long("private") => options.mode = DaemonMode::Private,
                Long("worker") => options.mode = DaemonMode::Worker,
                Long("observe") => options.mode = DaemonMode::Observe,
                _ => return Err(argument.unexpected()),
            }
        }
        Ok(options)
    }
}
