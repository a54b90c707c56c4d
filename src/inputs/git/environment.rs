//! Makes git's command line from a request's environment, and tells which part of that environment matters to git.

use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::base::{Environment, Result};

/// Hooks set the first two, and Rush removes them too. The others would change the meaning of our paths.
const REMOVED_VARIABLES: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
];

/// How the names start of the variables that bear on git's view of a checkout.
const RELEVANT_PREFIXES: [&str; 8] = [
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG",
    "GIT_ATTR",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_CEILING_DIRECTORIES",
    "GIT_DISCOVERY_ACROSS_FILESYSTEM",
];

/// The part of an environment that decides git's answers: which git runs, and the variables that it heeds.
#[derive(PartialEq)]
pub struct GitIdentity {
    program: Option<PathBuf>,
    variables: Vec<(String, String)>,
}

impl GitIdentity {
    pub fn of(environment: &Environment, folder: &Path) -> Self {
        let mut variables = Vec::new();
        for (name, value) in &environment.0 {
            if RELEVANT_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
                variables.push((name.clone(), value.clone()));
            }
        }
        Self {
            program: environment.programs(program(environment), folder).next(),
            variables,
        }
    }
}

fn program(environment: &Environment) -> &str {
    environment.non_empty("RUSH_GIT_BINARY_PATH").unwrap_or("git")
}

/// git, told to write nothing: it must not race the user for `index.lock`, nor cause a scan by its own scan.
pub fn command(environment: &Environment, folder: &Path) -> Result<Command> {
    let mut command = environment.command(program(environment), folder)?;
    for name in REMOVED_VARIABLES {
        command.env_remove(name);
    }
    command
        .env("GIT_FLUSH", "1")
        .args(["--no-optional-locks", "-c", "maintenance.auto=false"]);

    // git dies when the stacks of its twenty threads do not fit into a limited address space.
    if getrlimit(Resource::RLIMIT_AS).is_ok_and(|(soft, _)| soft != RLIM_INFINITY) {
        command.args(["-c", "core.preloadIndex=false"]);
    }
    Ok(command)
}
