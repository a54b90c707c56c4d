//! Loads our own optional settings from common/config/rushd.json.

use std::path::Path;

use serde::Deserialize;

use super::json;
use crate::base::Result;
use crate::workspace::read_set::ReadSet;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RushdSettings {
    #[serde(rename = "$schema")]
    _schema: String,
    pub idle_timeout_seconds: Option<u64>,
    pub background_processes: BackgroundProcesses,
    /// Plugins, by plugin or package name, whose code may be left out.
    pub compatible_plugins: Vec<String>,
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
    pub(in crate::workspace) fn load(root: &Path, read_set: &mut ReadSet) -> Result<Self> {
        Ok(json::load(&root.join("common/config/rushd.json"), read_set)?.unwrap_or_default())
    }
}
