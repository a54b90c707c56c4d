//! A shell command with the folder and variables that Rush would give it.

pub mod hooks;
pub mod rushx;
pub mod sequence;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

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
        let mut command = self.environment.command("sh", &self.folder)?;
        command.arg0("sh").arg("-c").arg(&self.text);
        Ok(command)
    }

    /// Rush does not escape the path, and neither do we.
    pub fn direct_node_diagnostics_to(&mut self, folder: &Path) {
        let option = format!("--diagnostic-dir=\"{}\"", folder.display());
        let options = self
            .environment
            .non_empty("NODE_OPTIONS")
            .into_iter()
            .chain([option.as_str()]);
        self.environment
            .set("NODE_OPTIONS", options.collect::<Vec<_>>().join(" "));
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
        if let Some(repository) = repository {
            let root = repository.root.to_string_lossy().into_owned();
            environment
                .0
                .entry("RUSHSTACK_FILE_ERROR_BASE_FOLDER".to_owned())
                .or_insert(root);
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

/// The entry point through which `@rushstack/rush-sdk` in a script loads Rush.
fn find_rush_lib(repository: Option<&Repository>, environment: &Environment, cwd: &Path) -> Option<PathBuf> {
    repository
        .and_then(|repository| pinned_rush_lib(repository, environment))
        .or_else(|| {
            let mut launchers = environment
                .programs("rush", cwd)
                .filter_map(|launcher| launcher.canonicalize().ok());
            launchers.find_map(|launcher| launcher.ancestors().skip(2).find_map(rush_lib_in))
        })
}

/// Looks where Rush's version selector and install-run-rush.js install the version that the repository pins.
fn pinned_rush_lib(repository: &Repository, environment: &Environment) -> Option<PathBuf> {
    let version = repository.rush_version(environment);
    let global_folder = (environment.non_empty("RUSH_GLOBAL_FOLDER").map(PathBuf::from))
        .or_else(|| Some(Path::new(environment.non_empty("HOME")?).join(".rush")));
    let per_node_version = global_folder
        .and_then(|folder| folder.read_dir().ok())
        .into_iter()
        .flatten()
        .flatten();
    let selected = per_node_version
        .filter_map(|node| rush_lib_in(&node.path().join(format!("rush-{version}"))))
        .max();
    selected.or_else(|| {
        rush_lib_in(
            &repository
                .temp_folder(environment)
                .join(format!("install-run/@microsoft+rush@{version}")),
        )
    })
}

fn rush_lib_in(folder: &Path) -> Option<PathBuf> {
    let package = Some(folder.join("node_modules/@microsoft/rush-lib")).filter(|package| package.exists())?;
    ["lib-commonjs/index.js", "lib/index.js"]
        .into_iter()
        .find_map(|entry| package.join(entry).canonicalize().ok())
}
