//! Completes the caller's environment from `.env` files, which have the grammar of npm's dotenv.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::repository::Repository;
use super::variables;
use crate::base::{Environment, Result, bail};
use crate::protocol::FifoVariables;
use crate::workspace::paths;
use crate::workspace::read_set::ReadSet;
use crate::workspace::rush_version::RushChange;

/// The caller's variables win over the repository's file, which wins over the user's.
pub fn request_environment(
    repository: Option<&Repository>,
    mut caller: Environment,
    fifo_variables: &FifoVariables,
    read_set: &mut ReadSet,
) -> Result<Environment> {
    if repository.is_none_or(|repository| reads_dotenv_files(repository, &caller)) {
        let root = repository.map(|repository| repository.root.as_path());
        for file in dotenv_files(root, &caller) {
            for (name, value) in variables_of(&file, fifo_variables, read_set)? {
                caller.0.entry(name).or_insert(value);
            }
        }
    }

    if let Some(repository) = repository {
        // Under any other release, `Repository::check_support` hands over instead.
        let version = repository.rush_version(&caller);
        if version.is_known() {
            variables::check_values(&caller)?;
            variables::check_names(&caller, &version)?;
        }
    }
    Ok(caller)
}

fn reads_dotenv_files(repository: &Repository, caller: &Environment) -> bool {
    repository.rush_version(caller).has(RushChange::DotenvFiles)
}

fn dotenv_files(root: Option<&Path>, caller: &Environment) -> Vec<PathBuf> {
    let files = [root.map(|root| root.join(".env")), paths::user_file(caller, ".env")];
    files.into_iter().flatten().collect()
}

/// The `.env` files that are FIFOs, as password managers make them. Reading one can wait, so the client does it.
pub fn dotenv_fifos(root: Option<&Path>, caller: &Environment) -> Vec<PathBuf> {
    let mut files = dotenv_files(root, caller);
    files.retain(|file| is_fifo(file));
    // A FIFO is rare, so most commands are spared the load.
    if !files.is_empty()
        && let Some(root) = root
        && let Ok(repository) = Repository::load(root, &mut ReadSet::default())
        && !reads_dotenv_files(&repository, caller)
    {
        return Vec::new();
    }
    files
}

fn is_fifo(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.file_type().is_fifo())
}

fn variables_of(
    file: &Path,
    fifo_variables: &FifoVariables,
    read_set: &mut ReadSet,
) -> Result<BTreeMap<String, String>> {
    if let Some(variables) = fifo_variables.get(&*file.to_string_lossy()) {
        return Ok(variables.0.clone());
    }
    if read_set.has_file(file) {
        return Ok(parse(&read_set.read(file)?.unwrap_or_default()));
    }
    if is_fifo(file) {
        bail!(
            "{} is a FIFO, which only rushd-client reads, at the start of a command. Run the command with it.",
            file.display()
        );
    }
    // Rush passes over a file that it cannot read, such as a Python environment in a folder of this name.
    Ok(BTreeMap::new())
}

pub fn parse(text: &str) -> BTreeMap<String, String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut variables = BTreeMap::new();
    let mut rest = skip_space(&text);
    while !rest.is_empty() {
        let exported = rest
            .strip_prefix("export")
            .filter(|after| after.starts_with(is_space))
            .map(skip_space);
        if let Some((name, after)) = exported.and_then(split_name).or_else(|| split_name(rest)) {
            let (value, after) = split_quoted(after).unwrap_or_else(|| split_bare(after));
            variables.insert(name.to_owned(), unquote(value.trim_matches(is_space)));
            rest = after;
        }
        rest = skip_space(rest.split_once('\n').map_or("", |(_, next)| next));
    }
    variables
}

/// JavaScript counts a byte order mark as space.
fn is_space(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

fn skip_space(text: &str) -> &str {
    text.trim_start_matches(is_space)
}

/// Splits `NAME=` or `NAME: ` from what follows.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let length = text.find(|character: char| !character.is_ascii_alphanumeric() && !"_.-".contains(character))?;
    let (name, after) = text.split_at(length);
    if name.is_empty() {
        return None;
    }
    let value = match skip_space(after).strip_prefix('=') {
        Some(value) => value,
        None => after.strip_prefix(':')?.strip_prefix(is_space)?,
    };
    Some((name, value))
}

/// A quoted value may span lines. It ends at the last possible quote that only space or a comment follows.
fn split_quoted(text: &str) -> Option<(&str, &str)> {
    let text = skip_space(text);
    let quote = text.chars().next().filter(|first| "'\"`".contains(*first))?;
    let mut split = None;
    for (index, _) in text.match_indices(quote).skip(1) {
        let (value, after) = text.split_at(index + 1);
        let next = after
            .chars()
            .find(|&character| character == '\n' || !is_space(character));
        if matches!(next, None | Some('\n' | '#')) {
            split = Some((value, after));
        }
        if !text[..index].ends_with('\\') {
            break;
        }
    }
    split
}

fn split_bare(text: &str) -> (&str, &str) {
    text.split_at(text.find(['#', '\n']).unwrap_or(text.len()))
}

fn unquote(value: &str) -> String {
    let inner = ['\'', '"', '`']
        .into_iter()
        .find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    let inner = inner.unwrap_or(value);
    if value.starts_with('"') {
        inner.replace("\\n", "\n").replace("\\r", "\r")
    } else {
        inner.to_owned()
    }
}
