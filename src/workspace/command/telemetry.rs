//! Describes a command line in the words of Rush's telemetry.

use serde_json::{Map, Value};

use super::definition::{CommandDefinition, Parameter, ParameterKind};
use super::flags::Flags;
use crate::base::Environment;
use crate::workspace::config::repository::Repository;
use crate::workspace::rush_version::{RushChange, RushVersion};

/// The part of a telemetry entry that is known before the command runs.
#[derive(Clone, Debug)]
pub struct TelemetryCommand {
    pub name: String,
    pub rush_version: RushVersion,
    pub extra_data: Map<String, Value>,
}

/// The key that says whether a selection parameter was given.
const SELECTION_KEYS: [(&str, &str); 8] = [
    ("--from", "command_from"),
    ("--from-version-policy", "command_fromVersionPolicy"),
    ("--impacted-by", "command_impactedBy"),
    ("--impacted-by-except", "command_impactedByExcept"),
    ("--only", "command_only"),
    ("--to", "command_to"),
    ("--to-except", "command_toExcept"),
    ("--to-version-policy", "command_toVersionPolicy"),
];

impl TelemetryCommand {
    /// `None` unless rush.json has `telemetryEnabled`.
    pub(super) fn of_build(
        repository: &Repository,
        command: &CommandDefinition,
        flags: &Flags,
        environment: &Environment,
    ) -> Option<Self> {
        let mut telemetry = Self::new(repository, command, environment)?;
        let data = &mut telemetry.extra_data;
        for (flag, key) in SELECTION_KEYS {
            data.insert(key.to_owned(), flags.has(flag).to_string().into());
        }
        for parameter in command.built_in_parameters().iter().chain(&command.parameters) {
            if let Some(value) = parameter_value(parameter, flags, environment) {
                data.insert(parameter.long_name.clone(), value);
            }
        }
        if telemetry.rush_version.has(RushChange::TelemetryHasBooleanFlag)
            && let Some(value) = data.get_mut("--changed-projects-only")
        {
            *value = flags.has("--changed-projects-only").into();
        }
        // Rush has this flag only with the experiment.
        if !repository.experiments.use_ipc_scripts_in_watch_mode {
            data.remove("--no-ipc");
        }
        Some(telemetry)
    }

    /// `arguments` are those that the script gets, as quoted for the shell.
    pub(super) fn of_global(
        repository: &Repository,
        command: &CommandDefinition,
        arguments: &[String],
        environment: &Environment,
    ) -> Option<Self> {
        let mut telemetry = Self::new(repository, command, environment)?;
        let key = "customParameterValue".to_owned();
        telemetry.extra_data.insert(key, arguments.join(" ").into());
        Some(telemetry)
    }

    fn new(repository: &Repository, command: &CommandDefinition, environment: &Environment) -> Option<Self> {
        if !repository.telemetry_enabled {
            return None;
        }
        Some(Self {
            name: command.name.clone(),
            rush_version: repository.rush_version(environment),
            extra_data: Map::new(),
        })
    }
}

fn parameter_value(parameter: &Parameter, flags: &Flags, environment: &Environment) -> Option<Value> {
    let name = parameter.long_name.as_str();
    if !parameter.is_built_in() {
        return parameter_text(parameter, flags).map(Value::from);
    }

    // Our parser takes every built-in parameter with a value for a list, and in Rush these three are none.
    let single_value = match name {
        "--parallelism" => flags.built_in(name).or(environment.get("RUSH_PARALLELISM")),
        "--variant" => flags.built_in(name).or(environment.get("RUSH_VARIANT")),
        "--node-diagnostic-dir" => flags.built_in(name),
        "--help" => return None,
        _ => return parameter_text(parameter, flags).map(Value::from),
    };
    single_value.map(|text| json_string(text).into())
}

/// A list is joined by commas, and a single value is spelled as in JSON.
fn parameter_text(parameter: &Parameter, flags: &Flags) -> Option<String> {
    let values: Vec<&str> = flags.values(parameter).collect();
    let last = values.last().copied().or(parameter.default_value.as_deref());
    match parameter.kind {
        ParameterKind::Flag => Some((!values.is_empty()).to_string()),
        ParameterKind::Integer => last.map(str::to_owned),
        ParameterKind::Choice | ParameterKind::String => last.map(json_string),
        ParameterKind::ChoiceList | ParameterKind::StringList | ParameterKind::IntegerList => Some(values.join(",")),
    }
}

fn json_string(text: &str) -> String {
    Value::from(text).to_string()
}
