//! Completes a command line in a shell. The scripts are fixed text, and ask `daemon complete` for candidates each time.

mod candidates;
mod words;

use std::path::Path;

use self::words::TypedWords;
use crate::base::{Result, bail};
use crate::protocol::wording::printable;
use crate::workspace::CompletionCandidate;

pub fn script(shell: &str) -> Result<&'static str> {
    match shell {
        "bash" => Ok(include_str!("script.bash")),
        "fish" => Ok(include_str!("script.fish")),
        "zsh" => Ok(include_str!("script.zsh")),
        _ => bail!("there is completion for bash, fish and zsh, not {shell:?}"),
    }
}

/// One candidate per line, for the end of `line`, with a tab before its description.
///
/// bash gives the end of the line that it will replace, which can be less than a word, and gets just what to put there.
pub fn complete(cwd: &Path, home: Option<&str>, line: &str, replaced_by_bash: Option<&str>) -> String {
    let words = TypedWords::parse(line, home);
    let mut candidates = candidates::for_words(cwd, &words);
    candidates.retain(|candidate| candidate.word.starts_with(&words.current));
    candidates.retain(|candidate| !candidate.word.contains(char::is_control));
    candidates.sort();
    candidates.dedup_by(|left, right| left.word == right.word);

    match replaced_by_bash {
        Some(replaced) => {
            let kept_line = line.strip_suffix(replaced).unwrap_or(line);
            format_for_bash(&candidates, &TypedWords::parse(kept_line, home))
        }
        None => format_with_descriptions(&candidates),
    }
}

/// `kept` is the part of the line that bash leaves as it is.
fn format_for_bash(candidates: &[CompletionCandidate], kept: &TypedWords) -> String {
    let mut text = String::new();
    for candidate in candidates {
        let replacement = candidate.word.strip_prefix(&kept.current).unwrap_or(&candidate.word);
        text += &kept.quote_for_bash(replacement);
        text.push('\n');
    }
    text
}

fn format_with_descriptions(candidates: &[CompletionCandidate]) -> String {
    let mut text = String::new();
    for candidate in candidates {
        let description = printable(&candidate.description).replace(['\n', '\t'], " ");
        text += &format!("{}\t{description}\n", candidate.word);
    }
    text
}
