//! Reads the crate's own source, and checks the rules about which module may name what.

use std::fs;
use std::path::Path;

/// A module may use only those that come before it.
const MODULE_ORDER: [&str; 18] = [
    "base",
    "platform",
    "reactor",
    "observer",
    "protocol",
    "workspace",
    "engine",
    "inputs",
    "store",
    "cache",
    "helpers",
    "history",
    "plan",
    "observation",
    "exec",
    "report",
    "server",
    "client",
];

/// What only `platform` may name, beside `/proc`. The last is the lint that keeps `unsafe` blocks out of the others.
const LINUX_WORDS: [&str; 4] = ["inotify", "pidfd", "cgroup", "unsafe_code"];

/// Fields of messages, whose spelling is fixed.
const WIRE_NAMES: [&str; 1] = ["inotifyWatches"];

/// Each of these waits for ever if the path leads to a FIFO.
const BLOCKING_CALLS: [&str; 6] = [
    "File::open(",
    "File::create(",
    "fs::read(",
    "fs::read_to_string(",
    "fs::write(",
    "fs::copy(",
];

#[test]
fn the_daemon_opens_files_only_through_regular_file() {
    let mut offences = Vec::new();
    for file in source_files() {
        // `platform` reads only the kernel's own files, and a client that waits holds up nobody else.
        let is_exempt = matches!(file.module(), "platform" | "client") || file.path == "base/regular_file.rs";
        if !is_exempt && !file.is_only_for_tests() {
            for call in file.blocking_calls() {
                offences.push(format!("{} calls {call})", file.path));
            }
        }
    }
    assert!(offences.is_empty(), "use base::regular_file instead: {offences:#?}");
}

#[test]
fn only_platform_names_the_interfaces_of_linux() {
    let mut offences = Vec::new();
    for file in source_files() {
        if file.module() != "platform" && file.path != "source_rules.rs" {
            offences.extend(
                file.linux_names()
                    .iter()
                    .map(|name| format!("{} names {name}", file.path)),
            );
        }
    }
    assert!(offences.is_empty(), "move these into src/platform: {offences:#?}");
}

#[test]
fn a_module_uses_only_those_before_it() {
    let mut offences = Vec::new();
    for file in source_files() {
        let is_above_all_modules = !file.path.contains('/') || file.module() == "bin";
        if is_above_all_modules {
            continue;
        }
        let own_place = place_of(file.module()).unwrap_or_else(|| panic!("add {} to MODULE_ORDER", file.module()));
        for used in file.used_modules() {
            if place_of(used).is_some_and(|place| place > own_place) {
                offences.push(format!("{} uses {used}", file.path));
            }
        }
    }
    assert!(offences.is_empty(), "these go against MODULE_ORDER: {offences:#?}");
}

fn place_of(module: &str) -> Option<usize> {
    MODULE_ORDER.iter().position(|&name| name == module)
}

fn source_files() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    let mut folders = vec![root.clone()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
                files.push(SourceFile::parse(name, &fs::read_to_string(&path).unwrap()));
            }
        }
    }
    assert!(files.iter().any(|file| file.path == "lib.rs"));
    files
}

struct SourceFile {
    /// From `src`.
    path: String,
    /// The text without comments and literals.
    code: String,
    strings: Vec<String>,
}

impl SourceFile {
    /// It knows only `//` comments, which are the only ones that the crate has.
    fn parse(path: &str, text: &str) -> Self {
        let mut file = Self {
            path: path.to_owned(),
            code: String::new(),
            strings: Vec::new(),
        };
        let mut rest = text;
        while let Some(character) = rest.chars().next() {
            if rest.starts_with("//") {
                rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
            } else if let Some(after) = rest.strip_prefix(r#"'"'"#).or(rest.strip_prefix(r#"'\"'"#)) {
                rest = after;
            } else if let Some((string, after)) = split_raw_string(rest).or_else(|| split_string(rest)) {
                file.strings.push(string.to_owned());
                rest = after;
            } else {
                file.code.push(character);
                rest = &rest[character.len_utf8()..];
            }
        }
        file
    }

    fn module(&self) -> &str {
        self.path.split('/').next().unwrap()
    }

    fn is_only_for_tests(&self) -> bool {
        let mut parts = self.path.trim_end_matches(".rs").split('/');
        parts.any(|part| matches!(part, "tests" | "sim" | "fuzzing" | "source_rules"))
    }

    /// Leaves out the tests at the end of the file.
    fn blocking_calls(&self) -> Vec<&'static str> {
        let code = self.code.split("mod tests {").next().unwrap();
        let mut calls: Vec<_> = BLOCKING_CALLS.into_iter().filter(|call| code.contains(call)).collect();
        let has_open_options = code.contains("File::options") || code.contains("OpenOptions");
        if has_open_options && code.contains(".open(") {
            calls.push(".open(");
        }
        calls
    }

    fn linux_names(&self) -> Vec<&'static str> {
        let mut text = self.code.to_lowercase();
        for string in &self.strings {
            let is_for_users = string.contains(' ') && !string.starts_with('/');
            if !is_for_users && !WIRE_NAMES.contains(&string.as_str()) {
                text += &format!("\"{}\"", string.to_lowercase());
            }
        }

        let mut names: Vec<_> = LINUX_WORDS.into_iter().filter(|word| text.contains(word)).collect();
        if text.contains("/proc/") || text.contains("/proc\"") {
            names.push("/proc");
        }
        names
    }

    /// The first part of each path that starts at `crate`.
    fn used_modules(&self) -> Vec<&str> {
        let mut modules = Vec::new();
        for path in self.code.split("crate::").skip(1) {
            match path.strip_prefix('{') {
                Some(group) => modules.extend(group_members(group).into_iter().map(first_word)),
                None => modules.push(first_word(path)),
            }
        }
        modules
    }
}

/// If `text` starts with a string literal, gives its content and what follows it.
fn split_string(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('"')?;
    let mut characters = inside.char_indices();
    while let Some((index, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if character == '"' {
            return Some((&inside[..index], &inside[index + 1..]));
        }
    }
    None
}

/// The same for a raw string.
fn split_raw_string(text: &str) -> Option<(&str, &str)> {
    let after_prefix = text.strip_prefix('r')?;
    let after_hashes = after_prefix.trim_start_matches('#');
    let inside = after_hashes.strip_prefix('"')?;
    let hashes = "#".repeat(after_prefix.len() - after_hashes.len());
    inside.split_once(&format!("\"{hashes}"))
}

/// Splits `a, b::{c, d}}` at its outer commas, up to the brace that closes it.
fn group_members(group: &str) -> Vec<&str> {
    let mut members = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    for (index, character) in group.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth > 0 => depth -= 1,
            ',' if depth == 0 => {
                members.push(&group[start..index]);
                start = index + 1;
            }
            '}' => {
                members.push(&group[start..index]);
                break;
            }
            _ => {}
        }
    }
    members
}

fn first_word(text: &str) -> &str {
    let mut words = text
        .trim_start()
        .split(|character: char| !character.is_alphanumeric() && character != '_');
    words.next().unwrap_or_default()
}

#[test]
fn comments_and_texts_for_users_may_name_linux() {
    let names = |text| SourceFile::parse("a.rs", text).linux_names();
    assert_eq!(names("let watch: Inotify = open_pidfd();"), ["inotify", "pidfd"]);
    assert_eq!(
        names(r#"split('"'); read("/proc"); read("a//b", "cgroup")"#),
        ["cgroup", "/proc"]
    );
    assert_eq!(names(r##"read(r#"a"b"#); read("/proc/1/a b")"##), ["/proc"]);
    assert!(names(r#"fail("cannot \"read\" /proc/1"); read("src/process.rs") // inotify"#).is_empty());
}

#[test]
fn a_blocking_call_counts_outside_tests() {
    let calls = |text| SourceFile::parse("a.rs", text).blocking_calls();
    assert_eq!(
        calls("std::fs::read(a); File::options().open(b)"),
        ["fs::read(", ".open("]
    );
    assert!(calls("fs::read_dir(a); report.open(); mod tests { File::open(b) }").is_empty());
}

#[test]
fn every_form_of_path_counts_as_a_use() {
    let text = "use crate::{base, store::{plan, exec}, cache::local}; crate::client::main(); // crate::server";
    assert_eq!(
        SourceFile::parse("a.rs", text).used_modules(),
        ["base", "store", "cache", "client"]
    );
}
