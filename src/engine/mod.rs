//! Decisions, with no I/O and no clock: admission, batches, scheduling, fan-out and the workspace's state.
//!
//! The same events in the same order give the same actions.

mod admission;
mod build;
mod events;
mod history;
mod plan;
mod scheduler;
#[cfg(test)]
mod tests;
mod watch;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use admission::Admission;
use build::{Stage, State};
pub use events::*;
pub use history::{Record, RecordState};
pub use plan::{BuildOptions, Fingerprint, OperationKey, Plan, ReuseStrategy, Step, StepKind};
use scheduler::Scheduler;
use watch::Watch;
use work::Phase;

pub struct Engine {
    admission: Admission,
    scheduler: Scheduler,
    state: WorkspaceState,
    /// Admitted requests that are past their last operation.
    concluded: BTreeSet<RequestId>,
    /// Finished requests whose result may still have to wait for the release of the lease.
    unanswered: Vec<RequestId>,
    watches: BTreeMap<RequestId, Watch>,
}

impl Engine {
    /// `seed` must differ between daemons, whose records meet on disk.
    pub fn new(slot_count: u32, seed: Fingerprint) -> Self {
        Self {
            admission: Admission::default(),
            scheduler: Scheduler::new(slot_count.max(1), seed),
            state: WorkspaceState::Idle,
            concluded: BTreeSet::new(),
            unanswered: Vec::new(),
            watches: BTreeMap::new(),
        }
    }

    /// Notes what happened. Nothing is admitted or started before [`Self::decide`], so a turn's requests are one batch.
    pub fn handle(&mut self, now: Instant, event: EngineEvent) {
        let (admission, scheduler, watches) = (&mut self.admission, &mut self.scheduler, &mut self.watches);
        match event {
            EngineEvent::Submitted {
                request,
                class,
                wait_timeout,
            } => {
                admission.submit(
                    request,
                    class,
                    wait_timeout.and_then(|wait_timeout| now.checked_add(wait_timeout)),
                );
            }
            EngineEvent::Planned { request, plan, options } => {
                watches.values_mut().for_each(|watch| watch.note_plan(now, &plan));
                let begin_pass = |watch: &mut Watch| watch.begin_pass(now, plan.clone(), scheduler.run_count);
                let last_unwatched_run = watches.get_mut(&request).and_then(begin_pass);
                scheduler.add(request, plan, options);
                scheduler.work.build(request).last_unwatched_run = last_unwatched_run;
            }
            EngineEvent::Cancelled { request } if admission.withdraw(request) => {
                scheduler.actions.push_back(Action::Reject {
                    request,
                    reason: RejectReason::Cancelled,
                });
            }
            EngineEvent::Cancelled { request } => scheduler.cancel(request),
            EngineEvent::Finished { request } => {
                admission.finish(request);
                self.concluded.remove(&request);
                self.unanswered.push(request);
            }
            EngineEvent::WatchStarted { request } => drop(watches.insert(request, Watch::new(now))),
            EngineEvent::WatchPassEnded { request, debounce } => {
                watches.entry(request).and_modify(|watch| watch.end_pass(now, debounce));
            }
            EngineEvent::FilesChanged => watches.values_mut().for_each(|watch| watch.stir(now)),
            EngineEvent::WatchInputsChecked {
                request,
                changes,
                must_poll,
            } => {
                let unended = scheduler.work.runs.values().filter(|run| run.phase != Phase::Ended);
                let runs: Vec<_> = unended.map(|run| run.planned().key).collect();
                watches
                    .entry(request)
                    .and_modify(|watch| watch.see(now, changes, must_poll, &runs));
            }
            EngineEvent::WatchEnded { request } => drop(watches.remove(&request)),
            EngineEvent::LockTried { was_free: is_ours } => admission.lock_answered(is_ours),
            EngineEvent::LockMayBeFree => admission.lock_may_be_free(),
            EngineEvent::LeaseReleased => admission.lease_released(),
            EngineEvent::RecordFound { key, record } => {
                scheduler.history.set(key, record, 0);
                scheduler.history.get_mut(key).is_verified = false;
            }
            EngineEvent::OutputsChanged { key } => scheduler.history.get_mut(key).is_verified = false,
            EngineEvent::DiskChecked { key, result: evidence } => scheduler.inspected(key, evidence),
            EngineEvent::RunInputsChanged { run } => {
                drop(scheduler.work.runs.entry(run).and_modify(|run| run.is_spoiled = true))
            }
            EngineEvent::RunPaused { run } => scheduler.set_phase(run, Phase::Paused),
            EngineEvent::RunWantsSlot { run } => scheduler.set_phase(run, Phase::WantsSlot),
            EngineEvent::RunExited { run } => scheduler.set_phase(run, Phase::Exited),
            EngineEvent::RunEnded { run, result } => {
                if let Some(ended) = scheduler.work.runs.get(&run) {
                    let (key, has_met_edit) = (ended.planned().key, ended.is_spoiled || !result.inputs_unchanged);
                    watches
                        .values_mut()
                        .for_each(|watch| watch.note_run(now, key, has_met_edit));
                }
                scheduler.run_ended(run, result);
            }
            EngineEvent::RunClosed { run } => drop(scheduler.work.runs.remove(&run)),
        }
    }

    /// What to do about the events so far, in order. Performing it may bring new events.
    pub fn decide(&mut self, now: Instant) -> Vec<Action> {
        let planned: Vec<_> = self
            .admitted()
            .iter()
            .copied()
            .filter(|it| self.scheduler.work.builds.contains_key(it))
            .collect();
        self.scheduler.decide();
        self.concluded.extend(
            planned
                .into_iter()
                .filter(|request| !self.scheduler.work.builds.contains_key(request)),
        );
        self.update_state();

        let is_busy = !self.scheduler.work.runs.is_empty() || !self.scheduler.work.inspections.is_empty();
        self.scheduler.actions.extend(self.admission.release(is_busy));
        if !self.admission.is_releasing() {
            self.scheduler
                .actions
                .extend(self.unanswered.drain(..).map(|request| Action::Reply { request }));
        }
        self.admission.decide(now, &mut self.scheduler.actions);
        self.update_state();
        let due = self
            .watches
            .iter_mut()
            .filter_map(|(&request, watch)| watch.decide(now, request));
        self.scheduler.actions.drain(..).chain(due).collect()
    }

    fn update_state(&mut self) {
        let working = self
            .admission
            .admitted()
            .iter()
            .filter(|request| !self.concluded.contains(request));
        let stage = |request| {
            self.scheduler
                .work
                .builds
                .get(request)
                .map_or(Stage::Attended, |build| build.stage)
        };
        let stages: Vec<_> = working.map(stage).collect();
        let state = if stages.contains(&Stage::Attended) {
            WorkspaceState::Executing
        } else if stages.contains(&Stage::Continuing) {
            WorkspaceState::Draining
        } else if self.admission.is_releasing() || (self.admission.holds_lease() && self.state != WorkspaceState::Idle)
        {
            WorkspaceState::Cleanup
        } else {
            WorkspaceState::Idle
        };
        if std::mem::replace(&mut self.state, state) != state {
            self.scheduler.actions.push_back(Action::EnterState(state));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.watches
            .values()
            .filter_map(Watch::deadline)
            .chain(self.admission.deadline())
            .min()
    }

    /// Whether the run is to execute the operation's `:incremental` script.
    pub fn is_incremental(&self, run: RunId) -> bool {
        self.scheduler.work.runs.get(&run).is_some_and(|run| run.is_incremental)
    }

    pub fn record(&self, key: OperationKey) -> Record {
        self.scheduler.history.get(key).record
    }

    /// Whether the step's record stands for the plan's inputs, its dependencies' included. The disk may yet differ.
    pub fn has_record_of(&self, plan: &Plan, step: usize) -> bool {
        let (planned, record) = (&plan.steps[step], self.record(plan.steps[step].key));
        record.state == RecordState::Reusable
            && record.inputs == planned.inputs
            && record.dependencies_hash == plan.ideal(step).dependencies_hash
    }

    /// Whether a run that is not closed has worked on the outputs that a clean build of its plan would have given it.
    pub fn has_clean_basis(&self, run: RunId) -> bool {
        let run = self.scheduler.work.runs.get(&run);
        run.is_some_and(|run| !run.is_spoiled && run.dependencies_hash == run.plan.ideal(run.step).dependencies_hash)
    }

    /// Whether the disk is known to agree with the operation's record.
    pub fn is_verified(&self, key: OperationKey) -> bool {
        self.scheduler.history.get(key).is_verified
    }

    /// The requests that wait for admission, first in line first.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = RequestId> {
        self.admission.waiting()
    }

    pub fn admitted(&self) -> &[RequestId] {
        self.admission.admitted()
    }

    pub fn running(&self) -> impl Iterator<Item = OperationKey> {
        let runs = self.scheduler.work.runs.values();
        runs.filter(|run| run.phase != Phase::Ended && !run.is_stopping)
            .map(|run| run.planned().key)
    }

    /// The operations that have not started, and that no build has found up to date yet.
    pub fn queued(&self) -> BTreeSet<OperationKey> {
        let steps = self.scheduler.work.builds.values().flat_map(|build| {
            let has_not_started = |&step: &usize| !matches!(build.state(step), State::Attached(_));
            build
                .unsettled()
                .filter(has_not_started)
                .map(|step| &build.plan.steps[step])
        });
        steps
            .filter(|step| step.kind == StepKind::Script)
            .map(|step| step.key)
            .collect()
    }

    /// The builds that have nothing running because other builds are in their way or hold every slot.
    pub fn stalled(&self) -> impl Iterator<Item = RequestId> {
        let work = &self.scheduler.work;
        let is_stalled = |request| !work.runs.is_empty() && !work.runs.values().any(|run| run.serves(request));
        work.builds.keys().copied().filter(move |&request| is_stalled(request))
    }
}
