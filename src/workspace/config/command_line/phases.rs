//! Checks the `phases` of a command-line.json, and resolves the names by which they refer to each other.

use serde::Deserialize;

use super::is_dashed_words;
use crate::base::{Result, bail};
use crate::workspace::command::definition::{MissingScript, Phase};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PhaseJson {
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

pub fn resolve_phases(definitions: &[PhaseJson]) -> Result<Vec<Phase>> {
    let names: Vec<&str> = definitions.iter().map(|phase| phase.name.as_str()).collect();
    let mut phases: Vec<Phase> = Vec::new();
    for definition in definitions {
        let name = &definition.name;
        if phases.iter().any(|earlier| earlier.name == *name) {
            bail!("the phase {name:?} is defined twice");
        }
        phases.push(definition.resolve(&names)?);
    }
    check_for_cycle(&phases)?;
    Ok(phases)
}

impl PhaseJson {
    fn resolve(&self, all_names: &[&str]) -> Result<Phase> {
        let name = &self.name;
        let suffix = name.strip_prefix("_phase:").unwrap_or_default();
        if !is_dashed_words(suffix) || suffix.starts_with(|first: char| first.is_ascii_digit()) {
            bail!("the phase name {name:?} must be \"_phase:\" and lower-case words joined by \"-\"");
        }

        let missing_script = match (self.missing_script_behavior, self.ignore_missing_script) {
            (Some(_), Some(_)) => bail!("the phase {name:?} has both ignoreMissingScript and missingScriptBehavior"),
            (Some(behavior), None) => behavior,
            (None, Some(true)) => MissingScript::Log,
            (None, _) => MissingScript::Error,
        };
        Ok(Phase {
            name: name.clone(),
            is_bulk: false,
            shell_command: None,
            self_dependencies: find_phases(&self.dependencies.own, all_names, name)?,
            upstream_dependencies: find_phases(&self.dependencies.upstream, all_names, name)?,
            missing_script,
            allow_warnings: self.allow_warnings_on_success,
        })
    }
}

/// The sorted indexes of the `wanted` names, to which the phase or command `owner` refers.
pub fn find_phases(wanted: &[String], all_names: &[&str], owner: &str) -> Result<Vec<usize>> {
    let mut indexes = Vec::new();
    for wanted_name in wanted {
        let Some(index) = all_names.iter().position(|name| name == wanted_name) else {
            bail!("{owner:?} refers to the phase {wanted_name:?}, which is not defined");
        };
        indexes.push(index);
    }
    indexes.sort_unstable();
    indexes.dedup();
    Ok(indexes)
}

fn check_for_cycle(phases: &[Phase]) -> Result<()> {
    let remaining_dependency = |remains: &[bool], index: usize| {
        let dependencies = &phases[index].self_dependencies;
        dependencies.iter().copied().find(|&dependency| remains[dependency])
    };

    // Take away phases whose `self` dependencies are gone. What remains is on a cycle or waits for one.
    let mut remains = vec![true; phases.len()];
    while let Some(free) =
        (0..phases.len()).find(|&index| remains[index] && remaining_dependency(&remains, index).is_none())
    {
        remains[free] = false;
    }

    let mut path = Vec::new();
    let mut next = (0..phases.len()).find(|&index| remains[index]);
    while let Some(index) = next {
        let name = phases[index].name.as_str();
        if let Some(start) = path.iter().position(|&seen| seen == name) {
            bail!(
                "phases depend on each other in a cycle: {} -> {name}",
                path[start..].join(" -> ")
            );
        }
        path.push(name);
        next = remaining_dependency(&remains, index);
    }
    Ok(())
}
