//! Carries out `daemon history`, from the files that builds leave. It needs no daemon.

use std::path::Path;

use super::{DaemonCommandContext, DaemonCommandResult, print_line};
use crate::base::{Context, Result, error};
use crate::client::cli::command::{BuildChoice, HistoryOptions};
use crate::client::render::history_text::{describe_build, list_builds};
use crate::client::render::trace::{TraceFile, TraceSlice, TraceSliceKind};
use crate::store::past_build::PastBuild;
use crate::workspace::temp_folder;

impl DaemonCommandContext<'_> {
    pub(super) fn show_history(&self, options: HistoryOptions, cwd: &Path) -> DaemonCommandResult {
        let mut builds: Vec<_> = PastBuild::read_all(&temp_folder(self.root, self.environment)).collect();
        let implied_choice = options.trace.as_ref().map(|_| BuildChoice::Last);
        let choice = options.build.or(implied_choice);
        if let Some(choice) = choice {
            builds = vec![choose(builds, choice)?];
        }
        builds.reverse();

        if let (Some(path), [build]) = (options.trace, &builds[..]) {
            write_trace(build, TraceFile::create(cwd.join(path))?)?;
        }
        match &builds[..] {
            _ if options.json => {
                for build in &builds {
                    print_line(&serde_json::to_string(build).context(|| "cannot print")?)?;
                }
            }
            [] => print_line("rushd has made no build here yet.")?,
            [build] if choice.is_some() => print_line(describe_build(build).trim_end())?,
            _ => print_line(list_builds(&builds).trim_end())?,
        }
        Ok(0)
    }
}

/// `builds` has the newest first.
fn choose(builds: Vec<PastBuild>, choice: BuildChoice) -> Result<PastBuild> {
    let mut builds = builds.into_iter();
    match choice {
        BuildChoice::Last => builds
            .find(|build| !build.operations.is_empty())
            .ok_or_else(|| error!("No build in the history has run or restored an operation.")),
        BuildChoice::Id(id) => builds
            .find(|build| build.id == id)
            .ok_or_else(|| error!("The history has no build {id}. \"daemon history\" lists those that it has.")),
    }
}

fn write_trace(build: &PastBuild, mut trace: TraceFile) -> Result<()> {
    let arrived_us = build.start_us.saturating_sub(build.waited_ms.saturating_mul(1000));
    let mut add = |name: &str, kind, start_us: u64, duration_us: u64| {
        trace.add(TraceSlice {
            name: name.to_owned(),
            kind,
            span_us: start_us..start_us.saturating_add(duration_us),
        });
    };
    let waited_us = build.start_us - arrived_us;
    let total_us = build.duration_ms.saturating_mul(1000).saturating_add(waited_us);
    add(&build.command.join(" "), TraceSliceKind::Command, arrived_us, total_us);
    if waited_us > 0 {
        add("waiting for the workspace", TraceSliceKind::Wait, arrived_us, waited_us);
    }
    for run in &build.operations {
        let status = run.status.clone();
        add(
            &run.operation,
            TraceSliceKind::Operation { status },
            run.start_us,
            run.duration_us,
        );
    }
    trace.write()
}
