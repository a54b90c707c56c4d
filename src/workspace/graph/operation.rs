//! One phase of one project: what it runs, and how a sharded one is split.

use std::path::Path;
use std::rc::Rc;

use serde_json::json;

use crate::base::{Environment, Error, Result, bail, error};
use crate::workspace::command::build::BuildArguments;
use crate::workspace::command::definition::{MissingScript, Phase};
use crate::workspace::config::core_count::CoreCount;
use crate::workspace::config::projects::{Project, unscoped};
use crate::workspace::config::repository::Repository;
use crate::workspace::config::rush_json::ProjectId;
use crate::workspace::config::rush_project::{OperationSettings, Sharding};
use crate::workspace::config::variables;
use crate::workspace::paths;
use crate::workspace::script::Script;

/// Each shard is an operation, so a slip of the finger must not fill the memory.
const SHARDS_MAX: u32 = 1000;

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
    /// Replaces `command` when watch mode runs the operation again.
    pub incremental_command: Option<String>,
    pub allow_warnings: bool,
    /// Its project is selected and has no selected consumer.
    pub is_target: bool,
    pub ignores_changed_projects_only: bool,
    /// The first line of the log, without its line break, if the project leaves out a parameter that has a value.
    pub ignored_parameters_line: Option<String>,
    /// Whether rush-project.json lets it use the build cache.
    pub cacheable: bool,
    /// Its own settings, whose output folders are the ones to cache.
    pub settings: Rc<OperationSettings>,
    /// The phase's settings, which decide its inputs and its hash. They differ from `settings` for a shard only.
    pub hashed_settings: Rc<OperationSettings>,
}

impl Operation {
    pub fn weight(&self, cores: u32) -> u32 {
        if self.command.is_none() {
            0
        } else {
            self.settings.weight.unwrap_or(CoreCount::Count(1)).of(cores)
        }
    }

    /// The variables that all operations of one request have in common.
    pub fn shared_environment(repository: &Repository, request: &Environment, invoked_from: &Path) -> Environment {
        let mut script = Script::new(
            String::new(),
            repository.root.clone(),
            Some(repository),
            request,
            invoked_from,
        );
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
        if let names @ [_, ..] = self.settings.ignored_parameters() {
            script
                .environment
                .set("RUSHSTACK_CLI_IGNORED_PARAMETER_NAMES", json!(names).to_string());
        }
        script
    }
}

/// What the operations of one phase in one project are made from.
pub struct OperationBuilder<'a> {
    pub build: &'a BuildArguments,
    pub phase: &'a Phase,
    pub id: ProjectId,
    pub project: &'a Project,
    pub settings: &'a Rc<OperationSettings>,
    pub enabled: bool,
    pub is_target: bool,
}

impl OperationBuilder<'_> {
    /// Appends the operation that consumers wait for, after its shards if it has any.
    pub fn append_to(&self, operations: &mut Vec<Operation>, dependencies: Vec<u32>) -> Result<()> {
        let Self { phase, project, .. } = self;
        let script = phase.shell_command.as_deref().or_else(|| project.script(&phase.name));
        if script.is_none() && phase.missing_script == MissingScript::Error {
            return Err(self.missing(&phase.name));
        }
        let Some(sharding) = &self.settings.sharding else {
            let mut operation = self.operation("", "", script, &[], dependencies);
            if self.build.watch && self.build.command.incremental && operation.command.is_some() {
                let script = project
                    .script(&format!("{}:incremental", phase.name))
                    .filter(|_| phase.shell_command.is_none());
                operation.incremental_command = self.command(script, &[]);
            }
            operations.push(operation);
            return Ok(());
        };
        let start = self.operation(" - pre-shard", "_pre-shard", None, &[], dependencies);
        operations.push(Operation {
            enabled: true,
            silent: true,
            ..start
        });
        let first_shard = operations.len() as u32;
        let parent_folder = self.append_shards(operations, sharding)?;
        let words = [
            format!("--shard-parent-folder=\"{parent_folder}\""),
            format!("--shard-count=\"{}\"", sharding.count),
        ];
        let shards = (first_shard..operations.len() as u32).collect();
        operations.push(self.operation(" - collate", "_collate", script, &words, shards));
        Ok(())
    }

    /// The shards wait for the last operation so far. Returns the folder that holds their output folders.
    fn append_shards(&self, operations: &mut Vec<Operation>, sharding: &Sharding) -> Result<String> {
        const INDEX: &str = "{shardIndex}";
        const COUNT: &str = "{shardCount}";
        let (name, count, start) = (
            format!("{}:shard", self.phase.name),
            sharding.count,
            operations.len() as u32 - 1,
        );
        let script = self.project.script(&name).ok_or_else(|| self.missing(&name))?;
        let shard_format = sharding
            .shard_argument_format
            .as_deref()
            .unwrap_or("--shard={shardIndex}/{shardCount}");
        let output_format = (sharding.output_folder_argument_format.as_deref())
            .unwrap_or("--shard-output-directory=.rush/operations/{phaseName}/shards/{shardIndex}")
            .replace("{phaseName}", &self.log_id());
        let whose = format!("The sharding of {:?} in {:?}", self.phase.name, self.project.name);
        let Some((_, folder_format)) = output_format.split_once('=').filter(|_| output_format.ends_with(INDEX)) else {
            bail!("{whose} needs an outputFolderArgumentFormat that contains \"=\" and ends in {INDEX}.");
        };
        if !shard_format.is_empty() && !shard_format.contains(INDEX) && !shard_format.contains(COUNT) {
            bail!("{whose} needs a shardArgumentFormat that contains {INDEX} and {COUNT}.");
        }
        if !(1..=SHARDS_MAX).contains(&count) {
            bail!("{whose} needs a count from 1 to {SHARDS_MAX}.");
        }
        let entry = self
            .project
            .valid_settings()
            .and_then(|settings| settings.operation(&name))
            .map(Rc::as_ref);
        let shared = entry
            .or(sharding.shard_operation_settings.as_ref())
            .cloned()
            .unwrap_or_default();
        for index in 1..=count {
            let fill = |format: &str| format.replace(INDEX, &index.to_string());
            let words = [
                fill(shard_format).replace(COUNT, &count.to_string()),
                fill(&output_format),
            ];
            let (suffix, log_suffix) = (format!(" - shard {index}/{count}"), format!("_shard_{index}"));
            // Rush runs the shards even of a project that is not selected.
            let shard = OperationBuilder { enabled: true, ..*self }.operation(
                &suffix,
                &log_suffix,
                Some(script),
                &words,
                vec![start],
            );
            let settings = OperationSettings {
                output_folder_names: Some(vec![fill(folder_format)]),
                ..shared.clone()
            };
            operations.push(Operation {
                settings: Rc::new(settings),
                ..shard
            });
        }
        Ok(folder_format.split(INDEX).next().unwrap_or_default().to_owned())
    }

    fn operation(
        &self,
        name_suffix: &str,
        log_suffix: &str,
        script: Option<&str>,
        extra_words: &[String],
        dependencies: Vec<u32>,
    ) -> Operation {
        let Self {
            phase,
            project,
            settings,
            ..
        } = *self;
        let name = match phase.name.strip_prefix("_phase:").filter(|_| !phase.is_bulk) {
            Some(short) => format!("{} ({short}){name_suffix}", project.name),
            None => format!("{}{name_suffix}", project.name),
        };
        let log_id = self.log_id() + log_suffix;
        let command = self.command(script, extra_words);
        let ignored: Vec<&str> = self.words(true).collect();
        let allows_cache = project
            .valid_settings()
            .is_some_and(|all| !all.disable_build_cache && all.operation(&phase.name).is_some());
        Operation {
            name,
            project: self.id,
            phase_name: phase.name.clone(),
            log_base: format!("{}.{log_id}", unscoped(&project.name)),
            log_id,
            dependencies,
            enabled: self.enabled,
            silent: !self.enabled || command.is_none() && phase.missing_script == MissingScript::Silent,
            cacheable: command.is_some() && allows_cache && settings.disable_build_cache_for_operation != Some(true),
            command,
            incremental_command: None,
            allow_warnings: phase.allow_warnings || self.build.allow_warnings,
            is_target: self.is_target,
            ignores_changed_projects_only: settings.ignore_changed_projects_only_flag == Some(true),
            ignored_parameters_line: (!ignored.is_empty()).then(|| {
                let words = ignored.join(" ");
                format!("These parameters were ignored for this operation by project-level configuration: {words}")
            }),
            settings: settings.clone(),
            hashed_settings: settings.clone(),
        }
    }

    /// Rush quotes nothing here, and keeps the space after the script even when no word follows.
    fn command(&self, script: Option<&str>, extra_words: &[String]) -> Option<String> {
        let script = script.filter(|script| !script.is_empty())?;
        let words: Vec<&str> = self
            .words(false)
            .chain(extra_words.iter().map(String::as_str))
            .collect();
        Some(format!("{script} {}", words.join(" ")))
    }

    /// The words of the phase's parameters that the project ignores, or of those that it does not.
    fn words(&self, ignored: bool) -> impl Iterator<Item = &str> {
        let parameters = self.build.parameters.iter().filter(move |(parameter, words)| {
            !words.is_empty()
                && parameter.associated_phases.contains(&self.phase.name)
                && self.settings.ignored_parameters().contains(&parameter.long_name) == ignored
        });
        parameters.flat_map(|(_, words)| words).map(String::as_str)
    }

    fn log_id(&self) -> String {
        self.phase.name.replace(':', "_")
    }

    fn missing(&self, script: &str) -> Error {
        let project = &self.project.name;
        error!(
            "The project '{project}' does not define a '{script}' command in the 'scripts' section of its package.json"
        )
    }
}
