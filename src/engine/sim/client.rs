//! One simulated client, with all that it has been told so far. Each pass of a watch starts afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::command::SimCommand;
use super::disk::{Disk, SimCacheKey, SimInputs, SourceVersion};
use crate::engine::*;

pub struct SimClient {
    pub command: SimCommand,
    pub stage: ClientStage,
    pub submitted_ms: u64,
    /// Counts up with each submission, of which a watch makes many.
    pub submission_number: usize,
    pub pass_count: usize,
    pub answered_ms: Option<u64>,
    pub is_cancelled: bool,
    pub has_failed_early: bool,
    /// Whether it was told that its watch takes the build for the writer of an input, and makes no pass for that.
    pub has_stopped_rebuild_loop: bool,
    pub plan: Option<Rc<Plan>>,
    /// The graph and the sources as its plan saw them.
    pub graph_version: u32,
    pub selected_operations: BTreeSet<usize>,
    pub sources: Vec<SourceVersion>,
    /// Each project that was edited since, with its new sources.
    pub edits: Vec<(usize, SourceVersion)>,
    /// The shared file when it was planned, and after each edit since.
    pub shared_versions: Vec<SourceVersion>,
    // These three are by operation.
    pub attached: BTreeMap<usize, (RunId, DirtyReason)>,
    pub predicted: BTreeMap<usize, DirtyReason>,
    pub finished: BTreeMap<usize, StepStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientStage {
    Waiting,
    Admitted,
    Planned,
    BuildFinished,
    Finished,
    Replied,
    /// A watch between two passes.
    WatchIdle,
    Rejected(DropReason),
    /// The daemon died under it.
    Lost,
}

impl SimClient {
    /// A watch does so with what its next pass would repeat. That it makes that pass is checked when all has come to rest.
    pub fn may_drop_work(&self) -> bool {
        self.is_cancelled || self.command.watches
    }

    pub fn has_dropped_work(&self) -> bool {
        self.finished.values().any(|&status| status == StepStatus::Aborted)
    }

    pub fn new(command: SimCommand, submitted_ms: u64, submission_number: usize) -> Self {
        Self {
            command,
            stage: ClientStage::Waiting,
            submitted_ms,
            submission_number,
            pass_count: 1,
            answered_ms: None,
            is_cancelled: false,
            has_failed_early: false,
            has_stopped_rebuild_loop: false,
            plan: None,
            graph_version: 0,
            selected_operations: BTreeSet::new(),
            sources: Vec::new(),
            edits: Vec::new(),
            shared_versions: Vec::new(),
            attached: BTreeMap::new(),
            predicted: BTreeMap::new(),
            finished: BTreeMap::new(),
        }
    }

    pub fn step(&self, index: usize) -> &Step {
        let plan = self
            .plan
            .as_ref()
            .expect("an action names a step of a request with no plan");
        &plan.steps[index]
    }

    pub fn has_planned(&self, operation: usize) -> bool {
        self.plan
            .as_ref()
            .is_some_and(|plan| plan.step_of(OperationKey(operation)).is_some())
    }

    /// The steps whose result it has yet to hear.
    pub fn unfinished_steps(&self) -> impl Iterator<Item = &Step> {
        let steps = self.plan.iter().flat_map(|plan| &plan.steps);
        steps.filter(|step| step.kind != StepKind::Unselected && !self.finished.contains_key(&step.key.0))
    }

    /// The operation's inputs as the client's plan saw them.
    pub fn planned_inputs(&self, disk: &Disk, operation: usize) -> SimInputs {
        disk.inputs(operation, &self.sources, self.command.parameter)
    }

    pub fn cache_key(&self, disk: &Disk, operation: usize) -> SimCacheKey {
        disk.cache_key(operation, &self.sources, self.command.parameter)
    }

    pub fn has_timed_out(&self, now_ms: u64) -> bool {
        let timeout_ms = self.command.wait_timeout_ms;
        timeout_ms.is_some_and(|timeout_ms| self.submitted_ms + timeout_ms <= now_ms)
    }
}
