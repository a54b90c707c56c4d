//! The progress of one build: the state of each step, and the order in which queued steps start.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use super::events::{Action, BuildId, DirtyReason, ObservationCheck, RequestId, RunId, StepId, StepStatus};
use super::plan::{BuildOptions, Fingerprint, OperationKey, Plan, ReuseStrategy, StepKind};
use super::records::{Coverage, RecordEntry, RecordState, RecordTable};

/// A step must lead by more than a check of files usually takes, to be worth a slot that stays empty meanwhile.
const URGENCY_MARGIN: Duration = Duration::from_millis(50);

/// A build between its plan and its `BuildFinished`. Its methods name steps by their index in the plan.
pub(super) struct ActiveBuild {
    pub id: BuildId,
    pub request: RequestId,
    pub plan: Rc<Plan>,
    pub options: BuildOptions,
    pub stage: BuildStage,
    /// Counts up with each plan, so a build with a higher one has read its inputs no earlier.
    pub sequence: u64,
    /// The number of the last run that started before this build was planned.
    pub run_count_at_plan: u64,
    /// For a later pass of a watch, the number of the last run before the first pass.
    pub last_run_before_watch: Option<u64>,
    /// Whether another build has wanted an operation that has passed in this one. Until then no dependency can have
    /// been rebuilt, which saves a walk of the graph for each start.
    pub may_have_dependency_rebuilt: bool,
    /// The last run that it was given a slot for, so that equal builds take turns.
    pub last_started_run: Option<RunId>,
    steps: Vec<StepProgress>,
    // These three lists may keep steps that have moved on, so their readers check the state.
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
    /// Its dependencies have passed, and it is about to be examined.
    Ready,
    /// It waits for the answer to a `CheckDisk`, a `CheckObservation` or a `SyncCopies`.
    Checking,
    /// It must run, and waits for a slot.
    Queued(DirtyReason),
    /// It will be examined afresh once the conflict has gone.
    Deferred(Conflict),
    Attached(RunId),
    Finished,
}

/// What a deferred step waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conflict {
    Run(RunId),
    Check(OperationKey),
    /// A newer build is about to replace outputs that this step reads or writes.
    NewerStep(StepId),
    /// An older build still relies on this step of its own, which it runs with other settings.
    OlderStep(StepId),
}

/// What a step that has passed leaves to its consumers.
#[derive(Clone, Copy)]
pub(super) enum StepOutputs<'a> {
    /// It is a no-op.
    Nothing,
    /// A dry run would have made them.
    Predicted,
    /// They were there already.
    Existing(&'a RecordEntry),
    MadeBy(RunId, &'a RecordEntry),
}

#[derive(Clone, Copy)]
struct StepProgress {
    state: StepState,
    /// One for the step until it has finished, and one for each consumer that has a count itself.
    use_count: usize,
    /// Whether a newer plan has seen other files for it, or for one of its dependencies.
    is_outdated: bool,
    /// The record's fingerprint of the outputs when the step passed.
    seen_made_from: Fingerprint,
    /// Covers the step and all its dependencies, once it has passed.
    summary: DependencySummary,
    /// Kept for a step that is examined again, or two builds could take turns at checking for ever.
    checked_observation: Option<CheckedObservation>,
    are_copies_synced: bool,
}

#[derive(Clone, Copy)]
struct CheckedObservation {
    result: ObservationCheck,
    /// Of the record that was checked.
    run_number: u64,
    finished_ns: i64,
}

/// What a consumer needs to know of a set of steps that have passed, and of all their dependencies.
#[derive(Clone, Copy, Default)]
pub(super) struct DependencySummary {
    /// Stands for what their outputs were made from.
    pub made_from: Fingerprint,
    /// When the last of them was built.
    pub finished_ns: i64,
    /// The last of their runs that this build took part in, or 0.
    pub run_number: u64,
    /// Whether any of their records is provisional.
    pub is_provisional: bool,
    /// Stands for what they pass on that a consumer's observation does not show: their inherited inputs, and the last
    /// run of each that may have written more than we know.
    unobserved: Fingerprint,
}

impl DependencySummary {
    /// Whether a dry run has predicted a run of one of them.
    pub fn has_predicted_run(&self) -> bool {
        self.run_number == u64::MAX
    }
}

impl ActiveBuild {
    /// The scheduler sets `sequence` and `run_count_at_plan` when it adds the build.
    pub fn new(id: BuildId, request: RequestId, plan: Rc<Plan>, options: BuildOptions) -> Self {
        let mut steps = Vec::with_capacity(plan.steps.len());
        let mut ready = VecDeque::new();
        for (index, step) in plan.steps.iter().enumerate() {
            let dependency_count = step.dependencies.len();
            let state = if dependency_count == 0 {
                ready.push_back(index);
                StepState::Ready
            } else {
                StepState::Waiting { dependency_count }
            };
            steps.push(StepProgress {
                state,
                use_count: 1 + plan.consumers(index).len(),
                is_outdated: false,
                seen_made_from: Fingerprint::default(),
                summary: DependencySummary::default(),
                checked_observation: None,
                are_copies_synced: false,
            });
        }

        Self {
            id,
            request,
            options,
            stage: BuildStage::Foreground,
            sequence: 0,
            run_count_at_plan: 0,
            last_run_before_watch: None,
            may_have_dependency_rebuilt: false,
            last_started_run: None,
            steps,
            ready,
            queue: BinaryHeap::new(),
            deferred: Vec::new(),
            remaining_paths: Vec::new(),
            unfinished_count: plan.steps.len(),
            unfinished_target_count: plan.steps.iter().filter(|step| step.is_target).count(),
            has_failed: false,
            plan,
        }
    }

    pub fn step_id(&self, index: usize) -> StepId {
        StepId { build: self.id, index }
    }

    pub fn state(&self, index: usize) -> StepState {
        self.steps[index].state
    }

    /// `None` if the plan does not have the operation.
    pub fn state_of(&self, key: OperationKey) -> Option<StepState> {
        self.plan.step_of(key).map(|index| self.state(index))
    }

    pub fn set_state(&mut self, index: usize, next: StepState) {
        assert_ne!(
            self.state(index),
            StepState::Finished,
            "step {index} cannot become {next:?}"
        );
        self.steps[index].state = next;

        match next {
            StepState::Ready => self.ready.push_back(index),
            StepState::Queued(_) => self.queue.push((self.remaining_paths[index], Reverse(index))),
            StepState::Deferred(_) => self.deferred.push(index),
            StepState::Finished => self.count_as_finished(index),
            StepState::Waiting { .. } | StepState::Checking | StepState::Attached(_) => {}
        }
    }

    fn count_as_finished(&mut self, index: usize) {
        self.unfinished_count -= 1;
        if self.plan.steps[index].is_target {
            self.unfinished_target_count -= 1;
        }

        let mut released = vec![index];
        while let Some(index) = released.pop() {
            self.steps[index].use_count -= 1;
            if self.steps[index].use_count == 0 {
                released.extend(&self.plan.steps[index].dependencies);
            }
        }
    }

    pub fn take_ready(&mut self) -> Option<usize> {
        loop {
            let index = self.ready.pop_front()?;
            if self.state(index) == StepState::Ready {
                return Some(index);
            }
        }
    }

    pub fn enqueue(&mut self, index: usize, reason: DirtyReason, records: &RecordTable) {
        if self.remaining_paths.is_empty() {
            self.remaining_paths = remaining_paths(&self.plan, records);
        }
        self.set_state(index, StepState::Queued(reason));
    }

    /// The queued step with the longest remaining path.
    pub fn first_queued(&mut self) -> Option<(usize, DirtyReason)> {
        loop {
            let &(_, Reverse(index)) = self.queue.peek()?;
            if let StepState::Queued(reason) = self.state(index) {
                return Some((index, reason));
            }
            self.queue.pop();
        }
    }

    /// Whether the step has a clearly longer way to go than `queued`.
    pub fn is_more_urgent(&self, index: usize, queued: usize) -> bool {
        self.remaining_paths[index] > self.remaining_paths[queued] + URGENCY_MARGIN
    }

    /// The consumers that wait for this step alone.
    pub fn next_consumers(&self, index: usize) -> impl Iterator<Item = usize> {
        let consumers = self.plan.consumers(index).iter().copied();
        consumers.filter(|&consumer| self.state(consumer) == StepState::Waiting { dependency_count: 1 })
    }

    pub fn deferred(&self) -> impl Iterator<Item = (usize, Conflict)> {
        self.deferred.iter().filter_map(|&index| match self.state(index) {
            StepState::Deferred(conflict) => Some((index, conflict)),
            _ => None,
        })
    }

    /// Makes a queued, deferred or attached step ready.
    pub fn examine_again(&mut self, index: usize) {
        self.deferred.retain(|&deferred| deferred != index);
        self.set_state(index, StepState::Ready);
    }

    pub fn unfinished_steps(&self) -> impl Iterator<Item = usize> {
        (0..self.steps.len()).filter(|&index| self.state(index) != StepState::Finished)
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished_count == 0
    }

    pub fn can_fail_early(&self) -> bool {
        let is_result_known = self.has_failed && self.unfinished_target_count == 0;
        self.stage == BuildStage::Foreground && self.options.fails_early && is_result_known && !self.is_finished()
    }

    /// Whether the outputs of the step are still to be made or read.
    pub fn still_needs(&self, index: usize) -> bool {
        self.stage != BuildStage::Cancelled && self.steps[index].use_count > 0
    }

    /// Marks the steps for which the newer plan has seen other files, and their consumers.
    pub fn note_edits(&mut self, newer: &Plan) {
        for (index, step) in self.plan.steps.iter().enumerate() {
            if newer.has_edited(step) || step.dependencies.iter().any(|&dependency| self.is_outdated(dependency)) {
                self.steps[index].is_outdated = true;
            }
        }
    }

    pub fn is_outdated(&self, index: usize) -> bool {
        self.steps[index].is_outdated
    }

    /// Whether another build has replaced the outputs of one of the step's dependencies since it passed here.
    pub fn is_dependency_rebuilt(&self, index: usize, records: &RecordTable) -> bool {
        if !self.may_have_dependency_rebuilt {
            return false;
        }
        self.plan.transitive_dependencies(index).any(|dependency| {
            let step = &self.plan.steps[dependency];
            step.kind != StepKind::NoOp && records.get(step.key).made_from != self.steps[dependency].seen_made_from
        })
    }

    /// Covers a step that has passed, and its dependencies.
    pub fn summary_with_self(&self, index: usize) -> &DependencySummary {
        &self.steps[index].summary
    }

    /// Covers the dependencies of the step, which have all passed.
    pub fn dependency_summary(&self, index: usize) -> DependencySummary {
        let mut all = DependencySummary::default();
        for &dependency in &self.plan.steps[index].dependencies {
            let one = self.summary_with_self(dependency);
            all.made_from += one.made_from;
            all.finished_ns = all.finished_ns.max(one.finished_ns);
            all.run_number = all.run_number.max(one.run_number);
            all.is_provisional |= one.is_provisional;
            all.unobserved += one.unobserved;
        }
        all
    }

    /// As in [`super::records::ObservationRecord`], for a step whose dependencies have all passed.
    pub fn unobserved_inputs(&self, index: usize) -> Fingerprint {
        let declared = self.plan.steps[index].declared_inputs;
        declared.combine(self.dependency_summary(index).unobserved)
    }

    pub fn note_observation_check(&mut self, index: usize, known: &RecordEntry, result: ObservationCheck) {
        self.steps[index].checked_observation = Some(CheckedObservation {
            result,
            run_number: known.run_number,
            finished_ns: known.record.finished_ns,
        });
    }

    /// What this build has found out about the observation of `known`.
    pub fn observation_check(&self, index: usize, known: &RecordEntry) -> Option<ObservationCheck> {
        let checked = self.steps[index].checked_observation?;
        if checked.run_number == known.run_number && checked.finished_ns == known.record.finished_ns {
            Some(checked.result)
        } else {
            None
        }
    }

    /// Whether the step must not be skipped before an [`Action::SyncCopies`].
    pub fn must_sync_copies(&self, index: usize) -> bool {
        self.options.uses_pnpm_sync
            && !self.options.is_dry_run
            && self.plan.steps[index].kind == StepKind::Script
            && !self.steps[index].are_copies_synced
    }

    pub fn note_copies_synced(&mut self, index: usize) {
        self.steps[index].are_copies_synced = true;
    }

    pub fn is_later_watch_pass(&self) -> bool {
        self.last_run_before_watch.is_some()
    }

    /// Whether this is a later pass of a watch, and the operation has run since the first began.
    pub fn has_run_during_watch(&self, known: &RecordEntry) -> bool {
        self.last_run_before_watch
            .is_some_and(|number| known.run_number > number)
    }

    /// Finishes a step with a status that lets its consumers go ahead.
    pub fn pass(&mut self, index: usize, status: StepStatus, outputs: StepOutputs, actions: &mut Vec<Action>) {
        self.steps[index].summary = self.summarize(index, outputs);
        if let StepOutputs::Existing(known) | StepOutputs::MadeBy(_, known) = outputs {
            self.steps[index].seen_made_from = known.made_from;
        }
        self.finish(index, status, actions);

        let plan = self.plan.clone();
        for &consumer in plan.consumers(index) {
            let StepState::Waiting { dependency_count } = self.state(consumer) else {
                continue;
            };
            match dependency_count - 1 {
                0 => self.set_state(consumer, StepState::Ready),
                dependency_count => self.set_state(consumer, StepState::Waiting { dependency_count }),
            }
        }
    }

    fn summarize(&self, index: usize, outputs: StepOutputs) -> DependencySummary {
        let mut summary = self.dependency_summary(index);
        summary.made_from = self.made_from(index, outputs, summary.made_from);
        summary.unobserved = self.plan.unobserved_with_self(index, summary.unobserved);

        if let StepOutputs::Existing(known) | StepOutputs::MadeBy(_, known) = outputs {
            summary.finished_ns = summary.finished_ns.max(known.record.finished_ns);
            summary.is_provisional |= known.record.state == RecordState::Provisional;
            if known.record.coverage() == Coverage::Incomplete {
                let mut last_run = known.made_from;
                // With the build cache, all runs on the same inputs count as equal, on any machine.
                if self.plan.steps[index].reuse != ReuseStrategy::Cache {
                    last_run = last_run.combine(Fingerprint(known.record.finished_ns as u128));
                }
                summary.unobserved = summary.unobserved.combine(last_run);
            }
        }
        match outputs {
            StepOutputs::MadeBy(run, _) => summary.run_number = summary.run_number.max(run.0),
            // A predicted run is later than any record or skip file.
            StepOutputs::Predicted => {
                summary.run_number = u64::MAX;
                summary.finished_ns = i64::MAX;
            }
            StepOutputs::Nothing | StepOutputs::Existing(_) => {}
        }
        summary
    }

    /// Stands for the step's outputs together with those of its dependencies, which `dependencies_hash` stands for.
    fn made_from(&self, index: usize, outputs: StepOutputs, dependencies_hash: Fingerprint) -> Fingerprint {
        match outputs {
            StepOutputs::Nothing | StepOutputs::Predicted => {
                let expected = self.plan.expected(index);
                if dependencies_hash == expected.dependencies_hash {
                    // The same as below, without hashing again.
                    expected.made_from
                } else {
                    self.plan.steps[index].inputs.combine(dependencies_hash)
                }
            }
            StepOutputs::Existing(known) | StepOutputs::MadeBy(_, known) => {
                if dependencies_hash == known.record.dependencies_hash {
                    known.made_from
                } else {
                    // Its outputs were made from other dependencies than those that its consumers will see.
                    known.made_from.combine(dependencies_hash)
                }
            }
        }
    }

    /// Finishes a step that failed or was aborted, and with it all its consumers.
    pub fn fail(&mut self, index: usize, status: StepStatus, actions: &mut Vec<Action>) {
        let mut consumer_status = status;
        if status == StepStatus::Failure {
            self.has_failed = true;
            consumer_status = StepStatus::Blocked { by: index };
        }

        let mut pending = VecDeque::from([(index, status)]);
        while let Some((index, status)) = pending.pop_front() {
            if self.state(index) == StepState::Finished {
                continue;
            }
            self.finish(index, status, actions);
            for &consumer in self.plan.consumers(index) {
                pending.push_back((consumer, consumer_status));
            }
        }
    }

    /// Gives up the unfinished consumers of a step that had passed, when another build's run of it has failed.
    pub fn block_consumers(&mut self, index: usize, actions: &mut Vec<Action>) {
        self.has_failed = true;
        let plan = self.plan.clone();
        for consumer in plan.transitive_consumers(index) {
            if self.state(consumer) != StepState::Finished {
                self.finish(consumer, StepStatus::Blocked { by: index }, actions);
            }
        }
    }

    fn finish(&mut self, index: usize, status: StepStatus, actions: &mut Vec<Action>) {
        self.set_state(index, StepState::Finished);
        if self.plan.steps[index].kind != StepKind::Unselected {
            let step = self.step_id(index);
            actions.push(Action::OperationFinished { step, status });
        }
    }
}

/// How long it takes from the start of each step to the end of its last consumer, by recorded durations.
fn remaining_paths(plan: &Plan, records: &RecordTable) -> Vec<Duration> {
    // An operation that has never run counts as an average one.
    let known: Vec<Duration> = plan
        .steps
        .iter()
        .filter_map(|step| records.duration(step.key))
        .collect();
    let total: Duration = known.iter().sum();
    let average = total.checked_div(known.len() as u32).unwrap_or(Duration::from_secs(1));

    let mut paths = vec![Duration::ZERO; plan.steps.len()];
    for (index, step) in plan.steps.iter().enumerate().rev() {
        let own = match step.kind {
            StepKind::Script => records.duration(step.key).unwrap_or(average),
            StepKind::NoOp | StepKind::Unselected => Duration::ZERO,
        };
        let longest_consumer = plan.consumers(index).iter().map(|&consumer| paths[consumer]).max();
        paths[index] = own + longest_consumer.unwrap_or_default();
    }
    paths
}
