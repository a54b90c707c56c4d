//! One request's way through its plan, and the judgement whether a step is up to date for it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use super::events::{Action, DirtyReason, RequestId, RunId, StepStatus};
use super::plan::{BuildOptions, Fingerprint, OperationKey, Plan, ReuseStrategy, StepKind};
use super::records::{RecordEntry, RecordState, RecordTable};

/// A step must lead by more than a look at files usually takes, to be worth a slot that stays empty meanwhile.
const URGENCY_MARGIN: Duration = Duration::from_millis(50);

pub(super) struct ActiveBuild {
    pub request: RequestId,
    pub plan: Rc<Plan>,
    pub options: BuildOptions,
    pub stage: BuildStage,
    /// Counts up with each plan, so a build with a higher one has read its inputs no earlier.
    pub sequence: u64,
    /// The number of the last run that started before this build was planned.
    pub last_earlier_run: u64,
    /// For a later pass of a watch, the number of the last run before the first pass.
    pub last_run_before_watch: Option<u64>,
    /// Whether another build has wanted an operation that this one is past. Until then nothing can overtake it.
    pub may_have_dependency_rebuilt: bool,
    /// The last run that it was given a slot for, so that equals take turns.
    pub last_started_run: Option<RunId>,
    steps: Vec<StepProgress>,
    ready: VecDeque<usize>,
    queue: BinaryHeap<(Duration, Reverse<usize>)>,
    deferred: Vec<usize>,
    /// The longest path from each step to the end. It is worked out only once something must run.
    remaining_paths: Vec<Duration>,
    unfinished_count: usize,
    unfinished_target_count: usize,
    has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BuildStage {
    Foreground,
    /// Its client has left with an early failure.
    Background,
    /// Only runs that are being stopped are left.
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StepState {
    Waiting {
        dependency_count: usize,
    },
    /// Its dependencies are settled, and it is about to be examined.
    Ready,
    CheckingDisk,
    /// It must run, and waits for a slot.
    Queued(DirtyReason),
    /// It will be examined afresh once the obstacle has gone.
    Deferred(Conflict),
    Attached(RunId),
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conflict {
    Run(RunId),
    DiskCheck(OperationKey),
    /// A newer build is about to replace outputs that this step reads or writes.
    NewerStep(RequestId, usize),
    /// An older build still relies on this step of its own, which it runs with other settings.
    OlderStep(RequestId, usize),
}

#[derive(Clone, Copy)]
struct StepProgress {
    state: StepState,
    /// One for the step until it is settled, and one for each consumer that has a count itself.
    use_count: usize,
    /// Whether a newer plan has seen other files for it, or for a step below it.
    is_outdated: bool,
    /// The records's fingerprint of the outputs when the step was settled.
    seen_outputs: Fingerprint,
    /// What the step and all below it are to its consumers.
    summary: DependencySummary,
}

/// What a step is built on.
#[derive(Clone, Copy, Default)]
pub(super) struct DependencySummary {
    pub dependencies_hash: Fingerprint,
    pub finished_ns: i64,
    /// The last run that this build took part in there, or 0.
    run_number: u64,
    pub is_provisional: bool,
}

impl ActiveBuild {
    pub fn new(
        request: RequestId,
        plan: Rc<Plan>,
        options: BuildOptions,
        sequence: u64,
        last_earlier_run: u64,
    ) -> Self {
        let waiting = |step: usize| StepProgress {
            state: StepState::Waiting {
                dependency_count: plan.steps[step].dependencies.len(),
            },
            use_count: 1 + plan.consumers(step).len(),
            is_outdated: false,
            seen_outputs: Fingerprint::default(),
            summary: DependencySummary::default(),
        };
        let mut build = Self {
            request,
            options,
            stage: BuildStage::Foreground,
            sequence,
            last_earlier_run,
            last_run_before_watch: None,
            may_have_dependency_rebuilt: false,
            last_started_run: None,
            steps: (0..plan.steps.len()).map(waiting).collect(),
            ready: VecDeque::new(),
            queue: BinaryHeap::new(),
            deferred: Vec::new(),
            remaining_paths: Vec::new(),
            unfinished_count: plan.steps.len(),
            unfinished_target_count: plan.steps.iter().filter(|step| step.is_target).count(),
            has_failed: false,
            plan: plan.clone(),
        };
        for step in (0..plan.steps.len()).filter(|&step| plan.steps[step].dependencies.is_empty()) {
            build.set_state(step, StepState::Ready);
        }
        build
    }

    pub fn state(&self, step: usize) -> StepState {
        self.steps[step].state
    }

    /// The lists may keep steps that have moved on. Their readers check the state.
    pub fn set_state(&mut self, step: usize, next: StepState) {
        let previous = std::mem::replace(&mut self.steps[step].state, next);
        assert_ne!(previous, StepState::Finished, "step {step} cannot become {next:?}");
        match next {
            StepState::Ready => self.ready.push_back(step),
            StepState::Queued(_) => self.queue.push((self.remaining_paths[step], Reverse(step))),
            StepState::Deferred(_) => self.deferred.push(step),
            StepState::Finished => {
                self.unfinished_count -= 1;
                self.unfinished_target_count -= usize::from(self.plan.steps[step].is_target);
                self.release(step);
            }
            StepState::Waiting { .. } | StepState::CheckingDisk | StepState::Attached(_) => {}
        }
    }

    fn release(&mut self, step: usize) {
        let mut pending = vec![step];
        while let Some(step) = pending.pop() {
            self.steps[step].use_count -= 1;
            if self.steps[step].use_count == 0 {
                pending.extend(&self.plan.steps[step].dependencies);
            }
        }
    }

    pub fn take_ready(&mut self) -> Option<usize> {
        std::iter::from_fn(|| self.ready.pop_front()).find(|&step| self.steps[step].state == StepState::Ready)
    }

    pub fn enqueue(&mut self, step: usize, reason: DirtyReason, records: &RecordTable) {
        if self.remaining_paths.is_empty() {
            self.remaining_paths = remaining_paths(&self.plan, records);
        }
        self.set_state(step, StepState::Queued(reason));
    }

    /// The queued step with the longest remaining path.
    pub fn first_queued(&mut self) -> Option<(usize, DirtyReason)> {
        loop {
            let &(_, Reverse(step)) = self.queue.peek()?;
            match self.state(step) {
                StepState::Queued(reason) => return Some((step, reason)),
                _ => self.queue.pop(),
            };
        }
    }

    /// Whether `step` has a clearly longer way to go than `queued`.
    pub fn is_more_urgent(&self, step: usize, queued: usize) -> bool {
        self.remaining_paths[step] > self.remaining_paths[queued] + URGENCY_MARGIN
    }

    /// The steps that wait for `step` alone.
    pub fn next_consumers(&self, step: usize) -> impl Iterator<Item = usize> {
        let is_next = |&consumer: &usize| self.state(consumer) == StepState::Waiting { dependency_count: 1 };
        self.plan.consumers(step).iter().copied().filter(is_next)
    }

    pub fn deferred(&self) -> impl Iterator<Item = (usize, Conflict)> {
        self.deferred.iter().filter_map(|&step| match self.state(step) {
            StepState::Deferred(conflict) => Some((step, conflict)),
            _ => None,
        })
    }

    pub fn undefer(&mut self, step: usize) {
        self.deferred.retain(|&deferred| deferred != step);
        self.set_state(step, StepState::Ready);
    }

    pub fn unfinished_steps(&self) -> impl Iterator<Item = usize> {
        (0..self.steps.len()).filter(|&step| self.state(step) != StepState::Finished)
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished_count == 0
    }

    pub fn can_fail_early(&self) -> bool {
        let is_failure_settled = self.has_failed && self.unfinished_target_count == 0;
        self.stage == BuildStage::Foreground && self.options.fails_early && is_failure_settled && !self.is_finished()
    }

    /// Whether the outputs of `step` are still to be made or read.
    pub fn still_needs(&self, step: usize) -> bool {
        self.stage != BuildStage::Cancelled && self.steps[step].use_count > 0
    }

    pub fn state_of(&self, key: OperationKey) -> Option<StepState> {
        self.plan.step_of(key).map(|step| self.state(step))
    }

    pub fn note_edits(&mut self, newer: &Plan) {
        for (index, step) in self.plan.steps.iter().enumerate() {
            let is_outdated = newer.has_edited(step) || step.dependencies.iter().any(|&below| self.is_outdated(below));
            self.steps[index].is_outdated |= is_outdated;
        }
    }

    pub fn is_outdated(&self, step: usize) -> bool {
        self.steps[step].is_outdated
    }

    /// Whether another build has replaced outputs below `step` since this one settled them.
    pub fn is_dependency_rebuilt(&self, step: usize, records: &RecordTable) -> bool {
        self.may_have_dependency_rebuilt
            && self.plan.transitive_dependencies(step).any(|below| {
                let planned = &self.plan.steps[below];
                planned.kind != StepKind::NoOp && records.get(planned.key).outputs != self.steps[below].seen_outputs
            })
    }

    pub fn dependency_summary(&self, step: usize) -> DependencySummary {
        let summaries = || {
            self.plan.steps[step]
                .dependencies
                .iter()
                .map(|&dependency| &self.steps[dependency].summary)
        };
        DependencySummary {
            dependencies_hash: summaries().map(|summary| summary.dependencies_hash).sum(),
            finished_ns: summaries().map(|summary| summary.finished_ns).max().unwrap_or_default(),
            run_number: summaries().map(|summary| summary.run_number).max().unwrap_or_default(),
            is_provisional: summaries().any(|summary| summary.is_provisional),
        }
    }

    /// Whether this is a later pass of a watch, and the operation has run since the first began.
    pub fn has_run_during_watch(&self, entry: &RecordEntry) -> bool {
        self.last_run_before_watch
            .is_some_and(|number| entry.run_number > number)
    }

    /// Why the step must run, if it must.
    pub fn dirty_reason(&self, step: usize, entry: &RecordEntry) -> Option<DirtyReason> {
        let planned = &self.plan.steps[step];
        let below = self.dependency_summary(step);
        let dependencies_hold = match planned.reuse {
            // As in Rush, a watch repeats only what has changed, even where a build would run everything.
            _ if !self.options.is_incremental && !self.has_run_during_watch(entry) => {
                return Some(DirtyReason::NotIncremental);
            }
            ReuseStrategy::Never if !self.has_run_during_watch(entry) => return Some(DirtyReason::NeverReused),
            ReuseStrategy::Cache => entry.record.dependencies_hash == self.plan.expected(step).dependencies_hash,
            // As in Rush, a dependency that ran for this request counts as changed, whatever its inputs.
            ReuseStrategy::SkipFile | ReuseStrategy::Never => {
                planned.ignores_dependency_changes
                    || (entry.record.dependencies_hash == below.dependencies_hash
                        && entry.run_number >= below.run_number)
            }
        };
        let is_tolerated = entry.record.state == RecordState::Provisional && self.last_run_before_watch.is_some();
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
                self.steps[step].summary.run_number,
                self.steps[step].summary.finished_ns,
            )
        };
        let latest = |&step: &usize| self.plan.steps[step].dependencies.iter().copied().max_by_key(recency);
        std::iter::successors(latest(&step), latest).find(|&below| self.plan.steps[below].kind != StepKind::NoOp)
    }

    /// Settles a step that lets its consumers go ahead. `entry` describes its outputs, unless it is a no-op.
    pub fn pass(&mut self, step: usize, entry: Option<&RecordEntry>, run: Option<RunId>) {
        let (below, expected) = (self.dependency_summary(step), self.plan.expected(step));
        let dependencies_hash = match entry {
            None if below.dependencies_hash == expected.dependencies_hash => expected.outputs,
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
        let node = &mut self.steps[step];
        node.seen_outputs = entry.map(|entry| entry.outputs).unwrap_or_default();
        node.summary = DependencySummary {
            dependencies_hash,
            finished_ns: below.finished_ns.max(finished_ns),
            run_number: below.run_number.max(run.map_or(0, |run| run.0)),
            is_provisional: below.is_provisional || entry.is_some_and(|it| it.record.state == RecordState::Provisional),
        };
        self.set_state(step, StepState::Finished);
        for &consumer in self.plan.clone().consumers(step) {
            match self.state(consumer) {
                StepState::Waiting { dependency_count: 1 } => self.set_state(consumer, StepState::Ready),
                StepState::Waiting { dependency_count } => {
                    self.set_state(
                        consumer,
                        StepState::Waiting {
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
            if self.state(step) != StepState::Finished {
                self.set_state(step, StepState::Finished);
                self.report(step, status, actions);
                pending.extend(self.plan.consumers(step).iter().map(|&consumer| (consumer, inherited)));
            }
        }
    }

    /// Gives up what is left above a step that had passed, when another build's run of it has failed.
    pub fn block_consumers(&mut self, step: usize, actions: &mut VecDeque<Action>) {
        self.has_failed = true;
        for consumer in self.plan.clone().transitive_consumers(step) {
            if self.state(consumer) != StepState::Finished {
                self.set_state(consumer, StepState::Finished);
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
fn remaining_paths(plan: &Plan, records: &RecordTable) -> Vec<Duration> {
    let known: Vec<_> = plan
        .steps
        .iter()
        .filter_map(|step| records.duration(step.key))
        .collect();
    let average = known
        .iter()
        .sum::<Duration>()
        .checked_div(known.len() as u32)
        .unwrap_or(Duration::from_secs(1));
    let mut paths = vec![Duration::ZERO; plan.steps.len()];
    for (index, step) in plan.steps.iter().enumerate().rev() {
        let own = if step.kind == StepKind::Script {
            records.duration(step.key).unwrap_or(average)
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
