//! Loads every command that a repository offers: its own, its plugins' and Rush's built-in actions.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use super::definition::{CommandDefinition, CommandKind};
use crate::base::{Context, Result, bail};
use crate::workspace::config::command_line::CommandLineJson;
use crate::workspace::config::json;
use crate::workspace::config::plugins::{AzureSignIn, Plugin, installed_with_node};
use crate::workspace::config::repository::Repository;
use crate::workspace::read_set::ReadSet;
use crate::workspace::rush_version::{RushChange, RushVersion};
use crate::workspace::support::{HandOver, HandOverReason, Refusal};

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

fn is_built_in_action(name: &str) -> bool {
    BUILT_IN_ACTIONS.contains(&name)
}

/// `None` unless `name` is one of Rush's built-in actions, all of which are handed over.
pub fn built_in_hand_over(name: &str) -> Option<HandOver> {
    if !is_built_in_action(name) {
        return None;
    }
    Some(HandOver {
        reason: HandOverReason::BuiltInAction { name }.to_string(),
        takes_lock: !matches!(name, "change" | "check" | "deploy" | "list" | "scan" | "tab-complete"),
    })
}

#[derive(Debug, Default)]
pub struct Commands {
    /// Sorted by name.
    commands: Vec<CommandDefinition>,
    pub(super) plugins: Vec<Rc<Plugin>>,
    pub(super) azure_sign_in: AzureSignIn,
    /// The autoinstallers of global commands and plugins, each with its version of Node if it is installed and current.
    autoinstallers: HashMap<String, Option<String>>,
    /// Why the files could not be understood, in which case no command is known.
    not_understood: Option<HandOver>,
}

impl Commands {
    pub fn load(repository: &Repository, read_set: &mut ReadSet) -> Result<Self> {
        match Self::load_understood(repository, read_set) {
            Ok(commands) => Ok(commands),
            Err(Refusal::HandOver(hand_over)) => Ok(Self {
                not_understood: Some(hand_over),
                ..Self::default()
            }),
            Err(refusal) => Err(refusal.into()),
        }
    }

    fn load_understood(repository: &Repository, read_set: &mut ReadSet) -> Result<Self, Refusal> {
        let version = &repository.pinned_version;
        let mut loaded = Self {
            azure_sign_in: AzureSignIn::load(repository, read_set)?,
            ..Self::default()
        };
        for plugin in Plugin::load_all(repository, read_set)? {
            let plugin = Rc::new(plugin);
            let path = plugin.command_line_file(repository);
            if let Some(mut file) = json::load::<CommandLineJson>(&path, read_set)? {
                if !version.has(RushChange::PluginMayDefineBuild) && (file.defines("build") || file.defines("rebuild"))
                {
                    let plugin = &plugin.plugin_name;
                    return Err(HandOverReason::PluginDefinesBuild { plugin }.into());
                }
                if file.defines("rebuild") {
                    file.add_default_build();
                }
                loaded.add(&path, file, Some(&plugin), version)?;
            }
            loaded.plugins.push(plugin);
        }

        let path = repository.configuration_file("command-line.json");
        let mut file: CommandLineJson = json::load(&path, read_set)?.unwrap_or_default();
        if loaded.find("build").is_none() {
            file.add_default_build();
        }
        loaded.add(&path, file, None, version)?;

        loaded.commands.sort_by(|left, right| left.name.cmp(&right.name));
        loaded.load_autoinstallers(repository, read_set);
        Ok(loaded)
    }

    fn load_autoinstallers(&mut self, repository: &Repository, read_set: &mut ReadSet) {
        let with_code = self.plugins.iter().filter(|plugin| plugin.entry_point().is_some());
        let mut names: Vec<_> = with_code.map(|plugin| &plugin.autoinstaller_name).collect();
        for command in &self.commands {
            if let CommandKind::Global { autoinstaller_name, .. } = &command.kind {
                names.extend(command.plugin.as_ref().map(|plugin| &plugin.autoinstaller_name));
                names.extend(autoinstaller_name);
            }
        }
        for name in names {
            if !self.autoinstallers.contains_key(name) {
                let node_version = installed_with_node(repository, name, read_set);
                self.autoinstallers.insert(name.clone(), node_version);
            }
        }
    }

    fn add(
        &mut self,
        path: &Path,
        file: CommandLineJson,
        plugin: Option<&Rc<Plugin>>,
        version: &RushVersion,
    ) -> Result<(), Refusal> {
        if let Some(setting) = file.later_key(version) {
            let location = &path.display().to_string();
            return Err(HandOverReason::LaterSetting {
                location,
                setting,
                version,
            }
            .into());
        }
        for command in file.into_commands(plugin, version).context(|| path.display())? {
            let is_built_in = is_built_in_action(&command.name) && version.has_name(&command.name);
            if is_built_in || self.find(&command.name).is_some() {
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

    pub(super) fn check_understood(&self) -> Result<(), Refusal> {
        match &self.not_understood {
            Some(hand_over) => Err(Refusal::HandOver(hand_over.clone())),
            None => Ok(()),
        }
    }

    /// `None` if the autoinstaller must be installed first.
    pub(super) fn autoinstaller_node_version(&self, name: &str) -> Option<&str> {
        self.autoinstallers.get(name)?.as_deref()
    }
}
