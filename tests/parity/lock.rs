//! Tests that each tool respects the other's repository lock.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs};

use crate::support::{Launch, Workspace};

const REFUSAL: &str = "Another Rush command is already running in this repository.";

/// What decides how a lock file spells its owner's start time.
#[derive(Clone, Copy, Debug)]
enum Setting {
    Plain,
    OtherZone,
    WithoutPs,
}

impl Setting {
    fn apply(self, workspace: &Workspace, mut command: Command) -> Command {
        match self {
            Self::Plain => &mut command,
            Self::OtherZone => command.env("TZ", "JST-9"),
            Self::WithoutPs => command.env("PATH", path_without_ps(workspace)),
        };
        command
    }
}

fn path_without_ps(workspace: &Workspace) -> String {
    let links = workspace.base().join("without-ps");
    if fs::create_dir(&links).is_ok() {
        let path = env::var_os("PATH").unwrap();
        let programs = env::split_paths(&path).flat_map(fs::read_dir).flatten().flatten();
        for program in programs.filter(|program| program.file_name() != "ps") {
            // The first program of a name stays, as on the PATH.
            let _ = symlink(program.path(), links.join(program.file_name()));
        }
    }
    format!("{}/bin:{}", workspace.base().display(), links.display())
}

#[test]
#[ignore = "needs native Rush"]
fn native_rush_is_refused_while_we_build() {
    use Setting::*;
    let workspace = Workspace::new("a");
    workspace.run("daemon start").success();
    for (ours, native) in [
        (Plain, Plain),
        (OtherZone, OtherZone),
        (OtherZone, Plain),
        (Plain, WithoutPs),
        (WithoutPs, Plain),
    ] {
        println!("ours: {ours:?}, native: {native:?}");
        let mut gate = workspace.gate("a");
        let build = ours.apply(&workspace, workspace.client("rebuild")).start();
        gate.wait_for_arrival();
        // Only our script is held, so a native run that wrongly starts ends too.
        let native = native
            .apply(&workspace, workspace.native_rush("build --to-except a"))
            .run();
        native.exits(1).stdout_has(REFUSAL);
        gate.release();
        build.finish().success();
        assert_eq!(workspace.take_ran(), ["a"]);
    }
    workspace.native_rush("rebuild").run().success();
}

#[test]
#[ignore = "needs native Rush"]
fn we_wait_while_native_rush_builds() {
    for setting in [Setting::Plain, Setting::OtherZone, Setting::WithoutPs] {
        println!("native: {setting:?}");
        let workspace = Workspace::new("a");
        let mut gate = workspace.gate("a");
        let native = setting.apply(&workspace, workspace.native_rush("build")).start();
        gate.wait_for_arrival();
        workspace.run("--no-wait build").exits(1);

        let ours = workspace.start("build");
        let status = workspace.watch_status().wait_until(|status| {
            status["workspace"]["waitingRequests"] == 1 && status["workspace"]["lock"]["holder"] == "native"
        });
        assert_eq!(status["workspace"]["lock"]["pid"], native.pid().as_raw());
        gate.release();
        native.finish().success();
        ours.finish().success();
        assert_eq!(workspace.take_ran(), ["a"]);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn native_rush_takes_the_lock_the_instant_that_we_are_idle() {
    let workspace = Workspace::new("app -> broken slow");
    // Native Rush asks `ps` for its own start time just before it takes the lock, so it can be held at that point.
    workspace.install_program("ps", r#"[ -z "$HOLD_PS" ] || gate ps; PATH=${PATH#*:} exec ps "$@""#);
    workspace.set_behaviour("broken", "exit 1");
    let [mut broken, mut slow, mut ps] = ["broken", "slow", "ps"].map(|name| workspace.gate(name));
    let build = workspace.start("build");
    slow.wait_for_arrival();
    broken.wait_for_arrival();
    broken.release();
    build.finish().exits(1);
    let mut watch = workspace.watch_status();
    watch.wait_for_state("draining");
    workspace.native_rush("build").run().exits(1).stdout_has(REFUSAL);
    assert_eq!(workspace.take_ran_sorted(), ["broken", "slow"]);

    workspace.set_behaviour("broken", "");
    let native = workspace.native_rush("build").env("HOLD_PS", "1").start();
    ps.wait_for_arrival();
    slow.release();
    watch.wait_for_state("idle");
    ps.release();
    native.finish().success();
    assert_eq!(workspace.take_ran(), ["broken", "app"]);
}
