//! Reads what can be known about Rush's plugins and autoinstallers without running their code.

use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::json;
use super::repository::Repository;
use crate::workspace::read_set::ReadSet;
use crate::workspace::support::{HandOverReason, Refusal};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Plugin {
    pub plugin_name: String,
    pub package_name: String,
    pub autoinstaller_name: String,
    #[serde(skip)]
    manifest: PluginManifest,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct PluginManifest {
    plugin_name: String,
    entry_point: Option<String>,
    options_schema: Option<String>,
    /// Absent means every command.
    associated_commands: Option<Vec<String>>,
    #[serde(default, rename = "description")]
    _description: IgnoredAny,
    #[serde(default, rename = "commandLineJsonFilePath")]
    _command_line_file: IgnoredAny,
    #[serde(default, rename = "rushVersionRange")]
    _rush_version_range: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PluginList<T> {
    #[serde(default, rename = "$schema")]
    _schema: IgnoredAny,
    plugins: Vec<T>,
}

/// A provider of a build cache or of cobuild locks that is not built in here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PluginProvider {
    pub name: String,
    /// The whole file that names it.
    pub(in crate::workspace) settings: Value,
}

/// The commands before which Rush's own plugin signs in to Azure.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AzureSignIn {
    pub global_commands: Vec<String>,
    pub phased_commands: Vec<String>,
}

impl AzureSignIn {
    pub const PLUGIN_NAME: &str = "rush-azure-interactive-auth-plugin";

    pub fn load(repository: &Repository, read_set: &mut ReadSet) -> Result<Self, Refusal> {
        Ok(json::load(&options_file(repository, Self::PLUGIN_NAME), read_set)?.unwrap_or_default())
    }
}

impl Plugin {
    pub fn load_all(repository: &Repository, read_set: &mut ReadSet) -> Result<Vec<Self>, Refusal> {
        let path = repository.configuration_file("rush-plugins.json");
        let Some(PluginList { mut plugins, .. }) = json::load::<PluginList<Self>>(&path, read_set)? else {
            return Ok(Vec::new());
        };
        for plugin in &mut plugins {
            plugin.manifest = plugin.load_manifest(repository, read_set)?;
        }
        Ok(plugins)
    }

    fn load_manifest(&self, repository: &Repository, read_set: &mut ReadSet) -> Result<PluginManifest, Refusal> {
        let path = &self.copied_files(repository).join("rush-plugin-manifest.json");
        let list: Option<PluginList<PluginManifest>> = json::load(path, read_set)?;
        let mut manifests = list.into_iter().flat_map(|list| list.plugins);

        let plugin = &self.plugin_name;
        let manifest = manifests.find(|manifest| manifest.plugin_name == *plugin);
        manifest.ok_or_else(|| HandOverReason::PluginWithoutManifest { plugin, path }.into())
    }

    /// Whether Rush would run code of this plugin that the repository has not declared safe to leave out.
    pub fn is_needed_for(&self, command: &str, repository: &Repository) -> bool {
        let is_associated = match &self.manifest.associated_commands {
            Some(names) => names.iter().any(|name| name == command),
            None => true,
        };
        let compatible = &repository.settings.compatible_plugins;
        let is_compatible = compatible.contains(&self.plugin_name) || compatible.contains(&self.package_name);

        self.manifest.entry_point.is_some() && is_associated && !is_compatible && !self.is_redis_lock_provider()
    }

    /// Relative to its package's folder, like the next. `None` for a plugin without code.
    pub fn entry_point(&self) -> Option<&str> {
        self.manifest.entry_point.as_deref()
    }

    pub fn options_schema(&self) -> Option<&str> {
        self.manifest.options_schema.as_deref()
    }

    /// Rush loads the others first.
    pub fn names_its_commands(&self) -> bool {
        self.manifest.associated_commands.is_some()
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

pub fn options_file(repository: &Repository, plugin_name: &str) -> PathBuf {
    repository
        .root
        .join(format!("common/config/rush-plugins/{plugin_name}.json"))
}

pub fn autoinstaller_folder(repository: &Repository, name: &str) -> PathBuf {
    repository.root.join("common/autoinstallers").join(name)
}

/// The version of Node that an autoinstaller was installed with, provided that it is current in every other way.
pub fn installed_with_node(repository: &Repository, autoinstaller: &str, read_set: &mut ReadSet) -> Option<String> {
    let folder = autoinstaller_folder(repository, autoinstaller);
    let installed: Value = json::load(&folder.join(".rush/temp/last-install.flag"), read_set).ok()??;
    let package: Value = json::load(&folder.join("package.json"), read_set).ok()??;

    let node = installed.get("node")?.as_str()?;
    let wanted = json!({
        "node": node,
        "packageManager": repository.package_manager.name(),
        "packageManagerVersion": repository.package_manager_version,
        "packageJson": package,
        "rushJsonFolder": repository.root.to_str()?,
    });
    if installed != wanted || !read_set.exists(&folder.join("node_modules/rush-autoinstaller.flag")) {
        return None;
    }
    Some(node.to_owned())
}
