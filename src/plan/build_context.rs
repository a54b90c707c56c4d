//! A planned build: all that its runs and its report need to know about each step.

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;

use super::build_graph::BuildGraph;
use super::hash_parameters::IncrementalStrategy;
use super::hashed_graph::HashedGraph;
use super::resolve::ResolvedBuild;
use crate::base::{Digest, Environment, Umask};
use crate::cache::SharedCache;
use crate::engine::{Fingerprint, Plan, ReuseStrategy};
use crate::helpers::PluginHost;
use crate::history::{OperationPaths, SkipFileContent};
use crate::inputs::{GitView, Tracker};
use crate::platform::script_limits::ScriptLimits;
use crate::platform::tracing;
use crate::store::InjectedCopies;
use crate::workspace::{BuildArguments, LearnedCacheConfiguration, Operation, Script};

/// It outlives its build for as long as a run that the build started serves others.
pub struct BuildContext {
    pub resolved: Rc<ResolvedBuild>,
    pub hashed: Rc<HashedGraph>,
    pub git_view: GitView,
    /// `None` outside a git repository.
    pub shared_cache: Option<SharedCache>,
    /// Set before the build starts, if the command has plugins with code.
    pub plugin_host: Option<PluginHost>,
    /// Loaded when it is first needed.
    pub(super) learned_cache: OnceCell<Option<LearnedCacheConfiguration>>,
    /// What its scripts have in common, once the first of them starts.
    script_environment: OnceCell<Environment>,
    changes: RefCell<ChangedSteps>,
}

/// What has changed since the build was planned, as of one generation of the tracker.
struct ChangedSteps {
    inputs_generation: u64,
    /// For each step, itself or a dependency whose files have changed. Empty if nothing can have.
    by_step: Vec<Option<usize>>,
}

impl BuildContext {
    pub(super) fn new(
        resolved: Rc<ResolvedBuild>,
        hashed: Rc<HashedGraph>,
        git_view: GitView,
        tracker: &Tracker,
    ) -> Self {
        let git_files = tracker.git_files(&git_view);
        let changes = ChangedSteps {
            inputs_generation: hashed.inputs_generation,
            by_step: Vec::new(),
        };
        Self {
            resolved,
            hashed,
            shared_cache: git_files.and_then(|files| SharedCache::new(files.root(), files.common_git_folder())),
            plugin_host: None,
            learned_cache: OnceCell::new(),
            git_view,
            script_environment: OnceCell::new(),
            changes: RefCell::new(changes),
        }
    }

    pub fn graph(&self) -> &BuildGraph {
        &self.hashed.graph
    }

    pub fn plan(&self) -> &Rc<Plan> {
        &self.hashed.plan
    }

    pub fn arguments(&self) -> &BuildArguments {
        &self.resolved.arguments
    }

    pub fn environment(&self) -> &Environment {
        &self.resolved.environment
    }

    pub fn umask(&self) -> Umask {
        self.resolved.invocation.umask
    }

    pub fn limits(&self) -> ScriptLimits {
        self.resolved.invocation.limits.clone()
    }

    pub fn parallelism(&self) -> u32 {
        self.arguments().parallelism(self.hashed.parameters.cores)
    }

    /// Whether its scripts are to be observed. Where tracing is forbidden, each of them finds that out as it starts.
    pub fn observes(&self) -> bool {
        let command = &self.arguments().command;
        tracing::IS_SUPPORTED
            && (command.incremental || command.name == "rebuild")
            && self.graph().repository.settings.observes(self.environment())
    }

    /// Equal for builds whose scripts would behave alike.
    pub fn environment_hash(&self) -> Fingerprint {
        let variables = self.environment().digest();
        let umask = self.umask().bits().to_le_bytes();
        let diagnostics_folder = self.arguments().diagnostics_folder(&self.resolved.invocation.cwd);
        let diagnostics_folder = diagnostics_folder.unwrap_or_default();
        let limits = format!("{:?}", self.limits());
        Digest::of_parts([
            variables.as_ref(),
            &umask,
            limits.as_bytes(),
            diagnostics_folder.as_os_str().as_encoded_bytes(),
        ])
        .into()
    }

    pub fn script(&self, step: usize) -> Script {
        let graph = self.graph();
        let shared = self.script_environment.get_or_init(|| {
            Operation::shared_environment(&graph.repository, self.environment(), &self.resolved.invocation.cwd)
        });
        graph
            .operation(step)
            .script(&graph.repository, graph.project(step), shared)
    }

    /// `None` unless pnpm-sync must follow the step.
    pub fn injected_copies(&self, step: usize) -> Option<InjectedCopies> {
        let repository = &self.graph().repository;
        let sync_file = repository.pnpm_sync_file(&self.graph().project_folder(step))?;
        Some(InjectedCopies::new(
            sync_file,
            repository.temp_folder(self.environment()),
        ))
    }

    pub fn operation_paths(&self, step: usize) -> OperationPaths {
        let graph = self.graph();
        let operation = graph.operation(step);
        OperationPaths {
            key: graph.key(step),
            inputs: self.plan().steps[step].inputs,
            project_folder: graph.project_folder(step),
            output_folders: operation.settings.output_folders().to_vec(),
            log_id: operation.log_id.clone(),
        }
    }

    /// Whether `gitIgnoredInputs` or `dependsOnAdditionalFiles` names a file. `name` is its `path` within the checkout.
    pub fn is_named_as_input(&self, step: usize, path: &Path, name: &Path) -> bool {
        let graph = self.graph();
        if let Ok(file) = path.strip_prefix(graph.project_folder(step))
            && graph.git_ignored_inputs.ignores(file)
        {
            return true;
        }
        let files = self.hashed.files_of(step);
        files.is_some_and(|files| files.additional_files().any(|file| file == name))
    }

    /// `None` for a step that uses no skip file.
    pub fn skip_file_content(&self, step: usize) -> Option<SkipFileContent> {
        if self.plan().steps[step].reuse != ReuseStrategy::SkipFile {
            return None;
        }
        let operation = self.graph().operation(step);
        Some(SkipFileContent {
            files: self.hashed.files_of(step)?.clone(),
            command: operation.command.clone()?,
            variables: self.hashed.parameters.variables_digest(operation),
        })
    }

    /// Why a build that would use skip files cannot.
    pub fn unknown_inputs_reason(&self) -> Option<String> {
        match (&self.hashed.files, &self.hashed.parameters.strategy) {
            (Err(reason), IncrementalStrategy::SkipFiles) => Some(reason.to_string()),
            _ => None,
        }
    }

    /// This step, or a dependency direct or not, whose files are no longer those that were hashed.
    pub fn changed_step(&self, step: usize, tracker: &Tracker) -> Option<usize> {
        let Ok(files) = &self.hashed.files else {
            return Some(step);
        };
        let mut changes = self.changes.borrow_mut();
        let generation = tracker.generation(&self.git_view);
        if changes.inputs_generation != generation {
            changes.inputs_generation = generation;
            changes.by_step.clear();
            for (index, info) in self.graph().operation_infos.iter().enumerate() {
                let now = tracker.files(&self.git_view, &info.inputs);
                let changed = if now.is_ok_and(|now| now.digest() == files[index].digest()) {
                    let mut dependencies = self.plan().steps[index].dependencies.iter();
                    dependencies.find_map(|&dependency| changes.by_step[dependency])
                } else {
                    Some(index)
                };
                changes.by_step.push(changed);
            }
        }
        *changes.by_step.get(step)?
    }

    /// One of the step's own files that has changed since it was hashed.
    pub fn changed_file(&self, step: usize, tracker: &Tracker) -> Option<String> {
        let inputs = &self.graph().operation_infos[step].inputs;
        let now = tracker.files(&self.git_view, inputs).ok()?;
        now.first_difference(self.hashed.files_of(step)?)
    }
}
