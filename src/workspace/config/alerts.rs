//! Loads rush-alerts.json, the messages that a repository has Rush show after a build.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::json;
use super::repository::CONFIGURATION_FOLDER;
use crate::base::{Result, bail};
use crate::workspace::read_set::ReadSet;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    pub alert_id: String,
    pub title: String,
    message: AlertMessage,
    pub details_url: Option<String>,
    pub start_time: Option<String>,
    pub end_time: Option<String>,
    #[serde(default)]
    maximum_display_interval: DisplayInterval,
    #[serde(default)]
    priority: AlertPriority,
    condition_script: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a message is a text, or a list of texts")]
enum AlertMessage {
    Whole(String),
    Parts(Vec<String>),
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum DisplayInterval {
    #[default]
    Always,
    Hourly,
    Daily,
    Weekly,
    Monthly,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
enum AlertPriority {
    High,
    #[default]
    Normal,
    Low,
}

/// Its `timezone` is left out, because Rush does nothing with it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AlertsJson {
    alerts: Vec<Alert>,
}

impl Alert {
    /// The most urgent first. Whether they are shown at all is up to the experiment `rushAlerts`.
    pub fn load_all(root: &Path, read_set: &mut ReadSet) -> Result<Vec<Self>> {
        let path = root.join(CONFIGURATION_FOLDER).join("rush-alerts.json");
        let mut file: AlertsJson = json::load(&path, read_set)?.unwrap_or_default();
        file.alerts.sort_by_key(|alert| alert.priority);
        Ok(file.alerts)
    }

    pub fn message(&self) -> String {
        match &self.message {
            AlertMessage::Whole(text) => text.clone(),
            AlertMessage::Parts(parts) => parts.concat(),
        }
    }

    /// How long it rests once it has been shown.
    pub fn pause(&self) -> Option<Duration> {
        let hours = match self.maximum_display_interval {
            DisplayInterval::Always => return None,
            DisplayInterval::Hourly => 1,
            DisplayInterval::Daily => 24,
            DisplayInterval::Weekly => 7 * 24,
            DisplayInterval::Monthly => 30 * 24,
        };
        Some(Duration::from_hours(hours))
    }

    /// The Node.js module whose `canShowAlert` decides whether it applies.
    pub fn condition_script(&self, root: &Path) -> Result<Option<PathBuf>> {
        let Some(name) = self.condition_script.as_deref().filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let folder = root.join(CONFIGURATION_FOLDER).join("alert-scripts");
        let path = folder.join(name);
        if name.contains(['/', '\\']) || !path.exists() {
            bail!("the conditionScript {name:?} is not a file in {}", folder.display());
        }
        Ok(Some(path))
    }
}
