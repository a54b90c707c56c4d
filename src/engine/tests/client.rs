//! All that one client has been told so far.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::disk::Source;
use super::request::Command;
use crate::engine::*;

pub struct Client {
    pub command: Command,
    pub stage: Stage,
    pub submitted_ms: u64,
    /// Counts up with each submission, of which a watch makes many.
    pub place: usize,
    pub pass_count: usize,
    pub answered_ms: Option<u64>,
    pub is_cancelled: bool,
    pub has_failed_early: bool,
    pub plan: Option<Rc<Plan>>,
    /// The sources as its plan saw them, and each edit since.
    pub sources: Vec<Source>,
    pub edits: Vec<(usize, Source)>,
    /// By operation.
    pub attached: BTreeMap<usize, (RunId, DirtyReason)>,
    pub predicted: BTreeMap<usize, DirtyReason>,
    pub settled: BTreeMap<usize, StepStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Waiting,
    Admitted,
    Planned,
    Concluded,
    Finished,
    Replied,
    /// A watch between two passes.
    Resting,
    Refused(RejectReason),
    /// The daemon died under it.
    Lost,
}

impl Client {
    pub fn new(command: Command, submitted_ms: u64, place: usize) -> Self {
        Self {
            command,
            stage: Stage::Waiting,
            submitted_ms,
            place,
            pass_count: 1,
            answered_ms: None,
            is_cancelled: false,
            has_failed_early: false,
            plan: None,
            sources: Vec::new(),
            edits: Vec::new(),
            attached: BTreeMap::new(),
            predicted: BTreeMap::new(),
            settled: BTreeMap::new(),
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
