//! Decides what a command line asks for, and whether we can do it.

use std::rc::Rc;

use super::build::BuildArguments;
use super::definition::{CommandDefinition, CommandKind, Parameter};
use super::flags::{FlagError, FlagParser, Flags};
use super::global::GlobalCommand;
use super::help;
use super::plugin_code::PluginCode;
use super::registry::{BUILT_IN_ACTIONS, Commands, built_in_hand_over};
use crate::base::Environment;
use crate::workspace::config::repository::Repository;
use crate::workspace::suggestion::suggestion;
use crate::workspace::support::{HandOverReason, Refusal, UsageError};

const NATIVE_ONLY_FLAGS: [&str; 3] = ["--install", "--log-cobuild-plan", "--debug-build-cache-ids"];
/// Those of the client's that people type without `daemon`.
const DAEMON_COMMANDS: [&str; 8] = [
    "cache",
    "doctor",
    "history",
    "logs",
    "restart",
    "status",
    "stop",
    "wait-idle",
];

#[derive(Clone, Debug)]
pub enum ParsedCommand {
    Help(String),
    Global(GlobalCommand),
    Build(BuildArguments),
}

impl Commands {
    /// `argv` is `[-d|-q]... <command> [its parameters]`. This reads no file.
    pub fn parse(
        &self,
        repository: &Repository,
        argv: &[String],
        environment: &Environment,
    ) -> Result<ParsedCommand, Refusal> {
        let leading_count = argv.iter().take_while(|argument| argument.starts_with('-')).count();
        let (leading, rest) = argv.split_at(leading_count);
        let leading = parse_leading_flags(leading).map_err(|error| {
            let may_be_right = error.is_unknown && !repository.rush_version(environment).is_known();
            refuse_flags(error, help::USAGE.to_owned(), may_be_right)
        })?;

        let (name, arguments) = match rest.split_first() {
            Some(command_line) if !leading.has("--help") => command_line,
            _ => return self.overview(),
        };
        if let Some(hand_over) = built_in_hand_over(name) {
            return Err(Refusal::HandOver(hand_over));
        }
        self.check_understood()?;

        let Some(command) = self.find(name) else {
            repository.check_support(environment)?;
            return Err(self.refuse_unknown_command(repository, name, environment));
        };
        self.parse_command(repository, command, &leading, arguments, environment)
            .map_err(|refusal| refusal.with_takes_lock(command.takes_lock))
    }

    fn overview(&self) -> Result<ParsedCommand, Refusal> {
        self.check_understood().map_err(Refusal::without_lock)?;
        let page = format!("{}\n\n{}", help::USAGE, help::command_overview(self));
        Ok(ParsedCommand::Help(page))
    }

    fn refuse_unknown_command(&self, repository: &Repository, name: &str, environment: &Environment) -> Refusal {
        if !repository.rush_version(environment).is_known() {
            return HandOverReason::UnknownCommand { name }.into();
        }
        let names = self.iter().map(|command| command.name.as_str()).chain(BUILT_IN_ACTIONS);
        let advice = if DAEMON_COMMANDS.contains(&name) {
            format!(" Did you mean \"daemon {name}\"?")
        } else {
            suggestion(name, names)
        };
        Refusal::Usage(UsageError {
            usage: help::USAGE.to_owned(),
            message: format!("Unknown command {name:?}.{advice}"),
            exit_code: 2,
        })
    }

    fn parse_command(
        &self,
        repository: &Repository,
        command: &CommandDefinition,
        leading: &Flags,
        arguments: &[String],
        environment: &Environment,
    ) -> Result<ParsedCommand, Refusal> {
        repository.check_support(environment)?;

        let flags = parse_flags(repository, command, arguments, environment)?;
        if flags.has("--help") {
            return Ok(ParsedCommand::Help(help::page(command)));
        }

        match &command.kind {
            CommandKind::GlobalPlugin => Err(HandOverReason::PluginCommand { command: &command.name }.into()),
            CommandKind::Global {
                shell_command,
                autoinstaller_name,
            } => {
                let autoinstaller_name = autoinstaller_name.as_deref();
                let global = GlobalCommand::new(
                    repository,
                    self,
                    command,
                    shell_command,
                    autoinstaller_name,
                    &flags,
                    environment,
                )?;
                Ok(ParsedCommand::Global(global))
            }
            CommandKind::Build(build_command) => {
                let mut build = BuildArguments::new(repository, build_command, command, leading, &flags, environment)
                    .map_err(|error| {
                    let may_be_right = !repository.rush_version(environment).is_known();
                    refuse_flags(error, help::usage(command), may_be_right)
                })?;
                build.plugin_code = PluginCode::of(command, self, repository)?;
                check_build_flags(&build, &flags)?;
                Ok(ParsedCommand::Build(build))
            }
        }
    }
}

/// The parameters that belong before the command.
fn leading_parameters() -> Vec<Rc<Parameter>> {
    vec![
        Parameter::built_in("-d --debug", None, ""),
        Parameter::built_in("-q --quiet", None, ""),
    ]
}

fn parse_leading_flags(arguments: &[String]) -> Result<Flags, FlagError> {
    let mut parameters = leading_parameters();
    parameters.push(Parameter::built_in("-h --help", None, ""));
    let parser = FlagParser {
        parameters,
        ..FlagParser::default()
    };
    parser.parse(arguments)
}

fn parse_flags(
    repository: &Repository,
    command: &CommandDefinition,
    arguments: &[String],
    environment: &Environment,
) -> Result<Flags, Refusal> {
    let parser = FlagParser {
        parameters: [command.built_in_parameters(), command.parameters.clone()].concat(),
        exact_only: command.added_watch_parameter(),
        reserved: leading_parameters(),
    };
    // The parameters are those of the pinned release, and `RUSH_PREVIEW_VERSION` can name another.
    let version = repository.rush_version(environment);
    let may_have_others = !version.is_known() || version != command.pinned_version;
    parser.parse(arguments).map_err(|error| {
        let may_be_right = error.is_unknown && may_have_others;
        refuse_flags(error, help::usage(command), may_be_right)
    })
}

fn check_build_flags(build: &BuildArguments, flags: &Flags) -> Result<(), Refusal> {
    let command = &build.command;
    if let Some(flag) = NATIVE_ONLY_FLAGS.into_iter().find(|flag| flags.has(flag)) {
        return Err(HandOverReason::NativeOnlyFlag { flag }.into());
    }
    if command.always_install == Some(true) {
        return Err(HandOverReason::AlwaysInstalls { command: &command.name }.into());
    }
    Ok(())
}

/// `may_be_right` says that the release that would run can have a parameter or a value that is unknown here.
fn refuse_flags(error: FlagError, usage: String, may_be_right: bool) -> Refusal {
    if may_be_right {
        let message = &error.message;
        return HandOverReason::UnknownParameter { message }.into();
    }
    Refusal::Usage(UsageError {
        usage,
        message: error.message,
        exit_code: error.exit_code,
    })
}
