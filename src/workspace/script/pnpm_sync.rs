//! Says which projects Rush copies to the places where pnpm has injected them, and makes the script that does so.

use std::path::{Path, PathBuf};

use super::Script;
use super::rush_lib::require_rush_lib;
use crate::base::Environment;
use crate::workspace::config::repository::Repository;
use crate::workspace::config::rush_json::PackageManager;
use crate::workspace::support::Refusal;

const PROGRAM: &str = include_str!("../../node/pnpm_sync.js");

impl Repository {
    pub fn uses_pnpm_sync(&self) -> bool {
        self.package_manager == PackageManager::Pnpm && self.experiments.use_pnpm_sync_for_injected_dependencies
    }

    /// The file in which an install lists the copies of the package in `folder`. `None` if there are none to update.
    pub fn pnpm_sync_file(&self, folder: &Path) -> Option<PathBuf> {
        if !self.uses_pnpm_sync() {
            return None;
        }
        let path = self.root.join(folder).join("node_modules/.pnpm-sync.json");
        if path.exists() { Some(path) } else { None }
    }

    /// It takes one such file as a further argument, or any number on stdin.
    pub fn pnpm_sync_script(&self, environment: &Environment) -> Result<Script, Refusal> {
        let rush_lib = require_rush_lib(self, environment, "pnpm-sync")?;
        let mut script = Script::of_node_program(PROGRAM, &self.root, environment);
        script.add_argument(&rush_lib.to_string_lossy());
        Ok(script)
    }
}
