//! What can be known about Rush's plugins and autoinstallers without running their code.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::json;
use super::repository::Repository;
use crate::workspace::read_set::ReadSet;
use crate::workspace::support::Refusal;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plugin {
    pub plugin_name: String,
    pub package_name: String,
    pub autoinstaller_name: String,
    #[serde(skip)]
    manifest: PluginManifest,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PluginManifest {
    plugin_name: String,
    entry_point: Option<String>,
    /// Absent means every command.
    associated_commands: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct PluginList<T> {
    plugins: Vec<T>,
}

impl Plugin {
    pub fn load_all(repository: &Repository, read_set: &mut ReadSet) -> Result<Vec<Self>, Refusal> {
        let list: Option<PluginList<Self>> = json::load(&repository.configuration_file("rush-plugins.json"), read_set)?;
        let mut plugins = list.map_or_else(Vec::new, |list| list.plugins);
        for plugin in &mut plugins {
            let path = plugin.copied_files(repository).join("rush-plugin-manifest.json");
            let manifests: Option<PluginList<PluginManifest>> = json::load(&path, read_set)?;
            let mut manifests = manifests.into_iter().flat_map(|list| list.plugins);
            plugin.manifest = manifests
                .find(|manifest| manifest.plugin_name == plugin.plugin_name)
                .ok_or_else(|| {
                    Refusal::HandOver(format!(
                        "the plugin {} has no manifest in {}",
                        plugin.plugin_name,
                        path.display()
                    ))
                })?;
        }
        Ok(plugins)
    }

    /// Whether Rush would run code of this plugin that the repository has not declared safe to leave out.
    pub fn is_needed_for(&self, command: &str, repository: &Repository) -> bool {
        let compatible = &repository.settings.compatible_plugins;
        self.manifest.entry_point.is_some()
            && self
                .manifest
                .associated_commands
                .as_ref()
                .is_none_or(|names| names.iter().any(|name| name == command))
            && !self.is_redis_lock_provider()
            && !compatible.contains(&self.plugin_name)
            && !compatible.contains(&self.package_name)
    }

    /// All that this plugin does is built in here.
    pub fn is_redis_lock_provider(&self) -> bool {
        self.package_name == "@rushstack/rush-redis-cobuild-plugin"
    }

    pub fn command_line_file(&self, repository: &Repository) -> PathBuf {
        self.copied_files(repository)
            .join(&self.plugin_name)
            .join("command-line.json")
    }

    pub fn package_folder(&self, repository: &Repository) -> PathBuf {
        autoinstaller_folder(repository, &self.autoinstaller_name)
            .join("node_modules")
            .join(&self.package_name)
    }

    /// Where `rush update` leaves the files that are read before the plugin is installed.
    fn copied_files(&self, repository: &Repository) -> PathBuf {
        autoinstaller_folder(repository, &self.autoinstaller_name)
            .join("rush-plugins")
            .join(&self.package_name)
    }
}

pub fn autoinstaller_folder(repository: &Repository, name: &str) -> PathBuf {
    repository.root.join("common/autoinstallers").join(name)
}

/// The version of Node that an autoinstaller was installed with, provided that it is current in every other way.
pub fn installed_with_node(repository: &Repository, autoinstaller: &Path) -> Option<String> {
    let read = |file: &str| {
        json::load::<Value>(&autoinstaller.join(file), &mut ReadSet::default())
            .ok()
            .flatten()
    };
    let installed = read(".rush/temp/last-install.flag")?;
    let node = installed.get("node")?.as_str()?;
    let wanted = json!({
        "node": node,
        "packageManager": repository.package_manager.name(),
        "packageManagerVersion": repository.package_manager_version,
        "packageJson": read("package.json")?,
        "rushJsonFolder": repository.root.to_str()?,
    });
    (installed == wanted && autoinstaller.join("node_modules/rush-autoinstaller.flag").exists())
        .then(|| node.to_owned())
}
