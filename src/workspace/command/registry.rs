//! Every command that a repository offers: its own, its plugins' and Rush's built-in actions.

use std::path::Path;
use std::rc::Rc;

use super::definition::CommandDefinition;
use crate::base::{Context, Result, bail};
use crate::workspace::config::command_line::CommandLineJson;
use crate::workspace::config::json;
use crate::workspace::config::plugins::Plugin;
use crate::workspace::config::repository::Repository;
use crate::workspace::read_set::ReadSet;
use crate::workspace::support::Refusal;

pub const BUILT_IN_ACTIONS: [&str; 27] = [
    "add",
    "alert",
    "bridge-package",
    "change",
    "check",
    "deploy",
    "init",
    "init-autoinstaller",
    "init-deploy",
    "init-subspace",
    "install",
    "install-autoinstaller",
    "link",
    "link-package",
    "list",
    "publish",
    "purge",
    "remove",
    "scan",
    "setup",
    "tab-complete",
    "unlink",
    "update",
    "update-autoinstaller",
    "update-cloud-credentials",
    "upgrade-interactive",
    "version",
];

pub fn is_built_in_action(name: &str) -> bool {
    BUILT_IN_ACTIONS.contains(&name)
}

pub fn built_in_takes_lock(name: &str) -> bool {
    !matches!(name, "change" | "check" | "deploy" | "list" | "scan" | "tab-complete")
}

#[derive(Debug, Default)]
pub struct Commands {
    /// Sorted by name.
    commands: Vec<CommandDefinition>,
    plugins: Vec<Rc<Plugin>>,
    /// Why the files could not be understood, in which case no command is known.
    pub(in crate::workspace) not_understood: Option<String>,
}

impl Commands {
    pub fn load(repository: &Repository, read_set: &mut ReadSet) -> Result<Self> {
        match Self::load_understood(repository, read_set) {
            Ok(commands) => Ok(commands),
            Err(Refusal::HandOver(reason)) => Ok(Self {
                not_understood: Some(reason),
                ..Self::default()
            }),
            Err(Refusal::Invalid(error)) => Err(error),
        }
    }

    fn load_understood(repository: &Repository, read_set: &mut ReadSet) -> Result<Self, Refusal> {
        let mut loaded = Self::default();
        for plugin in Plugin::load_all(repository, read_set)?.into_iter().map(Rc::new) {
            let path = plugin.command_line_file(repository);
            if let Some(file) = json::load::<CommandLineJson>(&path, read_set)? {
                let needs_build = file.defines("rebuild");
                loaded.add(&path, file.into_commands(needs_build, Some(&plugin)))?;
            }
            loaded.plugins.push(plugin);
        }
        let path = repository.configuration_file("command-line.json");
        let file: CommandLineJson = json::load(&path, read_set)?.unwrap_or_default();
        loaded.add(&path, file.into_commands(loaded.find("build").is_none(), None))?;
        loaded.commands.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(loaded)
    }

    fn add(&mut self, path: &Path, commands: Result<Vec<CommandDefinition>>) -> Result<()> {
        for command in commands.context(|| path.display())? {
            if is_built_in_action(&command.name) || self.find(&command.name).is_some() {
                bail!(
                    "{}: there already is a command named {:?}",
                    path.display(),
                    command.name
                );
            }
            self.commands.push(command);
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &CommandDefinition> {
        self.commands.iter()
    }

    pub fn find(&self, name: &str) -> Option<&CommandDefinition> {
        self.iter().find(|command| command.name == name)
    }

    /// The name of a plugin whose code Rush would run for this command.
    pub fn needed_plugin(&self, command: &str, repository: &Repository) -> Option<&str> {
        let plugin = self
            .plugins
            .iter()
            .find(|plugin| plugin.is_needed_for(command, repository))?;
        Some(&plugin.plugin_name)
    }
}
