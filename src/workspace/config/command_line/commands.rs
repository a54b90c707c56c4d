//! Checks the `commands` of a command-line.json, and fills in Rush's defaults.

use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::phases::find_phases;
use crate::base::{Error, Result, bail, error};
use crate::workspace::command::definition::{BuildCommand, CommandDefinition, CommandKind, MissingScript, Phase};
use crate::workspace::config::plugins::Plugin;
use crate::workspace::rush_version::RushVersion;

const BUILD_SUMMARY: &str = "Build the projects that are not up to date.";
const REBUILD_SUMMARY: &str = "Build every project, whether or not it is up to date.";

const DEFAULT_DEBOUNCE_MS: f64 = 1000.0;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum CommandKindJson {
    #[default]
    Bulk,
    Phased,
    Global,
    GlobalPlugin,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CommandJson {
    command_kind: CommandKindJson,
    pub name: String,
    summary: Option<String>,
    description: Option<String>,
    safe_for_simultaneous_rush_processes: Option<bool>,
    shell_command: Option<String>,
    autoinstaller_name: Option<String>,
    enable_parallelism: Option<bool>,
    allow_oversubscription: Option<bool>,
    incremental: Option<bool>,
    ignore_dependency_order: Option<bool>,
    ignore_missing_script: Option<bool>,
    allow_warnings_in_successful_build: Option<bool>,
    watch_for_changes: Option<bool>,
    disable_build_cache: Option<bool>,
    phases: Option<Vec<String>>,
    watch_options: Option<WatchOptionsJson>,
    install_options: Option<InstallOptionsJson>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WatchOptionsJson {
    always_watch: bool,
    watch_phases: Vec<String>,
    debounce_ms: Option<f64>,
    /// It adds operations that only a plugin could enable.
    include_all_projects_in_watch_graph: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct InstallOptionsJson {
    always_install: bool,
}

impl CommandJson {
    pub fn default_build() -> Self {
        Self {
            name: "build".to_owned(),
            ..Self::default()
        }
    }

    /// The one phase of a bulk command, which will have `index` among the phases. `None` for other kinds.
    pub fn bulk_phase(&self, index: usize) -> Option<Phase> {
        if self.command_kind != CommandKindJson::Bulk {
            return None;
        }
        let upstream_dependencies = match self.ignore_dependency_order {
            Some(true) => Vec::new(),
            _ => vec![index],
        };
        let missing_script = match self.ignore_missing_script {
            Some(true) => MissingScript::Log,
            _ => MissingScript::Error,
        };
        Some(Phase {
            name: self.name.clone(),
            is_bulk: true,
            shell_command: self.shell_command.clone(),
            self_dependencies: Vec::new(),
            upstream_dependencies,
            missing_script,
            allow_warnings: self.allow_warnings_in_successful_build == Some(true),
        })
    }

    /// The result has no parameters yet.
    pub fn resolve(
        &self,
        phases: &Rc<[Phase]>,
        plugin: Option<&Rc<Plugin>>,
        pinned_version: &RushVersion,
    ) -> Result<CommandDefinition> {
        let name = &self.name;
        let is_global = matches!(
            self.command_kind,
            CommandKindJson::Global | CommandKindJson::GlobalPlugin
        );
        if self.is_build_or_rebuild() && (is_global || !self.takes_lock()) {
            bail!("the command {name:?} must be bulk or phased, and cannot be safeForSimultaneousRushProcesses");
        }
        if let Some(key) = self.misplaced_key() {
            bail!("the command {name:?} cannot have the key {key:?}, because of its commandKind");
        }

        let kind = match self.command_kind {
            CommandKindJson::GlobalPlugin if plugin.is_none() => {
                bail!("only a plugin can define the globalPlugin command {name:?}")
            }
            CommandKindJson::GlobalPlugin => CommandKind::GlobalPlugin,
            CommandKindJson::Global => CommandKind::Global {
                shell_command: self
                    .shell_command
                    .clone()
                    .ok_or_else(|| self.missing_key("shellCommand"))?,
                autoinstaller_name: self.autoinstaller_name.clone().filter(|name| !name.is_empty()),
            },
            CommandKindJson::Bulk | CommandKindJson::Phased => CommandKind::Build(Rc::new(self.build_command(phases)?)),
        };
        let summary = match (&self.summary, name.as_str()) {
            (Some(summary), _) => summary,
            (None, "build") => BUILD_SUMMARY,
            (None, "rebuild") => REBUILD_SUMMARY,
            (None, _) => return Err(self.missing_key("summary")),
        };
        Ok(CommandDefinition {
            name: name.clone(),
            summary: summary.to_owned(),
            description: self.description.clone(),
            takes_lock: self.takes_lock(),
            parameters: Vec::new(),
            kind,
            plugin: plugin.cloned(),
            pinned_version: pinned_version.clone(),
        })
    }

    fn build_command(&self, phases: &Rc<[Phase]>) -> Result<BuildCommand> {
        let name = &self.name;
        let listed = match self.command_kind {
            CommandKindJson::Bulk => std::slice::from_ref(name),
            _ => self.phases.as_ref().ok_or_else(|| self.missing_key("phases"))?,
        };
        let enable_parallelism = match self.enable_parallelism {
            Some(value) => value,
            None if self.is_build_or_rebuild() => true,
            None => return Err(self.missing_key("enableParallelism")),
        };

        let (always_watch, watched) = match &self.watch_options {
            Some(options) => (options.always_watch, options.watch_phases.as_slice()),
            None if self.watch_for_changes == Some(true) => (true, listed),
            None => (false, [].as_slice()),
        };
        let debounce_ms = self.watch_options.as_ref().and_then(|options| options.debounce_ms);
        // The cast saturates, which keeps a deadline from overflowing.
        let debounce_ms = debounce_ms.unwrap_or(DEFAULT_DEBOUNCE_MS) as u32;

        let phase_names: Vec<&str> = phases.iter().map(|phase| phase.name.as_str()).collect();
        Ok(BuildCommand {
            name: name.clone(),
            incremental: self.incremental.unwrap_or(name == "build"),
            takes_lock: self.takes_lock(),
            disable_build_cache: self.disable_build_cache == Some(true),
            runs_build_hooks: self.is_build_or_rebuild(),
            allow_oversubscription: self.allow_oversubscription != Some(false),
            enable_parallelism,
            always_watch,
            watch_debounce: Duration::from_millis(u64::from(debounce_ms)),
            always_install: self.install_options.as_ref().map(|options| options.always_install),
            phases: phases.clone(),
            listed_phases: find_phases(listed, &phase_names, name)?,
            watch_phases: find_phases(watched, &phase_names, name)?,
        })
    }

    /// A key that `version` does not have yet.
    pub fn later_key(&self, version: &RushVersion) -> Option<&'static str> {
        let watch_options = self.watch_options.as_ref();
        let includes_all = watch_options.is_some_and(|options| options.include_all_projects_in_watch_graph.is_some());
        version.first_later_key([
            ("allowOversubscription", self.allow_oversubscription.is_some()),
            ("includeAllProjectsInWatchGraph", includes_all),
        ])
    }

    fn takes_lock(&self) -> bool {
        self.safe_for_simultaneous_rush_processes != Some(true)
    }

    fn is_build_or_rebuild(&self) -> bool {
        matches!(self.name.as_str(), "build" | "rebuild")
    }

    fn missing_key(&self, key: &str) -> Error {
        error!("the command {:?} needs the key {key:?}", self.name)
    }

    /// A key that belongs to another kind of command.
    fn misplaced_key(&self) -> Option<&'static str> {
        use CommandKindJson::{Bulk, Global, Phased};
        // Each key, whether it is present, and the kinds that allow it.
        let keys: [(_, _, &[CommandKindJson]); 13] = [
            ("shellCommand", self.shell_command.is_some(), &[Bulk, Global]),
            ("autoinstallerName", self.autoinstaller_name.is_some(), &[Global]),
            ("enableParallelism", self.enable_parallelism.is_some(), &[Bulk, Phased]),
            (
                "allowOversubscription",
                self.allow_oversubscription.is_some(),
                &[Bulk, Phased],
            ),
            ("incremental", self.incremental.is_some(), &[Bulk, Phased]),
            ("ignoreDependencyOrder", self.ignore_dependency_order.is_some(), &[Bulk]),
            ("ignoreMissingScript", self.ignore_missing_script.is_some(), &[Bulk]),
            (
                "allowWarningsInSuccessfulBuild",
                self.allow_warnings_in_successful_build.is_some(),
                &[Bulk],
            ),
            ("watchForChanges", self.watch_for_changes.is_some(), &[Bulk]),
            ("disableBuildCache", self.disable_build_cache.is_some(), &[Bulk]),
            ("phases", self.phases.is_some(), &[Phased]),
            ("watchOptions", self.watch_options.is_some(), &[Phased]),
            ("installOptions", self.install_options.is_some(), &[Phased]),
        ];
        keys.into_iter()
            .find(|(_, present, kinds)| *present && !kinds.contains(&self.command_kind))
            .map(|(key, ..)| key)
    }
}

/// Runs the phases of `build`, and takes nothing else from it.
pub fn implicit_rebuild(commands: &[CommandDefinition]) -> Option<CommandDefinition> {
    let build = commands.iter().find(|command| command.name == "build")?;
    let CommandKind::Build(build_command) = &build.kind else {
        return None;
    };
    let rebuild = BuildCommand {
        name: "rebuild".to_owned(),
        incremental: false,
        disable_build_cache: false,
        allow_oversubscription: true,
        enable_parallelism: true,
        always_watch: false,
        always_install: None,
        watch_phases: Vec::new(),
        ..BuildCommand::clone(build_command)
    };
    Some(CommandDefinition {
        name: rebuild.name.clone(),
        summary: REBUILD_SUMMARY.to_owned(),
        description: None,
        takes_lock: true,
        parameters: Vec::new(),
        kind: CommandKind::Build(Rc::new(rebuild)),
        plugin: build.plugin.clone(),
        pinned_version: build.pinned_version.clone(),
    })
}
