//! The kinds of step: changes while the daemon is idle, while a build runs or waits, and while a watch stands.

use super::World;
use super::changes::Visibility;
use super::files::DOTENV_FILES;
use crate::support::Launch;

/// Each with its weight. There are more than the daemon keeps graphs for. `verify` is the plugin's command.
const BUILDS: [(usize, &str); 9] = [
    (60, "build"),
    (18, "verify"),
    (5, "build --to b"),
    (4, "build --only c"),
    (4, "build --to tag:web"),
    (3, "build --from a --mode small"),
    (2, "build --only a --only subspace:other"),
    (2, "build --to a --to version-policy:stable"),
    (2, "build --to git:HEAD"),
];

impl World {
    pub fn step(&mut self) {
        if self.has_invalid_file() {
            self.change_while_idle();
            return;
        }
        match self.random.range(0..100) {
            0..6 => self.change_during_build(),
            6..10 => self.change_while_build_waits(),
            10..16 => self.change_during_watch(),
            _ => self.change_while_idle(),
        }
    }

    /// Mostly mends what is invalid, so that most steps have something to build.
    pub fn change_or_mend(&mut self) -> Visibility {
        if self.has_invalid_file() && self.random.chance(80) {
            self.mend()
        } else {
            self.change_configuration()
        }
    }

    /// For a request that has begun, and so has read the `.env` files for good.
    pub fn change_all_but_dotenv(&mut self) -> Visibility {
        let before = DOTENV_FILES.map(|path| self.content_of(path));
        let visibility = self.change_or_mend();
        for (path, content) in DOTENV_FILES.into_iter().zip(before) {
            if self.content_of(path) != content {
                self.set_content(path, content.as_deref());
            }
        }
        visibility
    }

    /// A fresh file is always read again, so most changes are left to grow old before the next request.
    pub fn mostly_wait_until_settled(&mut self) {
        if self.random.chance(85) {
            self.workspace.wait_until_settled();
        } else {
            self.trace.push("go on at once");
        }
    }

    fn pick_build(&mut self) -> &'static str {
        self.random.pick_weighted(&BUILDS, |&(weight, _)| weight).1
    }

    fn check_any_request(&mut self) {
        let build = self.pick_build();
        match self.random.range(0..100) {
            0..4 => self.check_script("greet"),
            4..6 => self.check_script("-C a rushx greet"),
            6..36 => self.check_dry_run(build),
            _ => self.check_build(build),
        }
    }

    fn change_while_idle(&mut self) {
        self.change_or_mend();
        self.mostly_wait_until_settled();
        self.check_any_request();
    }

    fn change_during_build(&mut self) {
        self.trace.push("start a build, and hold its scripts");
        self.make_new_source();
        let mut gate = self.workspace.gate("scripts");
        let build = self.client("build").start();
        gate.wait_for_arrival();

        self.change_configuration();
        self.mostly_wait_until_settled();
        if self.random.chance(70) {
            // It makes the daemon load the changes. Only the daemon knows what is running, so there is no comparison.
            self.trace.push("make a request beside the build");
            self.client("--dry-run build").run();
        }
        gate.release();
        build.finish().lacks(r#""type":"error""#);
        self.check_build("build");
    }

    fn change_while_build_waits(&mut self) {
        self.trace.push("start a build that waits for the lock");
        let lock = self.workspace.hold_lock();
        let mut build = self.client("build").start();
        build.wait_for_stdout(r#""type":"wait""#);

        self.change_all_but_dotenv();
        self.mostly_wait_until_settled();
        let expected = self.dry_run_without_daemon("build");
        self.take_script_log();
        lock.release();
        self.check_finished_build("build", &build.finish(), &expected);
    }
}
