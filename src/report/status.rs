//! Describes what the workspace is doing, for `daemon status` and for requests that wait.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use crate::engine::{Engine, OperationKey, WorkspaceState};
use crate::history::OperationKeys;
use crate::protocol::wording::counted;
use crate::protocol::{
    FailedOperation, LockStatus, NameList, NativeLockHolder, QueuePosition, WorkspaceActivity, WorkspaceStatus,
};
use crate::store::{LeaseHolder, LeaseHolderKind};

const NAMES_MAX: usize = 10;
const NAMES_IN_SENTENCE_MAX: usize = 3;

/// The part of the status that the engine does not keep.
pub struct StatusReport {
    state: WorkspaceState,
    since: SystemTime,
    /// Operations that failed after their client had left, and have not run since.
    pub unseen_failures: BTreeMap<OperationKey, FailedOperation>,
}

/// The workspace at one moment.
pub struct WorkspaceView<'a> {
    pub report: &'a StatusReport,
    pub engine: &'a Engine,
    pub keys: &'a OperationKeys,
    /// Another process that has the repository lock, while a request waits for it.
    pub other_holder: Option<&'a LeaseHolder>,
    /// The command that has the workspace and whose client is still there, in words.
    pub admitted_command: Option<String>,
}

impl StatusReport {
    pub fn new() -> Self {
        Self {
            state: WorkspaceState::Idle,
            since: SystemTime::now(),
            unseen_failures: BTreeMap::new(),
        }
    }

    pub fn enter(&mut self, state: WorkspaceState) {
        self.state = state;
        self.since = SystemTime::now();
    }

    /// It is no part of [`WorkspaceView::status`], where its growing would count as a change.
    pub fn draining_ms(&self) -> u64 {
        if self.state == WorkspaceState::Draining {
            self.since.elapsed().unwrap_or_default().as_millis() as u64
        } else {
            0
        }
    }
}

impl WorkspaceView<'_> {
    /// The counts of scripts and watches are left to the caller.
    pub fn status(&self, lock: LockStatus) -> WorkspaceStatus {
        let failures = &self.report.unseen_failures;
        WorkspaceStatus {
            state: match self.report.state {
                WorkspaceState::Executing => WorkspaceActivity::Executing,
                WorkspaceState::Draining => WorkspaceActivity::Draining,
                WorkspaceState::Cleanup => WorkspaceActivity::Cleanup,
                WorkspaceState::Idle => WorkspaceActivity::Idle,
            },
            since: humantime::format_rfc3339_millis(self.report.since).to_string(),
            draining_ms: 0,
            lock,
            running: self.names(NAMES_MAX, self.engine.running()),
            queued: self.names(NAMES_MAX, self.engine.queued()),
            waiting_requests: self.engine.waiting().len(),
            scripts: 0,
            resting_watches: 0,
            failed_count: failures.len(),
            failed: failures.values().take(NAMES_MAX).cloned().collect(),
        }
    }

    /// The operations that run or still will, each once however many builds want it.
    pub fn unfinished_operations(&self) -> BTreeSet<OperationKey> {
        self.engine.running().chain(self.engine.queued()).collect()
    }

    /// For the request at `position` in the queue, which counts from 1.
    pub fn queue_position(&self, position: usize) -> QueuePosition {
        let mut explanation = format!("waiting for {}", self.obstacle());
        if position > 1 {
            explanation += &format!(", behind {}", counted(position - 1, "other request"));
        }
        let native_lock_holder = match self.other_holder {
            Some(holder) if holder.kind == LeaseHolderKind::Native => Some(NativeLockHolder {
                pid: holder.pid,
                command: holder.command.clone(),
            }),
            _ => None,
        };
        QueuePosition {
            request_id: String::new(),
            position,
            native_lock_holder,
            continuing_operations: self.continuing_operations(),
            explanation: Some(explanation),
        }
    }

    /// For an admitted build that has nothing running, because other builds are in its way.
    pub fn stalled_position(&self) -> QueuePosition {
        let running = self.running_suffix();
        QueuePosition {
            position: 1,
            explanation: Some(format!("waiting for the operations of other builds{running}")),
            ..QueuePosition::default()
        }
    }

    /// What has the workspace, in words that follow "waiting for".
    pub fn obstacle(&self) -> String {
        if let Some(holder) = self.other_holder {
            format!("the repository lock, held by {holder}")
        } else if let Some(names) = self.continuing_operations() {
            let count = counted(names.count, "continuing operation");
            let names = names.list(usize::MAX);
            format!("{count} of a failed build, draining under the repository lock: {names}")
        } else if let Some(command) = &self.admitted_command {
            format!("{command}{}", self.running_suffix())
        } else {
            "the clean-up of the last command".to_owned()
        }
    }

    /// What is left of builds whose clients have gone, if that is all the work there is.
    fn continuing_operations(&self) -> Option<NameList> {
        if self.report.state != WorkspaceState::Draining {
            return None;
        }
        let names = self.names(NAMES_IN_SENTENCE_MAX, self.unfinished_operations());
        if names.count > 0 { Some(names) } else { None }
    }

    fn running_suffix(&self) -> String {
        let names = self.names(NAMES_IN_SENTENCE_MAX, self.engine.running());
        if names.count == 0 {
            String::new()
        } else {
            format!("; running: {}", names.list(usize::MAX))
        }
    }

    fn names(&self, shown_max: usize, keys: impl IntoIterator<Item = OperationKey>) -> NameList {
        NameList::first(shown_max, keys.into_iter().map(|key| self.keys.name(key)))
    }
}
