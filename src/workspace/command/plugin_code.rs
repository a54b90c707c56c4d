//! Lists the plugins whose code Rush would run for one command.

use std::path::PathBuf;

use serde::Serialize;

use super::definition::{CommandDefinition, CommandKind};
use super::registry::Commands;
use crate::workspace::config::plugins::AzureSignIn;
use crate::workspace::config::repository::Repository;
use crate::workspace::support::{HandOverReason, Refusal};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PluginCode {
    /// In the order in which Rush loads them.
    plugins: Vec<InstalledPlugin>,
    pub signs_in_to_azure: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct InstalledPlugin {
    name: String,
    package_folder: PathBuf,
    entry_point: String,
    options_schema: Option<String>,
    installed_with_node: String,
}

impl PluginCode {
    pub(super) fn of(
        command: &CommandDefinition,
        commands: &Commands,
        repository: &Repository,
    ) -> Result<Self, Refusal> {
        let mut needed: Vec<_> = commands.plugins.iter().collect();
        needed.retain(|plugin| plugin.is_needed_for(&command.name, repository));
        needed.sort_by_key(|plugin| plugin.names_its_commands());

        let mut plugins = Vec::new();
        for plugin in needed {
            let Some(node_version) = commands.autoinstaller_node_version(&plugin.autoinstaller_name) else {
                let plugin = &plugin.plugin_name;
                return Err(HandOverReason::PluginNotInstalled { plugin }.into());
            };
            plugins.push(InstalledPlugin {
                name: plugin.plugin_name.clone(),
                package_folder: plugin.package_folder(repository),
                entry_point: plugin.entry_point().unwrap_or_default().to_owned(),
                options_schema: plugin.options_schema().map(str::to_owned),
                installed_with_node: node_version.to_owned(),
            });
        }

        let sign_in_commands = match command.kind {
            CommandKind::Build(_) => &commands.azure_sign_in.phased_commands,
            CommandKind::Global { .. } | CommandKind::GlobalPlugin => &commands.azure_sign_in.global_commands,
        };
        let compatible = &repository.settings.compatible_plugins;
        let may_be_left_out = compatible.iter().any(|name| name == AzureSignIn::PLUGIN_NAME);
        Ok(Self {
            plugins,
            signs_in_to_azure: sign_in_commands.contains(&command.name) && !may_be_left_out,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.plugins.is_empty() && !self.signs_in_to_azure
    }

    /// For a message, as in "the plugins a, b".
    pub fn describe(&self) -> String {
        let mut names: Vec<_> = self.plugins.iter().map(|plugin| plugin.name.as_str()).collect();
        if self.signs_in_to_azure {
            names.insert(0, AzureSignIn::PLUGIN_NAME);
        }
        let noun = if names.len() == 1 { "plugin" } else { "plugins" };
        format!("the {noun} {}", names.join(", "))
    }
}
