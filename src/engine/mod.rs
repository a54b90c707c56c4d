//! Decisions, with no I/O and no clock: admission, batches, scheduling, fan-out and the workspace's state.
//!
//! The same events in the same order give the same actions.

mod admission;
mod build;
mod events;
mod plan;
mod records;
mod scheduler;
#[cfg(test)]
mod sim;
#[cfg(test)]
mod tests;
mod watch;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use admission::AdmissionQueue;
use build::{BuildStage, StepState};
pub use events::*;
pub use plan::{BuildOptions, Fingerprint, OperationKey, Plan, ReuseStrategy, Step, StepKind};
pub use records::{Record, RecordState};
use scheduler::Scheduler;
use watch::WatchState;
use work::RunPhase;

pub struct Engine {
    admission: AdmissionQueue,
    scheduler: Scheduler,
    state: WorkspaceState,
    /// Admitted requests that are past their last operation.
    past_build: BTreeSet<RequestId>,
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
            past_build: BTreeSet::new(),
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
                let begin_pass = |watch: &mut WatchState| watch.begin_pass(now, plan.clone(), scheduler.run_count);
                let last_run_before_watch = watches.get_mut(&request).and_then(begin_pass);
                scheduler.add(request, plan, options);
                scheduler.work.build(request).last_run_before_watch = last_run_before_watch;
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
                self.past_build.remove(&request);
                self.unanswered.push(request);
            }
            EngineEvent::WatchStarted { request } => drop(watches.insert(request, WatchState::new(now))),
            EngineEvent::WatchPassEnded { request, debounce } => {
                watches.entry(request).and_modify(|watch| watch.end_pass(now, debounce));
            }
            EngineEvent::FilesChanged => watches.values_mut().for_each(|watch| watch.note_files_changed(now)),
            EngineEvent::WatchInputsChecked {
                request,
                changes,
                must_poll,
            } => {
                let unended = scheduler.work.runs.values().filter(|run| run.phase != RunPhase::Ended);
                let runs: Vec<_> = unended.map(|run| run.planned().key).collect();
                watches
                    .entry(request)
                    .and_modify(|watch| watch.inputs_checked(now, changes, must_poll, &runs));
            }
            EngineEvent::WatchEnded { request } => drop(watches.remove(&request)),
            EngineEvent::LockTried { was_free } => admission.lock_tried(was_free),
            EngineEvent::LockMayBeFree => admission.lock_may_be_free(),
            EngineEvent::LeaseReleased => admission.lease_released(),
            EngineEvent::RecordFound { key, record } => {
                scheduler.records.set(key, record, 0);
                scheduler.records.get_mut(key).is_verified = false;
            }
            EngineEvent::OutputsChanged { key } => scheduler.records.get_mut(key).is_verified = false,
            EngineEvent::DiskChecked { key, result } => scheduler.disk_checked(key, result),
            EngineEvent::RunInputsChanged { run } => drop(
                scheduler
                    .work
                    .runs
                    .entry(run)
                    .and_modify(|run| run.inputs_changed = true),
            ),
            EngineEvent::RunPaused { run } => scheduler.set_phase(run, RunPhase::Paused),
            EngineEvent::RunWantsSlot { run } => scheduler.set_phase(run, RunPhase::WantsSlot),
            EngineEvent::RunExited { run } => scheduler.set_phase(run, RunPhase::Exited),
            EngineEvent::RunEnded { run, result } => {
                if let Some(ended) = scheduler.work.runs.get(&run) {
                    let (key, has_seen_edit) = (ended.planned().key, ended.inputs_changed || !result.inputs_unchanged);
                    watches
                        .values_mut()
                        .for_each(|watch| watch.note_run(now, key, has_seen_edit));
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
        self.past_build.extend(
            planned
                .into_iter()
                .filter(|request| !self.scheduler.work.builds.contains_key(request)),
        );
        self.update_state();

        let is_busy = !self.scheduler.work.runs.is_empty() || !self.scheduler.work.disk_checks.is_empty();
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
            .filter(|request| !self.past_build.contains(request));
        let stage = |request| {
            self.scheduler
                .work
                .builds
                .get(request)
                .map_or(BuildStage::Foreground, |build| build.stage)
        };
        let stages: Vec<_> = working.map(stage).collect();
        let state = if stages.contains(&BuildStage::Foreground) {
            WorkspaceState::Executing
        } else if stages.contains(&BuildStage::Background) {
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
            .filter_map(WatchState::deadline)
            .chain(self.admission.deadline())
            .min()
    }

    /// Whether the run is to execute the operation's `:incremental` script.
    pub fn is_incremental(&self, run: RunId) -> bool {
        self.scheduler.work.runs.get(&run).is_some_and(|run| run.is_incremental)
    }

    pub fn record(&self, key: OperationKey) -> Record {
        self.scheduler.records.get(key).record
    }

    /// Whether the step's record stands for the plan's inputs, its dependencies' included. The disk may yet differ.
    pub fn has_record_of(&self, plan: &Plan, step: usize) -> bool {
        let (planned, record) = (&plan.steps[step], self.record(plan.steps[step].key));
        record.state == RecordState::Reusable
            && record.inputs == planned.inputs
            && record.dependencies_hash == plan.expected(step).dependencies_hash
    }

    /// Whether a run that is not closed has worked on the outputs that a clean build of its plan would have given it.
    pub fn has_clean_basis(&self, run: RunId) -> bool {
        let run = self.scheduler.work.runs.get(&run);
        run.is_some_and(|run| {
            !run.inputs_changed && run.dependencies_hash == run.plan.expected(run.step).dependencies_hash
        })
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

    pub fn running(&self) -> impl Iterator<Item = OperationKey> {
        let runs = self.scheduler.work.runs.values();
        runs.filter(|run| run.phase != RunPhase::Ended && !run.is_stopping)
            .map(|run| run.planned().key)
    }

    /// The operations that have not started, and that no build has found up to date yet.
    pub fn queued(&self) -> BTreeSet<OperationKey> {
        let steps = self.scheduler.work.builds.values().flat_map(|build| {
            let has_not_started = |&step: &usize| !matches!(build.state(step), StepState::Attached(_));
            build
                .unfinished_steps()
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
