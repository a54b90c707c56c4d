//! Gives a script the resource limits and the niceness of its client, where those are not the daemon's.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};

/// The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScriptLimits {
    pub(super) limits: Vec<ResourceLimit>,
    pub(super) niceness: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ResourceLimit {
    pub resource: Resource,
    pub soft: u64,
    pub hard: u64,
}

impl ScriptLimits {
    pub fn apply_to(self, command: &mut Command) {
        // A hook takes std off its quick `posix_spawn` path.
        if self == Self::default() {
            return;
        }
        let apply = move || {
            for limit in &self.limits {
                setrlimit(limit.resource, limit.soft, limit.hard)?;
            }
            if let Some(niceness) = self.niceness {
                // SAFETY: The call takes three integers and touches no memory.
                Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) })?;
            }
            Ok(())
        };
        // SAFETY: It makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(apply) };
    }
}
