//! Tests the workers that IPC scripts start in a watch.

use nix::sys::signal::Signal;

use crate::support::inspection::wait_for_death;
use crate::support::{Builder, Process, Workspace, is_alive};

/// The worker of `lib` compiles under the label `ipc`.
fn with_worker(graph: &str) -> Builder {
    Workspace::builder(graph)
        .watching_with_ipc()
        .script("lib", "_phase:build:ipc", "worker ipc")
}

#[track_caller]
fn check_pass(workspace: &Workspace, watch: &mut Process, expected: &[&str]) {
    watch.wait_for_stderr("rushd: waiting for changes");
    assert_eq!(workspace.take_ran(), expected);
}

#[track_caller]
fn watching(workspace: &Workspace, first_pass: &[&str]) -> Process {
    let mut watch = workspace.start("build --watch");
    check_pass(workspace, &mut watch, first_pass);
    watch
}

#[track_caller]
fn interrupt(watch: Process) {
    watch.signal(Signal::SIGINT);
    watch.finish().exits(130);
}

#[test]
fn one_worker_serves_every_pass_and_exits_with_the_watch() {
    let workspace = with_worker("app -> lib").create();
    let mut watch = watching(&workspace, &["ipc:start", "ipc", "app:build"]);
    assert_eq!(workspace.status()["workspace"]["lock"]["held"], false);
    workspace.edit("lib");
    check_pass(&workspace, &mut watch, &["ipc", "app:build"]);
    assert_eq!(workspace.read("app/dist-build/out"), "app\nlib\nedited\n");
    workspace.edit("app");
    check_pass(&workspace, &mut watch, &["app:build"]);
    interrupt(watch);
    assert_eq!(workspace.take_ran(), ["ipc:exit"]);
}

#[test]
fn no_other_build_trusts_a_worker_or_what_was_built_on_it() {
    for has_cache in [false, true] {
        let workspace = with_worker("app -> lib")
            .cache(has_cache)
            .store_learned_outputs()
            .create();
        interrupt(watching(&workspace, &["ipc:start", "ipc", "app:build"]));
        workspace.take_ran();
        assert!(!workspace.exists("common/temp/build-cache"));
        assert!(!workspace.exists("lib/.rush/temp/package-deps__phase_build.json"));

        workspace.check_ran(&mut workspace.client("build --only lib"), &["lib:build"]);
        workspace.check_build(&["app:build"]);
        workspace.check_build(&[]);
    }
}

#[test]
fn a_cache_entry_does_not_stand_in_for_a_worker() {
    let workspace = with_worker("lib").cache(true).create();
    workspace.check_build(&["lib:build"]);
    interrupt(watching(&workspace, &["ipc:start", "ipc"]));
}

#[test]
fn no_ipc_uses_the_ordinary_script() {
    let workspace = with_worker("lib").create();
    let mut watch = workspace.start("build --watch --no-ipc");
    check_pass(&workspace, &mut watch, &["lib:build"]);
    interrupt(watch);
}

#[test]
fn a_worker_stays_after_a_failure_and_all_its_output_belongs_to_its_run() {
    let workspace = with_worker("app -> lib").create();
    workspace.set_behaviour("ipc", "seq 100000; echo broken >&2; exit 1");
    let mut watch = watching(&workspace, &["ipc:start", "ipc"]);
    let log = workspace.read("lib/rush-logs/lib._phase_build.log");
    assert!(log.contains("100000\n") && log.contains("broken\n"));

    workspace.set_behaviour("ipc", "echo careful >&2");
    workspace.edit("lib");
    watch.wait_for_stdout("SUCCESS WITH WARNINGS");
    check_pass(&workspace, &mut watch, &["ipc", "app:build"]);
    assert!(!workspace.read("lib/rush-logs/lib._phase_build.log").contains("broken"));
    interrupt(watch);
}

#[test]
fn a_worker_can_ask_for_a_run() {
    let workspace = with_worker("app -> lib").create();
    let messages = r#"'not JSON' '{"event":"novel"}' '{"event":"requestRun","requestor":"tsc"}'"#;
    let ask = format!("head -c 3000000 /dev/zero; printf '\\n%s\\n' {messages}");
    workspace.set_behaviour("ipc:start", &format!("(gate ask; ({ask}) >&3) &"));
    let mut gate = workspace.gate("ask");
    let mut watch = watching(&workspace, &["ipc:start", "ipc", "app:build"]);
    gate.wait_for_arrival();
    gate.release();
    watch.wait_for_stderr("building again, because tsc asked for a run of lib (build).");
    check_pass(&workspace, &mut watch, &["ipc", "app:build"]);
    interrupt(watch);
}

#[test]
fn a_worker_that_dies_fails_its_run_and_is_replaced_by_the_incremental_one() {
    let builder = with_worker("lib").script("lib", "_phase:build:incremental:ipc", "worker later");
    let workspace = builder.create();
    let mut watch = watching(&workspace, &["ipc:start", "ipc"]);
    workspace.set_behaviour("ipc", "kill -9 0");
    workspace.edit("lib");
    watch.wait_for_stdout("FAILURE");
    check_pass(&workspace, &mut watch, &["ipc"]);
    workspace.edit("lib");
    check_pass(&workspace, &mut watch, &["later:start", "later"]);
    interrupt(watch);
}

#[test]
fn a_script_that_never_connects_is_judged_by_its_exit() {
    let workspace = with_worker("lib")
        .script("lib", "_phase:build:ipc", "step plain")
        .create();
    let mut watch = watching(&workspace, &["plain"]);
    workspace.set_behaviour("plain", "exit 3");
    workspace.edit("lib");
    watch.wait_for_stdout("FAILURE");
    check_pass(&workspace, &mut watch, &["plain"]);
    interrupt(watch);
}

#[test]
fn a_script_that_neither_connects_nor_ends_is_named() {
    let workspace = with_worker("lib")
        .script("lib", "_phase:build:ipc", "step endless")
        .create();
    let _gate = workspace.gate("endless");
    let mut watch = workspace.start("build --watch");
    watch.wait_for_stderr("the IPC script of lib (build) has not answered");
    interrupt(watch);
}

#[test]
fn a_worker_is_replaced_once_its_outputs_or_its_script_have_changed() {
    let builder = with_worker("lib").script("lib", "_phase:build:incremental:ipc", "worker later");
    let workspace = builder.declare_outputs().create();
    let mut watch = watching(&workspace, &["ipc:start", "ipc"]);
    workspace.remove("lib/dist-build");
    workspace.edit("lib");
    check_pass(&workspace, &mut watch, &["ipc:exit", "ipc:start", "ipc"]);

    let package = workspace.read("lib/package.json");
    workspace.save("lib/package.json", &package.replace("worker later", "worker other"));
    check_pass(&workspace, &mut watch, &["ipc:exit", "other:start", "other"]);

    let mut exit = workspace.gate("other:exit");
    workspace.run("build").success();
    exit.wait_for_arrival();
    exit.release();
    interrupt(watch);
}

#[test]
fn no_worker_outlives_its_watch_or_the_daemon() {
    let workspace = with_worker("lib").create();

    let mut building = workspace.gate("ipc");
    let watch = workspace.start("build --watch");
    let step = building.wait_for_arrival();
    interrupt(watch);
    assert!(!is_alive(step));
    building.release();
    workspace.take_ran();

    let mut refusing = workspace.gate("ipc:exit");
    let watch = watching(&workspace, &["ipc:start", "ipc"]);
    watch.signal(Signal::SIGINT);
    let worker = refusing.wait_for_arrival();
    watch.finish().exits(130);
    assert!(!is_alive(worker));
    workspace.take_ran();

    workspace.set_behaviour("ipc:start", "gate helper &");
    let mut helper = workspace.gate("helper");
    let _watch = watching(&workspace, &["ipc:start", "ipc"]);
    let in_its_group = helper.wait_for_arrival();
    nix::sys::signal::kill(workspace.daemon_pid(), Signal::SIGKILL).unwrap();
    wait_for_death(in_its_group);
}
