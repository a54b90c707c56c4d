//! Loads our own optional settings from common/config/rushd.json.

use std::path::Path;

use serde::Deserialize;

use super::json;
use crate::base::{Environment, Result};
use crate::workspace::read_set::ReadSet;

const OBSERVE_VARIABLE: &str = "RUSHD_OBSERVE";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RushdSettings {
    #[serde(rename = "$schema")]
    _schema: String,
    pub idle_timeout_seconds: Option<u64>,
    pub background_processes: BackgroundProcesses,
    /// Plugins, by plugin or package name, whose code may be left out.
    pub compatible_plugins: Vec<String>,
    observe: Option<bool>,
    /// Where a script may leave files without making its run opaque, beside the places that we know.
    pub scratch_paths: Vec<String>,
    /// Globs for files that git ignores and that are inputs, not a tool's state. They start at each project.
    pub git_ignored_inputs: Vec<String>,
    /// For all local cache entries, Rush's included.
    pub cache_megabytes_max: Option<u64>,
}

/// What happens to the processes that a rushx script or global command leaves behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackgroundProcesses {
    #[default]
    Kill,
    Keep,
}

impl RushdSettings {
    /// Whether the user wants scripts to be observed. The variable wins over the file.
    pub fn observes(&self, environment: &Environment) -> bool {
        if environment.non_empty(OBSERVE_VARIABLE).is_some() {
            environment.is_on(OBSERVE_VARIABLE)
        } else {
            self.observe.unwrap_or(true)
        }
    }

    pub(in crate::workspace) fn load(root: &Path, read_set: &mut ReadSet) -> Result<Self> {
        Ok(json::load(&root.join("common/config/rushd.json"), read_set)?.unwrap_or_default())
    }
}
