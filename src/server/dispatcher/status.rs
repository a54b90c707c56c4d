//! Decides when to send the workspace's status to its subscribers, and to tell waiting requests what they wait for.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Dispatcher;
use crate::engine::{RequestId, WorkspaceState};
use crate::platform::memory::resident_memory_bytes;
use crate::protocol::{DaemonStatus, Message, QueuePosition, WorkspaceStatus};
use crate::report::{StatusReport, WorkspaceView};
use crate::server::repository_lock::RETRY_INTERVAL;

/// Counting what is queued takes a walk over every plan, so a fast build does not do it for each operation.
const UPDATE_INTERVAL: Duration = Duration::from_millis(20);

/// A build that gets going within this time has not waited in any way that a person would ask about.
const STALL_NOTICE_DELAY: Duration = Duration::from_millis(500);

pub(super) struct StatusPublisher {
    pub report: StatusReport,
    socket_path: PathBuf,
    started_at: Instant,
    /// What the subscribers were last sent.
    published: Option<WorkspaceStatus>,
    /// What each waiting request was last sent.
    sent_positions: HashMap<RequestId, QueuePosition>,
    updated_at: Instant,
    next_update_at: Option<Instant>,
}

impl StatusPublisher {
    pub fn new() -> Self {
        Self {
            report: StatusReport::new(),
            socket_path: PathBuf::new(),
            started_at: Instant::now(),
            published: None,
            sent_positions: HashMap::new(),
            updated_at: Instant::now(),
            next_update_at: None,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_update_at
    }
}

impl Dispatcher {
    pub fn set_socket_path(&mut self, path: PathBuf) {
        self.status.socket_path = path;
    }

    pub fn uptime_ms(&self) -> u64 {
        self.status.started_at.elapsed().as_millis() as u64
    }

    pub(super) fn workspace_view(&self) -> WorkspaceView<'_> {
        let admitted = self.engine.admitted().iter();
        let mut with_client = admitted.filter(|&&id| self.clients.has_client(id));
        let holder = with_client.find_map(|id| self.requests.get(id));
        WorkspaceView {
            report: &self.status.report,
            engine: &self.engine,
            keys: &self.history.keys,
            other_holder: self.lock.other_holder(),
            admitted_command: holder
                .map(|request| format!("{} (pid {})", request.context.command_line(), request.context.peer.pid)),
        }
    }

    fn workspace_status(&self) -> WorkspaceStatus {
        WorkspaceStatus {
            scripts: self
                .requests
                .values()
                .filter(|request| request.is_lone_script())
                .count(),
            resting_watches: self
                .requests
                .values()
                .filter(|request| request.is_between_passes())
                .count(),
            ..self.workspace_view().status(self.lock.status())
        }
    }

    /// The answer to a question. The subscribers are brought up to date with it.
    pub fn status_message(&mut self) -> Message {
        let workspace = self.workspace_status();
        self.publish_if_changed(&workspace);
        self.compose_status(workspace)
    }

    /// Subscribers hear of it at once, so that they miss no state however brief.
    pub(super) fn enter_state(&mut self, state: WorkspaceState) {
        self.status.report.enter(state);
        self.publish_status();
    }

    fn publish_status(&mut self) {
        if self.clients.has_status_subscribers() {
            self.publish_if_changed(&self.workspace_status());
        }
    }

    fn publish_if_changed(&mut self, workspace: &WorkspaceStatus) {
        if self.status.published.as_ref() != Some(workspace) {
            self.status.published = Some(workspace.clone());
            let message = self.compose_status(workspace.clone());
            self.clients.publish_status(&message);
        }
    }

    fn compose_status(&self, mut workspace: WorkspaceStatus) -> Message {
        workspace.draining_ms = self.status.report.draining_ms();
        Message::Status(Box::new(DaemonStatus {
            state: "ready".to_owned(),
            pid: std::process::id(),
            socket_path: self.status.socket_path.to_string_lossy().into_owned(),
            root: self.root().to_string_lossy().into_owned(),
            uptime_ms: self.uptime_ms(),
            resident_memory_bytes: resident_memory_bytes(),
            folder_watches: self.tracker.watch_count(),
            workspace,
        }))
    }

    /// Called at the end of each turn.
    pub(super) fn update_status(&mut self) {
        let now = self.turn.now();
        let waiting: Vec<_> = self.engine.waiting().collect();
        let stalled: Vec<_> = self
            .engine
            .stalled()
            .filter(|&id| self.clients.has_client(id))
            .collect();
        for (id, request) in &mut self.requests {
            if stalled.contains(id) {
                request.clock.begin_stall(now);
            } else {
                request.clock.end_stall(now);
            }
        }

        let status = &mut self.status;
        let has_waiters = !waiting.is_empty() || !stalled.is_empty() || !status.sent_positions.is_empty();
        if !has_waiters && !self.clients.has_status_subscribers() {
            status.next_update_at = None;
            return;
        }
        let has_newcomer = waiting.iter().any(|id| !status.sent_positions.contains_key(id));
        if now < status.updated_at + UPDATE_INTERVAL && !has_newcomer {
            status.next_update_at = Some(status.updated_at + UPDATE_INTERVAL);
            return;
        }
        status.updated_at = now;
        // Nothing announces that native Rush takes the lock, or that a stall has become a long one.
        status.next_update_at = Some(now + RETRY_INTERVAL);

        self.publish_status();
        self.send_positions(&waiting, &stalled);
    }

    fn send_positions(&mut self, waiting: &[RequestId], stalled: &[RequestId]) {
        let view = self.workspace_view();
        let mut positions = HashMap::new();
        for (index, &id) in waiting.iter().enumerate() {
            positions.insert(id, view.queue_position(index + 1));
        }
        for id in stalled {
            if let Some(request) = self.requests.get(id)
                && request.clock.current_stall(self.turn.now()) >= STALL_NOTICE_DELAY
            {
                positions.insert(*id, view.stalled_position());
            }
        }

        for (&id, position) in &positions {
            if let Some(request) = self.requests.get_mut(&id) {
                request.has_waited = true;
            }
            if self.status.sent_positions.get(&id) == Some(position) {
                continue;
            }
            if stalled.contains(&id) {
                self.clients.send_stall(id, position.clone());
            } else {
                self.clients.send_queue_position(id, position.clone());
            }
        }
        self.status.sent_positions = positions;
    }
}
