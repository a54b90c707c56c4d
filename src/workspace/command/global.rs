//! Makes the script for one use of a global custom command.

use std::path::{Path, PathBuf};

use super::definition::CommandDefinition;
use super::flags::Flags;
use super::plugin_code::PluginCode;
use super::registry::Commands;
use super::telemetry::TelemetryCommand;
use crate::base::{Environment, Result, bail};
use crate::workspace::config::plugins::autoinstaller_folder;
use crate::workspace::config::repository::Repository;
use crate::workspace::script::Script;
use crate::workspace::support::{HandOverReason, Refusal};

#[derive(Clone, Debug)]
pub struct GlobalCommand {
    pub name: String,
    pub takes_lock: bool,
    pub telemetry: Option<TelemetryCommand>,
    pub plugin_code: PluginCode,
    text: String,
    /// Folders whose installed programs come first on `PATH`, in that order.
    package_folders: Vec<PathBuf>,
    /// The Node version that each of its autoinstallers was installed with.
    node_versions: Vec<String>,
}

impl GlobalCommand {
    pub(super) fn new(
        repository: &Repository,
        commands: &Commands,
        command: &CommandDefinition,
        shell_command: &str,
        autoinstaller_name: Option<&str>,
        flags: &Flags,
        environment: &Environment,
    ) -> Result<Self, Refusal> {
        let words = command.parameters.iter().flat_map(|parameter| flags.words(parameter));
        let arguments: Vec<String> = words.map(|word| quote(&word)).collect();
        let mut text = shell_command.to_owned();
        for argument in &arguments {
            text.push(' ');
            text.push_str(argument);
        }

        let mut package_folders = Vec::new();
        if let Some(plugin) = &command.plugin {
            let folder = plugin.package_folder(repository);
            text = text.replace("<packageFolder>", &folder.to_string_lossy());
            package_folders.push(folder);
        }

        let mut node_versions = Vec::new();
        let plugin_autoinstaller = command.plugin.as_ref().map(|plugin| plugin.autoinstaller_name.as_str());
        for name in plugin_autoinstaller.into_iter().chain(autoinstaller_name) {
            let Some(node_version) = commands.autoinstaller_node_version(name) else {
                return Err(HandOverReason::AutoinstallerNotInstalled { name }.into());
            };
            node_versions.push(node_version.to_owned());
            package_folders.push(autoinstaller_folder(repository, name));
        }

        Ok(Self {
            name: command.name.clone(),
            takes_lock: command.takes_lock,
            telemetry: TelemetryCommand::of_global(repository, command, &arguments, environment),
            plugin_code: PluginCode::of(command, commands, repository)?,
            text,
            package_folders,
            node_versions,
        })
    }

    /// Whether `check_node` must be asked before the script starts.
    pub fn needs_node_version(&self) -> bool {
        !self.node_versions.is_empty()
    }

    /// Takes what `node --version` prints. Rush reinstalls an autoinstaller when Node has changed.
    pub fn check_node(&self, node_version: &str) -> Result<(), Refusal> {
        let current = node_version.trim().trim_start_matches('v');
        let Some(installed) = self.node_versions.iter().find(|&installed| installed != current) else {
            return Ok(());
        };
        let refusal = Refusal::from(HandOverReason::AutoinstallerForOtherNode { installed, current });
        Err(refusal.with_takes_lock(self.takes_lock))
    }

    pub fn script(
        &self,
        repository: &Repository,
        environment: &Environment,
        invoked_from: &Path,
    ) -> Result<Script, Refusal> {
        if let Err(error) = self.check_text() {
            let refusal = Refusal::from(error).for_release(&repository.rush_version(environment));
            return Err(refusal.with_takes_lock(self.takes_lock));
        }

        let folder = repository.root.clone();
        let mut script = Script::new(self.text.clone(), folder, Some(repository), environment, invoked_from);
        // Rush adds the temp folder once for itself and once for the script.
        let temp_folder = repository.temp_folder(environment);
        script.prefer_programs_of(&temp_folder);
        script.prefer_programs_of(&temp_folder);
        for folder in self.package_folders.iter().rev() {
            script.prefer_programs_of(folder);
        }
        Ok(script)
    }

    fn check_text(&self) -> Result<()> {
        let Self { name, text, .. } = self;
        if text.is_empty() {
            bail!("The command {name:?} has an empty shellCommand.");
        }
        if text.contains(['<', '>']) {
            bail!("Rush keeps \"<\" and \">\" for tokens, so the global command {name:?} cannot run: {text}");
        }
        Ok(())
    }
}

/// Rush escapes double quotes and protects spaces, and leaves all else to the shell.
fn quote(word: &str) -> String {
    let word = word.replace('"', "\\\"");
    if word.contains(' ') {
        format!("\"{word}\"")
    } else {
        word
    }
}
