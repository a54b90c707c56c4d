//! Decides which requests are admitted, which operations run and when, and what is kept of their results.
//!
//! The engine does no I/O and reads no clock. The daemon passes each [`EngineEvent`] to [`Engine::handle`], and
//! performs the [`Action`]s that [`Engine::decide`] returns. The same events in the same order give the same actions.

mod admission;
mod build;
mod cache_policy;
mod dirty;
mod events;
mod plan;
mod records;
mod run;
mod scheduler;
#[cfg(test)]
mod sim;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use admission::AdmissionQueue;
use build::{ActiveBuild, BuildStage};
pub use events::*;
pub use plan::{BuildOptions, Fingerprint, OperationKey, Plan, ReuseStrategy, Step, StepKind};
pub use records::{Coverage, Record, RecordState};
use run::RunState;
use scheduler::Scheduler;
use watch::{WatchCheck, WatchState};

pub struct Engine {
    admission: AdmissionQueue,
    scheduler: Scheduler,
    state: WorkspaceState,
    /// Admitted requests whose builds have finished.
    requests_after_build: BTreeSet<RequestId>,
    /// Finished requests whose result may still have to wait for the release of the lease.
    unanswered: Vec<RequestId>,
    watches: BTreeMap<RequestId, WatchState>,
}

impl Engine {
    /// `seed` must differ between daemons, whose records meet on disk.
    pub fn new(slot_count: u32, seed: Fingerprint) -> Self {
        Self {
            admission: AdmissionQueue::default(),
            scheduler: Scheduler::new(slot_count.max(1), seed),
            state: WorkspaceState::Idle,
            requests_after_build: BTreeSet::new(),
            unanswered: Vec::new(),
            watches: BTreeMap::new(),
        }
    }

    /// Notes what happened. Nothing is admitted or started before [`Self::decide`], so a turn's requests are one batch.
    pub fn handle(&mut self, now: Instant, event: EngineEvent) {
        match event {
            EngineEvent::Submitted {
                request,
                class,
                wait_timeout,
            } => {
                let deadline = wait_timeout.and_then(|timeout| now.checked_add(timeout));
                self.admission.submit(request, class, deadline);
            }
            EngineEvent::Planned {
                request,
                build,
                plan,
                options,
            } => {
                self.add_build(now, ActiveBuild::new(build, request, plan, options));
            }
            EngineEvent::Cancelled { request } => self.cancel(request),
            EngineEvent::RequestFinished { request } => self.finish(request),

            EngineEvent::WatchStarted { request } => {
                self.watches.insert(request, WatchState::new(now));
            }
            EngineEvent::WatchPassEnded { request, debounce } => {
                if let Some(watch) = self.watches.get_mut(&request) {
                    watch.end_pass(now, debounce);
                }
            }
            EngineEvent::FilesChanged => {
                for watch in self.watches.values_mut() {
                    watch.note_files_changed(now);
                }
            }
            EngineEvent::WatchInputsChecked {
                request,
                changes,
                must_poll,
            } => {
                if let Some(watch) = self.watches.get_mut(&request) {
                    let running = self.scheduler.unended_runs().map(|run| run.step().key);
                    watch.inputs_checked(now, WatchCheck { changes, must_poll }, running);
                }
            }
            EngineEvent::RunRequested { key } => self.scheduler.run_requested(key),
            EngineEvent::WatchPaused { request, is_paused } => {
                if let Some(watch) = self.watches.get_mut(&request) {
                    watch.is_paused = is_paused;
                }
            }
            EngineEvent::WatchPassWanted { request } => {
                if let Some(watch) = self.watches.get_mut(&request) {
                    watch.is_pass_wanted = true;
                }
            }
            EngineEvent::WatchEnded { request } => {
                self.watches.remove(&request);
            }

            EngineEvent::LockTried { was_free: true } => self.admission.lock_was_free(),
            EngineEvent::LockTried { was_free: false } => self.admission.lock_was_busy(),
            EngineEvent::LockMayBeFree => self.admission.lock_may_be_free(),
            EngineEvent::LeaseReleased => self.admission.lease_released(),

            EngineEvent::RecordFound { key, record } => {
                self.scheduler.records.set(key, record, 0);
                let known = self.scheduler.records.get_mut(key);
                known.is_verified = false;
                known.is_observation_verified = false;
            }
            EngineEvent::OutputsChanged { key } => self.scheduler.records.get_mut(key).is_verified = false,
            EngineEvent::DiskChecked { key, result } => self.scheduler.disk_checked(key, result),
            EngineEvent::ObservedPathsChanged { key } => {
                self.scheduler.records.get_mut(key).is_observation_verified = false;
            }
            EngineEvent::ObservationChecked { key, result } => self.scheduler.observation_checked(key, result),
            EngineEvent::CopiesSynced { key, has_succeeded } => self.scheduler.copies_synced(key, has_succeeded),

            EngineEvent::RunInputsChanged { run } => {
                self.scheduler.run_inputs_changed(run);
                self.scheduler.stop_void_run(run, &self.prompt_watches());
            }
            EngineEvent::RunPaused { run } => self.scheduler.set_run_state(run, RunState::Paused),
            EngineEvent::RunWantsSlot { run } => self.scheduler.set_run_state(run, RunState::WantsSlot),
            EngineEvent::RunExited { run } => self.scheduler.set_run_state(run, RunState::Exited),
            EngineEvent::RunEnded { run, result } => self.end_run(now, run, &result),
            EngineEvent::EntryNotSaved { run } => self.scheduler.entry_not_saved(run),
            EngineEvent::RunClosed { run } => self.scheduler.run_closed(run),
        }
    }

    fn add_build(&mut self, now: Instant, mut build: ActiveBuild) {
        for watch in self.watches.values_mut() {
            watch.note_plan(now, &build.plan);
        }
        if let Some(watch) = self.watches.get_mut(&build.request) {
            build.last_run_before_watch = watch.last_run_before_first_pass();
            watch.begin_pass(now, build.plan.clone(), self.scheduler.run_count());
        }
        self.scheduler.add(build);
    }

    fn cancel(&mut self, request: RequestId) {
        let was_waiting = self.admission.withdraw(request);
        if was_waiting {
            let reason = DropReason::Cancelled;
            self.scheduler.actions.push(Action::DropWaiter { request, reason });
        } else if let Some(build) = self.scheduler.build_of(request) {
            self.scheduler.cancel(build.id);
        }
    }

    fn finish(&mut self, request: RequestId) {
        self.admission.finish(request);
        self.requests_after_build.remove(&request);
        self.unanswered.push(request);
    }

    fn end_run(&mut self, now: Instant, id: RunId, result: &RunResult) {
        let Some(run) = self.scheduler.run(id) else {
            return;
        };
        let key = run.step().key;
        let has_seen_edit = run.inputs_changed || !result.inputs_unchanged;
        for watch in self.watches.values_mut().filter(|watch| watch.includes(key)) {
            watch.note_run(now);
            if has_seen_edit {
                watch.note_edit(now);
            }
        }
        if has_seen_edit && result.status.lets_consumers_run() {
            self.scheduler.abort_void_steps(id, &self.prompt_watches());
        }
        self.scheduler.run_ended(id, result);
    }

    /// Those that will soon repeat whatever they build from inputs that have changed.
    fn prompt_watches(&self) -> Vec<RequestId> {
        let prompt = self.watches.iter().filter(|(_, watch)| watch.follows_edits_promptly());
        prompt.map(|(&request, _)| request).collect()
    }

    /// What to do about the events so far, in order. Performing it may bring new events.
    pub fn decide(&mut self, now: Instant) -> Vec<Action> {
        for request in self.scheduler.decide() {
            if self.admitted().contains(&request) {
                self.requests_after_build.insert(request);
            }
        }
        let mut actions = std::mem::take(&mut self.scheduler.actions);
        self.update_state(&mut actions);

        if !self.scheduler.is_using_disk() {
            self.admission.release_unused_lease(&mut actions);
        }
        if !self.admission.is_releasing() {
            for request in self.unanswered.drain(..) {
                actions.push(Action::Reply { request });
            }
        }

        self.admission.decide(now, &mut actions);
        self.update_state(&mut actions);

        for (&request, watch) in &mut self.watches {
            actions.extend(watch.decide(now, request));
        }
        actions
    }

    fn update_state(&mut self, actions: &mut Vec<Action>) {
        let state = self.current_state();
        if state != self.state {
            self.state = state;
            actions.push(Action::EnterState(state));
        }
    }

    fn current_state(&self) -> WorkspaceState {
        let mut has_background_build = false;
        for &request in self.admitted() {
            if self.requests_after_build.contains(&request) {
                continue;
            }
            match self.scheduler.build_of(request).map(|build| build.stage) {
                // A request with no build is being planned, or is no build at all.
                None | Some(BuildStage::Foreground) => return WorkspaceState::Executing,
                Some(BuildStage::Background) => has_background_build = true,
                Some(BuildStage::Cancelled) => {}
            }
        }
        if has_background_build {
            return WorkspaceState::Draining;
        }

        // A lease that is held while the state is still `Idle` has only just been taken.
        let holds_used_lease = self.admission.holds_lease() && self.state != WorkspaceState::Idle;
        if holds_used_lease || self.admission.is_releasing() {
            WorkspaceState::Cleanup
        } else {
            WorkspaceState::Idle
        }
    }

    /// When [`Self::decide`] has something to do without any further event.
    pub fn deadline(&self) -> Option<Instant> {
        let watch_deadlines = self.watches.values().filter_map(WatchState::deadline);
        watch_deadlines.chain(self.admission.deadline()).min()
    }

    pub fn record(&self, key: OperationKey) -> Record {
        self.scheduler.records.get(key).record
    }

    /// Whether the step's record stands for the plan's inputs, its dependencies' included. The disk may yet differ.
    pub fn has_record_of(&self, plan: &Plan, index: usize) -> bool {
        let step = &plan.steps[index];
        let record = self.record(step.key);
        record.state == RecordState::Reusable
            && record.inputs == step.inputs
            && record.dependencies_hash == plan.expected(index).dependencies_hash
    }

    /// Whether the disk is known to agree with the operation's record.
    pub fn is_verified(&self, key: OperationKey) -> bool {
        self.scheduler.records.get(key).is_verified
    }

    /// The requests that wait for admission, first in line first.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = RequestId> {
        self.admission.waiting()
    }

    pub fn admitted(&self) -> &[RequestId] {
        self.admission.admitted()
    }

    /// The operations that have started and have no result yet, apart from those that are being stopped.
    pub fn running(&self) -> impl Iterator<Item = OperationKey> {
        let runs = self.scheduler.unended_runs();
        runs.filter(|run| !run.is_stopping).map(|run| run.step().key)
    }

    /// The operations that have not started, and that no build has found up to date yet.
    pub fn queued(&self) -> BTreeSet<OperationKey> {
        self.scheduler.unstarted_operations()
    }

    /// The requests whose builds have nothing running because other builds are in their way or hold every slot.
    pub fn stalled(&self) -> impl Iterator<Item = RequestId> {
        self.scheduler.stalled_builds().map(|build| build.request)
    }
}
