//! The client's own command line. What follows the command belongs to the repository, and is parsed by the daemon.

use std::path::PathBuf;
use std::time::Duration;

use lexopt::Arg::{Long, Short, Value};

use crate::base::{Environment, Result, bail, error, parse_seconds};
use crate::protocol::{AdmissionOptions, InvocationKind};

pub const HELP: &str = "\
Runs Rush commands through a daemon that keeps the workspace warm.

usage: rushd-client [OPTIONS] <rush command> [its arguments]
       rushd-client [OPTIONS] rushx [-q] <script> [its arguments]
       rushd-client daemon start | stop | restart | cancel | logs [--follow]
       rushd-client daemon status [--json] [--watch]
       rushd-client daemon wait-idle [--timeout SECONDS]
       rushd-client daemon doctor
       rushd-client daemon completion bash | fish | zsh

Options, before the command:
  --no-daemon             Run this one command without leaving a daemon behind
  --no-wait               Fail instead of waiting for the workspace
  --wait-timeout SECONDS  Fail after waiting that long
  --fail-early            Return once a failure is settled (the default, except on CI)
  --no-fail-early         Stay until independent operations have ended too
  --explain               Say why each operation runs
  --dry-run               Print what would run, and run nothing
  --json                  Print one JSON event per line instead of text
  --trace FILE            Write a Chrome trace of the command, for Perfetto
  --native                Hand the command to native Rush
  -C DIR                  Start in DIR
  -q, --quiet             Do not show a rushx script before running it
  -d, --debug             Show the output of event hooks
  -h, --help              Show this help, and the commands of the repository
  -V, --version           Show the version
";

pub const DAEMON_COMMANDS: [(&str, &str); 9] = [
    ("cancel", "End the work that continues without a client"),
    ("completion", "Print the completion script for a shell"),
    ("doctor", "Say which commands are served, and what is wrong"),
    ("logs", "Print the daemon's log"),
    ("restart", "Stop the daemon and start a new one"),
    ("start", "Start the daemon"),
    ("status", "Say what the daemon is doing"),
    ("stop", "Stop the daemon and its work"),
    ("wait-idle", "Wait until the repository lock is free"),
];

#[derive(Debug, Default)]
pub struct ClientOptions {
    pub folder: PathBuf,
    pub no_daemon: bool,
    pub native: bool,
    pub admission: AdmissionOptions,
    pub fail_early: Option<bool>,
    pub explain: bool,
    pub dry_run: bool,
    pub json: bool,
    pub trace: Option<PathBuf>,
}

#[derive(Debug, PartialEq)]
pub enum ClientCommand {
    Help,
    Version,
    Run {
        kind: InvocationKind,
        argv: Vec<String>,
    },
    Daemon(DaemonCommand),
    CompletionScript {
        shell: String,
    },
    /// What those scripts ask.
    Complete {
        line: String,
        replaced_by_bash: Option<String>,
    },
}

#[derive(Debug, PartialEq)]
pub enum DaemonCommand {
    Start,
    Stop,
    Restart,
    Cancel,
    Doctor,
    Logs { follow: bool },
    Status { json: bool, watch: bool },
    WaitIdle { timeout: Option<Duration> },
}

impl ClientOptions {
    pub fn parse(is_rushx: bool, arguments: Vec<String>) -> Result<(Self, ClientCommand)> {
        let mut options = Self::default();
        let arguments = options.take_floating(arguments)?;
        let mut task = match is_rushx {
            true => ClientCommand::Run {
                kind: InvocationKind::Rushx,
                argv: arguments,
            },
            false => options
                .parse_leading(arguments)
                .map_err(|error| error!("{error}. See rushd-client --help."))?,
        };
        if options.dry_run
            && (options.native
                || matches!(
                    task,
                    ClientCommand::Run {
                        kind: InvocationKind::Rushx,
                        ..
                    }
                ))
        {
            bail!("--dry-run is for builds that rushd runs itself");
        }
        match &mut task {
            ClientCommand::Run { .. } => {}
            _ if options.trace.is_some() => bail!("--trace is for Rush commands and rushx"),
            ClientCommand::Daemon(DaemonCommand::Status { json, .. }) => *json |= options.json,
            _ if options.json => bail!("--json is for Rush commands, rushx and daemon status"),
            _ => {}
        }
        Ok((options, task))
    }

    /// Takes the three options that may stand anywhere before `--`.
    fn take_floating(&mut self, arguments: Vec<String>) -> Result<Vec<String>> {
        let (mut arguments, mut rest) = (arguments.into_iter(), Vec::new());
        while let Some(argument) = arguments.next() {
            match argument
                .split_once('=')
                .map_or((argument.as_str(), None), |(name, value)| (name, Some(value)))
            {
                ("--no-daemon", None) => self.no_daemon = true,
                ("--no-wait", None) => self.admission.no_wait = true,
                ("--wait-timeout", value) => {
                    let value = value
                        .map(str::to_owned)
                        .or_else(|| arguments.next())
                        .unwrap_or_default();
                    self.admission.wait_timeout_ms = Some(parse_seconds("--wait-timeout", &value)?.as_millis() as u32);
                }
                ("--", None) => rest.extend(std::iter::once(argument).chain(&mut arguments)),
                _ => rest.push(argument),
            }
        }
        if self.admission.no_wait && self.admission.wait_timeout_ms.is_some() {
            bail!("--no-wait and --wait-timeout exclude each other");
        }
        Ok(rest)
    }

    fn parse_leading(&mut self, arguments: Vec<String>) -> Result<ClientCommand, lexopt::Error> {
        let (mut parser, mut argv) = (lexopt::Parser::from_args(arguments), Vec::new());
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => break,
                Short('V') | Long("version") => return Ok(ClientCommand::Version),
                Short('C') => self.folder.push(parser.value()?),
                Short('q') | Long("quiet") => argv.push("--quiet".to_owned()),
                Short('d') | Long("debug") => argv.push("--debug".to_owned()),
                Long("native") => self.native = true,
                Long("fail-early") => self.fail_early = Some(true),
                Long("no-fail-early") => self.fail_early = Some(false),
                Long("explain") => self.explain = true,
                Long("dry-run") => self.dry_run = true,
                Long("json") => self.json = true,
                Long("trace") => self.trace = Some(parser.value()?.into()),
                Value(command) if command == "daemon" => return parse_control(parser),
                Value(command) => {
                    let kind = if command == "rushx" {
                        InvocationKind::Rushx
                    } else {
                        InvocationKind::Rush
                    };
                    let words = (kind == InvocationKind::Rush)
                        .then_some(command)
                        .into_iter()
                        .chain(parser.raw_args()?);
                    argv.extend(words.map(|word| word.to_string_lossy().into_owned()));
                    return Ok(ClientCommand::Run { kind, argv });
                }
                _ => return Err(argument.unexpected()),
            }
        }
        Ok(ClientCommand::Help)
    }

    pub fn uses_daemon(&self, environment: &Environment) -> bool {
        !self.no_daemon && !environment.is_on("RUSHD_NO_DAEMON")
    }

    pub fn fails_early(&self, environment: &Environment, has_daemon: bool) -> bool {
        self.fail_early.unwrap_or_else(|| has_daemon && !environment.is_ci())
    }
}

fn parse_control(mut parser: lexopt::Parser) -> Result<ClientCommand, lexopt::Error> {
    let mut control = match parser.next()? {
        Some(Value(verb)) => match verb.to_str().unwrap_or_default() {
            "start" => DaemonCommand::Start,
            "stop" => DaemonCommand::Stop,
            "restart" => DaemonCommand::Restart,
            "cancel" => DaemonCommand::Cancel,
            "doctor" => DaemonCommand::Doctor,
            "completion" | "complete" => return parse_completion(verb == "complete", parser),
            "logs" => DaemonCommand::Logs { follow: false },
            "status" => DaemonCommand::Status {
                json: false,
                watch: false,
            },
            "wait-idle" => DaemonCommand::WaitIdle { timeout: None },
            _ => return Err(format!("there is no daemon command {verb:?}").into()),
        },
        Some(Short('h') | Long("help")) => return Ok(ClientCommand::Help),
        _ => return Err("daemon needs a command, such as status".into()),
    };
    while let Some(argument) = parser.next()? {
        match (&mut control, argument) {
            (_, Short('h') | Long("help")) => return Ok(ClientCommand::Help),
            (DaemonCommand::Logs { follow: flag }, Long("follow") | Short('f'))
            | (DaemonCommand::Status { json: flag, .. }, Long("json"))
            | (DaemonCommand::Status { watch: flag, .. }, Long("watch")) => *flag = true,
            (DaemonCommand::WaitIdle { timeout }, Long("timeout")) => {
                let value = parse_seconds("--timeout", &parser.value()?.to_string_lossy());
                *timeout = Some(value.map_err(|error| error.to_string())?);
            }
            (_, argument) => return Err(argument.unexpected()),
        }
    }
    Ok(ClientCommand::Daemon(control))
}

fn parse_completion(is_question: bool, mut parser: lexopt::Parser) -> Result<ClientCommand, lexopt::Error> {
    let mut values = Vec::new();
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => return Ok(ClientCommand::Help),
            Value(value) if is_question || values.is_empty() => values.push(value.to_string_lossy().into_owned()),
            _ => return Err(argument.unexpected()),
        }
    }
    let mut values = values.into_iter();
    Ok(match is_question {
        true => ClientCommand::Complete {
            line: values.next().unwrap_or_default(),
            replaced_by_bash: values.next(),
        },
        false => ClientCommand::CompletionScript {
            shell: values.next().ok_or("daemon completion needs bash, fish or zsh")?,
        },
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> Result<(ClientOptions, ClientCommand)> {
        ClientOptions::parse(false, line.split_whitespace().map(str::to_owned).collect())
    }

    #[track_caller]
    fn check(line: &str, kind: InvocationKind, argv: &str) {
        let argv = argv.split_whitespace().map(str::to_owned).collect();
        assert_eq!(parse(line).unwrap().1, ClientCommand::Run { kind, argv });
    }

    #[test]
    fn what_follows_the_command_belongs_to_the_repository() {
        check(
            "-q build --explain -C x --help",
            InvocationKind::Rush,
            "--quiet build --explain -C x --help",
        );
        check("rushx -q build --native", InvocationKind::Rushx, "-q build --native");
    }

    #[test]
    fn the_admission_options_are_taken_anywhere_before_two_dashes() {
        check(
            "rushx test --no-wait a --no-daemon -- --no-wait",
            InvocationKind::Rushx,
            "test a -- --no-wait",
        );
        assert_eq!(
            parse("build --wait-timeout 1.5 -v")
                .unwrap()
                .0
                .admission
                .wait_timeout_ms,
            Some(1500)
        );
        assert_eq!(
            parse("--wait-timeout=0 build").unwrap().0.admission.wait_timeout_ms,
            Some(0)
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (line, expected) in [
            ("build --wait-timeout soon", "not \"soon\""),
            ("build --wait-timeout NaN", "not \"NaN\""),
            ("build --no-wait --wait-timeout 1", "exclude each other"),
            ("--bogus build", "--bogus"),
            ("daemon stop --json", "--json"),
            ("--json daemon stop", "--json is for"),
            ("--trace t.json daemon status", "--trace is for"),
            ("daemon completion", "needs bash"),
            ("daemon halt", "\"halt\""),
        ] {
            let message = parse(line).unwrap_err().to_string();
            assert!(message.contains(expected), "{line}: {message}");
        }
    }

    proptest! {
        #[test]
        fn a_script_gets_every_argument_after_two_dashes(rest: Vec<String>) {
            let argv = [vec!["test".to_owned(), "--".to_owned()], rest].concat();
            let task = ClientOptions::parse(false, [vec!["rushx".to_owned()], argv.clone()].concat()).unwrap().1;
            prop_assert_eq!(task, ClientCommand::Run { kind: InvocationKind::Rushx, argv });
        }
    }
}
