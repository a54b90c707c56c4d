//! Reads and writes Rush's record of when each alert was shown, and of which are snoozed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files;
use crate::base::{Context, Result, Umask, regular_file};

const FILE_NAME: &str = "rush-alerts.json";

pub struct AlertStates {
    temp_folder: PathBuf,
    by_id: BTreeMap<String, AlertState>,
}

/// Its times are in the form of RFC 3339.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AlertState {
    pub snooze: bool,
    /// `None` for a snooze with no end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snooze_end_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_display_time: Option<String>,
}

impl AlertStates {
    /// A file that is missing or damaged only means that alerts are shown again.
    pub fn read(temp_folder: &Path) -> Self {
        let bytes = regular_file::read(&temp_folder.join(FILE_NAME)).unwrap_or_default();
        // Rush starts the file with a comment.
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().filter(|line| !line.starts_with("//"));
        Self {
            temp_folder: temp_folder.to_owned(),
            by_id: serde_json::from_str(&lines.collect::<String>()).unwrap_or_default(),
        }
    }

    pub fn state_mut(&mut self, id: &str) -> &mut AlertState {
        self.by_id.entry(id.to_owned()).or_default()
    }

    pub fn write(&self, umask: Umask) -> Result<()> {
        let path = self.temp_folder.join(FILE_NAME);
        let mut text = serde_json::to_vec_pretty(&self.by_id).context(|| path.display())?;
        text.push(b'\n');
        files::write_by_rename(&self.temp_folder, &path, &text, umask)
    }
}
