//! Decides which command lines go to native Rush as they are, and with no word from us.

use std::path::Path;

use super::arguments::{ClientArguments, ClientOptions};
use super::command::ClientCommand;
use super::help::load_commands;
use crate::base::Result;
use crate::protocol::{InvocationKind, RequestStart};
use crate::workspace::{RushxArguments, find_root};

/// For a hand-over that a wrapper has brought back to us: what it was, without the options that the wrapper has added.
pub fn returned_hand_over(
    kind: InvocationKind,
    parsed: &Result<ClientArguments>,
    words: &[String],
) -> Option<(InvocationKind, Vec<String>)> {
    if let Ok(arguments) = parsed
        && let ClientCommand::Run { kind, argv } = &arguments.command
    {
        return Some((*kind, argv.clone()));
    }
    let argv = ClientOptions::default().take_global_options(words.to_vec()).ok()?;
    is_for_native_rush(parsed, words).then_some((kind, argv))
}

/// For a program that was called as `rush` or `rushx`, with `words`.
pub fn is_for_native_rush(parsed: &Result<ClientArguments>, words: &[String]) -> bool {
    let name = RequestStart::command_name_of(words);
    let root = || find_root(&Path::new(".").canonicalize().ok()?);
    // These are our words only in a repository that has no such command.
    if matches!(name, "daemon" | "rushx") {
        let commands = root().and_then(|root| load_commands(&root));
        return commands.is_some_and(|(_, commands)| commands.find(name).is_some());
    }

    let Ok(ClientArguments { options, command }) = parsed else {
        // Only a mistake in an option of ours is for us to report.
        return !words.iter().any(|word| word.starts_with("--wait-timeout"));
    };
    match command {
        ClientCommand::Help | ClientCommand::Version => true,
        ClientCommand::Run {
            kind: InvocationKind::Rushx,
            argv,
        } => RushxArguments::parse(argv).has_help_or_unknown_flag(),
        ClientCommand::Run { argv, .. } => {
            let is_outside_repository = options.folder.as_os_str().is_empty() && root().is_none();
            is_outside_repository
                || options.unknown_option.is_some()
                || argv.iter().any(|word| word == "-h" || word == "--help")
        }
        _ => false,
    }
}
