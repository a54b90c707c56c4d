//! Puts a workspace's checkout on another file system, which is mounted in namespaces of its own.

use std::path::PathBuf;
use std::process::Command;

use super::process::{Launch, Process};
use super::workspace::{CLIENT, Workspace};

/// Dropping it stops its daemon and unmounts it.
pub struct Mount<'a> {
    workspace: &'a Workspace,
    /// It keeps the namespaces until its stdin ends.
    holder: Process,
}

impl<'a> Mount<'a> {
    /// `script` runs beside the checkout `repo`, and makes that appear in the empty folder `mounted`.
    #[track_caller]
    pub fn new(workspace: &'a Workspace, script: &str) -> Self {
        let script = format!("mkdir mounted && {script} && echo ready && cat && umount --lazy mounted");
        let mut unshare = workspace.command("unshare");
        unshare
            .current_dir(workspace.base())
            .args(["--map-root-user", "--mount", "sh", "-c", &script]);
        let mut holder = unshare.start_with_input();
        holder.wait_for_stdout("ready");
        Self { workspace, holder }
    }

    /// How the test reaches a file of the mounted checkout.
    pub fn path(&self, path: &str) -> PathBuf {
        format!(
            "/proc/{}/root{}/mounted/{path}",
            self.holder.pid(),
            self.workspace.base().display()
        )
        .into()
    }

    pub fn client(&self, arguments: &str) -> Command {
        let mut command = self.workspace.command("nsenter");
        command
            .arg(format!("--target={}", self.holder.pid()))
            .args(["--user", "--mount", "--preserve-credentials"]);
        command
            .args([CLIENT, "-C"])
            .arg(self.workspace.base().join("mounted"))
            .args(arguments.split_whitespace());
        command
    }
}

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        self.client("daemon stop").run();
        drop(self.holder.take_stdin());
        self.holder.wait_for_exit();
    }
}
