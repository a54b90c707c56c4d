//! All work in the workspace, and the rules by which different builds share it or keep out of each other's way.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::build::{ActiveBuild, BuildStage, Conflict, StepState};
use super::events::{RequestId, RunId};
use super::plan::{Fingerprint, OperationKey, Plan, Step, StepKind};

#[derive(Default)]
pub(super) struct ActiveWork {
    pub builds: BTreeMap<RequestId, ActiveBuild>,
    pub runs: BTreeMap<RunId, ActiveRun>,
    /// The step that asked for each inspection under way.
    pub disk_checks: HashMap<OperationKey, (RequestId, usize)>,
    /// The steps that have been queued for each operation. Some may have moved on since.
    pub queued: HashMap<OperationKey, Vec<(RequestId, usize)>>,
}

pub(super) struct ActiveRun {
    /// The plan and step of the build that started it, which may have gone since.
    pub plan: Rc<Plan>,
    pub step: usize,
    pub sequence: u64,
    pub environment_hash: Fingerprint,
    pub dependencies_hash: Fingerprint,
    pub weight: u32,
    /// The steps that wait for its result, or that passed before it began and inherited it from a cancelled build.
    pub subscribers: Vec<(RequestId, usize)>,
    pub phase: RunPhase,
    pub is_stopping: bool,
    /// Whether it is known to have seen other inputs than its plan's, so that it must not be recorded.
    pub inputs_changed: bool,
    /// Whether it executes the `:incremental` script.
    pub is_incremental: bool,
    /// Whether it does so, or reads provisional outputs.
    pub is_provisional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RunPhase {
    /// It holds a slot.
    Active,
    /// It waits for another machine, and holds no slot.
    Paused,
    /// It was paused, and goes before the steps of its build that have not started.
    WantsSlot,
    /// Its inputs and outputs are being looked at.
    Exited,
    /// Its outputs are final, and are being archived.
    Ended,
}

impl ActiveRun {
    pub fn planned(&self) -> &Step {
        &self.plan.steps[self.step]
    }

    pub fn serves(&self, request: RequestId) -> bool {
        self.subscribers.iter().any(|&(subscriber, _)| subscriber == request)
    }

    /// Whether the run gives `build` what it asked for at `step`, or the same from newer inputs.
    /// A newer build cannot have other settings here, or it would still be waiting for this one.
    pub fn can_be_joined_by(&self, build: &ActiveBuild, step: usize) -> bool {
        let has_same_inputs = !self.inputs_changed
            && self.plan.expected(self.step).outputs == build.plan.expected(step).outputs
            && self.dependencies_hash == build.dependency_summary(step).dependencies_hash;
        !self.is_stopping
            && self.phase != RunPhase::Ended
            && (!self.is_provisional || build.last_run_before_watch.is_some())
            && self.environment_hash == build.options.environment_hash
            && (has_same_inputs || self.sequence > build.sequence)
    }

    fn conflicts_with(&self, build: &ActiveBuild, step: usize) -> bool {
        let (running, wanted) = (self.planned(), &build.plan.steps[step]);
        if running.key == wanted.key {
            return true;
        }
        if self.phase == RunPhase::Ended {
            return false;
        }
        match build.state_of(running.key) {
            // The build's own plan has ordered the two.
            Some(StepState::Attached(_)) => false,
            Some(StepState::Finished) if build.plan.depends_on(step, running.key) => true,
            // No graph orders two different commands, and in one project they may well write the same files.
            None if running.project == wanted.project => true,
            _ => self.plan.depends_on(self.step, wanted.key),
        }
    }
}

impl ActiveWork {
    pub fn build(&mut self, request: RequestId) -> &mut ActiveBuild {
        self.builds
            .get_mut(&request)
            .expect("a build stays until none of its steps or runs is left")
    }

    /// Warns the builds that are past an operation that its record may change.
    pub fn note_record_may_change(&mut self, key: OperationKey) {
        self.builds
            .values_mut()
            .for_each(|build| build.may_have_dependency_rebuilt |= build.state_of(key) == Some(StepState::Finished));
    }

    pub fn run_of(&self, key: OperationKey) -> Option<(RunId, &ActiveRun)> {
        self.runs
            .iter()
            .find(|(_, run)| run.planned().key == key)
            .map(|(&id, run)| (id, run))
    }

    /// The weight of the runs that hold slots, for one request or for all.
    pub fn load(&self, request: Option<RequestId>) -> u32 {
        let counts =
            |run: &&ActiveRun| run.phase == RunPhase::Active && request.is_none_or(|request| run.serves(request));
        self.runs.values().filter(counts).map(|run| run.weight).sum()
    }

    /// The slots to keep from `queued` for more urgent steps, which only a look at some files still holds back.
    pub fn reserved_load(&self, build: &ActiveBuild, queued: usize) -> u32 {
        let own = |&(request, step): &(RequestId, usize)| (request == build.request).then_some(step);
        let exited = self
            .runs
            .values()
            .filter(|run| run.phase == RunPhase::Exited)
            .flat_map(|run| &run.subscribers);
        let next = exited.filter_map(own).flat_map(|step| build.next_consumers(step));
        let imminent = next.chain(self.disk_checks.values().filter_map(own));
        let urgent = imminent.filter(|&step| build.is_more_urgent(step, queued));
        urgent.fold(0, |load, step| load.saturating_add(build.plan.steps[step].weight))
    }

    /// The oldest run that wants a slot, among those that count against the request's parallelism first.
    pub fn first_resumable(&self, request: RequestId) -> Option<RunId> {
        let is_resumable = |run: &ActiveRun| {
            run.phase == RunPhase::WantsSlot
                && !run.is_stopping
                && run.subscribers.first().is_some_and(|it| it.0 == request)
        };
        self.runs.iter().find(|(_, run)| is_resumable(run)).map(|(&id, _)| id)
    }

    /// What keeps a queued step from starting although a slot is free.
    pub fn conflict(&self, build: &ActiveBuild, step: usize) -> Option<Conflict> {
        let key = build.plan.steps[step].key;
        let run = self.runs.iter().find(|(_, run)| run.conflicts_with(build, step));
        run.map(|(&id, _)| Conflict::Run(id))
            .or_else(|| self.disk_checks.contains_key(&key).then_some(Conflict::DiskCheck(key)))
            .or_else(|| self.newer_step_conflict(build, step))
    }

    /// Without this, a build would run its consumers on outputs made with somebody else's parameters.
    pub fn older_settings_conflict(&self, build: &ActiveBuild, step: usize) -> Option<Conflict> {
        let wanted = &build.plan.steps[step];
        self.builds
            .values()
            .filter(|older| older.sequence < build.sequence)
            .find_map(|older| {
                let theirs = older.plan.step_of(wanted.key)?;
                (older.plan.steps[theirs].settings != wanted.settings && older.still_needs(theirs))
                    .then_some(Conflict::OlderStep(older.request, theirs))
            })
    }

    /// Without this, a long build would keep starting consumers of an operation that a newer one must run again.
    fn newer_step_conflict(&self, build: &ActiveBuild, step: usize) -> Option<Conflict> {
        let below = build
            .may_have_dependency_rebuilt
            .then(|| build.plan.transitive_dependencies(step));
        std::iter::once(step)
            .chain(below.into_iter().flatten())
            .find_map(|own| {
                let replaces = |&&(request, theirs): &&(RequestId, usize)| {
                    self.builds.get(&request).is_some_and(|newer| {
                        newer.sequence > build.sequence
                            && is_about_to_run(newer, theirs)
                            && (own != step || newer.plan.expected(theirs).outputs != build.plan.expected(own).outputs)
                    })
                };
                let queued = self.queued.get(&build.plan.steps[own].key)?;
                queued
                    .iter()
                    .find(replaces)
                    .map(|&(newer, theirs)| Conflict::NewerStep(newer, theirs))
            })
    }

    pub fn still_conflicts(&self, conflict: Conflict) -> bool {
        match conflict {
            Conflict::Run(run) => self.runs.contains_key(&run),
            Conflict::DiskCheck(key) => self.disk_checks.contains_key(&key),
            Conflict::NewerStep(request, step) => self.builds.get(&request).is_some_and(|it| is_about_to_run(it, step)),
            Conflict::OlderStep(request, step) => self.builds.get(&request).is_some_and(|it| it.still_needs(step)),
        }
    }

    /// The steps that have passed, and whose consumers have yet to read the operation's outputs.
    pub fn readers(&self, key: OperationKey) -> impl Iterator<Item = (RequestId, usize)> {
        self.builds
            .values()
            .filter(|build| !build.options.is_dry_run)
            .filter_map(move |build| {
                let step = build.plan.step_of(key)?;
                let has_passed =
                    build.plan.steps[step].kind == StepKind::Script && build.state(step) == StepState::Finished;
                (has_passed && build.still_needs(step)).then_some((build.request, step))
            })
    }

    /// Who still needs the run: its live subscribers, or else those who would be left with half-written outputs.
    pub fn remaining_subscribers(&self, run: &ActiveRun) -> Vec<(RequestId, usize)> {
        let mut live = run.subscribers.clone();
        live.retain(|(request, _)| self.builds[request].stage != BuildStage::Cancelled);
        if live.is_empty() {
            self.readers(run.planned().key).collect()
        } else {
            live
        }
    }
}

/// A step that waits for another build does not count, so that two builds never wait for each other.
fn is_about_to_run(build: &ActiveBuild, step: usize) -> bool {
    matches!(
        build.state(step),
        StepState::Queued(_) | StepState::Deferred(Conflict::Run(_))
    )
}
