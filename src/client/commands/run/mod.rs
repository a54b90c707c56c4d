//! Gets a Rush command or a `rushx` script run: by the daemon, a private daemon, the client or native Rush.

mod alerts;
mod dotenv_fifo;
mod exchange;
mod hand_over;
mod request;
mod successor;
mod watch_keys;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use self::alerts::next_alert;
use self::exchange::{ExchangeEvent, RequestExchange};
use self::request::RequestPurpose;
use crate::base::{Context, Environment, Error, Result, bail, error};
use crate::client::cli::arguments::ClientOptions;
use crate::client::connect::connection::DaemonConnection;
use crate::client::connect::launch::{connect_or_launch, launch_private_daemon};
use crate::client::exit_code;
use crate::client::foreground::native_rush::is_called_by_rush;
use crate::client::foreground::script::{resolve_rushx, run_scripts};
use crate::client::render::event_log::EventLog;
use crate::client::render::json_event::JsonEvent;
use crate::client::render::style::OutputStyle;
use crate::platform::tracing;
use crate::protocol::wording::printable;
use crate::protocol::{Endpoint, Fallback, FifoVariables, InvocationKind, RequestStart};
use crate::workspace::{HandOver, Refusal, ScriptSequence, missing_root};

/// How long to try for the next daemon. Longer than a stopping one takes to end its children and its connections.
const RETRY_TIME_MAX: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_millis(10);

/// One Rush command or `rushx` script, as the user gave it.
pub struct RushInvocation<'a> {
    pub event_log: &'a mut EventLog,
    pub options: ClientOptions,
    pub kind: InvocationKind,
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    /// The folder of `rush.json`. Only `rushx` can do without one.
    pub root: Option<PathBuf>,
    pub environment: Environment,
    /// Read once, for all the daemons that are tried.
    pub fifo_variables: FifoVariables,
}

/// What became of one attempt to have a daemon run the command.
enum AttemptResult {
    Finished {
        exit_code: u8,
    },
    /// Nothing has run yet, and `fallback` says who to try next.
    Declined {
        fallback: Fallback,
        reason: String,
    },
    /// It is a watch, and the daemon with this pid gives way to another.
    Moved {
        daemon_pid: u32,
    },
}

impl RushInvocation<'_> {
    /// Returns the exit code.
    pub fn run(&mut self) -> Result<u8> {
        self.event_log.set_palette(self.style().palette);

        self.mention_options_taken_from_script();
        if self.options.native {
            return self.hand_over_as_asked();
        }
        if let Some(error) = self.options.unknown_option.take() {
            return self.hand_over_unknown_option(error);
        }
        if let Some(hand_over) = self.built_in_hand_over() {
            return self.hand_over(hand_over);
        }
        if !self.is_rushx() && self.root.is_none() {
            return Err(missing_root(&self.cwd));
        }
        self.read_dotenv_fifos()?;
        if self.is_rushx() && self.runs_scripts_in_client() {
            return self.run_rushx_in_client();
        }
        // Messages and variables carry paths as text.
        if self.cwd.to_str().is_none() {
            bail!(
                "The path {:?} has bytes that are not UTF-8, which rushd does not support. Rename or move the folder.",
                self.cwd
            );
        }

        if self.wants_daemon()
            && let Some(endpoint) = self.endpoint()
        {
            self.run_in_daemon(&endpoint)
        } else {
            self.run_in_private_daemon()
        }
    }

    /// Not within a build, where a line on stderr would count as a warning.
    fn mention_options_taken_from_script(&mut self) {
        if !self.options.taken_from_script.is_empty() && !is_called_by_rush(&self.environment) {
            let names = self.options.taken_from_script.join(" and ");
            let message = format!("{names} went to rushd, and not to the script. What follows -- reaches the script.");
            self.notify(&message);
        }
    }

    fn notify(&mut self, message: &str) {
        self.print_notice(message, &JsonEvent::Notice { message });
    }

    fn wants_daemon(&self) -> bool {
        if self.options.no_daemon || self.environment.is_on("RUSHD_NO_DAEMON") {
            return false;
        }
        // Its files would be used outside the observed tree.
        if self.is_rushx() && tracing::is_filtered() {
            return false;
        }
        // A page of help is no reason to leave a daemon behind.
        !self.prints_help()
    }

    fn prints_help(&self) -> bool {
        let has_help_option = self.argv.iter().any(|word| word == "-h" || word == "--help");
        self.command_name().is_empty() || (!self.is_rushx() && has_help_option)
    }

    /// Of the commands that Rush follows with an alert, only `build` is not handed over.
    fn may_have_alert(&self) -> bool {
        !self.is_rushx() && self.command_name() == "build" && !self.prints_help() && !self.options.dry_run
    }

    fn run_in_daemon(&mut self, endpoint: &Endpoint) -> Result<u8> {
        // An upgrade may move this file away.
        let installed_at = std::env::current_exe().unwrap_or_default();
        let mut started_at = Instant::now();
        loop {
            let (fallback, reason) = match self.try_daemon(endpoint)? {
                AttemptResult::Finished { exit_code } => return Ok(exit_code),
                AttemptResult::Declined { fallback, reason } => (fallback, reason),
                AttemptResult::Moved { daemon_pid } => {
                    if let Some(signal) = self.await_successor(endpoint, daemon_pid, &installed_at) {
                        return Ok(exit_code::for_signal(signal));
                    }
                    started_at = Instant::now();
                    continue;
                }
            };

            match fallback {
                Fallback::NativeRush | Fallback::NativeRushWithLock => {
                    let takes_lock = fallback == Fallback::NativeRushWithLock;
                    return self.hand_over(HandOver { reason, takes_lock });
                }
                Fallback::PrivateDaemon => return self.run_in_private_daemon(),
                // The daemon of another workspace refuses an observed client, and a notice would count as a warning.
                Fallback::PrivateDaemonWithNotice if tracing::is_filtered() => return self.run_in_private_daemon(),
                Fallback::NextDaemon if started_at.elapsed() < RETRY_TIME_MAX => std::thread::sleep(RETRY_DELAY),
                Fallback::NextDaemon | Fallback::PrivateDaemonWithNotice => {
                    let message = format!("running without the daemon: {reason}");
                    self.notify(&message);
                    return self.run_in_private_daemon();
                }
            }
        }
    }

    fn try_daemon(&mut self, endpoint: &Endpoint) -> Result<AttemptResult> {
        let socket = match connect_or_launch(endpoint, self.root_or_cwd(), &self.environment) {
            Ok(socket) => socket,
            Err(error) => {
                return Ok(AttemptResult::Declined {
                    fallback: Fallback::PrivateDaemonWithNotice,
                    reason: error.to_string(),
                });
            }
        };

        let request = self.request(RequestPurpose::RunInDaemon);
        let connection = DaemonConnection::open(socket, &request)?;
        let error_if_lost = error!(
            "The daemon (pid {}) ended in the middle of this command. See {}, then run the command again.",
            connection.daemon_pid(),
            endpoint.log_path().display()
        );
        self.wait_for_result(connection, error_if_lost)
    }

    fn run_in_private_daemon(&mut self) -> Result<u8> {
        let (socket, daemon) = launch_private_daemon(self.root_or_cwd()).context(|| "cannot start the build engine")?;
        let request = self.request(RequestPurpose::RunInPrivateDaemon);
        let connection = DaemonConnection::open_private(socket, daemon, &request)?;
        let error_if_lost = error!("The build engine was killed in the middle of this command.");

        match self.wait_for_result(connection, error_if_lost)? {
            AttemptResult::Finished { exit_code } => Ok(exit_code),
            AttemptResult::Moved { .. } => bail!("the build engine has stopped"),
            AttemptResult::Declined { fallback, reason } => match fallback {
                Fallback::NativeRush | Fallback::NativeRushWithLock => {
                    let takes_lock = fallback == Fallback::NativeRushWithLock;
                    self.hand_over(HandOver { reason, takes_lock })
                }
                Fallback::PrivateDaemon | Fallback::NextDaemon | Fallback::PrivateDaemonWithNotice => {
                    bail!("the build engine gave up: {reason}")
                }
            },
        }
    }

    /// Prints the request's output until it ends. `error_if_lost` is for a daemon that exits after it has started it.
    fn wait_for_result(&mut self, connection: DaemonConnection, error_if_lost: Error) -> Result<AttemptResult> {
        let style = self.style();
        let may_have_alert = self.may_have_alert();
        let daemon_pid = connection.daemon_pid();
        let mut exchange = RequestExchange::new(connection, style, self.event_log)?;
        let mut has_started = false;
        loop {
            match exchange.next_event()? {
                ExchangeEvent::Started => has_started = true,
                ExchangeEvent::Finished { mut exit_code } => {
                    if exit_code == 0
                        && may_have_alert
                        && !exchange.is_watch
                        && let Some(root) = &self.root
                    {
                        let outcome = next_alert(root, &self.environment, &self.fifo_variables);
                        exit_code = exchange.print_alert(outcome, style.palette);
                    }
                    let exit_code = exchange.finish(exit_code)?;
                    return Ok(AttemptResult::Finished { exit_code });
                }
                ExchangeEvent::RunScript(script) => {
                    let outcome = run_scripts(ScriptSequence::global(script));
                    exchange.release_admission(outcome.as_ref().ok().copied());
                    return Ok(AttemptResult::Finished { exit_code: outcome? });
                }
                ExchangeEvent::Rejected(rejection)
                    if exchange.is_watch && rejection.fallback == Some(Fallback::NextDaemon) =>
                {
                    return Ok(AttemptResult::Moved { daemon_pid });
                }
                ExchangeEvent::Rejected(rejection) => {
                    let reason = rejection.message;
                    let Some(fallback) = rejection.fallback else {
                        bail!("the daemon refused the request: {reason}");
                    };
                    return Ok(AttemptResult::Declined { fallback, reason });
                }
                ExchangeEvent::ConnectionLost if has_started => return Err(error_if_lost),
                // A request that has not started has had no effect, so the next daemon may have it.
                ExchangeEvent::ConnectionLost => {
                    return Ok(AttemptResult::Declined {
                        fallback: Fallback::NextDaemon,
                        reason: "it keeps exiting".to_owned(),
                    });
                }
            }
        }
    }

    fn run_rushx_in_client(&mut self) -> Result<u8> {
        let root = self.root.as_deref();
        let environment = self.environment.clone();
        match resolve_rushx(root, &self.cwd, &self.argv, environment, &self.fifo_variables) {
            Ok(resolved) => run_scripts(ScriptSequence::rushx(resolved)),
            Err(Refusal::HandOver(hand_over)) => self.hand_over(hand_over),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Whether a script runs here: on the terminal, or within the observed script that has called us.
    /// With `--json` its output must pass through us instead.
    fn runs_scripts_in_client(&self) -> bool {
        let has_terminal = io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
        (has_terminal || tracing::is_filtered()) && !self.options.json
    }

    /// Prints `event` with `--json`, and `text` without.
    fn print_notice(&mut self, text: &str, event: &JsonEvent<'_>) {
        self.event_log.print_now(event);
        if !self.options.json {
            let _ = writeln!(io::stderr(), "rushd: {}", printable(text));
        }
    }

    fn style(&self) -> OutputStyle {
        OutputStyle::detect(&self.options, &self.environment)
    }

    fn is_rushx(&self) -> bool {
        self.kind == InvocationKind::Rushx
    }

    /// Empty if `argv` has only options.
    fn command_name(&self) -> &str {
        RequestStart::command_name_of(&self.argv)
    }

    fn root_or_cwd(&self) -> &Path {
        self.root.as_ref().unwrap_or(&self.cwd)
    }

    /// Where the daemon listens. `None` outside a repository.
    fn endpoint(&self) -> Option<Endpoint> {
        let root = self.root.as_ref()?;
        Some(Endpoint::new(Endpoint::runtime_folder(&self.environment), root))
    }
}
