//! Puts the history of builds into words.

use std::cmp::Reverse;
use std::fmt::Write;
use std::time::Duration;

use super::status_text::format_duration;
use crate::base::now_us;
use crate::protocol::wording::{elapsed, printable};
use crate::store::past_build::{PastBuild, PastOperation};

const SLOWEST_COUNT: usize = 5;

pub fn list_builds(builds: &[PastBuild]) -> String {
    let mut text = String::new();
    for build in builds {
        let _ = writeln!(text, "{:>4}  {}", build.id, headline(build));
    }
    text += "\n\"daemon history last\", or with a number, says why each operation ran.";
    printable(&text).into_owned()
}

pub fn describe_build(build: &PastBuild) -> String {
    let mut text = format!("Build {}, {}\n", build.id, headline(build));
    if build.waited_ms >= 1000 {
        let _ = writeln!(
            text,
            "It first waited {}.",
            elapsed(Duration::from_millis(build.waited_ms))
        );
    }
    if build.operations.is_empty() {
        return printable(&text).into_owned();
    }

    text += "\nWhy each operation was needed:\n";
    for run in &build.operations {
        let _ = writeln!(text, "  {} {}, because {}.", run.operation, outcome(run), run.cause);
    }

    let mut slowest: Vec<_> = build.operations.iter().collect();
    slowest.sort_by_key(|run| Reverse(run.duration_us));
    slowest.truncate(SLOWEST_COUNT);
    text += "\nThe slowest:\n";
    write_durations(&mut text, &slowest);

    let mut path: Vec<_> = build.operations.iter().collect();
    path.retain(|run| build.critical_path.contains(&run.operation));
    let total_us = path
        .iter()
        .fold(0, |total: u64, run| total.saturating_add(run.duration_us));
    let _ = writeln!(
        text,
        "\nThe critical path, {}:",
        elapsed(Duration::from_micros(total_us))
    );
    write_durations(&mut text, &path);
    printable(&text).into_owned()
}

fn headline(build: &PastBuild) -> String {
    let age = format_duration(now_us().saturating_sub(build.start_us) / 1000);
    let time = elapsed(Duration::from_millis(build.duration_ms));
    format!("{age} ago: rush {} ({time}): {}", build.command.join(" "), build.totals)
}

fn outcome(run: &PastOperation) -> &'static str {
    match run.status.as_str() {
        "fromCache" => "was restored",
        "successWithWarnings" => "had warnings",
        "failure" => "ran and failed",
        "aborted" => "ran and was aborted",
        _ => "ran",
    }
}

fn write_durations(text: &mut String, runs: &[&PastOperation]) {
    for run in runs {
        let _ = writeln!(text, "  {:8.2} s  {}", run.duration_us as f64 / 1e6, run.operation);
    }
}
