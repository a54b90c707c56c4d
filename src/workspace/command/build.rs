//! Holds what the command line says about one use of a bulk or phased command.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::definition::{BuildCommand, CommandDefinition, Parameter};
use super::flags::{FlagError, Flags};
use super::plugin_code::PluginCode;
use super::selection::Selection;
use super::telemetry::TelemetryCommand;
use crate::base::Environment;
use crate::workspace::config::core_count::CoreCount;
use crate::workspace::config::repository::Repository;
use crate::workspace::config::variables;
use crate::workspace::paths;
use crate::workspace::rush_version::{RushChange, RushVersion};
use crate::workspace::support::Refusal;

#[derive(Clone, Debug)]
pub struct BuildArguments {
    pub command: Rc<BuildCommand>,
    /// The release that would run it.
    pub rush_version: RushVersion,
    pub verbose: bool,
    pub changed_projects_only: bool,
    pub timeline: bool,
    pub ignore_hooks: bool,
    pub debug: bool,
    pub watch: bool,
    /// False until the caller knows better.
    pub is_later_watch_pass: bool,
    pub telemetry: Option<TelemetryCommand>,
    pub plugin_code: PluginCode,
    pub(in crate::workspace) selection: Selection,
    /// Every custom parameter of the command, with the words that scripts get for it.
    pub(in crate::workspace) parameters: Vec<(Rc<Parameter>, Vec<String>)>,
    pub(in crate::workspace) include_phase_deps: bool,
    /// Set by `RUSH_ALLOW_WARNINGS_IN_SUCCESSFUL_BUILD`.
    pub(in crate::workspace) allow_warnings: bool,
    allows_ipc: bool,
    parallelism: CoreCount,
    node_diagnostic_dir: Option<String>,
}

/// Equal for builds that have the same graph, given the same configuration and the same answers for `git:` selectors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GraphKey {
    command: String,
    rush_version: RushVersion,
    selection: Selection,
    cwd: Option<PathBuf>,
    parameters: Vec<Vec<String>>,
    include_phase_deps: bool,
    is_ordinary_build: bool,
    uses_ipc_scripts: bool,
    allow_warnings: bool,
}

impl BuildArguments {
    pub(in crate::workspace) fn new(
        repository: &Repository,
        command: &Rc<BuildCommand>,
        definition: &CommandDefinition,
        leading: &Flags,
        flags: &Flags,
        environment: &Environment,
    ) -> Result<Self, FlagError> {
        let custom_words = |parameter: &Rc<Parameter>| (parameter.clone(), flags.words(parameter));
        let node_diagnostic_dir = flags.built_in("--node-diagnostic-dir").filter(|path| !path.is_empty());
        Ok(Self {
            command: command.clone(),
            rush_version: repository.rush_version(environment),
            verbose: flags.has("--verbose"),
            changed_projects_only: flags.has("--changed-projects-only"),
            timeline: flags.has("--timeline"),
            ignore_hooks: flags.has("--ignore-hooks"),
            debug: leading.has("--debug"),
            watch: command.always_watch || flags.has("--watch"),
            is_later_watch_pass: false,
            telemetry: TelemetryCommand::of_build(repository, definition, flags, environment),
            plugin_code: PluginCode::default(),
            selection: Selection::of(flags),
            parameters: definition.parameters.iter().map(custom_words).collect(),
            include_phase_deps: flags.has("--include-phase-deps"),
            allow_warnings: variables::is_switched_on(environment, "RUSH_ALLOW_WARNINGS_IN_SUCCESSFUL_BUILD"),
            allows_ipc: repository.experiments.use_ipc_scripts_in_watch_mode && !flags.has("--no-ipc"),
            parallelism: requested_parallelism(command, flags, environment)?,
            node_diagnostic_dir: node_diagnostic_dir.map(str::to_owned),
        })
    }

    /// True outside a watch, and for the first pass of one that an older Rush would start with an ordinary build.
    pub fn is_ordinary_build(&self) -> bool {
        if !self.watch {
            return true;
        }
        let is_rush_watch = !self.command.watch_phases.is_empty();
        is_rush_watch && !self.is_later_watch_pass && !self.rush_version.has(RushChange::FirstPassRunsWatchPhases)
    }

    /// Whether an operation that runs again takes its `<phase>:incremental` script.
    pub(in crate::workspace) fn uses_incremental_scripts(&self) -> bool {
        !self.is_ordinary_build()
            && self.rush_version.has(RushChange::IncrementalScripts)
            && self.may_build_on_last_pass()
    }

    /// Whether an operation with an IPC script runs in a worker.
    pub(in crate::workspace) fn uses_ipc_scripts(&self) -> bool {
        self.watch && self.allows_ipc && !self.command.watch_phases.is_empty() && self.may_build_on_last_pass()
    }

    fn may_build_on_last_pass(&self) -> bool {
        self.command.incremental
            || !self
                .rush_version
                .has(RushChange::IncrementalScriptsNeedIncrementalCommand)
    }

    /// For a fault in the configuration that this build reads.
    pub fn refuse_configuration(&self, fault: impl Into<Refusal>) -> Refusal {
        let refusal = fault.into().for_release(&self.rush_version);
        refusal.with_takes_lock(self.command.takes_lock)
    }

    pub fn parallelism(&self, cores: u32) -> u32 {
        self.parallelism.of(cores, &self.rush_version).max(1)
    }

    /// The folder in which each operation gets one of its own for the reports of Node.js.
    pub fn diagnostics_folder(&self, cwd: &Path) -> Option<PathBuf> {
        self.node_diagnostic_dir.as_ref().map(|path| paths::resolve(cwd, path))
    }

    /// The references for which `OperationGraph::new` needs the changed projects.
    pub fn git_references(&self) -> Vec<&str> {
        self.selection.git_references()
    }

    pub fn graph_key(&self, cwd: &Path) -> GraphKey {
        GraphKey {
            command: self.command.name.clone(),
            rush_version: self.rush_version.clone(),
            selection: self.selection.clone(),
            cwd: if self.selection.depends_on_cwd() {
                Some(cwd.to_owned())
            } else {
                None
            },
            parameters: self.parameters.iter().map(|(_, words)| words.clone()).collect(),
            include_phase_deps: self.include_phase_deps,
            is_ordinary_build: self.is_ordinary_build(),
            uses_ipc_scripts: self.uses_ipc_scripts(),
            allow_warnings: self.allow_warnings,
        }
    }

    /// The phases that the graph has in every selected project. Their dependencies make up the rest of it.
    pub(in crate::workspace) fn root_phases(&self) -> Vec<usize> {
        if self.runs_watch_phases() || self.rush_version.has(RushChange::ImpliedPhasesInEveryProject) {
            self.selected_phases()
        } else {
            self.command.listed_phases.clone()
        }
    }

    fn runs_watch_phases(&self) -> bool {
        !self.is_ordinary_build() && !self.command.watch_phases.is_empty()
    }

    /// The phases that run in the selected projects, where the graph has them.
    pub(in crate::workspace) fn selected_phases(&self) -> Vec<usize> {
        if self.runs_watch_phases() {
            self.command.watch_phases.clone()
        } else if self.include_phase_deps {
            self.command.listed_phases.clone()
        } else {
            self.command.phase_closure()
        }
    }
}

fn requested_parallelism(
    command: &BuildCommand,
    flags: &Flags,
    environment: &Environment,
) -> Result<CoreCount, FlagError> {
    if !command.enable_parallelism {
        return Ok(CoreCount::Count(1));
    }
    let requested = flags
        .built_in("--parallelism")
        .or_else(|| environment.get("RUSH_PARALLELISM"));
    let requested = requested.filter(|text| !text.is_empty()).unwrap_or("max");
    CoreCount::parse_parallelism(requested).ok_or_else(|| {
        FlagError::rejected(format!(
            "The parallelism must be a number, a percentage or \"max\", not {requested:?}."
        ))
    })
}
