//! Tests what a watch does about void work, its keys, and a daemon that is replaced under it.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Builder, CLIENT, Terminal, Workspace};

const RESTING: &str = "waiting for changes";

/// `build --watch` has a short debounce.
fn quick(graph: &str) -> Builder {
    let options = json!({ "alwaysWatch": false, "watchPhases": ["_phase:build"], "debounceMs": 20 });
    Workspace::builder(graph).phased().command_line(json!({
        "commands": [{ "commandKind": "phased", "name": "build", "phases": ["_phase:build"], "watchOptions": options }],
        "phases": [{ "name": "_phase:build", "dependencies": { "upstream": ["_phase:build"] } }],
    }))
}

#[test]
fn a_second_save_drops_the_consumers_of_the_first() {
    let workspace = quick("app -> lib").create();
    let mut gate = workspace.gate("lib:build");
    let mut watch = workspace.start("-q build --watch");
    gate.wait_for_arrival();
    workspace.save("lib/src/main.txt", "second");
    gate.release();
    let last_line = watch.wait_for_stdout("rush build");
    assert!(
        last_line.ends_with("stopped, because its inputs have changed again"),
        "{last_line}"
    );
    watch.wait_for_stderr(RESTING);
    assert_eq!(workspace.take_ran(), ["lib:build", "lib:build", "app:build"]);
}

#[test]
fn a_save_to_what_has_been_built_stops_the_consumers_that_follow() {
    let workspace = quick("app -> lib slow, slow -> lib-two").create();
    let mut slow = workspace.gate("slow:build");
    let mut watch = workspace.start("--json build --watch");
    slow.wait_for_arrival();
    watch.wait_for_stdout("\"operationEnd\",\"operation\":\"lib (build)\"");
    workspace.save("lib/src/main.txt", "second");
    slow.release();
    assert!(
        watch
            .wait_for_stdout("\"operationEnd\",\"operation\":\"app (build)\"")
            .contains("aborted")
    );
    assert!(watch.wait_for_stdout("passEnd").contains("stopped"));
    assert!(watch.wait_for_stdout("passEnd").contains("success"));
    assert!(workspace.read("app/dist-build/out").contains("second"));
    assert_eq!(
        workspace
            .take_ran()
            .iter()
            .filter(|label| *label == "app:build")
            .count(),
        1
    );
}

#[test]
fn a_script_that_always_changes_its_inputs_still_has_its_consumers_built() {
    let workspace = quick("app -> lib").create();
    workspace.set_behaviour("lib:build", "echo again >>src/main.txt");
    let mut watch = workspace.start("build --watch");
    watch.wait_for_stderr(RESTING);
    assert_eq!(workspace.take_ran().last().unwrap(), "app:build");
}

#[test]
fn the_keys_are_rushs() {
    let workspace = quick("lib").create();
    workspace.set_behaviour("lib:build", "echo chatter");
    let mut terminal = Terminal::start(&workspace.client("build --watch -p 2"));
    terminal.wait_for("keys: q quit");
    terminal.wait_for(RESTING);
    workspace.take_ran();

    terminal.press("w");
    terminal.wait_for("paused");
    workspace.edit("lib");
    terminal.press("vd-");
    let shown = terminal.wait_for("the parallelism is 1");
    assert!(!shown.contains("building again") && !shown.contains("vd-"), "{shown}");
    terminal.press("b");
    let shown = terminal.wait_for(RESTING);
    assert!(
        shown.contains("chatter") && shown.contains("because lib/src/main.txt changed"),
        "{shown}"
    );
    assert_eq!(workspace.take_ran(), ["lib:build"]);

    workspace.edit("lib");
    terminal.press("w");
    terminal.wait_for(RESTING);
    assert_eq!(workspace.take_ran(), ["lib:build"]);

    let mut gate = workspace.gate("lib:build");
    terminal.press("ib");
    gate.wait_for_arrival();
    terminal.press("a");
    terminal.wait_for("cancelled");
    gate.release();
    terminal.press("b");
    terminal.wait_for(RESTING);
    assert_eq!(workspace.take_ran(), ["lib:build", "lib:build"]);
    terminal.press("b");
    terminal.wait_for("nothing to do");

    terminal.press("q");
    terminal.finish().success();
}

#[test]
fn the_key_x_ends_the_ipc_workers() {
    let builder = Workspace::builder("lib").watching_with_ipc();
    let workspace = builder.script("lib", "_phase:build:ipc", "worker ipc").create();
    let mut exit = workspace.gate("ipc:exit");
    let mut terminal = Terminal::start(&workspace.client("build --watch"));
    terminal.wait_for(RESTING);
    terminal.press("x");
    terminal.wait_for("ending 1 IPC worker");
    exit.wait_for_arrival();
    exit.release();
    workspace.edit("lib");
    terminal.wait_for(RESTING);
    assert_eq!(
        workspace.take_ran(),
        ["ipc:start", "ipc", "ipc:exit", "ipc:start", "ipc"]
    );
    terminal.press("q");
    terminal.finish().success();
}

#[test]
fn the_terminal_is_as_it_was_after_a_watch_and_the_keys_survive_ctrl_z() {
    let workspace = quick("lib").create();
    let mut shell = workspace.command("bash");
    let mut terminal = Terminal::start(shell.args(["--norc", "-i"]).env("PS1", "prompt>"));
    terminal.wait_for("prompt>");
    terminal.press(&format!("before=$(stty -g); {CLIENT} build --watch\n"));
    terminal.wait_for(RESTING);
    terminal.press("\x1a");
    terminal.wait_for("Stopped");
    terminal.press("bg; fg; echo ended\n");
    terminal.wait_for("--watch &");
    terminal.wait_for("--watch");
    terminal.press("w");
    terminal.wait_for("paused");
    terminal.press("\x03");
    terminal.wait_for("prompt>");
    terminal.press("[ $before = $(stty -g) ]; exit\n");
    terminal.finish().success();
}

#[test]
fn a_watch_survives_a_restart_and_ends_with_a_stop() {
    let workspace = quick("lib").create();
    let mut gate = workspace.gate("lib:build");
    let mut watch = workspace.start("build --watch");
    gate.wait_for_arrival();
    workspace.run("daemon restart").success();
    gate.release();
    watch.wait_for_stderr("this watch goes on");
    watch.wait_for_stderr(RESTING);

    workspace.run("daemon restart").success();
    watch.wait_for_stderr(RESTING);
    workspace.save("lib/src/main.txt", "new");
    watch.wait_for_stderr("building again");
    watch.wait_for_stderr(RESTING);
    assert_eq!(workspace.read("lib/dist-build/out"), "new\n");
    assert_eq!(workspace.status()["workspace"]["restingWatches"], 1);

    workspace.run("daemon stop").success();
    watch.finish().exits(1);
}

#[test]
fn ctrl_c_ends_a_watch_between_two_daemons() {
    let workspace = quick("lib").create();
    let mut watch = workspace.start("build --watch");
    watch.wait_for_stderr(RESTING);
    let restart = workspace.start("daemon restart");
    watch.wait_for_stderr("this watch goes on");
    watch.signal(Signal::SIGINT);
    restart.finish().success();
    assert_eq!(watch.finish().code(), 130);
}

#[test]
fn the_key_i_leaves_what_is_not_selected_alone() {
    let workspace = quick("app -> lib").create();
    workspace.check_build(&["app:build", "lib:build"]);
    let mut terminal = Terminal::start(&workspace.client("build --watch --only app"));
    terminal.wait_for(RESTING);
    terminal.press("ib");
    terminal.wait_for(RESTING);
    assert_eq!(workspace.take_ran(), ["app:build"]);
    terminal.press("q");
    terminal.finish().success();
    workspace.check_build(&[]);
}
