//! Records what a command did, in a form that is equal for equal work in two folders at two times.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::tools::is_before;
use crate::support::{Output, Run, Workspace};

pub struct Observation {
    pub output: Output,
    /// By label, because the order of independent scripts is free. Their outputs show a wrong order.
    pub runs: Vec<Run>,
    /// Skip files, logs, outputs and the names of cache entries.
    files: BTreeMap<String, String>,
    /// The lines under each status of the closing summary.
    pub summary: BTreeMap<String, Vec<String>>,
    base: String,
}

impl Observation {
    pub fn new(workspace: &Workspace, output: Output) -> Self {
        let base = workspace.base().to_str().unwrap().to_owned();
        let mut runs: Vec<_> = workspace
            .take_runs()
            .into_iter()
            .map(|run| neutral_run(run, &base))
            .collect();
        runs.sort();
        let mut files = BTreeMap::new();
        collect_files(workspace.root(), "", &mut files);
        for text in files.values_mut() {
            *text = text.replace(&base, "<base>");
        }
        let mut observation = Self {
            summary: summary(&output.stdout.replace(&base, "<base>")),
            output,
            runs,
            files,
            base,
        };
        observation.leave_out_old_forms(workspace.rush_version());
        observation
    }

    /// rushd writes its summary and its logs as the newest release does, whichever is pinned.
    fn leave_out_old_forms(&mut self, version: &str) {
        if is_before(version, "5.135.0") {
            self.files.retain(|path, _| !path.ends_with(".chunks.jsonl"));
        }
        if is_before(version, "5.139.0") {
            for (path, text) in &mut self.files {
                if path.contains("/package-deps_") {
                    // This sorts the keys.
                    *text = serde_json::from_str::<Value>(text).unwrap().to_string();
                }
            }
        }
        if is_before(version, "5.141.0") {
            self.files
                .retain(|path, text| !path.ends_with(".error.log") || !text.is_empty());
            // The exit code counted as output on stderr, which changes what the excerpt is taken from.
            if let Some(lines) = self.summary.get_mut("FAILURE") {
                lines.retain(|line| line.starts_with("--[ "));
            }
        }
        if is_before(version, "5.152.0") {
            for lines in self.summary.values_mut() {
                lines.sort();
            }
        }
    }

    pub fn ran(&self) -> Vec<&str> {
        self.runs.iter().map(|run| run.label.as_str()).collect()
    }

    /// The lines of stdout and of stderr, without native Rush's banner.
    pub fn console(&self) -> [Vec<String>; 2] {
        let is_banner = |line: &String| line.starts_with("Found configuration in") || line.starts_with("Rush Multi-");
        [&self.output.stdout, &self.output.stderr].map(|text| {
            plain_lines(&text.replace(&self.base, "<base>"))
                .filter(|line| !is_banner(line))
                .collect()
        })
    }

    /// Where native Rush unpacks a cache entry over intact outputs, we skip.
    pub fn count_restored_as_skipped(&mut self) {
        let sections = ["SKIPPED", "FROM CACHE"]
            .into_iter()
            .filter_map(|status| self.summary.remove(status));
        let names: BTreeSet<_> = sections.flatten().filter(|line| line.starts_with("  ")).collect();
        self.summary.insert("SKIPPED".to_owned(), names.into_iter().collect());
    }

    /// Every way in which `ours` departs from this observation of native Rush.
    pub fn differences(&self, ours: &Self) -> Vec<String> {
        let mut found = Vec::from_iter(difference("exit code", self.output.code(), ours.output.code()));
        found.extend(difference("scripts run", self.ran(), ours.ran()));
        if self.ran() == ours.ran() {
            for (native, ours) in self.runs.iter().zip(&ours.runs) {
                let label = &native.label;
                found.extend(difference(
                    &format!("arguments of {label}"),
                    &native.arguments,
                    &ours.arguments,
                ));
                found.extend(difference(&format!("folder of {label}"), &native.folder, &ours.folder));
                found.extend(difference(&format!("umask of {label}"), &native.umask, &ours.umask));
                found.extend(map_differences(
                    &format!("{label}: variable"),
                    &native.environment,
                    &ours.environment,
                ));
            }
        }
        found.extend(map_differences("file", &self.files, &ours.files));
        found.extend(map_differences("summary section", &self.summary, &ours.summary));
        found
    }
}

fn difference<T: PartialEq + Debug>(what: &str, native: T, ours: T) -> Option<String> {
    if native == ours {
        return None;
    }
    Some(format!("{what}\n  native: {native:?}\n  ours:   {ours:?}"))
}

fn map_differences<T>(what: &str, native: &BTreeMap<String, T>, ours: &BTreeMap<String, T>) -> Vec<String>
where
    T: PartialEq + Debug,
{
    let keys: BTreeSet<_> = native.keys().chain(ours.keys()).collect();
    keys.into_iter()
        .filter_map(|key| difference(&format!("{what} {key}"), native.get(key), ours.get(key)))
        .collect()
}

fn neutral_run(mut run: Run, base: &str) -> Run {
    // These name the tool's own installation: the path of rush-lib, and the two items before the user's arguments.
    run.environment.remove("_RUSH_LIB_PATH");
    if let Some(value) = run.environment.get_mut("RUSH_INVOKED_ARGS") {
        let items: Vec<String> = serde_json::from_str(value).unwrap();
        *value = format!("{:?}", items.get(2..));
    }
    for text in run
        .environment
        .values_mut()
        .chain(&mut run.arguments)
        .chain([&mut run.folder])
    {
        *text = text.replace(base, "<base>");
    }
    run
}

fn collect_files(folder: &Path, prefix: &str, files: &mut BTreeMap<String, String>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let path = format!("{prefix}{name}");
        if entry.file_type().unwrap().is_dir() {
            if name != ".git" && path != "common/temp/rushd" {
                collect_files(&entry.path(), &format!("{path}/"), files);
            }
        } else if prefix.starts_with("common/temp/build-cache/") {
            files.insert(path, "an archive".to_owned());
        } else if name.starts_with("package-deps_")
            || name.ends_with(".chunks.jsonl") && !name.contains(".cache.")
            || prefix.ends_with("/rush-logs/") && !name.contains(".cache.")
            || prefix.contains("/dist")
        {
            files.insert(path, without_our_keys(fs::read_to_string(entry.path()).unwrap()));
        }
    }
}

/// Our skip files end with keys of our own, which Rush ignores.
fn without_our_keys(text: String) -> String {
    text.split_once(",\n  \"rushd")
        .map(|(before, _)| format!("{before}\n}}\n"))
        .unwrap_or(text)
}

fn summary(stdout: &str) -> BTreeMap<String, Vec<String>> {
    let mut lines: Vec<_> = plain_lines(stdout).collect();
    // Before 5.178 Rush says so for `postRushBuild` too.
    lines.pop_if(|line| line.starts_with("Skipping event hooks"));
    // The closing line names the tool.
    lines.pop_if(|line| line.starts_with("rush"));
    let mut sections = BTreeMap::<_, Vec<_>>::new();
    let mut current = None;
    for line in lines {
        let title = line.strip_prefix("==[ ").and_then(|rest| rest.split_once(": "));
        if let Some((status, _)) = title.filter(|(_, rest)| rest.contains(" operation")) {
            current = Some(status.to_owned());
        } else if line.contains("event hooks for") {
            current = None;
        }
        if let Some(status) = &current {
            sections.entry(status.clone()).or_default().push(line);
        }
    }
    sections
}

/// The lines that are not blank, without colours and durations.
fn plain_lines(text: &str) -> impl Iterator<Item = String> {
    let plain = text.lines().map(|line| {
        let mut pieces = line.split("\x1b[");
        let first = pieces.next().unwrap();
        let line = first.to_owned()
            + &pieces
                .filter_map(|piece| Some(piece.split_once('m')?.1))
                .collect::<String>();
        match line.split_once(" seconds") {
            Some((before, _)) => before
                .trim_end_matches(|c| "0123456789.".contains(c))
                .trim_end_matches([' ', '-', '[', '('])
                .to_owned(),
            None => line.trim_end().to_owned(),
        }
    });
    plain.filter(|line| !line.is_empty())
}
