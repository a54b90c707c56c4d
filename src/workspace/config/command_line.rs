//! Turning one command-line.json, the repository's or a plugin's, into commands.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::plugins::Plugin;
use crate::base::{Result, bail, error};
use crate::workspace::command::definition::{
    BuildCommand, CommandDefinition, CommandKind, MissingScript, Parameter, ParameterKind, Phase,
};

/// Phases, commands and parameters are searched in lists, so their number has a bound.
const DEFINITIONS_MAX: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandLineJson {
    #[serde(rename = "$schema")]
    _schema: IgnoredAny,
    commands: Vec<CommandJson>,
    phases: Vec<PhaseJson>,
    parameters: Vec<Parameter>,
}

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
struct CommandJson {
    command_kind: CommandKindJson,
    name: String,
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
    watch_options: Option<WatchOptions>,
    install_options: Option<InstallOptions>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WatchOptions {
    always_watch: bool,
    watch_phases: Vec<String>,
    debounce_ms: Option<f64>,
    /// It adds operations that only a plugin could enable.
    #[serde(default, rename = "includeAllProjectsInWatchGraph")]
    _include_all_projects: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct InstallOptions {
    always_install: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct PhaseJson {
    name: String,
    #[serde(default)]
    dependencies: PhaseDependencies,
    ignore_missing_script: Option<bool>,
    missing_script_behavior: Option<MissingScript>,
    #[serde(default)]
    allow_warnings_on_success: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PhaseDependencies {
    #[serde(rename = "self")]
    own: Vec<String>,
    upstream: Vec<String>,
}

const BUILD_SUMMARY: &str = "Build the projects that are not up to date.";
const REBUILD_SUMMARY: &str = "Build every project, whether or not it is up to date.";

impl CommandLineJson {
    pub fn defines(&self, name: &str) -> bool {
        self.commands.iter().any(|command| command.name == name)
    }

    /// With `needs_build`, a missing `build` gets its default. A missing `rebuild` follows `build`.
    pub fn into_commands(mut self, needs_build: bool, plugin: Option<&Rc<Plugin>>) -> Result<Vec<CommandDefinition>> {
        if self.commands.len().max(self.phases.len()).max(self.parameters.len()) > DEFINITIONS_MAX {
            bail!("there are more commands, phases or parameters than the limit of {DEFINITIONS_MAX}");
        }
        if needs_build && !self.defines("build") {
            self.commands.push(CommandJson {
                name: "build".to_owned(),
                ..CommandJson::default()
            });
        }
        let phases = self.resolve_phases()?;
        let commands = self.commands.iter().map(|command| command.resolve(&phases, plugin));
        let mut commands = commands.collect::<Result<Vec<_>>>()?;
        let rebuild = implicit_rebuild(&commands).filter(|_| !self.defines("rebuild"));
        let shares_parameters = |name: &str| rebuild.is_some() && is_build_or_rebuild(name);
        let sharing: Vec<&str> = ["build", "rebuild"]
            .into_iter()
            .filter(|name| shares_parameters(name))
            .collect();
        commands.extend(rebuild);

        for mut parameter in self.parameters {
            check_parameter(&parameter, &commands, &phases)?;
            let bulk = phases
                .iter()
                .filter(|phase| phase.is_bulk && parameter.associated_commands.contains(&phase.name));
            parameter.associated_phases.extend(bulk.map(|phase| phase.name.clone()));
            let parameter = Rc::new(parameter);
            for command in &mut commands {
                let is_shared = sharing.contains(&command.name.as_str());
                let applies = |name: &String| *name == command.name || is_shared && sharing.contains(&name.as_str());
                if parameter.associated_commands.iter().any(applies) {
                    command.parameters.push(parameter.clone());
                }
            }
        }
        for command in &commands {
            let (built_in, mut names) = (command.built_in_parameters(), HashSet::new());
            let mut parameters = built_in.iter().chain(&command.parameters);
            if let Some(repeated) = parameters.find(|parameter| !names.insert(&parameter.long_name)) {
                bail!(
                    "the command {:?} has the parameter {} already",
                    command.name,
                    repeated.long_name
                );
            }
        }
        Ok(commands)
    }

    fn resolve_phases(&self) -> Result<Rc<[Phase]>> {
        let names: Vec<&str> = self.phases.iter().map(|phase| phase.name.as_str()).collect();
        let mut phases = Vec::new();
        for phase in &self.phases {
            let name = &phase.name;
            let suffix = name.strip_prefix("_phase:").unwrap_or_default();
            if !is_dashed_words(suffix) || suffix.starts_with(|first: char| first.is_ascii_digit()) {
                bail!("the phase name {name:?} must be \"_phase:\" and lower-case words joined by \"-\"");
            }
            if names[..phases.len()].contains(&name.as_str()) {
                bail!("the phase {name:?} is defined twice");
            }
            let missing_script = match (phase.missing_script_behavior, phase.ignore_missing_script) {
                (Some(_), Some(_)) => {
                    bail!("the phase {name:?} has both ignoreMissingScript and missingScriptBehavior")
                }
                (Some(behavior), None) => behavior,
                (None, ignore) => tolerate_missing_script(ignore),
            };
            phases.push(Phase {
                name: name.clone(),
                is_bulk: false,
                shell_command: None,
                self_dependencies: find_phases(&phase.dependencies.own, &names, name)?,
                upstream_dependencies: find_phases(&phase.dependencies.upstream, &names, name)?,
                missing_script,
                allow_warnings: phase.allow_warnings_on_success,
            });
        }
        check_phase_order(&phases)?;
        for command in self
            .commands
            .iter()
            .filter(|command| command.command_kind == CommandKindJson::Bulk)
        {
            phases.push(Phase {
                name: command.name.clone(),
                is_bulk: true,
                shell_command: command.shell_command.clone(),
                self_dependencies: Vec::new(),
                upstream_dependencies: if command.ignore_dependency_order == Some(true) {
                    vec![]
                } else {
                    vec![phases.len()]
                },
                missing_script: tolerate_missing_script(command.ignore_missing_script),
                allow_warnings: command.allow_warnings_in_successful_build == Some(true),
            });
        }
        Ok(phases.into())
    }
}

impl CommandJson {
    fn resolve(&self, phases: &Rc<[Phase]>, plugin: Option<&Rc<Plugin>>) -> Result<CommandDefinition> {
        let name = &self.name;
        let missing = |key: &str| error!("the command {name:?} needs the key {key:?}");
        let takes_lock = self.safe_for_simultaneous_rush_processes != Some(true);
        if is_build_or_rebuild(name)
            && (!takes_lock
                || matches!(
                    self.command_kind,
                    CommandKindJson::Global | CommandKindJson::GlobalPlugin
                ))
        {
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
                shell_command: self.shell_command.clone().ok_or_else(|| missing("shellCommand"))?,
                autoinstaller_name: self.autoinstaller_name.clone().filter(|name| !name.is_empty()),
            },
            CommandKindJson::Bulk | CommandKindJson::Phased => {
                let names: Vec<&str> = phases.iter().map(|phase| phase.name.as_str()).collect();
                let listed = match self.command_kind {
                    CommandKindJson::Bulk => std::slice::from_ref(name),
                    _ => self.phases.as_ref().ok_or_else(|| missing("phases"))?,
                };
                let (always_watch, watched) = match &self.watch_options {
                    Some(options) => (options.always_watch, options.watch_phases.as_slice()),
                    None if self.watch_for_changes == Some(true) => (true, listed),
                    None => (false, [].as_slice()),
                };
                let debounce_ms = self.watch_options.as_ref().and_then(|options| options.debounce_ms);
                let enable_parallelism = self.enable_parallelism.or(is_build_or_rebuild(name).then_some(true));
                CommandKind::Build(Rc::new(BuildCommand {
                    name: name.clone(),
                    incremental: self.incremental.unwrap_or(name == "build"),
                    takes_lock,
                    disable_build_cache: self.disable_build_cache == Some(true),
                    runs_build_hooks: is_build_or_rebuild(name),
                    allow_oversubscription: self.allow_oversubscription != Some(false),
                    enable_parallelism: enable_parallelism.ok_or_else(|| missing("enableParallelism"))?,
                    always_watch,
                    watch_debounce: Duration::from_millis(u64::from(debounce_ms.unwrap_or(1000.0) as u32)),
                    always_install: self.install_options.as_ref().map(|options| options.always_install),
                    phases: phases.clone(),
                    listed_phases: find_phases(listed, &names, name)?,
                    watch_phases: find_phases(watched, &names, name)?,
                }))
            }
        };
        let summary = match (&self.summary, name.as_str()) {
            (Some(summary), _) => summary,
            (None, "build") => BUILD_SUMMARY,
            (None, "rebuild") => REBUILD_SUMMARY,
            (None, _) => return Err(missing("summary")),
        };
        Ok(CommandDefinition {
            name: name.clone(),
            summary: summary.to_owned(),
            description: self.description.clone(),
            takes_lock,
            parameters: Vec::new(),
            kind,
            plugin: plugin.cloned(),
        })
    }

    /// A key that belongs to another kind of command.
    fn misplaced_key(&self) -> Option<&'static str> {
        use CommandKindJson::{Bulk, Global, Phased};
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
fn implicit_rebuild(commands: &[CommandDefinition]) -> Option<CommandDefinition> {
    let build = commands.iter().find(|command| command.name == "build")?;
    let CommandKind::Build(phased) = &build.kind else {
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
        ..BuildCommand::clone(phased)
    };
    Some(CommandDefinition {
        name: rebuild.name.clone(),
        summary: REBUILD_SUMMARY.to_owned(),
        description: None,
        takes_lock: true,
        parameters: Vec::new(),
        kind: CommandKind::Build(Rc::new(rebuild)),
        plugin: build.plugin.clone(),
    })
}

fn is_build_or_rebuild(name: &str) -> bool {
    matches!(name, "build" | "rebuild")
}

fn is_dashed_words(text: &str) -> bool {
    text.split('-')
        .all(|word| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9')))
}

fn tolerate_missing_script(ignore: Option<bool>) -> MissingScript {
    if ignore == Some(true) {
        MissingScript::Log
    } else {
        MissingScript::Error
    }
}

fn find_phases(wanted: &[String], names: &[&str], owner: &str) -> Result<Vec<usize>> {
    let find = |wanted: &String| {
        let index = names.iter().position(|name| name == wanted);
        index.ok_or_else(|| error!("{owner:?} refers to the phase {wanted:?}, which is not defined"))
    };
    let mut indexes = wanted.iter().map(find).collect::<Result<Vec<_>>>()?;
    indexes.sort_unstable();
    indexes.dedup();
    Ok(indexes)
}

/// Takes away phases whose `self` dependencies are gone. What remains is on a cycle or waits for one.
fn check_phase_order(phases: &[Phase]) -> Result<()> {
    let mut remains = vec![true; phases.len()];
    let blocker = |remains: &[bool], index: usize| {
        phases[index]
            .self_dependencies
            .iter()
            .copied()
            .find(|&other| remains[other])
    };
    while let Some(free) = (0..phases.len()).find(|&index| remains[index] && blocker(&remains, index).is_none()) {
        remains[free] = false;
    }
    let mut path = Vec::new();
    for index in std::iter::successors(remains.iter().position(|&left| left), |&index| blocker(&remains, index)) {
        let name = phases[index].name.as_str();
        if let Some(start) = path.iter().position(|&seen| seen == name) {
            bail!(
                "phases depend on each other in a cycle: {} -> {name}",
                path[start..].join(" -> ")
            );
        }
        path.push(name);
    }
    Ok(())
}

fn check_parameter(parameter: &Parameter, commands: &[CommandDefinition], phases: &[Phase]) -> Result<()> {
    let name = &parameter.long_name;
    if !name.strip_prefix("--").is_some_and(is_dashed_words) {
        bail!("the longName {name:?} must be \"--\" and lower-case words joined by \"-\"");
    }
    if let Some(short) = &parameter.short_name
        && !matches!(short.as_bytes(), [b'-', letter] if letter.is_ascii_alphabetic())
    {
        bail!("the shortName {short:?} of {name} must be \"-\" and one letter");
    }
    let is_choice = matches!(parameter.kind, ParameterKind::Choice | ParameterKind::ChoiceList);
    if is_choice == parameter.alternatives.is_empty() {
        bail!("the parameter {name} must have alternatives if it is a choice, and only then");
    }
    if let Some(default) = &parameter.default_value
        && !parameter.choices().any(|choice| choice == default)
    {
        bail!("the defaultValue {default:?} of {name} is not one of its alternatives");
    }
    if parameter.associated_commands.is_empty() {
        bail!("the parameter {name} has no associatedCommands");
    }
    let is_command = |wanted: &&String| commands.iter().any(|command| command.name == **wanted);
    let is_phase = |wanted: &&String| phases.iter().any(|phase| phase.name == **wanted);
    let command = parameter.associated_commands.iter().find(|wanted| !is_command(wanted));
    if let Some(unknown) = command.or_else(|| parameter.associated_phases.iter().find(|wanted| !is_phase(wanted))) {
        bail!("the parameter {name} is associated with {unknown:?}, which this file does not define");
    }
    Ok(())
}
