//! All that one client has been told so far.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::command::SimCommand;
use super::disk::SourceVersion;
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
    pub plan: Option<Rc<Plan>>,
    /// The sources as its plan saw them, and each edit since.
    pub sources: Vec<SourceVersion>,
    pub edits: Vec<(usize, SourceVersion)>,
    /// By operation.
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
    Rejected(RejectReason),
    /// The daemon died under it.
    Lost,
}

impl SimClient {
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
            plan: None,
            sources: Vec::new(),
            edits: Vec::new(),
            attached: BTreeMap::new(),
            predicted: BTreeMap::new(),
            finished: BTreeMap::new(),
        }
    }

    pub fn step(&self, step: usize) -> &Step {
        &self
            .plan
            .as_ref()
            .expect("an action names a step of a request with no plan")
            .steps[step]
    }
}
