//! Moves every build forward: skips what is up to date, shares runs, and hands out the slots.
//!
//! A step that is ready goes through `examine`, and perhaps `observations`. If it must run, it waits in `slots`, unless `conflicts` defers it.
//! `runs` starts it, and passes its result on.

mod conflicts;
mod examine;
mod observations;
mod runs;
mod slots;
mod void_work;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::build::{ActiveBuild, BuildStage, Conflict, StepState};
use super::events::{Action, BuildId, RequestId, RunId, StepId, StepStatus};
use super::plan::{Fingerprint, OperationKey, StepKind};
use super::records::RecordTable;
use super::run::{ActiveRun, RunState};

pub(super) struct Scheduler {
    pub records: RecordTable,
    /// What the daemon has yet to be told, in order.
    pub actions: Vec<Action>,
    builds: BTreeMap<BuildId, ActiveBuild>,
    runs: BTreeMap<RunId, ActiveRun>,
    /// The step that asked for each check under way. Its build may have finished since.
    checks: HashMap<OperationKey, StepId>,
    /// The steps that have been queued for each operation. Some may have moved on, but their builds have not finished.
    queued: HashMap<OperationKey, Vec<StepId>>,
    slot_count: u32,
    build_count: u64,
    run_count: u64,
}

impl Scheduler {
    pub fn new(slot_count: u32, seed: Fingerprint) -> Self {
        Self {
            records: RecordTable::new(seed),
            actions: Vec::new(),
            builds: BTreeMap::new(),
            runs: BTreeMap::new(),
            checks: HashMap::new(),
            queued: HashMap::new(),
            slot_count,
            build_count: 0,
            run_count: 0,
        }
    }

    pub fn add(&mut self, mut build: ActiveBuild) {
        for run in self.runs.values_mut() {
            run.note_edits(&build.plan);
        }
        for older in self.builds.values_mut() {
            older.note_edits(&build.plan);
        }

        self.build_count += 1;
        build.sequence = self.build_count;
        build.run_count_at_plan = self.run_count;
        self.builds.insert(build.id, build);
    }

    pub fn cancel(&mut self, id: BuildId) {
        let Some(build) = self.builds.get_mut(&id) else {
            return;
        };
        build.stage = BuildStage::Cancelled;
        let unfinished: Vec<usize> = build.unfinished_steps().collect();

        self.leave_runs(id);

        for index in unfinished {
            let awaits_own_run = match self.builds[&id].state(index) {
                StepState::Attached(run) => self.runs.get(&run).is_some_and(|run| run.serves(id)),
                _ => false,
            };
            if !awaits_own_run {
                self.fail(StepId { build: id, index }, StepStatus::Aborted);
            }
        }
    }

    /// Takes every step as far as it can go. Returns the requests whose builds have finished.
    pub fn decide(&mut self) -> Vec<RequestId> {
        loop {
            self.examine_ready_steps();
            if self.wake_deferred_steps() {
                continue;
            }
            if !self.fill_one_slot() {
                break;
            }
        }
        self.finish_builds()
    }

    fn finish_builds(&mut self) -> Vec<RequestId> {
        let mut finished_requests = Vec::new();
        for id in self.build_ids() {
            let build = &self.builds[&id];
            if build.is_finished() && self.runs_of(id).next().is_none() {
                finished_requests.push(build.request);
                self.remove_build(id);
                self.actions.push(Action::BuildFinished { build: id });
            } else if build.can_fail_early() && !self.has_closing_run(id) {
                self.build_mut(id).stage = BuildStage::Background;
                self.actions.push(Action::FailEarly { build: id });
            }
        }
        finished_requests
    }

    fn remove_build(&mut self, id: BuildId) {
        self.builds.remove(&id);
        for steps in self.queued.values_mut() {
            steps.retain(|step| step.build != id);
        }
        self.queued.retain(|_, steps| !steps.is_empty());
    }

    /// Whether a run of the build has exited, and is yet to be recorded.
    fn has_closing_run(&self, id: BuildId) -> bool {
        self.runs_of(id)
            .any(|run| matches!(run.state, RunState::Exited | RunState::Ended))
    }

    fn build_ids(&self) -> Vec<BuildId> {
        self.builds.keys().copied().collect()
    }

    fn build_mut(&mut self, id: BuildId) -> &mut ActiveBuild {
        active_build(&mut self.builds, id)
    }

    fn runs_of(&self, build: BuildId) -> impl Iterator<Item = &ActiveRun> {
        self.runs.values().filter(move |run| run.serves(build))
    }

    fn defer(&mut self, step: StepId, conflict: Conflict) {
        self.build_mut(step.build)
            .set_state(step.index, StepState::Deferred(conflict));
    }

    fn fail(&mut self, step: StepId, status: StepStatus) {
        active_build(&mut self.builds, step.build).fail(step.index, status, &mut self.actions);
    }

    /// The number of the last run that has started.
    pub fn run_count(&self) -> u64 {
        self.run_count
    }

    pub fn build_of(&self, request: RequestId) -> Option<&ActiveBuild> {
        self.builds.values().find(|build| build.request == request)
    }

    pub fn run(&self, id: RunId) -> Option<&ActiveRun> {
        self.runs.get(&id)
    }

    pub fn unended_runs(&self) -> impl Iterator<Item = &ActiveRun> {
        self.runs.values().filter(|run| run.state != RunState::Ended)
    }

    /// Whether a run or a check of the disk is under way. Either can outlast the build that asked for it.
    pub fn is_using_disk(&self) -> bool {
        !self.runs.is_empty() || !self.checks.is_empty()
    }

    pub fn unstarted_operations(&self) -> BTreeSet<OperationKey> {
        let mut keys = BTreeSet::new();
        for build in self.builds.values() {
            for index in build.unfinished_steps() {
                let step = &build.plan.steps[index];
                if step.kind == StepKind::Script && !matches!(build.state(index), StepState::Attached(_)) {
                    keys.insert(step.key);
                }
            }
        }
        keys
    }

    /// The builds that have no run while others have.
    pub fn stalled_builds(&self) -> impl Iterator<Item = &ActiveBuild> {
        let builds = self.builds.values();
        builds.filter(|build| !self.runs.is_empty() && self.runs_of(build.id).next().is_none())
    }
}

/// Borrows the builds alone, for callers that need the scheduler's other fields meanwhile.
fn active_build(builds: &mut BTreeMap<BuildId, ActiveBuild>, id: BuildId) -> &mut ActiveBuild {
    builds
        .get_mut(&id)
        .expect("a build stays until none of its steps or runs is left")
}
