//! Deciding what a command line asks for, and whether we can do it.

use super::build::BuildArguments;
use super::definition::{CommandDefinition, CommandKind, Parameter};
use super::flags::{FlagError, FlagParser, Flags};
use super::global::GlobalCommand;
use super::help;
use super::registry::{BUILT_IN_ACTIONS, Commands, built_in_takes_lock, is_built_in_action};
use crate::base::Environment;
use crate::workspace::config::repository::Repository;
use crate::workspace::suggestion::suggestion;

#[derive(Clone, Debug)]
pub enum ParsedCommand {
    Help(String),
    HandOver { reason: String, takes_lock: bool },
    Global(GlobalCommand),
    Build(BuildArguments),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageError {
    /// One line, like `message` without a line break at its end.
    pub usage: String,
    pub message: String,
    pub exit_code: i32,
}

impl FlagError {
    fn with_usage(self, usage: String) -> UsageError {
        UsageError {
            usage,
            message: self.message,
            exit_code: self.exit_code,
        }
    }
}

impl Commands {
    /// `argv` is `[-d|-q]... <command> [its parameters]`.
    pub fn parse(
        &self,
        repository: &Repository,
        argv: &[String],
        environment: &Environment,
    ) -> Result<ParsedCommand, UsageError> {
        let (leading, rest) = argv.split_at(argv.iter().take_while(|argument| argument.starts_with('-')).count());
        let reserved = ["-d --debug", "-q --quiet"]
            .map(|names| Parameter::built_in(names, None, ""))
            .to_vec();
        let parameters = reserved
            .iter()
            .cloned()
            .chain([Parameter::built_in("-h --help", None, "")])
            .collect();
        let leading = FlagParser {
            parameters,
            ..FlagParser::default()
        }
        .parse(leading);
        let leading = leading.map_err(|error| error.with_usage(help::USAGE.to_owned()))?;
        let named = rest.split_first().filter(|_| !leading.has("--help"));

        if let Some((name, _)) = named.filter(|(name, _)| is_built_in_action(name)) {
            let reason = format!("\"{name}\" is built into Rush");
            return Ok(ParsedCommand::HandOver {
                reason,
                takes_lock: built_in_takes_lock(name),
            });
        }
        if let Some(reason) = self.not_understood.clone() {
            return Ok(ParsedCommand::HandOver {
                reason,
                takes_lock: named.is_some(),
            });
        }
        let Some((name, arguments)) = named else {
            return Ok(ParsedCommand::Help(format!(
                "{}\n\n{}",
                help::USAGE,
                help::command_overview(self)
            )));
        };
        let command = self.find(name);
        if let Some(reason) = repository.hand_over_reason(environment) {
            return Ok(ParsedCommand::HandOver {
                reason,
                takes_lock: command.is_none_or(|command| command.takes_lock),
            });
        }
        let Some(command) = command else {
            // A newer Rush may have an action or a parameter that is unknown here.
            if repository.is_newer_than_known(environment) {
                return Ok(ParsedCommand::HandOver {
                    reason: format!("the command {name:?} is unknown"),
                    takes_lock: true,
                });
            }
            let names = self.iter().map(|command| command.name.as_str()).chain(BUILT_IN_ACTIONS);
            let message = format!("Unknown command {name:?}.{}", suggestion(name, names));
            return Err(UsageError {
                usage: help::USAGE.to_owned(),
                message,
                exit_code: 2,
            });
        };

        let parameters = [command.built_in_parameters(), command.parameters.clone()].concat();
        let parser = FlagParser {
            parameters,
            exact_only: command.added_watch_parameter(),
            reserved,
        };
        let invocation = match parser.parse(arguments) {
            Ok(flags) => self.invoke(repository, command, &leading, &flags, environment),
            Err(error) if error.is_unknown && repository.is_newer_than_known(environment) => {
                Ok(ParsedCommand::HandOver {
                    reason: error.message,
                    takes_lock: command.takes_lock,
                })
            }
            Err(error) => Err(error),
        };
        invocation.map_err(|error| error.with_usage(help::usage(command)))
    }

    fn invoke(
        &self,
        repository: &Repository,
        command: &CommandDefinition,
        leading: &Flags,
        flags: &Flags,
        environment: &Environment,
    ) -> Result<ParsedCommand, FlagError> {
        let hand_over = |reason: String| ParsedCommand::HandOver {
            reason,
            takes_lock: command.takes_lock,
        };
        if flags.has("--help") {
            return Ok(ParsedCommand::Help(help::page(command)));
        }
        if let Some(plugin) = self.needed_plugin(&command.name, repository) {
            return Ok(hand_over(format!(
                "the plugin {plugin} runs its own code for \"{}\"",
                command.name
            )));
        }
        Ok(match &command.kind {
            CommandKind::GlobalPlugin => hand_over(format!("a plugin implements \"{}\"", command.name)),
            CommandKind::Global {
                shell_command,
                autoinstaller_name,
            } => GlobalCommand::new(repository, command, shell_command, autoinstaller_name.as_deref(), flags)
                .map_or_else(hand_over, ParsedCommand::Global),
            CommandKind::Build(phased) => {
                let build = BuildArguments::new(phased, &command.parameters, leading, flags, environment)?;
                let native_only = ["--install", "--log-cobuild-plan", "--debug-build-cache-ids"];
                let uses_ipc = repository.experiments.use_ipc_scripts_in_watch_mode
                    && !phased.watch_phases.is_empty()
                    && !flags.has("--no-ipc");
                if let Some(flag) = native_only.into_iter().find(|flag| flags.has(flag)) {
                    hand_over(format!("only Rush implements {flag}"))
                } else if phased.always_install == Some(true) {
                    hand_over(format!("\"{}\" installs before it builds", command.name))
                } else if build.watch && uses_ipc {
                    hand_over("watching with IPC scripts needs Node.js; --no-ipc turns them off".to_owned())
                } else {
                    ParsedCommand::Build(build)
                }
            }
        })
    }
}
