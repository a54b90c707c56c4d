//! The state of the daemon and its workspace. `daemon status --json` prints this, so the format is stable.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DaemonStatus {
    pub state: String,
    pub pid: u32,
    pub socket_path: String,
    /// The folder of `rush.json`.
    #[serde(default)]
    pub root: String,
    pub uptime_ms: u64,
    pub resident_memory_bytes: u64,
    #[serde(default, rename = "inotifyWatches")]
    pub folder_watches: usize,
    pub workspace: WorkspaceStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceStatus {
    pub state: WorkspaceActivity,
    pub since: String,
    pub draining_ms: u64,
    pub lock: LockStatus,
    pub running: NameList,
    pub queued: NameList,
    pub waiting_requests: usize,
    pub scripts: usize,
    #[serde(default)]
    pub resting_watches: usize,
    /// Operations that failed after their client had left, and have not run since.
    #[serde(default)]
    pub failed_count: usize,
    /// The first few of them.
    #[serde(default)]
    pub failed: Vec<FailedOperation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WorkspaceActivity {
    Executing,
    Draining,
    Cleanup,
    Idle,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LockStatus {
    pub held: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<LockHolder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// The command line of a holder that is not this daemon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LockHolder {
    Daemon,
    Native,
}

/// An exact count, and the first few names in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NameList {
    pub count: usize,
    pub names: Vec<Rc<str>>,
}

impl NameList {
    pub fn first<'a>(shown_max: usize, all: impl IntoIterator<Item = &'a Rc<str>>) -> Self {
        let mut all: Vec<_> = all.into_iter().collect();
        all.sort_unstable();
        Self {
            count: all.len(),
            names: all.into_iter().take(shown_max).cloned().collect(),
        }
    }

    /// `a, b +3 more`
    pub fn list(&self, shown_max: usize) -> String {
        let shown = &self.names[..self.names.len().min(shown_max)];
        let hidden_count = self.count.saturating_sub(shown.len());
        if hidden_count == 0 {
            shown.join(", ")
        } else if shown.is_empty() {
            hidden_count.to_string()
        } else {
            format!("{} +{hidden_count} more", shown.join(", "))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedOperation {
    pub name: Rc<str>,
    pub log_path: String,
}
