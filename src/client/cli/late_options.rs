//! Takes the client's options from after a command, unless the command has a parameter of the same name.

use std::path::Path;

use super::arguments::ClientArguments;
use super::command::ClientCommand;
use super::help::load_commands;
use crate::base::{Result, bail};
use crate::protocol::{InvocationKind, RequestStart};
use crate::workspace::find_root;

/// `-C` is not among them, because it decides which repository's command this is.
pub const LATE_OPTIONS: [&str; 12] = [
    "--debug",
    "--dry-run",
    "--explain",
    "--fail-early",
    "--json",
    "--native",
    "--no-fail-early",
    "--quiet",
    "--reset-state",
    "--trace",
    "-d",
    "-q",
];

impl ClientArguments {
    /// It reads the repository's commands only if it finds such an option.
    pub fn with_late_options(self) -> Result<Self> {
        let ClientCommand::Run {
            kind: InvocationKind::Rush,
            argv,
        } = &self.command
        else {
            return Ok(self);
        };
        let leading_count = argv.iter().take_while(|word| word.starts_with('-')).count();
        let (leading, rest) = argv.split_at(leading_count);
        if !rest.iter().any(|word| LATE_OPTIONS.contains(&name_of(word))) {
            return Ok(self);
        }

        let cwd = Path::new(".").join(&self.options.folder).canonicalize();
        let commands = cwd.ok().and_then(|cwd| load_commands(&find_root(&cwd)?));
        let name = RequestStart::command_name_of(argv);
        let Some(command) = commands.as_ref().and_then(|(_, commands)| commands.find(name)) else {
            return Ok(self);
        };

        let mut options = leading.to_vec();
        let mut others = Vec::new();
        let mut words = rest.iter().cloned();
        while let Some(word) = words.next() {
            if word == "--" {
                others.push(word);
                others.extend(&mut words);
            } else if !LATE_OPTIONS.contains(&name_of(&word)) || command.has_parameter(name_of(&word)) {
                others.push(word);
            } else if word == "--trace" {
                let Some(file) = words.next() else {
                    bail!("--trace needs a file");
                };
                options.extend([word, file]);
            } else {
                options.push(word);
            }
        }
        options.extend(others);
        Self::parse_rest(self.options, options)
    }
}

/// Without any `=VALUE`. As in Rush, a word with a space is the value of a parameter, whatever it starts with.
fn name_of(word: &str) -> &str {
    match word.split_once('=') {
        Some((name, value)) if !value.contains(' ') => name,
        _ => word,
    }
}
