//! Finds out which projects are installed. A filtered install, or that of one subspace, leaves others out.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::base::{Environment, regular_file};
use crate::workspace::{Projects, ReadSet, Repository};

/// What we need of Rush's `last-install.flag`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstallFlag {
    /// Only after a filtered install.
    selected_project_names: Option<BTreeSet<String>>,
}

/// Their names.
pub fn installed_projects(repository: &Repository, projects: &Projects, environment: &Environment) -> BTreeSet<String> {
    let mut flags = BTreeMap::new();
    let mut installed = BTreeSet::new();
    for project in projects.iter() {
        let flag = flags
            .entry(&project.subspace)
            .or_insert_with(|| read_flag(repository, &project.subspace, environment));
        let is_installed = match flag {
            Some(flag) => flag
                .selected_project_names
                .as_ref()
                .is_none_or(|names| names.contains(&*project.name)),
            // Without subspaces a build goes by the link flag, which is checked apart.
            None => !repository.subspaces_enabled,
        };
        if is_installed {
            installed.insert(project.name.to_string());
        }
    }
    installed
}

fn read_flag(repository: &Repository, subspace: &str, environment: &Environment) -> Option<InstallFlag> {
    let files = repository.subspace_files(subspace, environment, &mut ReadSet::default());
    let json = regular_file::read(&files.temp_folder.join("last-install.flag")).ok()?;
    Some(serde_json::from_slice(&json).unwrap_or_default())
}
