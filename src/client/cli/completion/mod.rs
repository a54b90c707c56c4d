//! Shell completion. The scripts are fixed text, and ask `daemon complete` for candidates each time.

mod words;

use std::path::{Path, PathBuf};

use self::words::TypedWords;
use super::arguments::{DAEMON_COMMANDS, HELP};
use crate::base::{Result, error};
use crate::protocol::wording::printable;
use crate::workspace::{Commands, CompletionCandidate, ReadSet, Repository, find_root, script_candidates};

const SCRIPTS: [(&str, &str); 3] = [
    ("bash", include_str!("script.bash")),
    ("fish", include_str!("script.fish")),
    ("zsh", include_str!("script.zsh")),
];

/// Our options that may also follow the command.
const FLOATING_OPTIONS: [&str; 3] = ["--no-daemon", "--no-wait", "--wait-timeout"];

pub fn script(shell: &str) -> Result<&'static str> {
    let found = SCRIPTS.into_iter().find(|(name, _)| *name == shell);
    found
        .map(|(_, script)| script)
        .ok_or_else(|| error!("there is completion for bash, fish and zsh, not {shell:?}"))
}

/// One candidate per line, for the end of `line`, with a tab before its description.
///
/// bash gives the end of the line that it will replace, which can be less than a word, and gets just what to put there.
pub fn complete(cwd: &Path, home: Option<&str>, line: &str, replaced_by_bash: Option<&str>) -> String {
    let words = TypedWords::of(line, home);
    let mut candidates = candidates(cwd, &words.finished, &words.current);
    candidates.retain(|it| it.word.starts_with(&words.current) && !it.word.contains(char::is_control));
    candidates.sort();
    candidates.dedup_by(|left, right| left.word == right.word);
    let kept = replaced_by_bash.map(|replaced| TypedWords::of(line.strip_suffix(replaced).unwrap_or(line), home));
    let row = |CompletionCandidate { word, description }| match &kept {
        Some(kept) => kept.quote_for_bash(word.strip_prefix(&kept.current).unwrap_or(&word)) + "\n",
        None => format!("{word}\t{}\n", printable(&description).replace(['\n', '\t'], " ")),
    };
    candidates.into_iter().map(row).collect()
}

fn candidates(cwd: &Path, finished: &[String], current: &str) -> Vec<CompletionCandidate> {
    // Assignments of variables may stand before the program.
    let mut words = finished
        .iter()
        .map(String::as_str)
        .skip_while(|word| word.contains('='));
    let is_rushx = words
        .next()
        .is_some_and(|program| program.ends_with("rushx-client") || program.ends_with("rushx"));
    let (mut folder, mut command) = (PathBuf::from(cwd), is_rushx.then_some("rushx"));
    while let Some(word) = command.is_none().then(|| words.next()).flatten() {
        match word {
            "-C" | "--trace" | "--wait-timeout" => {
                let Some(value) = words.next() else { return Vec::new() };
                folder.extend((word == "-C").then_some(value));
            }
            _ => command = Some(word).filter(|word| !word.starts_with('-')),
        }
    }
    let (rest, folder) = (words.collect::<Vec<_>>(), folder.canonicalize().unwrap_or(folder));
    match command {
        None if current.starts_with('-') => options().collect(),
        None => {
            let ours = [
                CompletionCandidate::new("rushx", "Run a script of this project"),
                CompletionCandidate::new("daemon", "Control the daemon"),
            ];
            load(&folder)
                .into_iter()
                .flat_map(|(_, commands)| commands.candidates())
                .chain(ours)
                .collect()
        }
        Some("daemon") => after_daemon(&rest),
        Some("rushx") if rest.iter().any(|word| !word.starts_with('-')) => Vec::new(),
        Some("rushx") if current.starts_with('-') => plain(&["--debug", "--help", "--ignore-hooks", "--quiet"]),
        Some("rushx") => script_candidates(&folder),
        Some(name) => after_command(&folder, name, &rest, current).unwrap_or_default(),
    }
}

fn after_daemon(words: &[&str]) -> Vec<CompletionCandidate> {
    match words {
        [] => DAEMON_COMMANDS
            .map(|(name, description)| CompletionCandidate::new(name, description))
            .into(),
        ["completion"] => plain(&SCRIPTS.map(|(shell, _)| shell)),
        ["logs"] => plain(&["--follow"]),
        ["status", ..] => plain(&["--json", "--watch"]),
        ["wait-idle"] => plain(&["--timeout"]),
        _ => Vec::new(),
    }
}

fn after_command(folder: &Path, name: &str, words: &[&str], current: &str) -> Option<Vec<CompletionCandidate>> {
    let (repository, commands) = load(folder)?;
    let command = commands.find(name)?;
    if let Some(values) = words
        .last()
        .and_then(|previous| command.value_candidates(&repository, previous))
    {
        return Some(values);
    }
    if let Some((parameter, _)) = current.split_once('=') {
        let attach = |value: CompletionCandidate| CompletionCandidate {
            word: format!("{parameter}={}", value.word),
            ..value
        };
        return Some(
            command
                .value_candidates(&repository, parameter)?
                .into_iter()
                .map(attach)
                .collect(),
        );
    }
    let floating = options().filter(|option| FLOATING_OPTIONS.contains(&option.word.as_str()));
    Some(command.parameter_candidates().into_iter().chain(floating).collect())
}

/// A broken configuration offers nothing. The command itself will say what is wrong.
fn load(folder: &Path) -> Option<(Repository, Commands)> {
    let sources = &mut ReadSet::default();
    let repository = Repository::load(&find_root(folder)?, sources).ok()?;
    let commands = Commands::load(&repository, sources).ok()?;
    Some((repository, commands))
}

/// Read from the help, so that the two cannot differ.
fn options() -> impl Iterator<Item = CompletionCandidate> {
    HELP.lines().filter_map(|line| {
        let (names, description) = line.trim_start().split_once("  ")?;
        Some(CompletionCandidate::new(
            names.split(' ').rfind(|word| word.starts_with('-'))?,
            description.trim_start(),
        ))
    })
}

fn plain(words: &[&str]) -> Vec<CompletionCandidate> {
    words.iter().map(|&word| CompletionCandidate::new(word, "")).collect()
}
