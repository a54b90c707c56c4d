//! The Node.js process that runs pnpm-sync. It takes a second to start, so it stays for one project after another.

use std::path::{Path, PathBuf};
use std::task::{Poll, ready};

use super::job::{json_line, parse_reply};
use super::table::{HelperId, Helpers};
use crate::base::{Result, Umask, error};
use crate::workspace::Script;

pub struct PnpmSyncHelper {
    helper: HelperId,
    script: Script,
    umask: Umask,
}

impl PnpmSyncHelper {
    pub fn start(script: Script, umask: Umask, helpers: &mut Helpers) -> Self {
        Self {
            helper: helpers.start_script(&script, umask),
            script,
            umask,
        }
    }

    /// Whether it is alive, and was started like this.
    pub fn can_serve(&self, script: &Script, umask: Umask, helpers: &Helpers) -> bool {
        self.script == *script && self.umask == umask && !helpers.has_exited(self.helper)
    }

    pub fn send(&self, sync_file: &Path, helpers: &mut Helpers) -> Result<()> {
        helpers.send(self.helper, json_line(&sync_file)?);
        Ok(())
    }

    /// Gives the folders in the project's copies. After an error it must be cancelled.
    pub fn poll_reply(&self, helpers: &mut Helpers) -> Poll<Result<Vec<PathBuf>>> {
        while let Some(line) = helpers.take_line(self.helper) {
            // What `NODE_OPTIONS` loads first may print too.
            if line.starts_with(b"{\"Ok\":") || line.starts_with(b"{\"Err\":") {
                return Poll::Ready(parse_reply(&line));
            }
        }
        ready!(helpers.poll_output(self.helper))?;
        Poll::Ready(Err(error!("Node.js ended early")))
    }

    pub fn cancel(self, helpers: &mut Helpers) {
        helpers.cancel(self.helper);
    }
}
