//! Parses what follows `rushd-client daemon`.

use lexopt::Arg::{Long, Short, Value};
use lexopt::ValueExt;

use super::command::{ClientCommand, DaemonCommand, LogsOptions, PruneExtent, StatusOptions};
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
        "doctor" => DaemonCommand::Doctor,
        "cache" => DaemonCommand::Cache { json: false },
        "logs" => DaemonCommand::Logs(LogsOptions::default()),
        "status" => DaemonCommand::Status(StatusOptions::default()),
        "wait-idle" => DaemonCommand::WaitIdle { timeout: None },
        "completion" => return parse_completion(parser),
        "complete" => return parse_complete(parser),
        _ => return Err(format!("there is no daemon command {name:?}").into()),
    };

    while let Some(argument) = parser.next()? {
        match (&mut command, argument) {
            (_, Short('h') | Long("help")) => return Ok(ClientCommand::Help),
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

/// `daemon completion SHELL`
fn parse_completion(mut parser: lexopt::Parser) -> Result<ClientCommand, lexopt::Error> {
    let mut shell = None;
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => return Ok(ClientCommand::Help),
            Value(value) if shell.is_none() => shell = Some(value.to_string_lossy().into_owned()),
            _ => return Err(argument.unexpected()),
        }
    }

    let shell = shell.ok_or("daemon completion needs bash, fish or zsh")?;
    Ok(ClientCommand::CompletionScript { shell })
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
