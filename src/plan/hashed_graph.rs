//! A build graph with the hashes of its inputs at one moment. This is where the engine's plan is made.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use super::build_graph::BuildGraph;
use super::cache_ids::CacheIds;
use super::hash_parameters::{HashParameters, IncrementalStrategy};
use crate::base::{Digest, Result, bail};
use crate::engine::{Fingerprint, Plan, ReuseStrategy, Step, StepKind};
use crate::inputs::{FileList, GitView, NoSnapshot, Tracker};
use crate::workspace::{TrackedOutput, TrackedOutputRule};

pub struct HashedGraph {
    pub graph: Rc<BuildGraph>,
    pub parameters: HashParameters,
    pub plan: Rc<Plan>,
    /// One list for each operation.
    pub files: Result<Vec<Rc<FileList>>, NoSnapshot>,
    /// The tracker's, when the files were listed.
    pub(super) inputs_generation: u64,
    cache_ids: CacheIds,
    /// By step, for those that are never reused because of it.
    pub(super) tracked_outputs: BTreeMap<usize, TrackedOutput>,
}

impl HashedGraph {
    /// `earlier` has the same graph. Its hashes are kept where they still hold.
    pub(super) fn new(
        graph: Rc<BuildGraph>,
        parameters: HashParameters,
        view: &GitView,
        tracker: &Tracker,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let infos = graph.operation_infos.iter();
        let files: Result<Vec<_>, NoSnapshot> = infos.map(|info| tracker.files(view, &info.inputs)).collect();
        let is_cache_on = matches!(parameters.strategy, IncrementalStrategy::Cache(..));
        if let Err(reason) = &files
            && is_cache_on
        {
            bail!("Build cache is only supported if running in a Git repository, and the inputs are unknown: {reason}");
        }

        let earlier = earlier.filter(|earlier| earlier.parameters == parameters);
        let step_count = graph.operation_infos.len();
        let mut steps = Vec::with_capacity(step_count);
        let mut cache_ids = CacheIds::new(step_count);
        let rule = TrackedOutputRule::of(&parameters.rush_version, is_cache_on);
        let mut tracked_outputs = BTreeMap::new();
        for index in 0..step_count {
            let own_files = files.as_ref().ok().map(|files| &*files[index]);
            let operation = graph.operation(index);
            let unchanged = earlier.filter(|earlier| earlier.can_keep_step(index, own_files));
            let tracked_output = match own_files {
                Some(_) if rule == TrackedOutputRule::Allowed => None,
                // Only a file that the digest leaves out can have been added.
                Some(files) if unchanged.is_some() => {
                    TrackedOutput::find(operation, |folder| files.first_excluded_under(folder))
                }
                Some(files) => TrackedOutput::find(operation, |folder| files.first_under(folder)),
                None => None,
            };

            let mut step = match unchanged {
                Some(earlier) => {
                    cache_ids.copy_local_hash(index, &earlier.cache_ids);
                    earlier.plan.steps[index].clone()
                }
                None => plan_step(&graph, &parameters, index, own_files),
            };
            if let Some(tracked_output) = tracked_output {
                if rule == TrackedOutputRule::Fatal {
                    return Err(tracked_output.error(operation));
                }
                if step.reuse != ReuseStrategy::Never {
                    step.reuse = ReuseStrategy::Never;
                    tracked_outputs.insert(index, tracked_output);
                }
            }
            steps.push(step);
        }
        Ok(Self {
            graph,
            parameters,
            plan: Rc::new(Plan::new(steps)),
            files,
            inputs_generation: tracker.generation(view),
            cache_ids,
            tracked_outputs,
        })
    }

    pub(super) fn is_current(&self, parameters: &HashParameters, view: &GitView, tracker: &Tracker) -> bool {
        self.inputs_generation == tracker.generation(view) && self.are_inputs_known() && self.parameters == *parameters
    }

    fn can_keep_step(&self, step: usize, files: Option<&FileList>) -> bool {
        if self.tracked_outputs.contains_key(&step) {
            return false;
        }
        match (self.files_of(step), files) {
            (Some(then), Some(now)) => then.digest() == now.digest(),
            _ => false,
        }
    }

    /// One for each script that runs every time because of a tracked file among its outputs.
    pub fn tracked_output_notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        for (&step, tracked_output) in &self.tracked_outputs {
            if self.plan.steps[step].kind == StepKind::Script {
                notices.push(tracked_output.notice(self.graph.operation(step)));
            }
        }
        notices
    }

    /// False if git could not tell, as outside a git repository.
    pub fn are_inputs_known(&self) -> bool {
        self.files.is_ok()
    }

    /// `None` if the inputs are not known.
    pub fn files_of(&self, step: usize) -> Option<&Rc<FileList>> {
        Some(&self.files.as_ref().ok()?[step])
    }

    /// The id that Rush gives the operation's cache entry, whether or not it is cacheable. `None` with the cache off.
    pub fn cache_id(&self, step: usize) -> Option<String> {
        self.derived_cache_id(step, |state_hash| state_hash)
    }

    /// The same, for what `derive` makes of the operation's state hash.
    pub fn derived_cache_id(&self, step: usize, derive: impl FnOnce(Digest) -> Digest) -> Option<String> {
        let files = self.files.as_ref().ok()?;
        self.cache_ids.id(step, &self.graph, &self.parameters, files, derive)
    }
}

fn plan_step(graph: &BuildGraph, parameters: &HashParameters, index: usize, files: Option<&FileList>) -> Step {
    let operation = graph.operation(index);
    let kind = if operation.command.is_none() {
        StepKind::NoOp
    } else if operation.enabled {
        StepKind::Script
    } else {
        StepKind::Unselected
    };

    let (mut reuse, strategy_text) = match &parameters.strategy {
        IncrementalStrategy::SkipFiles if files.is_some() => (ReuseStrategy::SkipFile, "skip files".to_owned()),
        IncrementalStrategy::SkipFiles | IncrementalStrategy::AlwaysRun => (ReuseStrategy::Never, String::new()),
        strategy @ IncrementalStrategy::Cache(cache, _) => {
            let text = strategy.cache_settings().unwrap_or_default();
            if operation.cacheable && !cache.is_hotlinked(&graph.project(index).subspace) {
                (ReuseStrategy::Cache, text)
            } else {
                (ReuseStrategy::Never, text)
            }
        }
    };

    // Records on disk hold these fingerprints, so a change to what goes into them makes everything run once.
    let command = operation.command.as_deref().unwrap_or_default();
    let variables = parameters.variables_digest(operation).unwrap_or_default();
    let mut words = vec![command.as_bytes(), strategy_text.as_bytes(), variables.as_ref()];
    words.extend(operation.settings.output_folders().iter().map(String::as_bytes));
    // A worker's success is no proof. With settings of its own, no other build takes its outputs or those built on them.
    if let Some(ipc_command) = &operation.ipc_command {
        reuse = ReuseStrategy::Never;
        let later_command = operation.incremental_command.as_deref().unwrap_or_default();
        words.extend([b"IPC", ipc_command.as_bytes(), later_command.as_bytes()]);
    }
    let settings_hash = Fingerprint::from(Digest::of_parts(words));
    let files_digest = match files {
        Some(files) => files.digest(),
        // This matches nothing earlier or later.
        None => Digest::of(format!("{:?}", SystemTime::now())),
    };

    let installed = files.map(FileList::installed_digest).unwrap_or_default();
    let additional = files.map(FileList::additional_digest).unwrap_or_default();
    let inherited_inputs = Digest::of_parts([variables, additional, installed]).into();

    Step {
        key: graph.key(index),
        project: graph.operation_infos[index].project_number,
        dependencies: operation.dependencies.iter().map(|&step| step as usize).collect(),
        kind,
        reuse,
        settings_hash,
        inputs: settings_hash.combine(files_digest.into()),
        declared_inputs: settings_hash.combine(inherited_inputs),
        inherited_inputs,
        weight: operation.weight(parameters.cores, &parameters.rush_version),
        ignores_dependency_changes: parameters.changed_projects_only && !operation.ignores_changed_projects_only,
        is_target: operation.is_target,
        has_incremental_script: operation.incremental_command.is_some(),
        depends_on_unselected: graph.operation_infos[index].depends_on_unselected,
    }
}
