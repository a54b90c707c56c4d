//! Lists the words that may come next on a command line. The caller keeps those that start with what is typed.

use std::path::{Path, PathBuf};

use super::words::TypedWords;
use crate::client::cli::arguments::ClientOptions;
use crate::client::cli::help::{DAEMON_COMMANDS, HELP, load_commands};
use crate::client::cli::late_options::LATE_OPTIONS;
use crate::workspace::{CompletionCandidate, find_root, script_candidates};

/// The finished words of a line, split at its command.
struct TypedCommand<'a> {
    /// Where the command would start, after any `-C`.
    folder: PathBuf,
    /// `None` if the line has not come to a command yet.
    name: Option<&'a str>,
    arguments: Vec<&'a str>,
}

impl<'a> TypedCommand<'a> {
    /// `None` if the next word is the value of one of the client's options.
    fn parse(cwd: &Path, finished_words: &'a [String]) -> Option<Self> {
        // Assignments of variables may stand before the program.
        let mut words = finished_words
            .iter()
            .map(String::as_str)
            .skip_while(|word| word.contains('='));
        let program = words.next().unwrap_or_default();

        let mut folder = cwd.to_owned();
        let mut name = None;
        if program.ends_with("rushx-client") || program.ends_with("rushx") {
            name = Some("rushx");
        }
        while name.is_none() {
            let Some(word) = words.next() else { break };
            if word == "-C" {
                folder.push(words.next()?);
            } else if word == "--trace" || word == "--wait-timeout" {
                let _value = words.next()?;
            } else if !word.starts_with('-') {
                name = Some(word);
            }
        }

        Some(Self {
            folder: folder.canonicalize().unwrap_or(folder),
            name,
            arguments: words.collect(),
        })
    }
}

pub fn for_words(cwd: &Path, words: &TypedWords) -> Vec<CompletionCandidate> {
    let Some(typed) = TypedCommand::parse(cwd, &words.finished) else {
        return Vec::new();
    };

    match typed.name {
        None if words.current.starts_with('-') => client_options(),
        None => command_names(&typed.folder),
        Some("daemon") => after_daemon(&typed.arguments),
        Some("rushx") => after_rushx(&typed, &words.current),
        Some(name) => after_rush_command(name, &typed, &words.current).unwrap_or_default(),
    }
}

/// Read from the help, so that the two cannot differ.
fn client_options() -> Vec<CompletionCandidate> {
    let mut options = Vec::new();
    for line in HELP.lines() {
        // For example `  -q, --quiet     Do not show ...`, whose last name is the long one.
        if let Some((names, description)) = line.trim_start().split_once("  ")
            && let Some(name) = names.split(' ').rfind(|word| word.starts_with('-'))
        {
            options.push(CompletionCandidate::new(name, description.trim_start()));
        }
    }
    options
}

fn command_names(folder: &Path) -> Vec<CompletionCandidate> {
    let mut names = Vec::new();
    if let Some(root) = find_root(folder)
        && let Some((_, commands)) = load_commands(&root)
    {
        names.extend(commands.candidates());
    }
    names.push(CompletionCandidate::new("rushx", "Run a script of this project"));
    names.push(CompletionCandidate::new("daemon", "Control the daemon"));
    names
}

fn after_daemon(arguments: &[&str]) -> Vec<CompletionCandidate> {
    match arguments {
        [] => DAEMON_COMMANDS
            .into_iter()
            .map(|(name, description)| CompletionCandidate::new(name, description))
            .collect(),
        ["completion"] => without_descriptions(&["bash", "fish", "zsh"]),
        ["history", ..] => without_descriptions(&["last", "--json", "--trace"]),
        ["list"] => without_descriptions(&["--json"]),
        ["stop"] => without_descriptions(&["--all"]),
        ["logs"] => without_descriptions(&["--follow"]),
        ["status", ..] => without_descriptions(&["--json", "--watch"]),
        ["cache"] => without_descriptions(&["prune", "--json"]),
        ["cache", "prune"] => without_descriptions(&["--all", "--megabytes"]),
        ["wait-idle"] => without_descriptions(&["--timeout"]),
        _ => Vec::new(),
    }
}

fn after_rushx(typed: &TypedCommand<'_>, current_word: &str) -> Vec<CompletionCandidate> {
    let has_script_name = typed.arguments.iter().any(|word| !word.starts_with('-'));
    if has_script_name {
        Vec::new()
    } else if current_word.starts_with('-') {
        without_descriptions(&["--debug", "--help", "--ignore-hooks", "--quiet"])
    } else {
        script_candidates(&typed.folder)
    }
}

fn after_rush_command(name: &str, typed: &TypedCommand<'_>, current_word: &str) -> Option<Vec<CompletionCandidate>> {
    let root = find_root(&typed.folder)?;
    let (repository, commands) = load_commands(&root)?;
    let command = commands.find(name)?;

    // The value in `--to VALUE`.
    if let Some(parameter) = typed.arguments.last()
        && let Some(values) = command.value_candidates(&repository, parameter)
    {
        return Some(values);
    }

    // The value in `--to=VALUE`.
    if let Some((parameter, _)) = current_word.split_once('=') {
        let mut values = command.value_candidates(&repository, parameter)?;
        for value in &mut values {
            value.word = format!("{parameter}={}", value.word);
        }
        return Some(values);
    }

    let mut own_options = client_options();
    own_options.retain(|option| {
        let name = option.word.as_str();
        ClientOptions::GLOBAL_OPTIONS.contains(&name) || (LATE_OPTIONS.contains(&name) && !command.has_parameter(name))
    });

    let mut parameters = command.parameter_candidates();
    parameters.extend(own_options);
    Some(parameters)
}

fn without_descriptions(words: &[&str]) -> Vec<CompletionCandidate> {
    words.iter().map(|&word| CompletionCandidate::new(word, "")).collect()
}
