//! One tool's checkout of the TypeScript workload. After each build its outputs are checked.

use std::cell::Cell;

use tempfile::TempDir;

use super::reference::Reference;
use super::sources::{self, BASE, BaseVersion};
use crate::figures::Subject;
use crate::peer_configuration::{configure_nx, configure_rush, configure_tsc_build, configure_turborepo};
use crate::support::Workspace;
use crate::timing::{silent, time_success};
use crate::tool::Tool;
use crate::tool_driver::{ToolDriver, time_in};

pub struct Checkout<'a> {
    driver: ToolDriver,
    workspace: Workspace,
    version: Cell<BaseVersion>,
    reference: &'a Reference,
    /// Nx shares its cache between worktrees only if the home folder is outside `/tmp`.
    home: TempDir,
}

impl Subject for Checkout<'_> {
    fn tool(&self) -> Tool {
        self.driver.tool
    }
}

impl<'a> Checkout<'a> {
    pub fn new(driver: ToolDriver, reference: &'a Reference) -> Self {
        let workspace = sources::create(driver.tool.uses_rushs_cache());
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let git_configuration = workspace.read("../home/.gitconfig");
        workspace.remove("../home");
        workspace.link("../home", home.path());
        workspace.write("../home/.gitconfig", git_configuration);
        match driver.tool {
            Tool::TscBuild => configure_tsc_build(&workspace, &sources::graph()),
            Tool::Turborepo => configure_turborepo(&workspace, &sources::graph()),
            Tool::Nx => {
                assert!(
                    !home.path().starts_with("/tmp"),
                    "Nx needs a target folder outside /tmp"
                );
                configure_nx(&workspace, &sources::graph(), "tsc", driver.node_modules());
            }
            Tool::Rush { .. } => configure_rush(&workspace, &sources::graph(), home.path()),
            _ => {}
        }
        workspace.commit();
        driver.print_version(&workspace);
        Self {
            driver,
            workspace,
            version: Cell::default(),
            reference,
            home,
        }
    }

    /// `totals` is what the last line of rushd must say, if it observes.
    pub fn time_build(&self, totals: &str) -> f64 {
        self.time_build_in(&self.workspace, totals)
    }

    fn time_build_in(&self, workspace: &Workspace, totals: &str) -> f64 {
        let mut command = self.driver.build_command(workspace);
        // A worktree belongs to the same user.
        command.env("HOME", self.home.path());
        let (milliseconds, output) = time_in(workspace, &mut command);
        self.reference.check(workspace, self.version.get(), self.tool().name());
        if matches!(self.tool(), Tool::Rushd { .. }) {
            assert!(output.contains(&format!("): {totals}")), "expected {totals}:\n{output}");
        }
        milliseconds
    }

    /// The base project's script, with no build tool around it.
    pub fn time_script(&self) -> f64 {
        let mut shell = silent(self.workspace.command("sh"));
        time_success(
            shell
                .args(["-c", "node_modules/.bin/tsc"])
                .current_dir(self.workspace.path(BASE)),
        )
    }

    /// Removes all that a build has left, and any daemon.
    pub fn clean(&self) {
        self.driver.stop_daemon(&self.workspace);
        self.workspace
            .git("clean -qfdx -e last-link.flag -e shrinkwrap-deps.json -e node_modules");
        let _ = std::fs::remove_dir_all(self.workspace.path(".git/rushd-cache"));
    }

    pub fn edit_readme(&self) {
        let path = format!("{BASE}/README.md");
        self.workspace.write(&path, self.workspace.read(&path) + "More.\n");
    }

    /// Gives it a body that no cache has seen.
    pub fn edit_body(&self) {
        let mut version = self.version.get();
        version.body += 1;
        sources::write_base(&self.workspace, version);
        self.version.set(version);
    }

    /// Commits the edits so far, and adds an export on a new branch.
    pub fn start_branch(&self) {
        self.workspace.commit();
        self.workspace.git("checkout --quiet -b feature");
        self.toggle_new_export();
        sources::write_base(&self.workspace, self.version.get());
        self.workspace.commit();
    }

    pub fn switch_branch(&self) {
        self.workspace.git("checkout --quiet -");
        self.toggle_new_export();
    }

    fn toggle_new_export(&self) {
        let mut version = self.version.get();
        version.has_new_export = !version.has_new_export;
        self.version.set(version);
    }

    /// The first build in a new worktree of the same commit, after its install.
    pub fn time_new_worktree(&self, totals: &str) -> f64 {
        let worktree = self.workspace.add_worktree("HEAD");
        sources::install(&worktree);
        if self.tool() == Tool::Nx {
            worktree.link("node_modules", self.driver.node_modules());
        }
        let milliseconds = self.time_build_in(&worktree, totals);
        self.driver.stop_daemon(&worktree);
        milliseconds
    }
}

impl Drop for Checkout<'_> {
    fn drop(&mut self) {
        self.driver.stop_daemon(&self.workspace);
    }
}
