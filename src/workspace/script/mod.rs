//! Gives a shell command the folder and variables that Rush would give it.

pub mod hooks;
pub mod package_scripts;
pub mod pnpm_sync;
pub mod rush_lib;
pub mod rushx;
pub mod sequence;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use self::rush_lib::find_rush_lib;
use crate::base::{Environment, Result};
use crate::workspace::config::repository::Repository;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    pub text: String,
    pub folder: PathBuf,
    pub environment: Environment,
}

impl Script {
    pub fn command(&self) -> Result<Command> {
        let [shell, arguments @ ..] = self.arguments();
        let mut command = self.environment.command(shell, &self.folder)?;
        command.arg0(shell).args(arguments);
        Ok(command)
    }

    /// The first is the name of the shell.
    pub fn arguments(&self) -> [&str; 3] {
        ["sh", "-c", &self.text]
    }

    /// Rush does not escape the path, and neither do we.
    pub fn direct_node_diagnostics_to(&mut self, folder: &Path) {
        let option = format!("--diagnostic-dir=\"{}\"", folder.display());
        let options = match self.environment.non_empty("NODE_OPTIONS") {
            Some(others) => format!("{others} {option}"),
            None => option,
        };
        self.environment.set("NODE_OPTIONS", options);
    }

    /// Sets the variables that every kind of script gets. `PATH` is left to the caller.
    pub(in crate::workspace) fn new(
        text: String,
        folder: PathBuf,
        repository: Option<&Repository>,
        request: &Environment,
        invoked_from: &Path,
    ) -> Self {
        let mut environment = request.clone();
        environment.0.retain(|name, _| !name.starts_with("NPM_CONFIG_"));
        let temp_folder = repository.map(|repository| repository.temp_folder(request));
        environment.set("INIT_CWD", temp_folder.as_ref().unwrap_or(&folder).to_string_lossy());
        environment.set("RUSH_INVOKED_FOLDER", invoked_from.to_string_lossy());
        environment.set("_RUSH_RECURSIVE_RUSHX_CALL", "1");

        if let Some(repository) = repository
            && request.get("RUSHSTACK_FILE_ERROR_BASE_FOLDER").is_none()
        {
            environment.set("RUSHSTACK_FILE_ERROR_BASE_FOLDER", repository.root.to_string_lossy());
        }
        if request.non_empty("_RUSH_LIB_PATH").is_none()
            && let Some(path) = find_rush_lib(repository, request, invoked_from)
        {
            environment.set("_RUSH_LIB_PATH", path.to_string_lossy());
        }
        Self {
            text,
            folder,
            environment,
        }
    }

    /// Runs one of the programs in `src/node` with the request's Node.js. It is passed as text, so it needs no file.
    pub(in crate::workspace) fn of_node_program(source: &str, folder: &Path, environment: &Environment) -> Self {
        let mut script = Self {
            text: "exec node -e".to_owned(),
            folder: folder.to_owned(),
            environment: environment.clone(),
        };
        script.add_argument(source);
        script
    }

    pub(in crate::workspace) fn add_argument(&mut self, argument: &str) {
        self.text += &format!(" '{}'", argument.replace('\'', r"'\''"));
    }

    /// Puts the programs that are installed in `package_folder` first on `PATH`.
    pub(in crate::workspace) fn prefer_programs_of(&mut self, package_folder: &Path) {
        let programs = package_folder.join("node_modules/.bin");
        let path = match self.environment.non_empty("PATH") {
            Some(rest) => format!("{}:{rest}", programs.display()),
            None => programs.display().to_string(),
        };
        self.environment.set("PATH", path);
    }
}
