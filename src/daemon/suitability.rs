//! Whether this daemon would run a client's command as the client itself would, and if not, which of them gives way.

use std::io;
use std::path::{Path, PathBuf};

use nodejs_semver::Version;

use crate::base::FileStamp;
use crate::base::Umask;
use crate::platform::process_attributes::ProcessAttributes;
use crate::platform::this_process;
use crate::protocol::{ClientDetails, Executable};

pub struct Suitability {
    executable: Executable,
    /// Where our executable was when we started.
    installed_at: PathBuf,
    inheritance: ProcessAttributes,
    /// A supervisor has chosen its executable and its limits.
    is_supervised: bool,
}

pub struct Mismatch {
    pub reason: String,
    /// Whether a daemon of the client's should replace this one. Two clients that take turns are never both told so.
    pub gives_way: bool,
}

impl Suitability {
    pub fn of_this_process(is_supervised: bool) -> io::Result<Self> {
        Ok(Self {
            executable: Executable::of_this_process(),
            installed_at: std::env::current_exe()?,
            inheritance: ProcessAttributes::of(std::process::id())?,
            is_supervised,
        })
    }

    /// Returns the client's umask, which is all that the daemon can take on for it.
    pub fn check(&self, pid: u32, details: Option<&ClientDetails>) -> Result<Umask, Mismatch> {
        let executable = details.and_then(|details| details.executable.as_ref());
        executable.map(|executable| self.check_build(executable)).transpose()?;
        let theirs = ProcessAttributes::of(pid).map_err(|cause| Mismatch {
            reason: match pid {
                0 => "this process is in another PID namespace than the daemon".to_owned(),
                _ => format!("the daemon cannot look at this process: {cause}"),
            },
            gives_way: false,
        })?;
        match theirs.difference_from(&self.inheritance) {
            Some(difference) if !details.is_some_and(|details| details.runs_native_rush) => Err(Mismatch {
                reason: format!("this process has another {} than the daemon", difference.name),
                gives_way: difference.is_less_restricted && executable.is_some() && !self.is_supervised,
            }),
            _ => Ok(theirs.umask),
        }
    }

    fn check_build(&self, client: &Executable) -> Result<(), Mismatch> {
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
        let [own_version, client_version] = [own, client].map(|it| Version::parse(&it.version).ok());
        Err(Mismatch {
            reason: format!(
                "the daemon is another build of rushd ({}); \"daemon restart\" replaces it",
                own.version
            ),
            gives_way: is_replaced || (own_version < client_version && !self.is_supervised),
        })
    }
}
