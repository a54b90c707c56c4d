//! The `rushd-client` program: sends a command to the daemon and prints the answer. It never decides what runs.
//!
//! `rushd-client build` takes this way:
//!
//! 1. `cli/arguments.rs` parses the client's own options, and leaves the rest of the line to the daemon.
//! 2. `commands/run/mod.rs` chooses who gets the command, and `commands/run/request.rs` writes the request.
//! 3. `connect/launch.rs` connects to the daemon, or starts it. `connect/connection.rs` sends the request.
//! 4. `commands/run/exchange.rs` reads the daemon's frames until the result arrives.
//! 5. `render/request_printer.rs` prints them, and the result's exit code is returned from [`main`].

mod cli;
mod commands;
mod connect;
mod exit_code;
mod foreground;
mod job_control;
mod poll;
mod render;

pub use self::cli::arguments::ClientArguments;
pub use self::cli::command::ClientCommand;
use self::cli::shim::{is_for_native_rush, returned_hand_over};
use self::foreground::native_rush;
use self::render::event_log::EventLog;
use crate::base::{Environment, Result, now_us};
use crate::platform::process::survive_file_size_limit;
use crate::protocol::InvocationKind;

/// Returns the exit code. Through a link, the program stands in for `rush`, `rushx` or `rushx-client`.
pub fn main(program_name: Option<&str>) -> Result<u8> {
    survive_file_size_limit();
    let environment = Environment::of_this_process();
    let is_shim = matches!(program_name, Some("rush" | "rushx"));
    let is_rushx = matches!(program_name, Some("rushx" | "rushx-client"));
    let words: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let asks_for_json = !is_rushx && words.iter().any(|word| word == "--json");

    let parsed = match program_name {
        Some("rushx") => ClientArguments::parse_rushx_shim(words.clone()),
        Some("rushx-client") => ClientArguments::parse_rushx(words.clone()),
        _ => ClientArguments::parse(words.clone()),
    };
    let kind = if is_rushx {
        InvocationKind::Rushx
    } else {
        InvocationKind::Rush
    };
    if !native_rush::is_probed(&environment) {
        if native_rush::has_come_back(&environment) {
            if let Some((kind, argv)) = returned_hand_over(kind, &parsed, &words) {
                return Err(native_rush::execute(kind, &argv, &environment));
            }
        } else if is_shim && is_for_native_rush(&parsed, &words) {
            return Err(native_rush::execute(kind, &words, &environment));
        }
    }
    let mut parsed = parsed.and_then(ClientArguments::with_late_options);
    if let Ok(arguments) = &mut parsed {
        arguments.options.is_shim = is_shim;
    }

    let mut event_log = match &parsed {
        Ok(arguments) => begin_event_log(arguments),
        // Whoever asked for events gets the mistake as one too.
        Err(_) if asks_for_json => EventLog::begin_with_json(&[]),
        Err(_) => EventLog::disabled(),
    };

    let outcome = parsed.and_then(|arguments| commands::execute(arguments, environment, &mut event_log));

    event_log.set_time(now_us());
    let outcome = event_log.end(outcome);
    event_log.print_pending();
    outcome
}

/// Only a Rush command or a `rushx` script has events, and only with `--json` or `--trace`.
fn begin_event_log(arguments: &ClientArguments) -> EventLog {
    let ClientCommand::Run { kind, argv } = &arguments.command else {
        return EventLog::disabled();
    };

    let mut command_line = argv.clone();
    if *kind == InvocationKind::Rushx {
        command_line.insert(0, "rushx".to_owned());
    }

    if arguments.options.json {
        let mut event_log = EventLog::begin_with_json(&command_line);
        event_log.hides_operations_without_run = arguments.options.quiet;
        event_log
    } else if arguments.options.trace.is_some() {
        EventLog::begin_without_json(&command_line)
    } else {
        EventLog::disabled()
    }
}
