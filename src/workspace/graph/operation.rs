//! Describes one operation of a graph, and makes the script that it runs.

use std::path::Path;
use std::rc::Rc;

use serde_json::json;

use crate::base::Environment;
use crate::workspace::config::core_count::CoreCount;
use crate::workspace::config::projects::Project;
use crate::workspace::config::repository::Repository;
use crate::workspace::config::rush_json::ProjectId;
use crate::workspace::config::rush_project::OperationSettings;
use crate::workspace::config::variables;
use crate::workspace::paths;
use crate::workspace::rush_version::{RushChange, RushVersion};
use crate::workspace::script::Script;

#[derive(Clone, Debug)]
pub struct Operation {
    /// `a` for a bulk command, `a (build)` for a phase.
    pub name: String,
    pub project: ProjectId,
    /// `_phase:build`, or the name of a bulk command.
    pub phase_name: String,
    /// Names the operation within its project, as in `_phase_build`.
    pub log_id: String,
    /// What the names of its log files start with, as in `a._phase_build`.
    pub log_base: String,
    /// Indexes into the graph, all smaller than this operation's own.
    pub dependencies: Vec<u32>,
    /// An operation that is not enabled runs nothing, but carries order and failure.
    pub enabled: bool,
    /// Neither shown nor counted: it is not enabled, or is a hidden no-op.
    pub silent: bool,
    /// The shell command, which is also what Rush hashes. `None` for a no-op.
    pub command: Option<String>,
    /// Replaces `command` in a watch, and starts a worker that stays from pass to pass.
    pub ipc_command: Option<String>,
    /// Replaces either when watch mode runs the operation again.
    pub incremental_command: Option<String>,
    pub allow_warnings: bool,
    /// Rush writes no cache entry for its consumers, whose ids would claim that it was built.
    pub blocks_cache_writes: bool,
    /// Its project is selected and has no selected consumer.
    pub is_target: bool,
    pub ignores_changed_projects_only: bool,
    /// The first line of the log, without its line break, if the project leaves out a parameter that has a value.
    pub ignored_parameters_line: Option<String>,
    /// Whether rush-project.json lets it use the build cache.
    pub cacheable: bool,
    /// Whether rush-project.json forbids that, and is not merely silent.
    pub is_cache_disabled: bool,
    /// Its own settings, whose output folders are the ones to cache.
    pub settings: Rc<OperationSettings>,
    /// The phase's settings, which decide its inputs and its hash. They differ from `settings` for a shard only.
    pub hashed_settings: Rc<OperationSettings>,
}

impl Operation {
    pub fn weight(&self, cores: u32, version: &RushVersion) -> u32 {
        if self.command.is_none() {
            return 0;
        }
        let weight = self.settings.weight.unwrap_or(CoreCount::Count(1)).of(cores, version);
        if version.has(RushChange::ZeroWeight) {
            weight
        } else {
            weight.max(1)
        }
    }

    /// The variables that all operations of one request have in common.
    pub fn shared_environment(repository: &Repository, request: &Environment, invoked_from: &Path) -> Environment {
        let folder = repository.root.clone();
        let mut script = Script::new(String::new(), folder, Some(repository), request, invoked_from);
        script.prefer_programs_of(&repository.temp_folder(request));
        script.environment
    }

    /// For a watch re-run, replace the script's text with `incremental_command`.
    pub fn script(&self, repository: &Repository, project: &Project, shared: &Environment) -> Script {
        let folder = paths::resolve(&repository.root, &project.folder);
        let mut script = Script {
            text: self.command.clone().unwrap_or_default(),
            folder: folder.clone(),
            environment: shared.clone(),
        };
        script.prefer_programs_of(&folder);

        if repository.experiments.trim_rush_environment_variables_for_operations {
            script.environment.0.retain(|name, _| !variables::has_rush_prefix(name));
        }
        let ignored_names = self.settings.ignored_parameters();
        if !ignored_names.is_empty()
            && repository
                .rush_version(shared)
                .has(RushChange::IgnoredParametersVariable)
        {
            let value = json!(ignored_names).to_string();
            script.environment.set("RUSHSTACK_CLI_IGNORED_PARAMETER_NAMES", value);
        }
        script
    }
}
