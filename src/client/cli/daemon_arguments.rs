//! Parses what follows `rushd-client daemon`.

use lexopt::Arg::{Long, Short, Value};
use lexopt::ValueExt;

use super::command::{
    BuildChoice, ClientCommand, DaemonCommand, HistoryOptions, LogsOptions, PruneExtent, StatusOptions,
};
use crate::base::parse_seconds;

pub fn parse_daemon_command(mut parser: lexopt::Parser) -> Result<ClientCommand, lexopt::Error> {
    let name = match parser.next()? {
        Some(Value(name)) => name,
        Some(Short('h') | Long("help")) => return Ok(ClientCommand::Help),
        _ => return Err("daemon needs a command, such as status".into()),
    };

    let mut command = match name.to_str().unwrap_or_default() {
        "start" => DaemonCommand::Start,
        "stop" => DaemonCommand::Stop,
        "restart" => DaemonCommand::Restart,
        "cancel" => DaemonCommand::Cancel,
        "history" => DaemonCommand::History(HistoryOptions::default()),
        "cache" => DaemonCommand::Cache { json: false },
        "logs" => DaemonCommand::Logs(LogsOptions::default()),
        "status" => DaemonCommand::Status(StatusOptions::default()),
        "wait-idle" => DaemonCommand::WaitIdle { timeout: None },
        "doctor" => return parse_doctor(parser),
        "list" => return parse_list(parser),
        "shim" => return parse_shim(parser),
        "completion" => return parse_completion(parser),
        "complete" => return parse_complete(parser),
        _ => return Err(format!("there is no daemon command {name:?}").into()),
    };

    while let Some(argument) = parser.next()? {
        match (&mut command, argument) {
            (_, Short('h') | Long("help")) => return Ok(ClientCommand::Help),
            (DaemonCommand::Stop, Long("all")) => {
                return match parser.next()? {
                    Some(argument) => Err(argument.unexpected()),
                    None => Ok(ClientCommand::StopAllDaemons),
                };
            }
            (DaemonCommand::History(options), Long("json")) => options.json = true,
            (DaemonCommand::History(options), Long("trace")) => options.trace = Some(parser.value()?.into()),
            (DaemonCommand::History(options), Value(word)) if options.build.is_none() => {
                options.build = Some(if word == "last" {
                    BuildChoice::Last
                } else {
                    BuildChoice::Id(word.parse()?)
                });
            }
            (DaemonCommand::Cache { json }, Long("json")) => *json = true,
            (DaemonCommand::Cache { json: false }, Value(word)) if word == "prune" => {
                command = DaemonCommand::PruneCache(PruneExtent::ToLimit);
            }
            (DaemonCommand::PruneCache(extent), Long("all")) => *extent = PruneExtent::All,
            (DaemonCommand::PruneCache(extent), Long("megabytes")) => {
                *extent = PruneExtent::ToMegabytes(parser.value()?.parse()?);
            }
            (DaemonCommand::Logs(options), Short('f') | Long("follow")) => options.follow = true,
            (DaemonCommand::Status(options), Long("json")) => options.json = true,
            (DaemonCommand::Status(options), Long("watch")) => options.watch = true,
            (DaemonCommand::WaitIdle { timeout }, Long("timeout")) => {
                let seconds = parser.value()?;
                let duration = parse_seconds("--timeout", &seconds.to_string_lossy());
                *timeout = Some(duration.map_err(|error| error.to_string())?);
            }
            (_, argument) => return Err(argument.unexpected()),
        }
    }
    Ok(ClientCommand::Daemon(command))
}

/// `daemon doctor [SELECTORS]`. Rush's own parser reads those.
fn parse_doctor(mut parser: lexopt::Parser) -> Result<ClientCommand, lexopt::Error> {
    let words = parser.raw_args()?;
    let selectors: Vec<String> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    if selectors.iter().any(|word| word == "-h" || word == "--help") {
        return Ok(ClientCommand::Help);
    }
    Ok(ClientCommand::Daemon(DaemonCommand::Doctor { selectors }))
}

/// `daemon list [--json]`
fn parse_list(mut parser: lexopt::Parser) -> Result<ClientCommand, lexopt::Error> {
    let mut json = false;
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => return Ok(ClientCommand::Help),
            Long("json") => json = true,
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(ClientCommand::ListDaemons { json })
}

/// `daemon shim DIR`
fn parse_shim(parser: lexopt::Parser) -> Result<ClientCommand, lexopt::Error> {
    parse_one_value(parser, "daemon shim needs a folder", |folder| ClientCommand::Shim {
        folder: folder.into(),
    })
}

/// `daemon completion SHELL`
fn parse_completion(parser: lexopt::Parser) -> Result<ClientCommand, lexopt::Error> {
    parse_one_value(parser, "daemon completion needs bash, fish or zsh", |shell| {
        ClientCommand::CompletionScript { shell }
    })
}

fn parse_one_value(
    mut parser: lexopt::Parser,
    error_if_missing: &str,
    command_of: fn(String) -> ClientCommand,
) -> Result<ClientCommand, lexopt::Error> {
    let mut found = None;
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => return Ok(ClientCommand::Help),
            Value(value) if found.is_none() => found = Some(value.to_string_lossy().into_owned()),
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(command_of(found.ok_or(error_if_missing)?))
}

/// `daemon complete LINE [REPLACED_BY_BASH]`
fn parse_complete(mut parser: lexopt::Parser) -> Result<ClientCommand, lexopt::Error> {
    let mut values = Vec::new();
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => return Ok(ClientCommand::Help),
            Value(value) => values.push(value.to_string_lossy().into_owned()),
            _ => return Err(argument.unexpected()),
        }
    }

    Ok(ClientCommand::Complete {
        line: values.first().cloned().unwrap_or_default(),
        replaced_by_bash: values.get(1).cloned(),
    })
}
