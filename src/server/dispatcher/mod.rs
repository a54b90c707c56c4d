//! Owns the engine and all that works for it. It tells the engine what has happened, and performs what that decides.
//!
//! The other files of this folder each hold one group of the dispatcher's methods.

mod actions;
mod admission;
mod builds;
mod cancel;
mod injected_copies;
mod observations;
mod plugins;
mod reentrancy;
mod requests;
mod runs;
mod sequences;
mod status;
mod telemetry;
mod transcript;
mod uploads;
mod waits;
mod watch_commands;
mod watches;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use self::builds::ClientBuild;
use self::plugins::PluginHosts;
use self::status::StatusPublisher;
use self::transcript::Transcript;
use self::uploads::UploadState;
use self::waits::Waits;
use super::clients::Clients;
use super::repository_lock::RepositoryLock;
use super::request::{Request, RequestState};
use crate::base::Digest;
use crate::engine::{Action, BuildId, Engine, EngineEvent, OperationKey, RequestId, RunId, StepId};
use crate::exec::Executor;
use crate::helpers::Helpers;
use crate::history::{DiskCheckQueue, History};
use crate::inputs::Tracker;
use crate::plan::Planner;
use crate::reactor::{ChildEvent, ChildId, Reactor, Turn};
use crate::store::Spawner;

/// After this, what the engine has left to do waits for the next turn.
const DECIDING_TIME_MAX: Duration = Duration::from_millis(20);

pub struct Dispatcher {
    /// Whether this process serves one client and then exits.
    pub is_private: bool,
    pub reactor: Reactor,
    pub clients: Clients,
    pub tracker: Tracker,
    pub lock: RepositoryLock,
    turn: Turn,
    engine: Engine,
    helpers: Helpers,
    plugin_hosts: PluginHosts,
    history: History,
    disk_checks: DiskCheckQueue,
    planner: Planner,
    executor: Executor,

    requests: BTreeMap<RequestId, Box<Request>>,
    requests_to_poll: Vec<RequestId>,
    builds: BTreeMap<BuildId, ClientBuild>,
    build_count: u64,
    transcripts: HashMap<RunId, Transcript>,
    /// The steps that are skipped once pnpm-sync has run for them.
    steps_in_pnpm_sync: BTreeMap<OperationKey, StepId>,
    status: StatusPublisher,
    uploads: UploadState,
    waits: Waits,
    has_warned_of_private_cache_ids: bool,
}

/// Who gets a child's events.
#[derive(Clone, Copy)]
enum ChildOwner {
    Helper,
    Run,
    Request(RequestId),
    Tracker,
}

impl Dispatcher {
    pub fn new(root: PathBuf) -> io::Result<Self> {
        // This respects a container's quota and the affinity mask.
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let seed = Digest::of(format!("{} {:?}", std::process::id(), SystemTime::now()));
        let temp_folder = root.join("common/temp");
        Ok(Self {
            is_private: false,
            reactor: Reactor::new()?,
            clients: Clients::new(temp_folder.as_path().into()),
            tracker: Tracker::new(&root),
            turn: Turn::start(),
            engine: Engine::new(cores, seed.into()),
            helpers: Helpers::default(),
            plugin_hosts: PluginHosts::default(),
            history: History::new(&temp_folder),
            lock: RepositoryLock::new(temp_folder),
            disk_checks: DiskCheckQueue::default(),
            planner: Planner::new(root, cores),
            executor: Executor::new(cores),
            requests: BTreeMap::new(),
            requests_to_poll: Vec::new(),
            builds: BTreeMap::new(),
            build_count: 0,
            transcripts: HashMap::new(),
            steps_in_pnpm_sync: BTreeMap::new(),
            status: StatusPublisher::new(),
            uploads: UploadState::default(),
            waits: Waits::default(),
            has_warned_of_private_cache_ids: false,
        })
    }

    /// For a process that is about to exit. The kernel frees memory and watches at once, and we would do it one by one.
    pub fn close(self) {
        std::mem::forget((self.tracker, self.planner, self.history));
    }

    /// Returns the time of the new turn.
    pub fn start_turn(&mut self) -> Instant {
        self.turn = Turn::start();
        self.turn.now()
    }

    /// The deciding and acting of one turn.
    pub fn advance(&mut self) {
        if self.lock.take_retry(self.turn.now()) {
            self.tell_engine(EngineEvent::LockMayBeFree);
        }
        self.check_lease();
        self.advance_plugin_hosts();
        // First, so that a run whose script has just exited is checked in this same turn.
        self.advance_runs();
        self.check_files();
        self.report_run_requests();

        // Every request is polled once. An action adds those that it lets go on.
        self.requests_to_poll = self.requests.keys().copied().collect();
        loop {
            self.advance_runs();
            self.poll_pnpm_syncs();
            self.poll_requests();
            // Planning syncs the tracker, which may have read further events.
            self.report_file_changes();
            let actions = self.engine.decide(self.turn.now());
            if actions.is_empty() {
                break;
            }
            // A request that is left between the lease and its admission would be told that it has to wait.
            let is_admitting = actions
                .iter()
                .any(|action| matches!(action, Action::TakeLease | Action::ProbeLock | Action::ReleaseLease));
            for action in actions {
                self.perform(action);
            }
            if !is_admitting && self.turn.now().elapsed() > DECIDING_TIME_MAX {
                self.turn.request_another();
                break;
            }
        }

        self.end_unused_ipc_workers();
        self.advance_remote();
        self.executor.advance_upkeep(&mut self.helpers);
        self.advance_plugin_hosts();
        self.flush_helpers();
        self.flush_reports();
        self.explain_long_waits();
        if self.engine.admitted().is_empty() {
            self.tracker.go_idle(&mut self.reactor.children, &self.turn);
            self.executor.observation_checks.go_idle();
        }
        if self.tracker.has_unchecked_paths()
            || self.tracker.has_unread_writes()
            || self.disk_checks.has_queued_checks()
        {
            self.turn.request_another();
        }
        self.update_status();
    }

    /// Runs that have exited and the engine's disk checks both need the tracker, which works once in a turn. So both
    /// give it their work before that, and both take their answers after it.
    fn check_files(&mut self) {
        self.executor.start_checks(&mut self.history, &mut self.tracker);
        let watches = &mut self.history.output_watches;
        for answer in self.disk_checks.start_checks(&self.engine, watches, &mut self.tracker) {
            self.tell_engine(answer);
        }

        self.tracker.advance(&mut self.reactor.children, &self.turn);
        self.report_file_changes();

        let History {
            build_log: log,
            output_watches: watches,
            ..
        } = &mut self.history;
        for answer in self
            .disk_checks
            .finish_checks(&self.engine, log, watches, &self.tracker)
        {
            self.tell_engine(answer);
        }
        self.executor
            .finish_checks(&self.engine, &self.history, &mut self.tracker, &self.turn);
        self.advance_observation_checks();
    }

    /// The engine must hear of these before it decides anything.
    fn report_file_changes(&mut self) {
        for key in self.history.output_watches.take_changed(&mut self.tracker) {
            self.tell_engine(EngineEvent::OutputsChanged { key });
        }
        for key in self.tracker.take_changed_observations() {
            self.tell_engine(EngineEvent::ObservedPathsChanged { key });
        }
        if self.tracker.take_files_changed() {
            self.tell_engine(EngineEvent::FilesChanged);
        }
    }

    fn flush_helpers(&mut self) {
        let mut spawner = Spawner {
            children: &mut self.reactor.children,
            lease: self.lock.lease.as_mut(),
        };
        self.helpers.flush(&mut spawner, &self.turn);
    }

    /// Writes to the sockets.
    pub fn flush(&mut self) {
        self.clients.flush();
        // After that, so that only a reader that really lags slows its script.
        self.pause_scripts_of_slow_readers();
    }

    fn tell_engine(&mut self, event: EngineEvent) {
        self.engine.handle(self.turn.now(), event);
    }

    /// Lets `update` change the request together with all else. Meanwhile the request is not in the table.
    fn update_request(&mut self, id: RequestId, update: impl FnOnce(&mut Self, &mut Request)) {
        let Some(mut request) = self.requests.remove(&id) else {
            return;
        };
        update(self, &mut request);
        if !matches!(request.state, RequestState::Answered) {
            self.requests.insert(id, request);
        }
    }

    pub fn handle_child_event(&mut self, event: ChildEvent) {
        if let ChildEvent::Completed { pid, .. } = event
            && let Some(lease) = &mut self.lock.lease
        {
            lease.note_child_completed(pid);
        }
        match self.owner_of(event.child()) {
            ChildOwner::Helper => self.helpers.handle(event),
            ChildOwner::Run => self.executor.handle(event, &self.turn),
            ChildOwner::Request(id) => self.handle_script_event(id, event),
            ChildOwner::Tracker => self.tracker.handle(&event),
        }
    }

    fn owner_of(&self, child: ChildId) -> ChildOwner {
        if self.helpers.owns(child) {
            return ChildOwner::Helper;
        }
        if self.executor.owns(child) {
            return ChildOwner::Run;
        }
        for (&id, request) in &self.requests {
            if request
                .sequence_runner()
                .is_some_and(|runner| runner.child() == Some(child))
            {
                return ChildOwner::Request(id);
            }
        }
        ChildOwner::Tracker
    }

    pub fn add_client(&mut self, stream: UnixStream) -> io::Result<()> {
        self.clients.add(stream, &self.reactor, self.turn.now())
    }

    /// Ends git in the middle of its work, for a daemon that is about to exit.
    pub fn stop_tracker(&mut self) {
        self.tracker.stop(&mut self.reactor.children);
    }

    pub fn preload_config(&mut self) {
        // A request will get the error.
        let _ = self.planner.config_loader.current(&mut self.tracker);
    }

    pub fn configured_idle_timeout(&self) -> Option<Duration> {
        let settings = &self.planner.config_loader.last_loaded()?.repository.settings;
        settings.idle_timeout_seconds.map(Duration::from_secs)
    }

    pub fn root(&self) -> &Path {
        self.planner.config_loader.root()
    }

    pub fn request_count(&self) -> usize {
        self.requests.len()
    }

    pub fn has_work(&self) -> bool {
        !self.requests.is_empty() || self.executor.has_work()
    }

    /// Whether nobody would lose any work if this daemon gave way to another.
    pub fn has_only_resting_watches(&self) -> bool {
        self.requests
            .values()
            .all(|request| request.is_between_passes() && request.can_move_to_successor())
            && !self.executor.has_work()
    }

    pub fn wants_another_turn(&self) -> bool {
        self.turn.wants_another()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.wants_another_turn() {
            return Some(now);
        }
        let deadlines = [
            self.engine.deadline(),
            self.executor.deadline(now),
            self.clients.deadline(now),
            self.lock.deadline(),
            self.status.deadline(),
            self.waits.deadline(),
            self.plugin_hosts.deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }
}
