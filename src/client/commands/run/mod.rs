//! Gets one command run by whoever can: the daemon, a private engine, the client itself, or native Rush.

mod exchange;

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::exchange::{ExchangeEvent, OutputStyle, RequestExchange};
use crate::base::{Environment, Result, bail, error};
use crate::client::cli::arguments::ClientOptions;
use crate::client::connect::connection::DaemonConnection;
use crate::client::connect::launch;
use crate::client::foreground::native_rush::native_command;
use crate::client::foreground::{child, script};
use crate::client::render::console::REQUEST_ID;
use crate::client::render::event_log::EventLog;
use crate::client::render::json_event::JsonEvent;
use crate::platform::descriptor::{is_same_file, terminal_columns};
use crate::protocol::wording::{Palette, printable};
use crate::protocol::{
    ClientDetails, CommandOrigin, Endpoint, Executable, Fallback, InvocationKind, Message, Rejection, RequestStart,
    Terminal, TerminalRequirement, trusted_peer,
};
use crate::workspace::{HandOverReason, Refusal, ScriptSequence, built_in_hand_over, missing_root};

/// Longer than a stopping daemon takes to end its children and see its clients off.
const SUCCESSION_TIME_MAX: Duration = Duration::from_secs(15);
const SUCCESSION_RETRY_DELAY: Duration = Duration::from_millis(10);

pub struct RushInvocation<'a> {
    pub event_log: &'a mut EventLog,
    pub options: ClientOptions,
    pub kind: InvocationKind,
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    pub root: Option<PathBuf>,
    pub environment: Environment,
}

/// What became of one attempt.
enum AttemptResult {
    Ended(u8),
    /// Nothing has happened yet.
    Declined(Fallback, String),
}

impl RushInvocation<'_> {
    /// Returns the exit code.
    pub fn run(&mut self) -> Result<u8> {
        self.event_log.keeps_colors = self.options.json && self.style().palette.has_color;
        let name = RequestStart::command_name_of(&self.argv);
        let is_rushx = self.kind == InvocationKind::Rushx;
        let built_in = if is_rushx { None } else { built_in_hand_over(name) };
        if self.options.native {
            let takes_lock = built_in.map_or(!is_rushx, |hand_over| hand_over.takes_lock);
            return self.hand_over(None, takes_lock);
        }
        if let Some(hand_over) = built_in {
            return self.hand_over(Some(hand_over.reason), hand_over.takes_lock);
        }
        if is_rushx && self.runs_scripts() {
            return match script::resolve_rushx(self.root.as_deref(), &self.cwd, &self.argv, self.environment.clone()) {
                Ok(run) => script::perform(ScriptSequence::rushx(run)),
                Err(Refusal::HandOver(hand_over)) => self.hand_over(Some(hand_over.reason), hand_over.takes_lock),
                Err(refusal) => Err(refusal.into()),
            };
        }
        if !is_rushx && self.root.is_none() {
            return Err(missing_root(&self.cwd));
        }
        // A page of help is no reason to leave a daemon behind.
        let is_help = name.is_empty() || (!is_rushx && self.argv.iter().any(|word| word == "-h" || word == "--help"));
        let uses_daemon = self.options.uses_daemon(&self.environment) && !is_help;
        let (started, mut endpoint) = (Instant::now(), self.endpoint().filter(|_| uses_daemon));
        loop {
            let attempt = match &endpoint {
                Some(endpoint) => self.ask_daemon(endpoint)?,
                None => self.ask_private_engine()?,
            };
            match attempt {
                AttemptResult::Ended(exit_code) => return Ok(exit_code),
                AttemptResult::Declined(Fallback::NativeRush, reason) => return self.hand_over(Some(reason), false),
                AttemptResult::Declined(Fallback::NativeRushWithLock, reason) => {
                    return self.hand_over(Some(reason), true);
                }
                AttemptResult::Declined(_, reason) if endpoint.is_none() => bail!("the build engine gave up: {reason}"),
                AttemptResult::Declined(Fallback::NextDaemon, _) if started.elapsed() < SUCCESSION_TIME_MAX => {
                    std::thread::sleep(SUCCESSION_RETRY_DELAY);
                }
                AttemptResult::Declined(Fallback::PrivateEngine, _) => endpoint = None,
                AttemptResult::Declined(Fallback::NoDaemon | Fallback::NextDaemon, reason) => {
                    let message = &format!("running without the daemon: {reason}");
                    self.notify(message, &JsonEvent::Notice { message });
                    endpoint = None;
                }
            }
        }
    }

    fn endpoint(&self) -> Option<Endpoint> {
        self.root
            .as_ref()
            .map(|root| Endpoint::new(Endpoint::runtime_folder(&self.environment), root))
    }

    fn ask_daemon(&mut self, endpoint: &Endpoint) -> Result<AttemptResult> {
        let root = self.root.as_ref().unwrap_or(&self.cwd);
        let stream = match launch::connect_or_launch(endpoint, root, &self.environment) {
            Ok(stream) => stream,
            Err(error) => return Ok(AttemptResult::Declined(Fallback::NoDaemon, error.to_string())),
        };
        let details = ClientDetails {
            executable: Some(Executable::of_this_process()),
            ..self.details()
        };
        let pid = trusted_peer(&stream).unwrap_or_default();
        self.attend(DaemonConnection::open(stream, None, &self.request(details, true))?)?
            .ok_or_else(|| {
                let log = endpoint.log_path().display().to_string();
                error!(
                    "The daemon (pid {pid}) ended in the middle of this command. See {log}, then run the command again."
                )
            })
    }

    fn ask_private_engine(&mut self) -> Result<AttemptResult> {
        let (stream, engine) = launch::private_engine(self.root.as_ref().unwrap_or(&self.cwd))?;
        let connection = DaemonConnection::open(stream, Some(engine), &self.request(self.details(), false))?;
        self.attend(connection)?
            .ok_or_else(|| error!("The build engine was killed in the middle of this command."))
    }

    /// `None` if the other side vanished after the request had started.
    fn attend(&mut self, connection: DaemonConnection) -> Result<Option<AttemptResult>> {
        let mut exchange = RequestExchange::new(connection, self.style(), self.event_log)?;
        loop {
            return Ok(Some(match exchange.next_event()? {
                ExchangeEvent::Started => continue,
                ExchangeEvent::Ended(exit_code) => AttemptResult::Ended(exchange.end(exit_code)?),
                ExchangeEvent::RunScript(script) => {
                    AttemptResult::Ended(exchange.hold_while(|| script::perform(ScriptSequence::global(script)))?)
                }
                ExchangeEvent::Rejected(Rejection {
                    fallback: Some(fallback),
                    message,
                    ..
                }) => AttemptResult::Declined(fallback, message),
                ExchangeEvent::Rejected(Rejection { message, .. }) => {
                    bail!("the daemon refused the request: {message}")
                }
                ExchangeEvent::Lost { has_started: false } => {
                    AttemptResult::Declined(Fallback::NextDaemon, "it keeps exiting".to_owned())
                }
                ExchangeEvent::Lost { has_started: true } => return Ok(None),
            }));
        }
    }

    fn hand_over(&mut self, reason: Option<String>, takes_lock: bool) -> Result<u8> {
        if let Some(reason) = reason {
            if self.options.dry_run {
                bail!("--dry-run has no plan to show, because native Rush would run this: {reason}");
            }
            self.notify(
                &format!("handing over to native Rush: {reason}"),
                &JsonEvent::HandOver { reason: &reason },
            );
        } else {
            self.event_log.print_now(&JsonEvent::HandOver {
                reason: &HandOverReason::NativeOption.to_string(),
            });
        }
        let mut command = native_command(
            self.kind,
            &self.argv,
            self.root.as_deref(),
            &self.cwd,
            &self.environment,
        )?;
        if self.options.json {
            command.stdout(io::stderr());
        }
        let daemon = self
            .endpoint()
            .filter(|_| takes_lock)
            .and_then(|endpoint| endpoint.connect().ok()?);
        if let Some(stream) = daemon {
            let details = ClientDetails {
                runs_native_rush: true,
                ..self.details()
            };
            let connection = DaemonConnection::open(stream, None, &self.request(details, true))?;
            let mut exchange = RequestExchange::new(connection, self.style(), self.event_log)?;
            match exchange.next_event()? {
                ExchangeEvent::Started => {
                    return exchange.hold_while(|| child::run(command).map(child::ForegroundExit::exit_code));
                }
                ExchangeEvent::Ended(exit_code) => return exchange.end(exit_code),
                // Without a daemon, Rush's own lock is all that there is to wait for.
                ExchangeEvent::RunScript(_) | ExchangeEvent::Rejected(_) | ExchangeEvent::Lost { .. } => {}
            }
        }
        if self.event_log.is_enabled() {
            return child::run(command).map(child::ForegroundExit::exit_code);
        }
        Err(error!(
            "cannot run {}: {}",
            command.get_program().to_owned().display(),
            command.exec()
        ))
    }

    fn details(&self) -> ClientDetails {
        let ClientOptions { explain, dry_run, .. } = self.options;
        ClientDetails {
            runs_scripts: self.runs_scripts(),
            merges_output: !self.options.json && is_same_file(io::stdout().as_fd(), io::stderr().as_fd()),
            wants_clock: self.event_log.is_enabled(),
            explain,
            dry_run,
            ..ClientDetails::default()
        }
    }

    fn request(&self, details: ClientDetails, has_daemon: bool) -> Message {
        let name = RequestStart::command_name_of(&self.argv);
        let is_built_in =
            self.kind == InvocationKind::Rush && (matches!(name, "build" | "rebuild") || details.runs_native_rush);
        let columns = terminal_columns(io::stdout().as_fd());
        Message::RequestStart(Box::new(RequestStart {
            request_id: REQUEST_ID.to_owned(),
            argv: self.argv.clone(),
            command_name: name.to_owned(),
            command_origin: if is_built_in {
                CommandOrigin::BuiltIn
            } else {
                CommandOrigin::Custom
            },
            invocation_kind: self.kind,
            cwd: self.cwd.to_string_lossy().into_owned(),
            environment: self.environment.clone(),
            terminal: Terminal {
                is_tty: columns.is_some(),
                supports_color: self.style().palette.has_color,
                columns: columns.map(u32::from),
                accepts_stdin: true,
                terminal_requirement: TerminalRequirement::None,
            },
            admission: self.options.admission,
            return_early_on_failure: self.options.fails_early(&self.environment, has_daemon),
            client: Some(details),
        }))
    }

    fn style(&self) -> OutputStyle {
        let environment = &self.environment;
        let is_live = !self.options.json
            && environment.get("TERM") != Some("dumb")
            && io::stdout().is_terminal()
            && io::stderr().is_terminal();
        let has_color = match environment.get("FORCE_COLOR") {
            Some(value) => value.is_empty() || environment.is_on("FORCE_COLOR"),
            None => is_live && environment.non_empty("NO_COLOR").is_none(),
        };
        OutputStyle {
            palette: Palette { has_color },
            is_live,
        }
    }

    /// Whether a script runs here, on the terminal. With `--json` its output must pass through us instead.
    fn runs_scripts(&self) -> bool {
        !self.options.json && (io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal())
    }

    fn notify(&mut self, text: &str, event: &JsonEvent<'_>) {
        self.event_log.print_now(event);
        if !self.options.json {
            let _ = writeln!(io::stderr(), "rushd: {}", printable(text));
        }
    }
}
