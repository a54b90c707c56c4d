//! Turns one command-line.json, the repository's or a plugin's, into commands.

mod commands;
mod parameters;
mod phases;

use std::rc::Rc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use self::commands::{CommandJson, implicit_rebuild};
use self::phases::{PhaseJson, resolve_phases};
use super::plugins::Plugin;
use crate::base::{Result, bail};
use crate::workspace::command::definition::{CommandDefinition, Parameter, Phase};
use crate::workspace::rush_version::RushVersion;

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

impl CommandLineJson {
    pub fn defines(&self, name: &str) -> bool {
        self.commands.iter().any(|command| command.name == name)
    }

    /// A key that `version` does not have yet.
    pub fn later_key(&self, version: &RushVersion) -> Option<&'static str> {
        self.commands.iter().find_map(|command| command.later_key(version))
    }

    /// Does nothing if the file defines `build` itself.
    pub fn add_default_build(&mut self) {
        if !self.defines("build") {
            self.commands.push(CommandJson::default_build());
        }
    }

    /// A missing `rebuild` follows `build`.
    pub fn into_commands(
        self,
        plugin: Option<&Rc<Plugin>>,
        pinned_version: &RushVersion,
    ) -> Result<Vec<CommandDefinition>> {
        if self.commands.len().max(self.phases.len()).max(self.parameters.len()) > DEFINITIONS_MAX {
            bail!("there are more commands, phases or parameters than the limit of {DEFINITIONS_MAX}");
        }
        let phases = self.all_phases()?;

        let mut commands = Vec::new();
        for command in &self.commands {
            commands.push(command.resolve(&phases, plugin, pinned_version)?);
        }
        // The commands that get each other's parameters.
        let mut sharing: &[&str] = &[];
        if !self.defines("rebuild")
            && let Some(rebuild) = implicit_rebuild(&commands)
        {
            commands.push(rebuild);
            sharing = &["build", "rebuild"];
        }

        for parameter in self.parameters {
            parameters::add_to_commands(parameter, &mut commands, &phases, sharing)?;
        }
        for command in &commands {
            parameters::check_unique_names(command)?;
        }
        Ok(commands)
    }

    /// The phases that the file defines, and then one for each bulk command.
    fn all_phases(&self) -> Result<Rc<[Phase]>> {
        let mut phases = resolve_phases(&self.phases)?;
        for command in &self.commands {
            if let Some(phase) = command.bulk_phase(phases.len()) {
                phases.push(phase);
            }
        }
        Ok(phases.into())
    }
}

fn is_dashed_words(text: &str) -> bool {
    text.split('-')
        .all(|word| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9')))
}
