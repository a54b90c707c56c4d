//! What one build has learned so far of each of its operations.

use std::collections::HashMap;
use std::rc::Rc;

use crate::exec::RunDetails;
use crate::plan::BuildContext;
use crate::protocol::{OperationStatus, UnaffectedTotal};
use crate::workspace::Operation;

/// Each operation is known by the index of its step.
pub struct ReportedOperations {
    pub context: Rc<BuildContext>,
    pub statuses: Vec<OperationStatus>,
    pub run_details: HashMap<usize, RunDetails>,
    /// When each run began for this build. For a timeline or telemetry, also when a step was found to need none.
    pub started_us: HashMap<usize, u64>,
    /// Why each run was needed.
    pub causes: HashMap<usize, String>,
    /// When the request came, or the pass of a watch fell due.
    pub arrived_us: u64,
    /// How many steps were skipped for a result that is newer than that.
    pub built_meanwhile_count: usize,
    /// The steps that Rush would have run and we did not, with how long each took when it last ran.
    pub unaffected_ms: HashMap<usize, u32>,
}

impl ReportedOperations {
    pub fn new(context: Rc<BuildContext>, arrived_us: u64) -> Self {
        Self {
            statuses: vec![OperationStatus::Waiting; context.plan().steps.len()],
            run_details: HashMap::new(),
            started_us: HashMap::new(),
            causes: HashMap::new(),
            arrived_us,
            built_meanwhile_count: 0,
            unaffected_ms: HashMap::new(),
            context,
        }
    }

    pub fn name(&self, step: usize) -> &Rc<str> {
        self.context.graph().name(step)
    }

    pub fn operation(&self, step: usize) -> &Operation {
        self.context.graph().operation(step)
    }

    /// In the order of their names.
    pub fn visible(&self) -> &[usize] {
        &self.context.graph().visible
    }

    pub fn visible_with(&self, status: OperationStatus) -> impl Iterator<Item = usize> {
        let steps = self.visible().iter().copied();
        steps.filter(move |&step| self.statuses[step] == status)
    }

    /// `None` if no operation is unaffected.
    pub fn unaffected_total(&self) -> Option<UnaffectedTotal> {
        if self.unaffected_ms.is_empty() {
            return None;
        }
        Some(UnaffectedTotal {
            count: self.unaffected_ms.len(),
            saved_ms: self.unaffected_ms.values().copied().map(u64::from).sum(),
        })
    }

    pub fn has(&self, status: OperationStatus) -> bool {
        self.visible_with(status).next().is_some()
    }
}
