//! What the engine has asked a run to do.

use std::rc::Rc;

use crate::engine::StepId;
use crate::plan::BuildContext;

pub struct RunSpec {
    /// Of the build that has started the run. Others may join it.
    pub context: Rc<BuildContext>,
    pub step: StepId,
    pub may_restore: bool,
    /// Whether to execute the operation's `:incremental` script.
    pub uses_incremental_script: bool,
    /// Whether to trace the files that its script uses.
    pub is_observed: bool,
    /// Whether to move the state of its last observation aside first.
    pub resets_state: bool,
}
