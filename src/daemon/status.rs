//! Tells watchers what the workspace does, and waiting requests what they wait for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::blueprint::Keys;
use super::lock::RETRY_INTERVAL;
use super::request::Request;
use super::services::Services;
use crate::engine::{OperationKey, RequestId, WorkspaceState};
use crate::platform::memory::resident_memory_bytes;
use crate::protocol::wording::counted;
use crate::protocol::{
    DaemonStatus, FailedOperation, Message, NameList, NativeLockHolder, QueuePosition, WorkspaceActivity,
    WorkspaceStatus,
};
use crate::store::LeaseHolderKind;

const NAMES_MAX: usize = 10;
const NAMES_IN_WORDS_MAX: usize = 3;

/// Counting what is queued takes a walk over every plan, so a fast build does not do it for each operation.
const UPDATE_INTERVAL: Duration = Duration::from_millis(20);

/// A build that gets going within this time has not waited in any way that a person would ask about.
const STALL_NOTICE_DELAY: Duration = Duration::from_millis(500);

pub struct StatusBoard {
    pub socket_path: PathBuf,
    started_at: Instant,
    state: WorkspaceState,
    since: SystemTime,
    pub failed: BTreeMap<OperationKey, FailedOperation>,
    /// What the watchers were last told.
    published: Option<WorkspaceStatus>,
    /// What each waiting request was last told.
    told: HashMap<RequestId, QueuePosition>,
    updated_at: Instant,
    next_update_at: Option<Instant>,
}

/// What a status is made from.
pub struct View<'a> {
    pub services: &'a mut Services,
    pub requests: &'a mut BTreeMap<RequestId, Request>,
    pub keys: &'a Keys,
}

impl View<'_> {
    /// The operations that run or still will, each once however many builds want it.
    pub fn unfinished(&self) -> BTreeSet<OperationKey> {
        self.services
            .engine
            .running()
            .chain(self.services.engine.queued())
            .collect()
    }
}

impl StatusBoard {
    pub fn new(socket_path: PathBuf) -> Self {
        Self {
            socket_path,
            started_at: Instant::now(),
            state: WorkspaceState::Idle,
            since: SystemTime::now(),
            failed: BTreeMap::new(),
            published: None,
            told: HashMap::new(),
            updated_at: Instant::now(),
            next_update_at: None,
        }
    }

    pub fn uptime_ms(&self) -> u64 {
        self.started_at.elapsed().as_millis() as u64
    }

    /// Watchers hear of it at once, so that they miss no state however brief.
    pub fn enter(&mut self, state: WorkspaceState, view: &mut View<'_>) {
        (self.state, self.since) = (state, SystemTime::now());
        self.publish(view);
    }

    /// The answer to a question. Those who already watch are brought up to date with it.
    pub fn answer(&mut self, view: &mut View<'_>) -> Message {
        let workspace = self.workspace(view);
        self.announce(workspace.clone(), view);
        self.message(workspace, view)
    }

    fn publish(&mut self, view: &mut View<'_>) {
        if view.services.clients.has_status_watchers() {
            self.announce(self.workspace(view), view);
        }
    }

    fn announce(&mut self, workspace: WorkspaceStatus, view: &mut View<'_>) {
        if self.published.replace(workspace.clone()).as_ref() != Some(&workspace) {
            let message = self.message(workspace, view);
            view.services.clients.tell_status_watchers(&message);
        }
    }

    fn message(&self, mut workspace: WorkspaceStatus, view: &View<'_>) -> Message {
        if self.state == WorkspaceState::Draining {
            workspace.draining_ms = self.since.elapsed().unwrap_or_default().as_millis() as u64;
        }
        Message::Status(Box::new(DaemonStatus {
            state: "ready".to_owned(),
            pid: std::process::id(),
            socket_path: self.socket_path.to_string_lossy().into_owned(),
            uptime_ms: self.uptime_ms(),
            resident_memory_bytes: resident_memory_bytes(),
            folder_watches: view.services.tracker.watch_count(),
            workspace,
        }))
    }

    fn workspace(
        &self,
        View {
            services,
            requests,
            keys,
        }: &View<'_>,
    ) -> WorkspaceStatus {
        WorkspaceStatus {
            state: match self.state {
                WorkspaceState::Executing => WorkspaceActivity::Executing,
                WorkspaceState::Draining => WorkspaceActivity::Draining,
                WorkspaceState::Cleanup => WorkspaceActivity::Cleanup,
                WorkspaceState::Idle => WorkspaceActivity::Idle,
            },
            since: humantime::format_rfc3339_millis(self.since).to_string(),
            draining_ms: 0,
            lock: services.lock.status(),
            running: NameList::first(NAMES_MAX, services.engine.running().map(|key| keys.name(key))),
            queued: NameList::first(
                NAMES_MAX,
                services.engine.queued().into_iter().map(|key| keys.name(key)),
            ),
            waiting_requests: services.engine.waiting().len(),
            scripts: requests.values().filter(|request| request.is_script()).count(),
            resting_watches: requests.values().filter(|request| request.is_resting()).count(),
            failed_count: self.failed.len(),
            failed: self.failed.values().take(NAMES_MAX).cloned().collect(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_update_at
    }

    /// Called at the end of each turn.
    pub fn update(&mut self, view: &mut View<'_>) {
        let (now, has_watchers) = (view.services.now, view.services.clients.has_status_watchers());
        let waiting: Vec<_> = view.services.engine.waiting().collect();
        let stalled = view
            .services
            .engine
            .stalled()
            .filter(|&request| view.services.clients.is_attended(request));
        let stalled: Vec<_> = stalled.collect();
        view.requests
            .iter_mut()
            .for_each(|(id, request)| request.clock.set_stalled(stalled.contains(id), now));
        if !has_watchers && waiting.is_empty() && stalled.is_empty() && self.told.is_empty() {
            self.next_update_at = None;
            return;
        }
        let has_newcomer = waiting.iter().any(|request| !self.told.contains_key(request));
        if now < self.updated_at + UPDATE_INTERVAL && !has_newcomer {
            self.next_update_at = Some(self.updated_at + UPDATE_INTERVAL);
            return;
        }
        // Nothing announces that native Rush takes the lock, or that a stall has become a long one.
        (self.updated_at, self.next_update_at) = (now, Some(now + RETRY_INTERVAL));
        self.publish(view);

        let mut positions: HashMap<_, _> = (1..)
            .zip(waiting)
            .map(|(place, it)| (it, self.position(view, place)))
            .collect();
        for (&id, request) in view
            .requests
            .iter()
            .filter(|(_, request)| request.caller.peer.is_extended)
        {
            if request.clock.current_stall(now) >= STALL_NOTICE_DELAY {
                let explanation = Some(format!(
                    "waiting for the operations of other builds{}",
                    running_names(view)
                ));
                positions.insert(
                    id,
                    QueuePosition {
                        position: 1,
                        explanation,
                        ..QueuePosition::default()
                    },
                );
            }
        }
        view.requests
            .iter_mut()
            .for_each(|(id, request)| request.has_waited |= positions.contains_key(id));
        for (&request, position) in positions
            .iter()
            .filter(|(request, it)| self.told.get(request) != Some(it))
        {
            let mut position = position.clone();
            position
                .explanation
                .take_if(|_| !view.requests.get(&request).is_some_and(|it| it.caller.peer.is_extended));
            view.services.clients.send(request, |request_id| {
                Message::QueuePosition(QueuePosition { request_id, ..position })
            });
        }
        self.told = positions;
    }

    fn position(&self, view: &View<'_>, position: usize) -> QueuePosition {
        let native = view
            .services
            .lock
            .rival()
            .filter(|holder| holder.kind == LeaseHolderKind::Native);
        let place = if position > 1 {
            format!(", behind {}", counted(position - 1, "other request"))
        } else {
            String::new()
        };
        QueuePosition {
            request_id: String::new(),
            position,
            native_lock_holder: native.map(|holder| NativeLockHolder {
                pid: holder.pid,
                command: holder.command.clone(),
            }),
            continuing_operations: self.continuing(view),
            explanation: Some(format!("waiting for {}{place}", self.obstacle(view))),
        }
    }

    fn continuing(&self, view: &View<'_>) -> Option<NameList> {
        let keys = (self.state == WorkspaceState::Draining).then(|| view.unfinished())?;
        Some(NameList::first(
            NAMES_IN_WORDS_MAX,
            keys.into_iter().map(|key| view.keys.name(key)),
        ))
        .filter(|names| names.count > 0)
    }

    /// What has the workspace, in words that follow "waiting for".
    pub fn obstacle(&self, view: &View<'_>) -> String {
        if let Some(holder) = view.services.lock.rival() {
            return format!("the repository lock, held by {holder}");
        }
        if let Some(names) = self.continuing(view) {
            let count = counted(names.count, "continuing operation");
            return format!(
                "{count} of a failed build, draining under the repository lock: {}",
                names.list(usize::MAX)
            );
        }
        let mut holders = view
            .services
            .engine
            .admitted()
            .iter()
            .filter_map(|request| view.requests.get(request));
        match holders.find(|holder| view.services.clients.is_attended(holder.caller.request)) {
            Some(Request { caller, .. }) => {
                format!(
                    "\"rush {}\" (pid {}){}",
                    caller.argv.join(" "),
                    caller.peer.pid,
                    running_names(view)
                )
            }
            None => "the clean-up of the last command".to_owned(),
        }
    }
}

fn running_names(view: &View<'_>) -> String {
    let names = NameList::first(
        NAMES_IN_WORDS_MAX,
        view.services.engine.running().map(|key| view.keys.name(key)),
    );
    if names.count == 0 {
        String::new()
    } else {
        format!("; running: {}", names.list(usize::MAX))
    }
}
