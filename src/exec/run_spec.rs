//! What the engine has asked a run to do.

use std::rc::Rc;

use crate::engine::{RequestId, RunOptions, StepId};
use crate::plan::BuildContext;

pub struct RunSpec {
    /// Of the build that has started the run. Others may join it.
    pub context: Rc<BuildContext>,
    pub request: RequestId,
    pub step: StepId,
    pub options: RunOptions,
    /// Whether to trace the files that its script uses.
    pub is_observed: bool,
}
