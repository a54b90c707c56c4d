//! A command line with the folder, variables, umask and limits of the process that gave it.

use std::path::PathBuf;
use std::rc::Rc;

use crate::base::{Environment, Umask};
use crate::platform::script_limits::ScriptLimits;
use crate::protocol::{FifoVariables, InvocationKind};

#[derive(Clone)]
pub struct Invocation {
    pub kind: InvocationKind,
    pub argv: Vec<String>,
    /// A real path.
    pub cwd: PathBuf,
    /// As the client has it, before any `.env` file.
    pub environment: Rc<Environment>,
    pub fifo_variables: FifoVariables,
    pub umask: Umask,
    pub limits: ScriptLimits,
    pub is_dry_run: bool,
    pub resets_state: bool,
    pub is_later_watch_pass: bool,
}
