//! All work in the workspace, and the rules by which different builds share it or keep out of each other's way.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::build::{Build, Obstacle, Stage, State};
use super::events::{RequestId, RunId};
use super::plan::{Fingerprint, OperationKey, Plan, Step, StepKind};

#[derive(Default)]
pub(super) struct Work {
    pub builds: BTreeMap<RequestId, Build>,
    pub runs: BTreeMap<RunId, Run>,
    /// The step that asked for each inspection under way.
    pub inspections: HashMap<OperationKey, (RequestId, usize)>,
    /// The steps that have been queued for each operation. Some may have moved on since.
    pub queued: HashMap<OperationKey, Vec<(RequestId, usize)>>,
}

pub(super) struct Run {
    /// The plan and step of the build that started it, which may have gone since.
    pub plan: Rc<Plan>,
    pub step: usize,
    pub sequence: u64,
    pub environment_hash: Fingerprint,
    pub dependencies_hash: Fingerprint,
    pub weight: u32,
    /// The steps that wait for its result, or that passed before it began and inherited it from a cancelled build.
    pub subscribers: Vec<(RequestId, usize)>,
    pub phase: Phase,
    pub is_stopping: bool,
    /// Whether it is known to have seen other inputs than its plan's, so that it must not be recorded.
    pub is_spoiled: bool,
    /// Whether it executes the `:incremental` script.
    pub is_incremental: bool,
    /// Whether it does so, or reads provisional outputs.
    pub is_provisional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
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

impl Run {
    pub fn planned(&self) -> &Step {
        &self.plan.steps[self.step]
    }

    pub fn serves(&self, request: RequestId) -> bool {
        self.subscribers.iter().any(|&(subscriber, _)| subscriber == request)
    }

    /// Whether the run gives `build` what it asked for at `step`, or the same from newer inputs.
    /// A newer build cannot have other settings here, or it would still be waiting for this one.
    pub fn suits(&self, build: &Build, step: usize) -> bool {
        let has_same_inputs = !self.is_spoiled
            && self.plan.ideal(self.step).outputs == build.plan.ideal(step).outputs
            && self.dependencies_hash == build.below(step).dependencies_hash;
        !self.is_stopping
            && self.phase != Phase::Ended
            && (!self.is_provisional || build.last_unwatched_run.is_some())
            && self.environment_hash == build.options.environment_hash
            && (has_same_inputs || self.sequence > build.sequence)
    }

    fn conflicts_with(&self, build: &Build, step: usize) -> bool {
        let (running, wanted) = (self.planned(), &build.plan.steps[step]);
        if running.key == wanted.key {
            return true;
        }
        if self.phase == Phase::Ended {
            return false;
        }
        match build.state_of(running.key) {
            // The build's own plan has ordered the two.
            Some(State::Attached(_)) => false,
            Some(State::Settled) if build.plan.depends_on(step, running.key) => true,
            // No graph orders two different commands, and in one project they may well write the same files.
            None if running.project == wanted.project => true,
            _ => self.plan.depends_on(self.step, wanted.key),
        }
    }
}

impl Work {
    pub fn build(&mut self, request: RequestId) -> &mut Build {
        self.builds
            .get_mut(&request)
            .expect("a build stays until none of its steps or runs is left")
    }

    /// Warns the builds that are past an operation that its record may change.
    pub fn contest(&mut self, key: OperationKey) {
        self.builds
            .values_mut()
            .for_each(|build| build.is_contested |= build.state_of(key) == Some(State::Settled));
    }

    pub fn run_of(&self, key: OperationKey) -> Option<(RunId, &Run)> {
        self.runs
            .iter()
            .find(|(_, run)| run.planned().key == key)
            .map(|(&id, run)| (id, run))
    }

    /// The weight of the runs that hold slots, for one request or for all.
    pub fn load(&self, request: Option<RequestId>) -> u32 {
        let counts = |run: &&Run| run.phase == Phase::Active && request.is_none_or(|request| run.serves(request));
        self.runs.values().filter(counts).map(|run| run.weight).sum()
    }

    /// The slots to keep from `queued` for more urgent steps, which only a look at some files still holds back.
    pub fn reserved_load(&self, build: &Build, queued: usize) -> u32 {
        let own = |&(request, step): &(RequestId, usize)| (request == build.request).then_some(step);
        let exited = self
            .runs
            .values()
            .filter(|run| run.phase == Phase::Exited)
            .flat_map(|run| &run.subscribers);
        let next = exited.filter_map(own).flat_map(|step| build.next_consumers(step));
        let imminent = next.chain(self.inspections.values().filter_map(own));
        let urgent = imminent.filter(|&step| build.is_more_urgent(step, queued));
        urgent.fold(0, |load, step| load.saturating_add(build.plan.steps[step].weight))
    }

    /// The oldest run that wants a slot, among those that count against the request's parallelism first.
    pub fn first_resumable(&self, request: RequestId) -> Option<RunId> {
        let is_resumable = |run: &Run| {
            run.phase == Phase::WantsSlot
                && !run.is_stopping
                && run.subscribers.first().is_some_and(|it| it.0 == request)
        };
        self.runs.iter().find(|(_, run)| is_resumable(run)).map(|(&id, _)| id)
    }

    /// What keeps a queued step from starting although a slot is free.
    pub fn obstacle(&self, build: &Build, step: usize) -> Option<Obstacle> {
        let key = build.plan.steps[step].key;
        let run = self.runs.iter().find(|(_, run)| run.conflicts_with(build, step));
        run.map(|(&id, _)| Obstacle::Run(id))
            .or_else(|| self.inspections.contains_key(&key).then_some(Obstacle::Inspection(key)))
            .or_else(|| self.newer_replacement(build, step))
    }

    /// Without this, a build would run its consumers on outputs made with somebody else's parameters.
    pub fn older_disagreement(&self, build: &Build, step: usize) -> Option<Obstacle> {
        let wanted = &build.plan.steps[step];
        self.builds
            .values()
            .filter(|older| older.sequence < build.sequence)
            .find_map(|older| {
                let theirs = older.plan.step_of(wanted.key)?;
                (older.plan.steps[theirs].settings != wanted.settings && older.relies_on(theirs))
                    .then_some(Obstacle::OlderStep(older.request, theirs))
            })
    }

    /// Without this, a long build would keep starting consumers of an operation that a newer one must run again.
    fn newer_replacement(&self, build: &Build, step: usize) -> Option<Obstacle> {
        let below = build.is_contested.then(|| build.plan.transitive_dependencies(step));
        std::iter::once(step)
            .chain(below.into_iter().flatten())
            .find_map(|own| {
                let replaces = |&&(request, theirs): &&(RequestId, usize)| {
                    self.builds.get(&request).is_some_and(|newer| {
                        newer.sequence > build.sequence
                            && is_about_to_run(newer, theirs)
                            && (own != step || newer.plan.ideal(theirs).outputs != build.plan.ideal(own).outputs)
                    })
                };
                let queued = self.queued.get(&build.plan.steps[own].key)?;
                queued
                    .iter()
                    .find(replaces)
                    .map(|&(newer, theirs)| Obstacle::NewerStep(newer, theirs))
            })
    }

    pub fn still_stands(&self, obstacle: Obstacle) -> bool {
        match obstacle {
            Obstacle::Run(run) => self.runs.contains_key(&run),
            Obstacle::Inspection(key) => self.inspections.contains_key(&key),
            Obstacle::NewerStep(request, step) => self.builds.get(&request).is_some_and(|it| is_about_to_run(it, step)),
            Obstacle::OlderStep(request, step) => self.builds.get(&request).is_some_and(|it| it.relies_on(step)),
        }
    }

    /// The steps that have passed, and whose consumers have yet to read the operation's outputs.
    pub fn readers(&self, key: OperationKey) -> impl Iterator<Item = (RequestId, usize)> {
        self.builds
            .values()
            .filter(|build| !build.options.is_dry_run)
            .filter_map(move |build| {
                let step = build.plan.step_of(key)?;
                let has_passed = build.plan.steps[step].kind == StepKind::Script && build.state(step) == State::Settled;
                (has_passed && build.relies_on(step)).then_some((build.request, step))
            })
    }

    /// Who still needs the run: its live subscribers, or else those who would be left with half-written outputs.
    pub fn heirs(&self, run: &Run) -> Vec<(RequestId, usize)> {
        let mut live = run.subscribers.clone();
        live.retain(|(request, _)| self.builds[request].stage != Stage::Cancelled);
        if live.is_empty() {
            self.readers(run.planned().key).collect()
        } else {
            live
        }
    }
}

/// A step that waits for another build does not count, so that two builds never wait for each other.
fn is_about_to_run(build: &Build, step: usize) -> bool {
    matches!(build.state(step), State::Queued(_) | State::Parked(Obstacle::Run(_)))
}
