//! Checks that this daemon would run a client's command as the client itself would: same program, same rights, and limits
//! that the daemon can give to a script.

use std::io;
use std::path::{Path, PathBuf};

use nodejs_semver::Version;

use super::options::DaemonMode;
use crate::base::{FileStamp, Umask};
use crate::platform::process_attributes::ProcessAttributes;
use crate::platform::process_table::Process;
use crate::platform::script_limits::ScriptLimits;
use crate::platform::this_process;
use crate::protocol::{ClientDetails, Executable};

pub struct ClientCheck {
    executable: Executable,
    /// Where our executable was when we started.
    installed_at: PathBuf,
    attributes: ProcessAttributes,
    /// A supervisor has chosen our executable and our limits.
    is_supervised: bool,
    /// Whether the last client was turned away for what it has.
    has_just_refused: bool,
}

/// What a client's scripts get from it, and not from the daemon.
pub struct Inherited {
    pub umask: Umask,
    pub limits: ScriptLimits,
}

pub struct ClientMismatch {
    pub reason: String,
    /// Whether this daemon should exit for one of the client's. Two clients that take turns are never both told so.
    pub should_yield: bool,
}

impl ClientCheck {
    pub fn of_this_process(mode: DaemonMode) -> io::Result<Self> {
        Ok(Self {
            executable: Executable::of_this_process(),
            installed_at: std::env::current_exe()?,
            attributes: ProcessAttributes::of(std::process::id())?,
            is_supervised: mode == DaemonMode::Foreground,
            has_just_refused: false,
        })
    }

    pub fn check(&mut self, pid: u32, details: Option<&ClientDetails>) -> Result<Inherited, ClientMismatch> {
        let executable = details.and_then(|details| details.executable.as_ref());
        if let Some(executable) = executable {
            self.check_executable(executable)?;
        }

        let mut attributes = ProcessAttributes::of(pid).map_err(|cause| ClientMismatch {
            reason: match pid {
                0 => "this process is in another PID namespace than the daemon".to_owned(),
                _ => format!("the daemon cannot look at this process: {cause}"),
            },
            should_yield: false,
        })?;
        // Our only children that trace are the observers of our scripts.
        if let Some(tracer) = attributes.tracer.and_then(Process::with_pid)
            && tracer.parent == std::process::id()
        {
            attributes.discount_observation(&self.attributes);
        }
        let runs_native_rush = details.is_some_and(|details| details.runs_native_rush);
        if !runs_native_rush && let Some(difference) = attributes.difference_from(&self.attributes) {
            // Where neither is freer, the daemon goes to whoever comes twice in a row.
            let has_priority = difference.is_less_restricted.unwrap_or(self.has_just_refused);
            self.has_just_refused = true;
            return Err(ClientMismatch {
                reason: format!("this process has another {} than the daemon", difference.name),
                should_yield: has_priority && executable.is_some() && !self.is_supervised,
            });
        }
        self.has_just_refused = false;
        Ok(Inherited {
            umask: attributes.umask,
            limits: attributes.limits_unlike(&self.attributes),
        })
    }

    fn check_executable(&self, client: &Executable) -> Result<(), ClientMismatch> {
        let own = &self.executable;
        if own == client {
            return Ok(());
        }
        let inode = |path: &Path| FileStamp::at(path).map(|stamp| stamp.inode);
        let is_replaced = inode(&self.installed_at) != inode(this_process::executable());
        // The program `rushd` is another file than the client, so only its version can be compared.
        if self.is_supervised && !is_replaced && own.version == client.version {
            return Ok(());
        }
        let is_older = Version::parse(&own.version).ok() < Version::parse(&client.version).ok();
        Err(ClientMismatch {
            reason: format!(
                "the daemon is another build of rushd ({}); \"daemon restart\" replaces it",
                own.version
            ),
            should_yield: is_replaced || (is_older && !self.is_supervised),
        })
    }
}
