//! Compares what the passes of a watch run.

use nix::sys::signal::Signal;
use serde_json::json;

use super::both_sides_of;
use crate::configuration::phased;
use crate::support::{Builder, Launch, Workspace};

/// `build` has the phases `generate` and `build`, and watches with `build`.
fn watched(version: &str, is_incremental: bool) -> Builder {
    let mut command = phased("build", &["_phase:generate", "_phase:build"]);
    command["incremental"] = is_incremental.into();
    command["watchOptions"] = json!({ "alwaysWatch": false, "watchPhases": ["_phase:build"], "debounceMs": 20 });
    let phases = json!([
        { "name": "_phase:generate" },
        { "name": "_phase:build", "dependencies": { "self": ["_phase:generate"] } },
    ]);
    Workspace::builder("a")
        .rush_version(version)
        .scripts("_phase:generate", "step generate")
        .scripts("_phase:build", "compile build dist-build --")
        .command_line(json!({ "commands": [command], "phases": phases }))
}

/// With each tool, checks what the first pass runs, and what an edit then makes run. Returns the two workspaces.
#[track_caller]
fn check_passes(builder: Builder, first: &[&str], second: &[&str]) -> [Workspace; 2] {
    let native = builder.clone().create();
    let mut watch = native.native_rush("build --watch").start();
    watch.wait_for_stdout("Waiting for changes");
    assert_eq!(native.take_ran(), first, "native Rush");
    let mut gate = native.gate(second[0]);
    native.edit("a");
    gate.wait_for_arrival();
    gate.release();
    watch.wait_for_stdout("completed successfully");
    watch.signal_group(Signal::SIGKILL);
    watch.finish();
    assert_eq!(native.take_ran(), second, "native Rush");

    let ours = builder.create();
    let mut watch = ours.start("build --watch");
    watch.wait_for_stderr("rushd: waiting for changes");
    assert_eq!(ours.take_ran(), first);
    ours.edit("a");
    watch.wait_for_stderr("rushd: building again, because a/src/main.txt changed.");
    watch.wait_for_stderr("rushd: waiting for changes");
    assert_eq!(ours.take_ran(), second);
    watch.signal(Signal::SIGINT);
    watch.finish().exits(130);
    [native, ours]
}

#[test]
#[ignore = "needs native Rush"]
fn the_first_pass() {
    for side in both_sides_of("5.178.0") {
        let builder = watched(&side.version, true).rush_json("eventHooks", json!({ "postRushBuild": ["step post"] }));
        check_passes(
            builder,
            side.pick(&["generate", "build", "post"], &["build"]),
            &["build"],
        );
    }
}

#[test]
#[ignore = "needs native Rush"]
fn incremental_scripts() {
    for side in both_sides_of("5.138.0") {
        let builder = watched(&side.version, true).scripts("_phase:build:incremental", "step incremental");
        check_passes(builder, &["generate", "build"], &[side.pick("build", "incremental")]);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn incremental_scripts_of_a_command_that_is_not_incremental() {
    for side in both_sides_of("5.178.0") {
        let builder = watched(&side.version, false).scripts("_phase:build:incremental", "step incremental");
        check_passes(
            builder,
            side.pick(&["generate", "build"], &["build"]),
            &[side.pick("incremental", "build")],
        );
    }
}

fn with_ipc(builder: Builder, script: &str) -> Builder {
    builder
        .json(
            "common/config/rush/experiments.json",
            json!({ "useIPCScriptsInWatchMode": true }),
        )
        .scripts(script, "worker ipc")
}

#[test]
#[ignore = "needs native Rush"]
fn only_an_incremental_ipc_script() {
    for side in both_sides_of("5.178.0") {
        let builder = with_ipc(watched(&side.version, true), "_phase:build:incremental:ipc");
        let first: &[&str] = side.pick(&["generate", "build"], &["build"]);
        check_passes(builder, first, &["ipc:start", "ipc"]);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn an_ipc_script() {
    for side in both_sides_of("5.178.0") {
        let builder = with_ipc(watched(&side.version, true), "_phase:build:ipc");
        let first: &[&str] = side.pick(&["generate", "ipc:start", "ipc"], &["ipc:start", "ipc"]);
        check_passes(builder, first, &["ipc"]);

        let builder = with_ipc(watched(&side.version, false), "_phase:build:ipc");
        let first: &[&str] = side.pick(&["generate", "ipc:start", "ipc"], &["build"]);
        check_passes(builder, first, &[side.pick("ipc", "build")]);
    }
}
