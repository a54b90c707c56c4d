//! Holds the runs, and takes each through its stages.
//!
//! The stages need different things, so each has its own method. The server calls them all in every turn.

use std::collections::BTreeMap;
use std::time::Instant;

use nix::sys::signal::Signal;

use super::cache_save::RecordedOutputs;
use super::cache_upkeep::{CacheActivity, CacheUpkeep};
use super::events::RunEvent;
use super::ipc::IpcWorkers;
use super::observation_checks::ObservationChecks;
use super::pnpm_sync::PnpmSyncQueue;
use super::remote::RemoteSessions;
use super::run::Run;
use super::run_spec::RunSpec;
use crate::engine::{BuildId, CachePolicy, Engine, Fingerprint, RunId};
use crate::helpers::Helpers;
use crate::history::History;
use crate::inputs::Tracker;
use crate::observation::Disk;
use crate::reactor::{ChildEvent, ChildId, Children, TimeBudget, Turn};
use crate::store::{Lease, Spawner};

pub struct Executor {
    runs: BTreeMap<RunId, Run>,
    pub remote: RemoteSessions,
    pub observation_checks: ObservationChecks,
    pub pnpm_syncs: PnpmSyncQueue,
    pub ipc_workers: IpcWorkers,
    upkeep: CacheUpkeep,
    /// Archiving takes no slot, so it has a limit of its own.
    saves_max: usize,
}

impl Executor {
    pub fn new(cores: u32) -> Self {
        Self {
            runs: BTreeMap::new(),
            remote: RemoteSessions::default(),
            observation_checks: ObservationChecks::default(),
            pnpm_syncs: PnpmSyncQueue::default(),
            ipc_workers: IpcWorkers::default(),
            upkeep: CacheUpkeep::default(),
            saves_max: cores as usize,
        }
    }

    /// Nothing on disk is touched before [`Self::prepare_runs`].
    pub fn add_run(&mut self, id: RunId, spec: RunSpec, helpers: &mut Helpers) {
        self.remote.open(spec.step.build, spec.request, &spec.context, helpers);
        self.ipc_workers.note_new_run(&spec);
        self.runs.insert(id, Run::new(spec));
    }

    /// Adds a run that only makes a cache entry, if the outputs are still as recorded.
    pub fn add_save(&mut self, id: RunId, spec: RunSpec, outputs: RecordedOutputs, helpers: &mut Helpers) {
        self.remote.open(spec.step.build, spec.request, &spec.context, helpers);
        let stored = CacheActivity {
            may_have_stored: true,
            ..CacheActivity::default()
        };
        self.upkeep.note(&spec.context, stored);
        self.runs.insert(id, Run::saving(spec, outputs));
    }

    /// Checks the inputs of new runs, and removes their skip files.
    pub fn prepare_runs(&mut self, history: &mut History, tracker: &mut Tracker, turn: &Turn) {
        for run in self.runs.values_mut() {
            run.prepare(self.remote.session(run.build()), history, tracker, turn);
        }
    }

    /// Looks in the caches, starts and follows the runners, and saves entries.
    pub fn advance_runs(
        &mut self,
        tracker: &mut Tracker,
        helpers: &mut Helpers,
        spawner: &mut Spawner<'_>,
        turn: &Turn,
    ) {
        self.remote.receive(helpers);
        let mut save_count = 0;
        for run in self.runs.values_mut() {
            run.look_up_and_start(self.remote.session(run.build()), tracker, helpers, spawner, turn);
            run.check_restore(tracker, helpers, turn);
            run.advance_ipc_runner(&mut self.ipc_workers, spawner, turn);
            run.advance_runner(self.remote.session(run.build()), tracker, helpers, spawner, turn);
            run.advance_pnpm_sync(&mut self.pnpm_syncs, helpers, turn);
            run.advance_save(self.remote.session(run.build()), helpers, turn);
            if run.is_archiving() {
                save_count += 1;
            }
        }
        for run in self.runs.values_mut() {
            if save_count < self.saves_max && run.start_archiving(self.remote.session(run.build()), tracker, helpers) {
                save_count += 1;
            }
        }
        if self.pnpm_syncs.advance(helpers) {
            turn.request_another();
        }
    }

    /// Has the tracker look at the inputs and outputs of the runs that have exited.
    pub fn start_checks(&mut self, history: &mut History, tracker: &mut Tracker) {
        for run in self.runs.values_mut() {
            run.start_check(history, tracker);
        }
    }

    /// Ends the runs whose checks are complete. The engine must have heard of all that the tracker has seen.
    pub fn finish_checks(&mut self, engine: &Engine, history: &History, tracker: &mut Tracker, turn: &Turn) {
        for run in self.runs.values_mut() {
            run.finish_check(engine, history, tracker, turn);
        }
        let contents = self.observation_checks.contents();
        let mut disk = Disk::new(history, tracker, contents, TimeBudget::start());
        for run in self.runs.values_mut() {
            run.advance_observed_lookup(self.remote.session(run.build()), history, &mut disk);
            run.advance_observation(history, &mut disk, turn);
        }
    }

    /// Writes what `policy` allows to be kept of a run that has ended.
    pub fn keep_result(
        &mut self,
        id: RunId,
        policy: CachePolicy,
        dependencies_hash: Fingerprint,
        history: &mut History,
        tracker: &mut Tracker,
        lease: Option<&Lease>,
    ) {
        if let Some(run) = self.runs.get_mut(&id) {
            self.upkeep.note(run.context(), run.cache_activity(policy));
            run.keep_result(
                policy,
                dependencies_hash,
                self.remote.session(run.build()),
                history,
                tracker,
                lease,
            );
        }
    }

    pub fn resume_run(&mut self, id: RunId, tracker: &mut Tracker) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.resume(tracker);
        }
    }

    pub fn stop_run(&mut self, id: RunId, signal: Signal, children: &mut Children, helpers: &mut Helpers, turn: &Turn) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.stop(signal, children, helpers, turn);
        }
    }

    /// The build starts no further run. Its remote session closes with the last of those that it has started.
    pub fn finish_build(&mut self, build: BuildId) {
        if let Some(session) = self.remote.session(build) {
            session.note_build_finished();
        }
        self.pnpm_syncs.note_build_finished();
        self.upkeep.note_build_finished();
    }

    /// Sends what the runs have asked of other machines, and starts transfers.
    pub fn advance_remote(&mut self, engine: &Engine, helpers: &mut Helpers, turn: &Turn) {
        let has_runs = |build| self.runs.values().any(|run| run.build() == build);
        self.remote.close_unused(has_runs, helpers);
        self.remote.send(engine, helpers, turn);
    }

    pub fn advance_upkeep(&mut self, helpers: &mut Helpers) {
        self.upkeep.advance(self.remote.has_uploads(), helpers);
    }

    pub fn owns(&self, child: ChildId) -> bool {
        self.runs.values().any(|run| run.child() == Some(child)) || self.ipc_workers.owns(child)
    }

    pub fn handle(&mut self, event: ChildEvent, turn: &Turn) {
        let child = Some(event.child());
        if let Some(run) = self.runs.values_mut().find(|run| run.child() == child) {
            run.handle(event, turn);
        } else {
            self.ipc_workers.handle(event);
        }
    }

    /// A run is forgotten once its `Closed` has been taken.
    pub fn take_events(&mut self) -> Vec<(RunId, RunEvent)> {
        let mut events = Vec::new();
        for (&id, run) in &mut self.runs {
            events.extend(run.take_events().into_iter().map(|event| (id, event)));
        }
        self.runs.retain(|_, run| !run.is_closed());
        events
    }

    /// What the oldest run of `build` that waits for something other than its script waits for, in words.
    pub fn awaited_by(&self, build: BuildId) -> Option<String> {
        let mut runs = self.runs.values().filter(|run| run.build() == build);
        runs.find_map(Run::awaited).or_else(|| {
            let name = self.observation_checks.awaited_by(build)?;
            Some(format!("git and the check of the files of {name}"))
        })
    }

    pub fn has_work(&self) -> bool {
        !self.runs.is_empty() || self.remote.has_sessions() || self.observation_checks.has_work()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let runs = self.runs.values().filter_map(|run| run.deadline(now));
        runs.chain(self.remote.deadline())
            .chain(self.ipc_workers.deadline())
            .min()
    }
}
