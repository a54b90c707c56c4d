//! Describes a command of the repository, with its phases and parameters.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::workspace::config::plugins::Plugin;
use crate::workspace::rush_version::{RushChange, RushVersion};

#[derive(Debug)]
pub struct CommandDefinition {
    pub name: String,
    pub summary: String,
    pub description: Option<String>,
    pub takes_lock: bool,
    /// In the order of the file, which is the order in which scripts get them.
    pub parameters: Vec<Rc<Parameter>>,
    pub kind: CommandKind,
    /// The plugin whose file defines the command.
    pub(in crate::workspace) plugin: Option<Rc<Plugin>>,
    /// The release in rush.json, which decides its built-in parameters.
    pub(in crate::workspace) pinned_version: RushVersion,
}

#[derive(Debug)]
pub enum CommandKind {
    /// Bulk or phased. A bulk command has one phase, named after it.
    Build(Rc<BuildCommand>),
    Global {
        shell_command: String,
        autoinstaller_name: Option<String>,
    },
    /// Implemented in a plugin's JavaScript.
    GlobalPlugin,
}

#[derive(Clone, Debug)]
pub struct BuildCommand {
    pub name: String,
    pub incremental: bool,
    pub takes_lock: bool,
    pub disable_build_cache: bool,
    /// Whether `preRushBuild` and `postRushBuild` belong to it.
    pub runs_build_hooks: bool,
    pub allow_oversubscription: bool,
    pub enable_parallelism: bool,
    pub always_watch: bool,
    pub watch_debounce: Duration,
    /// `None` for a command without `installOptions`.
    pub(in crate::workspace) always_install: Option<bool>,
    /// Every phase of the file that defines the command. Phases refer to each other by their index here.
    pub(in crate::workspace) phases: Rc<[Phase]>,
    pub(in crate::workspace) listed_phases: Vec<usize>,
    pub(in crate::workspace) watch_phases: Vec<usize>,
}

#[derive(Debug)]
pub struct Phase {
    /// `_phase:test`, or the name of a bulk command.
    pub name: String,
    pub is_bulk: bool,
    pub shell_command: Option<String>,
    pub self_dependencies: Vec<usize>,
    pub upstream_dependencies: Vec<usize>,
    pub missing_script: MissingScript,
    pub allow_warnings: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MissingScript {
    Error,
    Log,
    Silent,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Parameter {
    #[serde(rename = "parameterKind")]
    pub(in crate::workspace) kind: ParameterKind,
    pub long_name: String,
    pub short_name: Option<String>,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub required: bool,
    pub(in crate::workspace) argument_name: Option<String>,
    #[serde(default)]
    pub(in crate::workspace) alternatives: Vec<Alternative>,
    pub(in crate::workspace) default_value: Option<String>,
    #[serde(default)]
    pub(in crate::workspace) associated_commands: Vec<String>,
    /// Includes the phases of the associated bulk commands, once the file is loaded.
    #[serde(default)]
    pub(in crate::workspace) associated_phases: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ParameterKind {
    Flag,
    Choice,
    String,
    Integer,
    ChoiceList,
    StringList,
    IntegerList,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alternative {
    pub name: String,
    #[serde(default, rename = "description")]
    _description: IgnoredAny,
}

impl Parameter {
    pub fn choices(&self) -> impl Iterator<Item = &str> {
        self.alternatives.iter().map(|alternative| alternative.name.as_str())
    }

    pub(in crate::workspace) fn is_named(&self, name: &str) -> bool {
        self.long_name == name || self.short_name.as_deref() == Some(name)
    }

    /// A parameter of the repository must be associated with a command.
    pub(in crate::workspace) fn is_built_in(&self) -> bool {
        self.associated_commands.is_empty()
    }

    /// One of Rush's own parameters. `names` is the long name, with the short one before it if there is one.
    pub(in crate::workspace) fn built_in(names: &str, argument_name: Option<&str>, description: &str) -> Rc<Self> {
        let (short_name, long_name) = match names.split_once(' ') {
            Some((short_name, long_name)) => (Some(short_name), long_name),
            None => (None, names),
        };
        Rc::new(Self {
            kind: if argument_name.is_some() {
                ParameterKind::StringList
            } else {
                ParameterKind::Flag
            },
            long_name: long_name.to_owned(),
            short_name: short_name.map(str::to_owned),
            description: description.to_owned(),
            required: false,
            argument_name: argument_name.map(str::to_owned),
            alternatives: Vec::new(),
            default_value: None,
            associated_commands: Vec::new(),
            associated_phases: Vec::new(),
        })
    }
}

impl CommandDefinition {
    /// Whether it is a bulk or a phased command.
    pub fn is_build(&self) -> bool {
        matches!(self.kind, CommandKind::Build(_))
    }

    /// Whether `name` is that of one of its parameters, in full or shortened.
    pub fn has_parameter(&self, name: &str) -> bool {
        let built_in = self.built_in_parameters();
        let mut parameters = built_in.iter().chain(&self.parameters);
        // Rush's own options shorten nothing.
        let may_be_shortened = !matches!(name, "--debug" | "--quiet");
        parameters
            .any(|parameter| parameter.is_named(name) || (may_be_shortened && parameter.long_name.starts_with(name)))
    }

    /// The parameters that Rush itself gives this command.
    pub fn built_in_parameters(&self) -> Vec<Rc<Parameter>> {
        let help = Parameter::built_in("-h --help", None, "Show this help.");
        let CommandKind::Build(command) = &self.kind else {
            return vec![help];
        };
        let project = Some("PROJECT");
        let policy = Some("POLICY");
        let watches = !command.watch_phases.is_empty();
        let has_timeline = command.enable_parallelism || self.pinned_version.has(RushChange::TimelineForEveryCommand);
        // Whether the command has it, its names, the name of its value, and its description.
        #[rustfmt::skip]
        let table = [
            (true, "-t --to", project, "Select the project and all that it depends on."),
            (true, "-T --to-except", project, "Select all that the project depends on, without the project."),
            (true, "-f --from", project, "Select the project, all that depends on it, and their dependencies."),
            (true, "-o --only", project, "Select the project alone."),
            (true, "-i --impacted-by", project, "Select the project and all that depends on it."),
            (true, "-I --impacted-by-except", project, "Select all that depends on the project, without the project."),
            (true, "--to-version-policy", policy, "The same as --to version-policy:POLICY."),
            (true, "--from-version-policy", policy, "The same as --from version-policy:POLICY."),
            (true, "--include-phase-deps", None, "Also run the phases that the selected ones need in other projects."),
            (command.incremental, "-c --changed-projects-only", None, "Ignore changes in dependencies."),
            (command.enable_parallelism, "-p --parallelism", Some("COUNT"), "Scripts at once: 4, 50% or max."),
            (true, "-v --verbose", None, "Show the standard output of scripts."),
            (has_timeline, "--timeline", None, "Finish with a chart of when each operation ran."),
            (true, "--ignore-hooks", None, "Skip the eventHooks of rush.json."),
            (watches && !command.always_watch, "--watch", None, "Run again whenever a file changes."),
            (watches, "--no-ipc", None, "Do not use \":ipc\" scripts while watching."),
            (command.always_install == Some(false), "--install", None, "Install first. Native Rush runs the command."),
            (command.always_install.is_some(), "--variant", Some("VARIANT"), "The variant to install."),
            (true, "--node-diagnostic-dir", Some("DIRECTORY"), "Keep the reports of Node.js there, by operation."),
            (true, "--log-cobuild-plan", None, "Show the cobuild plan. Native Rush runs the command."),
            (true, "--debug-build-cache-ids", None, "Show the parts of cache ids. Native Rush runs the command."),
        ];

        let mut parameters = vec![help];
        for (is_offered, names, argument_name, description) in table {
            if is_offered && self.pinned_version.has_name(names) {
                parameters.push(Parameter::built_in(names, argument_name, description));
            }
        }
        parameters
    }

    /// Our `--watch`, for an incremental command to which neither Rush nor the repository gives one.
    pub fn added_watch_parameter(&self) -> Option<Rc<Parameter>> {
        let CommandKind::Build(command) = &self.kind else {
            return None;
        };
        let has_rush_watch = !command.watch_phases.is_empty() && !command.always_watch;
        let has_custom_watch = self.parameters.iter().any(|parameter| parameter.long_name == "--watch");
        if !command.incremental || has_rush_watch || has_custom_watch {
            return None;
        }
        Some(Parameter::built_in(
            "--watch",
            None,
            "Run again whenever a file changes.",
        ))
    }
}

impl BuildCommand {
    /// The listed phases and all that they depend on.
    pub(in crate::workspace) fn phase_closure(&self) -> Vec<usize> {
        let mut included = BTreeSet::new();
        let mut pending = self.listed_phases.clone();
        while let Some(index) = pending.pop() {
            if included.insert(index) {
                let phase = &self.phases[index];
                pending.extend(&phase.self_dependencies);
                pending.extend(&phase.upstream_dependencies);
            }
        }
        included.into_iter().collect()
    }
}
