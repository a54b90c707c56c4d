//! Says why an operation runs, for `--explain`, `--dry-run` and the history of builds, in words that follow "because".

use std::collections::HashMap;
use std::fmt::Display;
use std::rc::Rc;

use super::build_context::BuildContext;
use super::hash_parameters::IncrementalStrategy;
use super::manifest::{input_manifest, nearest_dependencies};
use crate::engine::{DirtyReason, RecordState, ReuseStrategy, StepKind};
use crate::history::{Damage, History, InputManifest, OperationPaths, find_damage};
use crate::protocol::wording::printable;
use crate::store::skip_file;

const CAUSES_SHOWN_MAX: usize = 3;

/// It reads the skip file, so it must be asked before a run removes that.
pub struct Explainer {
    context: Rc<BuildContext>,
    /// For each step that runs for the sake of a dependency, the edited step at the bottom of it.
    root_causes: HashMap<usize, usize>,
    observed_causes: HashMap<usize, Vec<ObservedCause>>,
    /// For each step that a dry run has predicted, the one that is certain to run: itself, or a dependency.
    certain_runs: HashMap<usize, usize>,
}

/// A way in which a step's observation does not hold.
pub struct ObservedCause {
    pub words: String,
    /// Otherwise it names only a folder whose names have changed.
    pub names_a_file: bool,
}

impl Explainer {
    pub fn new(context: Rc<BuildContext>) -> Self {
        Self {
            context,
            root_causes: HashMap::new(),
            observed_causes: HashMap::new(),
            certain_runs: HashMap::new(),
        }
    }

    pub fn note_observed_causes(&mut self, step: usize, causes: Vec<ObservedCause>) {
        self.observed_causes.insert(step, causes);
    }

    /// Comes before the step is explained. If it only may run, returns a dependency that is certain to.
    pub fn note_predicted(&mut self, step: usize, reason: DirtyReason) -> Option<usize> {
        let DirtyReason::MayBeAffected(latest) = reason else {
            self.certain_runs.insert(step, step);
            return None;
        };
        let certain = self.find_certain_dependency(step, latest)?;
        self.certain_runs.insert(step, certain);
        Some(certain)
    }

    /// Prefers a direct one. `latest` is the dependency that the engine has named.
    fn find_certain_dependency(&self, step: usize, latest: Option<usize>) -> Option<usize> {
        let plan = self.context.plan();
        let certain_run_of = |dependency: usize| self.certain_runs.get(&dependency).copied();
        for dependency in nearest_dependencies(plan, step) {
            if certain_run_of(dependency) == Some(dependency) {
                return Some(dependency);
            }
        }
        if let Some(certain) = latest.and_then(certain_run_of) {
            return Some(certain);
        }
        // What lies between them is skipped, or is not selected.
        plan.transitive_dependencies(step).find_map(certain_run_of)
    }

    /// `last_run_ns` is when the step's last result was made.
    pub fn explain(&mut self, step: usize, reason: DirtyReason, last_run_ns: i64, history: &History) -> String {
        if let Some(words) = self.describe_observed_causes(step, reason) {
            return printable(&words).into_owned();
        }
        let words = match reason {
            DirtyReason::Observation => "something that it used has changed".to_owned(),
            DirtyReason::Warnings => "its last run had warnings, which are only repeated".to_owned(),
            DirtyReason::StateReset => "it has no complete observation, and --reset-state is given".to_owned(),
            DirtyReason::MayBeAffected(_) => self.describe_possible_run(step, history),
            DirtyReason::Invalidated => "the key i has invalidated all operations".to_owned(),
            DirtyReason::NotIncremental => "the command is not incremental".to_owned(),
            DirtyReason::NeverReused => self.describe_never_reused(step),
            DirtyReason::Inputs => self
                .describe_change(step, None, history)
                .unwrap_or_else(|| "its inputs changed".to_owned()),
            DirtyReason::Dependency(rebuilt) => self
                .describe_change(step, rebuilt, history)
                .unwrap_or_else(|| "its dependencies changed".to_owned()),
            DirtyReason::Record(state) => {
                let problem = self.describe_record(step, state, last_run_ns, history);
                let follows_from_change = matches!(
                    state,
                    RecordState::NeverBuilt | RecordState::ChangedByNativeRush | RecordState::OutOfDate
                );
                match self.describe_change(step, None, history) {
                    Some(change) if follows_from_change => change,
                    Some(change) => format!("{change}, and {problem}"),
                    None => problem,
                }
            }
        };
        printable(&words).into_owned()
    }

    /// For a step that another build is running. The start of that run has left the record unfinished.
    pub fn explain_shared_run(
        &mut self,
        step: usize,
        reason: DirtyReason,
        last_run_ns: i64,
        history: &History,
    ) -> String {
        if reason != DirtyReason::Record(RecordState::Unfinished) {
            return self.explain(step, reason, last_run_ns, history);
        }
        match self.describe_change(step, None, history) {
            Some(change) => printable(&change).into_owned(),
            None => "another build has already started it".to_owned(),
        }
    }

    fn describe_observed_causes(&mut self, step: usize, reason: DirtyReason) -> Option<String> {
        let mut causes = self.observed_causes.remove(&step)?;
        if matches!(reason, DirtyReason::MayBeAffected(_)) {
            return None;
        }
        // The manifest can name the file that was added to a folder of its own.
        if reason == DirtyReason::Inputs || causes.iter().any(|cause| cause.names_a_file) {
            causes.retain(|cause| cause.names_a_file);
        }
        let mut words: Vec<String> = causes.into_iter().map(|cause| cause.words).collect();
        words.dedup();
        if words.is_empty() {
            None
        } else {
            Some(list_causes(&words))
        }
    }

    fn describe_possible_run(&mut self, step: usize, history: &History) -> String {
        // This notes the root cause, for a consumer that follows Rush's rule.
        self.describe_change(step, None, history);
        match self.certain_runs.get(&step) {
            Some(&certain) => format!("what {} produces may affect it", self.context.graph().name(certain)),
            None => "what its dependencies produce may affect it".to_owned(),
        }
    }

    fn describe_never_reused(&self, step: usize) -> String {
        let hashed = &self.context.hashed;
        if hashed.parameters.strategy == IncrementalStrategy::AlwaysRun {
            "the command sets disableBuildCache".to_owned()
        } else if let Err(reason) = &hashed.files {
            format!("its inputs are unknown: {reason}")
        } else if hashed.graph.operation(step).ipc_command.is_some() {
            "it runs in an IPC worker".to_owned()
        } else if let Some(tracked) = hashed.tracked_outputs.get(&step) {
            format!(
                "its output folder {} holds the tracked file {}",
                tracked.folder, tracked.file
            )
        } else if hashed.graph.operation(step).cacheable {
            "its subspace has hotlinked packages".to_owned()
        } else {
            "the build cache is on, but not configured for it".to_owned()
        }
    }

    fn describe_record(&self, step: usize, state: RecordState, last_run_ns: i64, history: &History) -> String {
        let words = match state {
            RecordState::NeverBuilt | RecordState::Reusable => "there is no record of an earlier run",
            RecordState::Unfinished => "its last run failed, was cancelled, or had its inputs change",
            RecordState::Warned => "its last run had warnings",
            RecordState::Provisional => "its outputs come from an :incremental script of a watch",
            RecordState::OutOfDate if self.context.graph().operation(step).ipc_command.is_some() => {
                "its IPC worker asked for a run"
            }
            RecordState::OutOfDate => "a build that left it out found it out of date",
            RecordState::ChangedByNativeRush => "its skip file was changed or removed",
            RecordState::OutputsDamaged => return self.describe_damaged_outputs(step, last_run_ns, history),
        };
        words.to_owned()
    }

    fn describe_damaged_outputs(&self, step: usize, last_run_ns: i64, history: &History) -> String {
        let paths = self.context.operation_paths(step);
        let missing = match history.build_log.stamp(paths.key) {
            Some(stamp) => stamp.missing_folders(&paths.project_folder),
            None => Vec::new(),
        };
        match missing.as_slice() {
            [] => self.describe_damaged_file(step, &paths, last_run_ns, history),
            [folder] => format!("its output folder {folder} is missing"),
            folders => format!("its output folders {} are missing", folders.join(" and ")),
        }
    }

    fn describe_damaged_file(
        &self,
        step: usize,
        paths: &OperationPaths,
        last_run_ns: i64,
        history: &History,
    ) -> String {
        let graph = self.context.graph();
        let shared_cache = self.context.shared_cache.as_ref();
        let checkout = shared_cache.map_or(&graph.repository.root, |shared| &shared.checkout);
        let project = &graph.project(step).folder;
        match find_damage(paths, last_run_ns, checkout, history) {
            Some(Damage::Missing(name)) => format!("its output {project}/{} is missing", name.display()),
            Some(Damage::Changed(name)) => format!("its output {project}/{} was changed", name.display()),
            Some(Damage::Folder(name)) => format!("its output folder {project}/{} was changed", name.display()),
            None => format!("its outputs in {} were changed", paths.output_folders.join(" or ")),
        }
    }

    /// What differs since the last success. `rebuilt` is a dependency that is known to have been built since.
    fn describe_change(&mut self, step: usize, rebuilt: Option<usize>, history: &History) -> Option<String> {
        let now = input_manifest(&self.context.hashed, step);
        let planned = &self.context.plan().steps[step];
        if let Some(then) = self.last_manifest(step, &now, history) {
            let differences = now.differences_from(&then);
            if !differences.is_empty() {
                return Some(list_causes(&differences));
            }
            if let Some(change) = self.describe_dependency_change(step, &then, &now) {
                return Some(change);
            }
        } else if let Some(stamp) = history.build_log.stamp(planned.key)
            && stamp.had_other_inputs(planned.inputs)
        {
            return Some("its inputs changed".to_owned());
        }
        let name = self.context.graph().name(rebuilt?);
        Some(format!("its dependency {name} was built after it"))
    }

    /// What the step was built from at its last success, here or in native Rush.
    fn last_manifest(&self, step: usize, now: &InputManifest, history: &History) -> Option<InputManifest> {
        let planned = &self.context.plan().steps[step];
        let mut manifest = history.read_manifest(planned.key);
        if planned.reuse == ReuseStrategy::SkipFile
            && let Some(found) = skip_file::read(&self.context.operation_paths(step).skip_file_path())
        {
            manifest.get_or_insert_with(|| now.clone()).update_from(found);
        }
        manifest
    }

    fn describe_dependency_change(&mut self, step: usize, then: &InputManifest, now: &InputManifest) -> Option<String> {
        let graph = self.context.graph();
        let plan = self.context.plan();
        let mut edited = Vec::new();
        let mut first_affected = None;
        for dependency in nearest_dependencies(plan, step) {
            let name = &**graph.name(dependency);
            let (Some((own_then, transitive_then)), Some((own_now, transitive_now))) =
                (then.dependencies.get(name), now.dependencies.get(name))
            else {
                continue;
            };
            if own_then != own_now {
                edited.push(dependency);
            } else if transitive_then != transitive_now && plan.steps[dependency].kind != StepKind::NoOp {
                first_affected.get_or_insert(dependency);
            }
        }

        if let Some(&first) = edited.first() {
            self.root_causes.insert(step, first);
            let describe = |&dependency| format!("its dependency {} changed", graph.name(dependency));
            return Some(list_causes(&edited.iter().map(describe).collect::<Vec<_>>()));
        }
        if let Some(name) = first_missing_dependency(now, then) {
            return Some(format!("it now depends on {name}"));
        }
        if let Some(name) = first_missing_dependency(then, now) {
            return Some(format!("it no longer depends on {name}"));
        }

        let affected = first_affected?;
        let name = graph.name(affected);
        let Some(&root_cause) = self.root_causes.get(&affected) else {
            return Some(format!("something that its dependency {name} depends on changed"));
        };
        self.root_causes.insert(step, root_cause);
        Some(format!(
            "{} changed, which it depends on through {name}",
            graph.name(root_cause)
        ))
    }
}

/// A dependency that `manifest` has and `other` has not.
fn first_missing_dependency<'a>(manifest: &'a InputManifest, other: &InputManifest) -> Option<&'a String> {
    let mut names = manifest.dependencies.keys();
    names.find(|name| !other.dependencies.contains_key(*name))
}

/// The first few, and a count of the rest.
pub fn list_causes(causes: &[impl Display]) -> String {
    let shown: Vec<_> = causes.iter().take(CAUSES_SHOWN_MAX).map(ToString::to_string).collect();
    match causes.len() - shown.len() {
        0 => shown.join(", "),
        rest => format!("{} (and {rest} more)", shown.join(", ")),
    }
}
