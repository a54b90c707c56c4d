//! One use of a global custom command.

use std::path::{Path, PathBuf};

use super::definition::CommandDefinition;
use super::flags::Flags;
use crate::base::{Environment, Result, bail};
use crate::workspace::config::plugins::{autoinstaller_folder, installed_with_node};
use crate::workspace::config::repository::Repository;
use crate::workspace::script::Script;

#[derive(Clone, Debug)]
pub struct GlobalCommand {
    pub name: String,
    pub takes_lock: bool,
    text: String,
    /// Folders whose installed programs come first on `PATH`, in that order.
    package_folders: Vec<PathBuf>,
    /// The Node version that each of its autoinstallers was installed with.
    node_versions: Vec<String>,
}

impl GlobalCommand {
    /// The error is a reason to hand over.
    pub(in crate::workspace) fn new(
        repository: &Repository,
        command: &CommandDefinition,
        shell_command: &str,
        autoinstaller_name: Option<&str>,
        flags: &Flags,
    ) -> Result<Self, String> {
        let mut text = shell_command.to_owned();
        for word in command.parameters.iter().flat_map(|parameter| flags.words(parameter)) {
            let word = word.replace('"', "\\\"");
            text += &if word.contains(' ') {
                format!(" \"{word}\"")
            } else {
                format!(" {word}")
            };
        }
        let (mut package_folders, mut node_versions) = (Vec::new(), Vec::new());
        if let Some(plugin) = &command.plugin {
            let folder = plugin.package_folder(repository);
            text = text.replace("<packageFolder>", &folder.to_string_lossy());
            package_folders.push(folder);
        }
        let of_plugin = command.plugin.as_ref().map(|plugin| plugin.autoinstaller_name.as_str());
        for name in of_plugin.into_iter().chain(autoinstaller_name) {
            let folder = autoinstaller_folder(repository, name);
            let node = installed_with_node(repository, &folder);
            node_versions.push(node.ok_or_else(|| format!("the autoinstaller {name} must be installed first"))?);
            package_folders.push(folder);
        }
        Ok(Self {
            name: command.name.clone(),
            takes_lock: command.takes_lock,
            text,
            package_folders,
            node_versions,
        })
    }

    /// Whether `hand_over_reason` must be asked before the script starts.
    pub fn needs_node_version(&self) -> bool {
        !self.node_versions.is_empty()
    }

    /// Takes what `node --version` prints. Rush reinstalls an autoinstaller when Node has changed.
    pub fn hand_over_reason(&self, node_version: &str) -> Option<String> {
        let current = node_version.trim().trim_start_matches('v');
        let installed = self.node_versions.iter().find(|&installed| installed != current)?;
        Some(format!(
            "its autoinstaller was installed with Node.js {installed}, and this is {current}"
        ))
    }

    pub fn script(&self, repository: &Repository, environment: &Environment, invoked_from: &Path) -> Result<Script> {
        let Self { name, text, .. } = self;
        if text.is_empty() {
            bail!("The command {name:?} has an empty shellCommand.");
        }
        if text.contains(['<', '>']) {
            bail!("Rush keeps \"<\" and \">\" for tokens, so the global command {name:?} cannot run: {text}");
        }
        let mut script = Script::new(
            text.clone(),
            repository.root.clone(),
            Some(repository),
            environment,
            invoked_from,
        );
        // Rush adds the temp folder once for itself and once for the script.
        let temp_folder = repository.temp_folder(environment);
        for folder in [&temp_folder, &temp_folder]
            .into_iter()
            .chain(self.package_folders.iter().rev())
        {
            script.prefer_programs_of(folder);
        }
        Ok(script)
    }
}
