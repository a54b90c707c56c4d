//! Makes the operation for one phase of one project, or several if the phase is sharded.

use std::rc::Rc;

use super::operation::Operation;
use crate::base::{Error, Result, bail, error};
use crate::workspace::command::build::BuildArguments;
use crate::workspace::command::definition::{MissingScript, Phase};
use crate::workspace::config::projects::{Project, unscoped};
use crate::workspace::config::rush_json::ProjectId;
use crate::workspace::config::rush_project::{OperationSettings, Sharding};
use crate::workspace::rush_version::RushChange;

/// Each shard is an operation, so a slip of the finger must not fill the memory.
const SHARDS_MAX: u32 = 1000;

const SHARD_INDEX: &str = "{shardIndex}";
const SHARD_COUNT: &str = "{shardCount}";
const DEFAULT_SHARD_ARGUMENT: &str = "--shard={shardIndex}/{shardCount}";
const DEFAULT_OUTPUT_ARGUMENT: &str = "--shard-output-directory=.rush/operations/{phaseName}/shards/{shardIndex}";

pub struct OperationBuilder<'a> {
    pub build: &'a BuildArguments,
    pub phase: &'a Phase,
    pub id: ProjectId,
    pub project: &'a Project,
    pub settings: &'a Rc<OperationSettings>,
    pub enabled: bool,
    pub is_target: bool,
}

/// Which of the operations of a phase one is.
#[derive(Clone, Copy)]
enum ShardRole {
    Unsharded,
    PreShard,
    Shard { index: u32, count: u32 },
    Collator,
}

/// The checked formats of a `sharding`, which still hold the tokens for a shard's index and the count.
struct ShardFormats {
    shard_argument: String,
    output_argument: String,
    /// What follows the `=` in `output_argument`.
    output_folder: String,
}

/// The words of the parameters that are associated with a phase.
#[derive(Default)]
struct ParameterWords<'a> {
    passed: Vec<&'a str>,
    /// Those in the project's `parameterNamesToIgnore`.
    ignored: Vec<&'a str>,
}

impl OperationBuilder<'_> {
    /// Appends the operation that consumers wait for, after its shards if it has any.
    pub fn append_to(&self, operations: &mut Vec<Operation>, dependencies: Vec<u32>) -> Result<()> {
        let Self { phase, project, .. } = self;
        let script = phase.shell_command.as_deref().or_else(|| project.script(&phase.name));
        let is_complete = self.enabled || self.build.rush_version.has(RushChange::UnselectedOperationsAreComplete);
        let ipc_script = self.ipc_script();
        if is_complete && script.or(ipc_script).is_none() && phase.missing_script == MissingScript::Error {
            return Err(self.missing_script_error(&phase.name));
        }
        if is_complete && let Some(sharding) = &self.settings.sharding {
            return self.append_sharded(operations, dependencies, sharding, script);
        }

        let ipc_command = self.command(ipc_script, &[]);
        let command = self.command(script, &[]).or_else(|| ipc_command.clone());
        let mut operation = self.operation(ShardRole::Unsharded, command, dependencies);
        if ipc_command.is_some() {
            operation.ipc_command = ipc_command;
            if self.build.rush_version.has(RushChange::EitherIpcScriptSuffices) {
                operation.incremental_command = self.command(self.script_ending_in("incremental:ipc"), &[]);
            }
        } else if operation.command.is_some() {
            operation.incremental_command = self.incremental_command();
        }
        operations.push(operation);
        Ok(())
    }

    fn incremental_command(&self) -> Option<String> {
        if !self.build.uses_incremental_scripts() || self.phase.shell_command.is_some() {
            return None;
        }
        self.command(self.script_ending_in("incremental"), &[])
    }

    /// The script that starts the operation's first worker.
    fn ipc_script(&self) -> Option<&str> {
        if !self.build.uses_ipc_scripts() || self.settings.sharding.is_some() {
            return None;
        }
        if let Some(script) = self.script_ending_in("ipc") {
            return Some(script);
        }
        let incremental = self.script_ending_in("incremental:ipc")?;
        if self.build.rush_version.has(RushChange::EitherIpcScriptSuffices) {
            self.project.script(&self.phase.name).or(Some(incremental))
        } else if self.build.uses_incremental_scripts() {
            Some(incremental)
        } else {
            None
        }
    }

    fn script_ending_in(&self, suffix: &str) -> Option<&str> {
        let script = self.project.script(&format!("{}:{suffix}", self.phase.name));
        script.filter(|script| !script.is_empty())
    }

    /// A hidden operation waits for the dependencies, the shards wait for that, and the collator waits for the shards.
    fn append_sharded(
        &self,
        operations: &mut Vec<Operation>,
        dependencies: Vec<u32>,
        sharding: &Sharding,
        collator_script: Option<&str>,
    ) -> Result<()> {
        let shard_name = format!("{}:shard", self.phase.name);
        let Some(shard_script) = self.project.script(&shard_name) else {
            return Err(self.missing_script_error(&shard_name));
        };
        let formats = self.shard_formats(sharding)?;
        let shard_settings = match self.project.operation_settings(&shard_name) {
            Some(settings) if self.build.rush_version.has(RushChange::ShardEntry) => OperationSettings::clone(settings),
            _ => sharding.shard_operation_settings.clone().unwrap_or_default(),
        };
        let version = &self.build.rush_version;
        let runs_unselected_shards =
            !version.has(RushChange::ShardsFollowSelection) || version.has(RushChange::UnselectedShardsRunAgain);
        let enabled = self.enabled || runs_unselected_shards;
        let shard_builder = OperationBuilder { enabled, ..*self };

        let pre_shard_index = operations.len() as u32;
        let mut pre_shard = shard_builder.operation(ShardRole::PreShard, None, dependencies);
        pre_shard.silent = true;
        operations.push(pre_shard);

        let count = sharding.count;
        let mut shard_indexes = Vec::new();
        for index in 1..=count {
            let with_index = |format: &str| format.replace(SHARD_INDEX, &index.to_string());
            let words = [
                with_index(&formats.shard_argument).replace(SHARD_COUNT, &count.to_string()),
                with_index(&formats.output_argument),
            ];
            let command = self.command(Some(shard_script), &words);
            let mut shard = shard_builder.operation(ShardRole::Shard { index, count }, command, vec![pre_shard_index]);
            shard.settings = Rc::new(OperationSettings {
                output_folder_names: Some(vec![with_index(&formats.output_folder)]),
                ..shard_settings.clone()
            });
            shard_indexes.push(operations.len() as u32);
            operations.push(shard);
        }

        let parent_folder = formats.output_folder.split(SHARD_INDEX).next().unwrap_or_default();
        let words = [
            format!("--shard-parent-folder=\"{parent_folder}\""),
            format!("--shard-count=\"{count}\""),
        ];
        let command = self.command(collator_script, &words);
        operations.push(self.operation(ShardRole::Collator, command, shard_indexes));
        Ok(())
    }

    fn shard_formats(&self, sharding: &Sharding) -> Result<ShardFormats> {
        let shard_argument = sharding
            .shard_argument_format
            .as_deref()
            .unwrap_or(DEFAULT_SHARD_ARGUMENT);
        let output_argument = sharding
            .output_folder_argument_format
            .as_deref()
            .unwrap_or(DEFAULT_OUTPUT_ARGUMENT);
        let output_argument = output_argument.replace("{phaseName}", &self.phase_log_id());

        let subject = format!("The sharding of {:?} in {:?}", self.phase.name, self.project.name);
        let output_folder = match output_argument.split_once('=') {
            Some((_, folder)) if folder.ends_with(SHARD_INDEX) => folder.to_owned(),
            _ => bail!("{subject} needs an outputFolderArgumentFormat that contains \"=\" and ends in {SHARD_INDEX}."),
        };
        if !shard_argument.is_empty() && !shard_argument.contains(SHARD_INDEX) && !shard_argument.contains(SHARD_COUNT)
        {
            bail!("{subject} needs a shardArgumentFormat that contains {SHARD_INDEX} and {SHARD_COUNT}.");
        }
        if !(1..=SHARDS_MAX).contains(&sharding.count) {
            bail!("{subject} needs a count from 1 to {SHARDS_MAX}.");
        }
        Ok(ShardFormats {
            shard_argument: shard_argument.to_owned(),
            output_argument,
            output_folder,
        })
    }

    fn operation(&self, role: ShardRole, command: Option<String>, dependencies: Vec<u32>) -> Operation {
        let Self {
            phase,
            project,
            settings,
            ..
        } = *self;
        let name_suffix = role.name_suffix();
        let name = match phase.name.strip_prefix("_phase:") {
            Some(short_name) if !phase.is_bulk => format!("{} ({short_name}){name_suffix}", project.name),
            _ => format!("{}{name_suffix}", project.name),
        };
        let log_id = self.phase_log_id() + &role.log_suffix();
        let is_hidden_no_op = command.is_none() && phase.missing_script == MissingScript::Silent;
        let counts_as_work =
            command.is_some() || !self.build.rush_version.has(RushChange::UnselectedNoOpAllowsCacheWrites);

        Operation {
            name,
            project: self.id,
            phase_name: phase.name.clone(),
            log_base: format!("{}.{log_id}", unscoped(&project.name)),
            log_id,
            dependencies,
            enabled: self.enabled,
            silent: !self.enabled || is_hidden_no_op,
            cacheable: command.is_some() && self.allows_build_cache(),
            is_cache_disabled: self.disables_build_cache(),
            command,
            ipc_command: None,
            incremental_command: None,
            allow_warnings: phase.allow_warnings || self.build.allow_warnings,
            blocks_cache_writes: !self.enabled && counts_as_work,
            is_target: self.is_target,
            ignores_changed_projects_only: settings.ignore_changed_projects_only_flag == Some(true),
            ignored_parameters_line: self.ignored_parameters_line(),
            settings: settings.clone(),
            hashed_settings: settings.clone(),
        }
    }

    fn allows_build_cache(&self) -> bool {
        let project_settings = self.project.valid_settings();
        project_settings.is_some_and(|settings| settings.operation(&self.phase.name).is_some())
            && !self.disables_build_cache()
    }

    fn disables_build_cache(&self) -> bool {
        let project_settings = self.project.valid_settings();
        project_settings.is_some_and(|settings| settings.disable_build_cache)
            || self.settings.disable_build_cache_for_operation == Some(true)
    }

    /// Rush quotes nothing here, and keeps the space after the script even when no word follows.
    fn command(&self, script: Option<&str>, extra_words: &[String]) -> Option<String> {
        let script = script.filter(|script| !script.is_empty())?;
        let mut words = self.parameter_words().passed;
        words.extend(extra_words.iter().map(String::as_str));
        Some(format!("{script} {}", words.join(" ")))
    }

    fn ignored_parameters_line(&self) -> Option<String> {
        let ignored = self.parameter_words().ignored;
        if ignored.is_empty() {
            return None;
        }
        let words = ignored.join(" ");
        Some(format!(
            "These parameters were ignored for this operation by project-level configuration: {words}"
        ))
    }

    fn parameter_words(&self) -> ParameterWords<'_> {
        let mut result = ParameterWords::default();
        for (parameter, words) in &self.build.parameters {
            if words.is_empty() || !parameter.associated_phases.contains(&self.phase.name) {
                continue;
            }
            let words = words.iter().map(String::as_str);
            if self.settings.ignored_parameters().contains(&parameter.long_name) {
                result.ignored.extend(words);
            } else {
                result.passed.extend(words);
            }
        }
        result
    }

    fn phase_log_id(&self) -> String {
        self.phase.name.replace(':', "_")
    }

    fn missing_script_error(&self, script: &str) -> Error {
        let project = &self.project.name;
        error!(
            "The project '{project}' does not define a '{script}' command in the 'scripts' section of its package.json"
        )
    }
}

impl ShardRole {
    fn name_suffix(self) -> String {
        match self {
            Self::Unsharded => String::new(),
            Self::PreShard => " - pre-shard".to_owned(),
            Self::Shard { index, count } => format!(" - shard {index}/{count}"),
            Self::Collator => " - collate".to_owned(),
        }
    }

    fn log_suffix(self) -> String {
        match self {
            Self::Unsharded => String::new(),
            Self::PreShard => "_pre-shard".to_owned(),
            Self::Shard { index, .. } => format!("_shard_{index}"),
            Self::Collator => "_collate".to_owned(),
        }
    }
}
