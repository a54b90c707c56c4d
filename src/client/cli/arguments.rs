//! Parses the client's own arguments. What follows the command belongs to the repository, and the daemon parses it.

use std::path::PathBuf;

use lexopt::Arg::{Long, Short, Value};

use super::command::{ClientCommand, DaemonCommand};
use super::daemon_arguments::parse_daemon_command;
use crate::base::{Error, Result, bail, error, parse_seconds};
use crate::protocol::{AdmissionOptions, InvocationKind};

/// A parsed command line.
#[derive(Debug)]
pub struct ClientArguments {
    pub options: ClientOptions,
    pub command: ClientCommand,
}

#[derive(Debug, Default)]
pub struct ClientOptions {
    /// From `-C`. Empty means the current folder.
    pub folder: PathBuf,
    pub no_daemon: bool,
    pub native: bool,
    /// From `--no-wait` and `--wait-timeout`.
    pub admission: AdmissionOptions,
    /// `None` if neither `--fail-early` nor `--no-fail-early` was given.
    pub fail_early: Option<bool>,
    pub explain: bool,
    pub dry_run: bool,
    pub reset_state: bool,
    pub json: bool,
    pub trace: Option<PathBuf>,
    /// About an option before the command that is not ours. It is in `argv`, since another release of Rush may have it.
    pub unknown_option: Option<Error>,
    pub quiet: bool,
    /// The global options that stood after the name of a script, which may have expected them.
    pub taken_from_script: Vec<&'static str>,
    /// Whether the program was called as `rush` or `rushx`.
    pub is_shim: bool,
}

impl ClientArguments {
    /// Parses the arguments of `rushd-client`.
    pub fn parse(words: Vec<String>) -> Result<Self> {
        let mut options = ClientOptions::default();
        let other_words = options.take_global_options(words.clone())?;
        let mut arguments = Self::parse_rest(options, other_words)?;
        if let ClientCommand::Run {
            kind: InvocationKind::Rushx,
            ..
        } = arguments.command
        {
            let from_rushx: Vec<_> = words.into_iter().skip_while(|word| word != "rushx").collect();
            arguments
                .options
                .note_taken_from_script(from_rushx.get(1..).unwrap_or_default());
        }
        Ok(arguments)
    }

    /// For `words` without the global options.
    pub(super) fn parse_rest(mut options: ClientOptions, words: Vec<String>) -> Result<Self> {
        let mut command = options.parse_up_to_command(words).map_err(usage_error)?;

        if let Some(json) = json_option_of(&mut command) {
            *json |= std::mem::take(&mut options.json);
        }
        options.check_applies_to(&command)?;
        Ok(Self { options, command })
    }

    /// Parses the arguments of `rushx`, where all that follows the script's name is the script's.
    pub fn parse_rushx_shim(mut words: Vec<String>) -> Result<Self> {
        let script_and_arguments = words.split_off(script_index(&words));
        let mut arguments = Self::parse_rushx(words)?;
        if let ClientCommand::Run { argv, .. } = &mut arguments.command {
            argv.extend(script_and_arguments);
        }
        Ok(arguments)
    }

    /// Parses the arguments of `rushx-client`, which has only the global options.
    pub fn parse_rushx(words: Vec<String>) -> Result<Self> {
        let mut options = ClientOptions::default();
        options.note_taken_from_script(&words);
        let argv = options.take_global_options(words)?;
        let command = ClientCommand::Run {
            kind: InvocationKind::Rushx,
            argv,
        };
        Ok(Self { options, command })
    }
}

impl ClientOptions {
    /// The options that may stand anywhere before `--`, even after the command.
    pub const GLOBAL_OPTIONS: [&str; 3] = ["--no-daemon", "--no-wait", "--wait-timeout"];

    /// Sets the [`Self::GLOBAL_OPTIONS`] that are among `words`, and returns the other words.
    pub(super) fn take_global_options(&mut self, words: Vec<String>) -> Result<Vec<String>> {
        let mut words = words.into_iter();
        let mut other_words = Vec::new();
        while let Some(word) = words.next() {
            if word == "--no-daemon" {
                self.no_daemon = true;
            } else if word == "--no-wait" {
                self.admission.no_wait = true;
            } else if word == "--wait-timeout" {
                let seconds = words.next().unwrap_or_default();
                self.set_wait_timeout(&seconds)?;
            } else if let Some(seconds) = word.strip_prefix("--wait-timeout=") {
                self.set_wait_timeout(seconds)?;
            } else if word == "--" {
                other_words.push(word);
                other_words.extend(words);
                break;
            } else {
                other_words.push(word);
            }
        }

        if self.admission.no_wait && self.admission.wait_timeout_ms.is_some() {
            bail!("--no-wait and --wait-timeout exclude each other");
        }
        Ok(other_words)
    }

    /// `words` are those that follow `rushx`.
    fn note_taken_from_script(&mut self, words: &[String]) {
        let arguments = words.iter().skip(script_index(words)).take_while(|word| *word != "--");
        for name in Self::GLOBAL_OPTIONS {
            if arguments.clone().any(|word| word.split('=').next() == Some(name)) {
                self.taken_from_script.push(name);
            }
        }
    }

    fn set_wait_timeout(&mut self, seconds: &str) -> Result<()> {
        let timeout = parse_seconds("--wait-timeout", seconds)?;
        self.admission.wait_timeout_ms = Some(timeout.as_millis() as u32);
        Ok(())
    }

    /// Sets the options that stand before the command, and returns the command.
    fn parse_up_to_command(&mut self, words: Vec<String>) -> Result<ClientCommand, lexopt::Error> {
        let mut parser = lexopt::Parser::from_args(words);
        // `--quiet` and `--debug` are Rush's own options, so they are passed on.
        let mut argv = Vec::new();
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => return Ok(ClientCommand::Help),
                Short('V') | Long("version") => return Ok(ClientCommand::Version),
                Short('C') => self.folder.push(parser.value()?),
                Short('q') | Long("quiet") => {
                    self.quiet = true;
                    argv.push("--quiet".to_owned());
                }
                Short('d') | Long("debug") => argv.push("--debug".to_owned()),
                Long("native") => self.native = true,
                Long("fail-early") => self.fail_early = Some(true),
                Long("no-fail-early") => self.fail_early = Some(false),
                Long("explain") => self.explain = true,
                Long("dry-run") => self.dry_run = true,
                Long("reset-state") => self.reset_state = true,
                Long("json") => self.json = true,
                Long("trace") => self.trace = Some(parser.value()?.into()),
                Value(name) if name == "daemon" => return parse_daemon_command(parser),
                Value(name) if name == "rushx" => return run_command(InvocationKind::Rushx, argv, parser),
                Value(name) => {
                    argv.push(name.to_string_lossy().into_owned());
                    return run_command(InvocationKind::Rush, argv, parser);
                }
                Long(name) => {
                    let mut word = format!("--{name}");
                    self.unknown_option = Some(usage_error(argument.unexpected()));
                    if let Some(value) = parser.optional_value() {
                        word += &format!("={}", value.display());
                    }
                    argv.push(word);
                    return run_command(InvocationKind::Rush, argv, parser);
                }
                Short(_) => return Err(argument.unexpected()),
            }
        }
        Ok(ClientCommand::Help)
    }

    /// Refuses an option that would have no effect on `command`.
    fn check_applies_to(&self, command: &ClientCommand) -> Result<()> {
        let is_run = matches!(command, ClientCommand::Run { .. });
        let is_rushx = matches!(command, ClientCommand::Run { kind, .. } if *kind == InvocationKind::Rushx);

        if self.dry_run && (self.native || is_rushx) {
            bail!("--dry-run is for builds that rushd runs itself");
        }
        if self.reset_state && (self.native || is_rushx || matches!(command, ClientCommand::Daemon(_))) {
            bail!("--reset-state is for builds that rushd runs itself");
        }
        if self.trace.is_some() && !is_run {
            bail!("--trace is for Rush commands and rushx");
        }
        if self.json && !is_run {
            bail!("--json is for Rush commands, rushx, and daemon status, history, list and cache");
        }
        Ok(())
    }
}

fn usage_error(error: lexopt::Error) -> Error {
    error!("{error}. See rushd-client --help.")
}

/// Where the script's name is in the `words` that follow `rushx`. Their count if there is none.
fn script_index(words: &[String]) -> usize {
    let mut index = 0;
    while let Some(word) = words.get(index)
        && (word.starts_with('-') || word.is_empty())
    {
        index += if word == "--wait-timeout" { 2 } else { 1 };
    }
    index.min(words.len())
}

/// `None` for a command that has no `--json` of its own.
fn json_option_of(command: &mut ClientCommand) -> Option<&mut bool> {
    match command {
        ClientCommand::Daemon(DaemonCommand::Status(options)) => Some(&mut options.json),
        ClientCommand::Daemon(DaemonCommand::History(options)) => Some(&mut options.json),
        ClientCommand::Daemon(DaemonCommand::Cache { json }) | ClientCommand::ListDaemons { json } => Some(json),
        _ => None,
    }
}

/// Appends the rest of the line to `argv`, unparsed.
fn run_command(
    kind: InvocationKind,
    mut argv: Vec<String>,
    mut parser: lexopt::Parser,
) -> Result<ClientCommand, lexopt::Error> {
    for word in parser.raw_args()? {
        argv.push(word.to_string_lossy().into_owned());
    }
    Ok(ClientCommand::Run { kind, argv })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split_whitespace().map(str::to_owned).collect()
    }

    fn parse(line: &str) -> Result<ClientArguments> {
        ClientArguments::parse(words(line))
    }

    fn wait_timeout_ms(line: &str) -> Option<u32> {
        parse(line).unwrap().options.admission.wait_timeout_ms
    }

    #[track_caller]
    fn assert_runs(line: &str, kind: InvocationKind, argv: &str) {
        let argv = words(argv);
        assert_eq!(parse(line).unwrap().command, ClientCommand::Run { kind, argv });
    }

    #[test]
    fn what_follows_the_command_belongs_to_the_repository() {
        assert_runs(
            "-q build --explain -C x --help",
            InvocationKind::Rush,
            "--quiet build --explain -C x --help",
        );
        assert_runs("rushx -q build --native", InvocationKind::Rushx, "-q build --native");
    }

    #[test]
    fn the_global_options_are_taken_anywhere_before_two_dashes() {
        assert_runs(
            "rushx test --no-wait a --no-daemon -- --no-wait",
            InvocationKind::Rushx,
            "test a -- --no-wait",
        );
        assert_eq!(wait_timeout_ms("build --wait-timeout 1.5 -v"), Some(1500));
        assert_eq!(wait_timeout_ms("--wait-timeout=0 build"), Some(0));
    }

    #[test]
    fn mistakes_are_named() {
        for (line, expected) in [
            ("build --wait-timeout soon", "not \"soon\""),
            ("build --wait-timeout NaN", "not \"NaN\""),
            ("build --no-wait --wait-timeout 1", "exclude each other"),
            ("-z build", "-z"),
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
            let argv = [words("test --"), rest].concat();
            let line = [words("rushx"), argv.clone()].concat();
            let command = ClientArguments::parse(line).unwrap().command;
            prop_assert_eq!(command, ClientCommand::Run { kind: InvocationKind::Rushx, argv });
        }
    }
}
