//! One request's way through its plan, and the judgement whether a step is up to date for it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use super::events::{Action, DirtyReason, RequestId, RunId, StepStatus};
use super::history::{Entry, History, RecordState};
use super::plan::{BuildOptions, Fingerprint, OperationKey, Plan, ReuseStrategy, StepKind};

/// A step must lead by more than a look at files usually takes, to be worth a slot that stays empty meanwhile.
const LEAD_MIN: Duration = Duration::from_millis(50);

pub(super) struct Build {
    pub request: RequestId,
    pub plan: Rc<Plan>,
    pub options: BuildOptions,
    pub stage: Stage,
    /// Counts up with each plan, so a build with a higher one has read its inputs no earlier.
    pub sequence: u64,
    /// The number of the last run that started before this build was planned.
    pub last_earlier_run: u64,
    /// For a later pass of a watch, the number of the last run before the first pass.
    pub last_unwatched_run: Option<u64>,
    /// Whether another build has wanted an operation that this one is past. Until then nothing can overtake it.
    pub is_contested: bool,
    /// The last run that it was given a slot for, so that equals take turns.
    pub last_turn: Option<RunId>,
    nodes: Vec<Node>,
    ready: VecDeque<usize>,
    queue: BinaryHeap<(Duration, Reverse<usize>)>,
    parked: Vec<usize>,
    /// The longest path from each step to the end. It is worked out only once something must run.
    remaining_paths: Vec<Duration>,
    unsettled_count: usize,
    unsettled_target_count: usize,
    has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Attended,
    /// Its client has left with an early failure.
    Continuing,
    /// Only runs that are being stopped are left.
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Waiting {
        dependency_count: usize,
    },
    /// Its dependencies are settled, and it is about to be examined.
    Ready,
    Inspecting,
    /// It must run, and waits for a slot.
    Queued(DirtyReason),
    /// It will be examined afresh once the obstacle has gone.
    Parked(Obstacle),
    Attached(RunId),
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    Run(RunId),
    Inspection(OperationKey),
    /// A newer build is about to replace outputs that this step reads or writes.
    NewerStep(RequestId, usize),
    /// An older build still relies on this step of its own, which it runs with other settings.
    OlderStep(RequestId, usize),
}

#[derive(Clone, Copy)]
struct Node {
    state: State,
    /// One for the step until it is settled, and one for each consumer that has a count itself.
    reliance_count: usize,
    /// Whether a newer plan has seen other files for it, or for a step below it.
    is_outdated: bool,
    /// The history's fingerprint of the outputs when the step was settled.
    seen_outputs: Fingerprint,
    /// What the step and all below it are to its consumers.
    summary: Below,
}

/// What a step is built on.
#[derive(Clone, Copy, Default)]
pub(super) struct Below {
    pub dependencies_hash: Fingerprint,
    pub finished_ns: i64,
    /// The last run that this build took part in there, or 0.
    run_number: u64,
    pub is_provisional: bool,
}

impl Build {
    pub fn new(
        request: RequestId,
        plan: Rc<Plan>,
        options: BuildOptions,
        sequence: u64,
        last_earlier_run: u64,
    ) -> Self {
        let waiting = |step: usize| Node {
            state: State::Waiting {
                dependency_count: plan.steps[step].dependencies.len(),
            },
            reliance_count: 1 + plan.consumers(step).len(),
            is_outdated: false,
            seen_outputs: Fingerprint::default(),
            summary: Below::default(),
        };
        let mut build = Self {
            request,
            options,
            stage: Stage::Attended,
            sequence,
            last_earlier_run,
            last_unwatched_run: None,
            is_contested: false,
            last_turn: None,
            nodes: (0..plan.steps.len()).map(waiting).collect(),
            ready: VecDeque::new(),
            queue: BinaryHeap::new(),
            parked: Vec::new(),
            remaining_paths: Vec::new(),
            unsettled_count: plan.steps.len(),
            unsettled_target_count: plan.steps.iter().filter(|step| step.is_target).count(),
            has_failed: false,
            plan: plan.clone(),
        };
        for step in (0..plan.steps.len()).filter(|&step| plan.steps[step].dependencies.is_empty()) {
            build.set_state(step, State::Ready);
        }
        build
    }

    pub fn state(&self, step: usize) -> State {
        self.nodes[step].state
    }

    /// The lists may keep steps that have moved on. Their readers check the state.
    pub fn set_state(&mut self, step: usize, next: State) {
        let previous = std::mem::replace(&mut self.nodes[step].state, next);
        assert_ne!(previous, State::Settled, "step {step} cannot become {next:?}");
        match next {
            State::Ready => self.ready.push_back(step),
            State::Queued(_) => self.queue.push((self.remaining_paths[step], Reverse(step))),
            State::Parked(_) => self.parked.push(step),
            State::Settled => {
                self.unsettled_count -= 1;
                self.unsettled_target_count -= usize::from(self.plan.steps[step].is_target);
                self.release(step);
            }
            State::Waiting { .. } | State::Inspecting | State::Attached(_) => {}
        }
    }

    fn release(&mut self, step: usize) {
        let mut pending = vec![step];
        while let Some(step) = pending.pop() {
            self.nodes[step].reliance_count -= 1;
            if self.nodes[step].reliance_count == 0 {
                pending.extend(&self.plan.steps[step].dependencies);
            }
        }
    }

    pub fn take_ready(&mut self) -> Option<usize> {
        std::iter::from_fn(|| self.ready.pop_front()).find(|&step| self.nodes[step].state == State::Ready)
    }

    pub fn enqueue(&mut self, step: usize, reason: DirtyReason, history: &History) {
        if self.remaining_paths.is_empty() {
            self.remaining_paths = remaining_paths(&self.plan, history);
        }
        self.set_state(step, State::Queued(reason));
    }

    /// The queued step with the longest remaining path.
    pub fn first_queued(&mut self) -> Option<(usize, DirtyReason)> {
        loop {
            let &(_, Reverse(step)) = self.queue.peek()?;
            match self.state(step) {
                State::Queued(reason) => return Some((step, reason)),
                _ => self.queue.pop(),
            };
        }
    }

    /// Whether `step` has a clearly longer way to go than `queued`.
    pub fn is_more_urgent(&self, step: usize, queued: usize) -> bool {
        self.remaining_paths[step] > self.remaining_paths[queued] + LEAD_MIN
    }

    /// The steps that wait for `step` alone.
    pub fn next_consumers(&self, step: usize) -> impl Iterator<Item = usize> {
        let is_next = |&consumer: &usize| self.state(consumer) == State::Waiting { dependency_count: 1 };
        self.plan.consumers(step).iter().copied().filter(is_next)
    }

    pub fn parked(&self) -> impl Iterator<Item = (usize, Obstacle)> {
        self.parked.iter().filter_map(|&step| match self.state(step) {
            State::Parked(obstacle) => Some((step, obstacle)),
            _ => None,
        })
    }

    pub fn unpark(&mut self, step: usize) {
        self.parked.retain(|&parked| parked != step);
        self.set_state(step, State::Ready);
    }

    pub fn unsettled(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&step| self.state(step) != State::Settled)
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled_count == 0
    }

    pub fn can_fail_early(&self) -> bool {
        let is_failure_settled = self.has_failed && self.unsettled_target_count == 0;
        self.stage == Stage::Attended && self.options.fails_early && is_failure_settled && !self.is_settled()
    }

    /// Whether the outputs of `step` are still to be made or read.
    pub fn relies_on(&self, step: usize) -> bool {
        self.stage != Stage::Cancelled && self.nodes[step].reliance_count > 0
    }

    pub fn state_of(&self, key: OperationKey) -> Option<State> {
        self.plan.step_of(key).map(|step| self.state(step))
    }

    pub fn note_edits(&mut self, newer: &Plan) {
        for (index, step) in self.plan.steps.iter().enumerate() {
            let is_outdated = newer.has_edited(step) || step.dependencies.iter().any(|&below| self.is_outdated(below));
            self.nodes[index].is_outdated |= is_outdated;
        }
    }

    pub fn is_outdated(&self, step: usize) -> bool {
        self.nodes[step].is_outdated
    }

    /// Whether another build has replaced outputs below `step` since this one settled them.
    pub fn is_overtaken(&self, step: usize, history: &History) -> bool {
        self.is_contested
            && self.plan.transitive_dependencies(step).any(|below| {
                let planned = &self.plan.steps[below];
                planned.kind != StepKind::NoOp && history.get(planned.key).outputs != self.nodes[below].seen_outputs
            })
    }

    pub fn below(&self, step: usize) -> Below {
        let summaries = || {
            self.plan.steps[step]
                .dependencies
                .iter()
                .map(|&dependency| &self.nodes[dependency].summary)
        };
        Below {
            dependencies_hash: summaries().map(|summary| summary.dependencies_hash).sum(),
            finished_ns: summaries().map(|summary| summary.finished_ns).max().unwrap_or_default(),
            run_number: summaries().map(|summary| summary.run_number).max().unwrap_or_default(),
            is_provisional: summaries().any(|summary| summary.is_provisional),
        }
    }

    /// Whether this is a later pass of a watch, and the operation has run since the first began.
    pub fn has_watched(&self, entry: &Entry) -> bool {
        self.last_unwatched_run.is_some_and(|number| entry.run_number > number)
    }

    /// Why the step must run, if it must.
    pub fn judge(&self, step: usize, entry: &Entry) -> Option<DirtyReason> {
        let planned = &self.plan.steps[step];
        let below = self.below(step);
        let dependencies_hold = match planned.reuse {
            // As in Rush, a watch repeats only what has changed, even where a build would run everything.
            _ if !self.options.is_incremental && !self.has_watched(entry) => return Some(DirtyReason::NotIncremental),
            ReuseStrategy::Never if !self.has_watched(entry) => return Some(DirtyReason::NeverReused),
            ReuseStrategy::Cache => entry.record.dependencies_hash == self.plan.ideal(step).dependencies_hash,
            // As in Rush, a dependency that ran for this request counts as changed, whatever its inputs.
            ReuseStrategy::SkipFile | ReuseStrategy::Never => {
                planned.ignores_dependency_changes
                    || (entry.record.dependencies_hash == below.dependencies_hash
                        && entry.run_number >= below.run_number)
            }
        };
        let is_tolerated = entry.record.state == RecordState::Provisional && self.last_unwatched_run.is_some();
        if entry.record.state != RecordState::Reusable && !is_tolerated {
            Some(DirtyReason::Record(entry.record.state))
        } else if entry.record.inputs != planned.inputs {
            Some(DirtyReason::Inputs)
        } else if !dependencies_hold {
            let is_newer = below.run_number > entry.run_number || below.finished_ns > entry.record.finished_ns;
            Some(DirtyReason::Dependency(
                is_newer.then(|| self.latest_dependency(step)).flatten(),
            ))
        } else {
            None
        }
    }

    fn latest_dependency(&self, step: usize) -> Option<usize> {
        let recency = |&step: &usize| {
            (
                self.nodes[step].summary.run_number,
                self.nodes[step].summary.finished_ns,
            )
        };
        let latest = |&step: &usize| self.plan.steps[step].dependencies.iter().copied().max_by_key(recency);
        std::iter::successors(latest(&step), latest).find(|&below| self.plan.steps[below].kind != StepKind::NoOp)
    }

    /// Settles a step that lets its consumers go ahead. `entry` describes its outputs, unless it is a no-op.
    pub fn pass(&mut self, step: usize, entry: Option<&Entry>, run: Option<RunId>) {
        let (below, ideal) = (self.below(step), self.plan.ideal(step));
        let dependencies_hash = match entry {
            None if below.dependencies_hash == ideal.dependencies_hash => ideal.outputs,
            None => self.plan.steps[step].inputs.combine(below.dependencies_hash),
            Some(entry) if entry.record.dependencies_hash == below.dependencies_hash => entry.outputs,
            // Its outputs were made from other dependencies than those that its consumers will see.
            Some(entry) => entry.outputs.combine(below.dependencies_hash),
        };
        let finished_ns = match (entry, run) {
            (Some(entry), _) => entry.record.finished_ns,
            // A predicted run is later than any skip file.
            (None, Some(_)) => i64::MAX,
            (None, None) => 0,
        };
        let node = &mut self.nodes[step];
        node.seen_outputs = entry.map(|entry| entry.outputs).unwrap_or_default();
        node.summary = Below {
            dependencies_hash,
            finished_ns: below.finished_ns.max(finished_ns),
            run_number: below.run_number.max(run.map_or(0, |run| run.0)),
            is_provisional: below.is_provisional || entry.is_some_and(|it| it.record.state == RecordState::Provisional),
        };
        self.set_state(step, State::Settled);
        for &consumer in self.plan.clone().consumers(step) {
            match self.state(consumer) {
                State::Waiting { dependency_count: 1 } => self.set_state(consumer, State::Ready),
                State::Waiting { dependency_count } => {
                    self.set_state(
                        consumer,
                        State::Waiting {
                            dependency_count: dependency_count - 1,
                        },
                    );
                }
                _ => {}
            }
        }
    }

    /// Settles a step that failed or was aborted, and with it all its consumers.
    pub fn fail(&mut self, step: usize, status: StepStatus, actions: &mut VecDeque<Action>) {
        self.has_failed |= status == StepStatus::Failure;
        let inherited = if status == StepStatus::Failure {
            StepStatus::Blocked { by: step }
        } else {
            status
        };
        let mut pending = VecDeque::from([(step, status)]);
        while let Some((step, status)) = pending.pop_front() {
            if self.state(step) != State::Settled {
                self.set_state(step, State::Settled);
                self.report(step, status, actions);
                pending.extend(self.plan.consumers(step).iter().map(|&consumer| (consumer, inherited)));
            }
        }
    }

    /// Gives up what is left above a step that had passed, when another build's run of it has failed.
    pub fn block_consumers(&mut self, step: usize, actions: &mut VecDeque<Action>) {
        self.has_failed = true;
        for consumer in self.plan.clone().transitive_consumers(step) {
            if self.state(consumer) != State::Settled {
                self.set_state(consumer, State::Settled);
                self.report(consumer, StepStatus::Blocked { by: step }, actions);
            }
        }
    }

    pub fn report(&self, step: usize, status: StepStatus, actions: &mut VecDeque<Action>) {
        if self.plan.steps[step].kind != StepKind::Unselected {
            actions.push_back(Action::OperationFinished {
                request: self.request,
                step,
                status,
            });
        }
    }
}

/// An operation that has never run counts as an average one.
fn remaining_paths(plan: &Plan, history: &History) -> Vec<Duration> {
    let known: Vec<_> = plan
        .steps
        .iter()
        .filter_map(|step| history.duration(step.key))
        .collect();
    let average = known
        .iter()
        .sum::<Duration>()
        .checked_div(known.len() as u32)
        .unwrap_or(Duration::from_secs(1));
    let mut paths = vec![Duration::ZERO; plan.steps.len()];
    for (index, step) in plan.steps.iter().enumerate().rev() {
        let own = if step.kind == StepKind::Script {
            history.duration(step.key).unwrap_or(average)
        } else {
            Duration::ZERO
        };
        paths[index] = own
            + plan
                .consumers(index)
                .iter()
                .map(|&consumer| paths[consumer])
                .max()
                .unwrap_or_default();
    }
    paths
}
