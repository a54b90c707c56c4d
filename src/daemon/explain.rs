//! Why the operations of one build run, in words that follow "because".

use std::collections::HashMap;
use std::rc::Rc;

use super::origin::{Origin, list, nearest_dependencies};
use super::reading::{Reading, Strategy};
use super::records::Records;
use super::services::Services;
use crate::engine::{DirtyReason, RecordState, ReuseStrategy, StepKind};
use crate::protocol::wording::printable;
use crate::store::skip_file;

pub struct Explainer {
    reading: Rc<Reading>,
    /// For the step that this build is about to start, which would wipe them out.
    traces: Option<(usize, Traces)>,
    /// For each step that runs for the sake of a dependency, the one at the bottom of it.
    roots: HashMap<usize, usize>,
}

/// What the disk tells of an operation's last success.
struct Traces {
    origin: Option<Origin>,
    /// Known even without an origin.
    had_other_inputs: bool,
    missing_folders: Vec<String>,
}

impl Explainer {
    pub fn new(reading: Rc<Reading>) -> Self {
        Self {
            reading,
            traces: None,
            roots: HashMap::new(),
        }
    }

    pub fn save_traces(&mut self, services: &Services, records: &Records, step: usize) {
        self.traces = Some((step, self.find_traces(services, records, step)));
    }

    fn find_traces(&self, services: &Services, records: &Records, step: usize) -> Traces {
        let (reading, planned) = (&self.reading, &self.reading.plan.steps[step]);
        let folder = reading.blueprint.project_folder(step);
        let mut origin = records.origin(services, planned.key);
        if planned.reuse == ReuseStrategy::SkipFile
            && let Some(found) = skip_file::read(&skip_file::path(&folder, &reading.blueprint.operation(step).log_id))
        {
            origin.get_or_insert_with(|| Origin::of(reading, step)).amend(found);
        }
        let missing = records
            .output_folders(planned.key)
            .iter()
            .filter(|name| !folder.join(name).exists());
        Traces {
            origin,
            had_other_inputs: records.had_other_inputs(planned),
            missing_folders: missing.cloned().collect(),
        }
    }

    pub fn explain(&mut self, services: &Services, records: &Records, step: usize, cause: DirtyReason) -> String {
        let own = self
            .traces
            .take()
            .filter(|(of, _)| *of == step)
            .map(|(_, traces)| traces);
        let is_shared = own.is_none()
            && services
                .engine
                .running()
                .any(|key| key == self.reading.plan.steps[step].key);
        let traces = own.unwrap_or_else(|| self.find_traces(services, records, step));
        let reason = match cause {
            DirtyReason::NotIncremental => "the command is not incremental".to_owned(),
            DirtyReason::NeverReused => match (&self.reading.files, &self.reading.terms.strategy) {
                (_, Strategy::AlwaysRun) => "the command sets disableBuildCache".to_owned(),
                (Err(reason), _) => format!("its inputs are unknown: {reason}"),
                _ => "the build cache is on, but not configured for it".to_owned(),
            },
            // The start of a run has voided the record.
            DirtyReason::Record(RecordState::Unfinished) if is_shared => self
                .change(step, &traces, None)
                .unwrap_or_else(|| "another build has already started it".to_owned()),
            DirtyReason::Inputs => self
                .change(step, &traces, None)
                .unwrap_or_else(|| "its inputs changed".to_owned()),
            DirtyReason::Dependency(newer) => self
                .change(step, &traces, newer)
                .unwrap_or_else(|| "its dependencies changed".to_owned()),
            DirtyReason::Record(state) => match (self.change(step, &traces, None), state) {
                (Some(change), RecordState::NeverBuilt | RecordState::ChangedByNativeRush | RecordState::OutOfDate) => {
                    change
                }
                (Some(change), _) => format!("{change}, and {}", self.flaw(step, &traces, state)),
                (None, _) => self.flaw(step, &traces, state),
            },
        };
        printable(&reason).into_owned()
    }

    fn flaw(&self, step: usize, traces: &Traces, state: RecordState) -> String {
        match state {
            RecordState::NeverBuilt | RecordState::Reusable => "there is no record of an earlier run".into(),
            RecordState::Unfinished => "its last run failed, was cancelled, or had its inputs change".into(),
            RecordState::Warned => "its last run had warnings".into(),
            RecordState::Provisional => "its outputs come from an :incremental script of a watch".into(),
            RecordState::OutOfDate => "a build that left it out found it out of date".into(),
            RecordState::ChangedByNativeRush => "its skip file was changed or removed".into(),
            RecordState::OutputsDamaged => match traces.missing_folders.as_slice() {
                [] => {
                    let folders = self.reading.blueprint.operation(step).settings.output_folders();
                    format!("its outputs in {} were changed", folders.join(" or "))
                }
                [folder] => format!("its output folder {folder} is missing"),
                folders => format!("its output folders {} are missing", folders.join(" and ")),
            },
        }
    }

    /// What differs since the last success. `newer` is a dependency that is known to have been built since.
    fn change(&mut self, step: usize, traces: &Traces, newer: Option<usize>) -> Option<String> {
        let now = Origin::of(&self.reading, step);
        let then = match &traces.origin {
            None if traces.had_other_inputs => return Some("its inputs changed".to_owned()),
            origin => origin.as_ref().unwrap_or(&now),
        };
        let differences = now.differences_from(then);
        if !differences.is_empty() {
            return Some(list(differences.iter()));
        }
        let reading = self.reading.clone();
        let name = |step: usize| &*reading.blueprint.parts[step].name;
        let (mut edited, mut affected) = (Vec::new(), None);
        for below in nearest_dependencies(&reading, step) {
            match (then.dependencies.get(name(below)), now.dependencies.get(name(below))) {
                (Some(then), Some(now)) if then.0 != now.0 => edited.push(below),
                (Some(then), Some(now)) if then.1 != now.1 && reading.plan.steps[below].kind != StepKind::NoOp => {
                    affected.get_or_insert(below);
                }
                _ => {}
            }
        }
        if let Some(&first) = edited.first() {
            self.roots.insert(step, first);
            return Some(list(
                edited
                    .iter()
                    .map(|&below| format!("its dependency {} changed", name(below))),
            ));
        }
        let only_in = |one: &Origin, other: &Origin| {
            one.dependencies
                .keys()
                .find(|name| !other.dependencies.contains_key(*name))
                .cloned()
        };
        if let Some(name) = only_in(&now, then) {
            return Some(format!("it now depends on {name}"));
        }
        if let Some(name) = only_in(then, &now) {
            return Some(format!("it no longer depends on {name}"));
        }
        let Some(below) = affected else {
            return newer.map(|below| format!("its dependency {} was built after it", name(below)));
        };
        let Some(&root) = self.roots.get(&below) else {
            return Some(format!(
                "something that its dependency {} depends on changed",
                name(below)
            ));
        };
        self.roots.insert(step, root);
        Some(format!(
            "{} changed, which it depends on through {}",
            name(root),
            name(below)
        ))
    }
}
