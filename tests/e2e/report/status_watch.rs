//! Tests `daemon status --watch`: in JSON, on a pipe and on a terminal.

use crate::support::{Launch, Terminal, Workspace};

#[test]
fn no_state_is_skipped_however_brief() {
    let workspace = Workspace::new("a");
    workspace.run("build").success();
    let mut json = workspace.watch_status();
    let mut text = workspace.start("daemon status --watch");
    text.wait_for_stdout("Workspace: idle");
    for _ in 0..3 {
        workspace.run("build").success().stdout_has("nothing to do");
        for state in ["executing", "cleanup", "idle"] {
            json.wait_for_state(state);
            let line = text.wait_for_stdout(&format!("Workspace: {state}"));
            let lock = if state == "idle" { "released" } else { "held by rushd" };
            assert!(
                line.ends_with(&format!(" | repository lock: {lock}")) && !line.contains('\x1b'),
                "{line}"
            );
        }
    }
}

/// Nothing tells the daemon of native Rush, so the question of another client can be the first to find out.
#[test]
fn a_status_watch_reports_native_rush_while_others_ask() {
    let workspace = Workspace::new("a");
    workspace.run("daemon start").success();
    let mut watch = workspace.watch_status();
    for _ in 0..3 {
        let mut gate = workspace.gate("native");
        let native = workspace.command("hold-lock").args(["gate", "native"]).start();
        gate.wait_for_arrival();
        workspace
            .run("daemon status")
            .stdout_has("held by native Rush")
            .lacks("An install can");
        watch.wait_until(|status| status["workspace"]["lock"]["holder"] == "native");
        let waiter = workspace.start("daemon wait-idle");
        gate.release();
        native.finish().success();
        workspace
            .run("daemon status")
            .stdout_has("repository lock: released")
            .stdout_has("An install can");
        watch.wait_until(|status| status["workspace"]["lock"]["held"] == false);
        waiter.finish().success();
    }
}

#[test]
fn a_terminal_is_redrawn_in_place_and_to_its_width() {
    let workspace = Workspace::new("app -> lib");
    let mut gate = workspace.gate("lib");
    let build = workspace.start("build");
    gate.wait_for_arrival();
    let mut terminal = Terminal::start(&workspace.client("daemon status --watch"));
    terminal.wait_for("Workspace: executing | repository lock: held by rushd\r\nRunning: lib    Queued: app\r\n");
    terminal.resize(24, 60);
    gate.release();
    build.finish().success();
    terminal.wait_for("\x1b[2F\x1b[J");
    terminal.wait_for("An install can take the lock now, unless another command\r\n  takes it first.\r\n");
    terminal.press("\x03");
    terminal.finish().exits(130);
}

#[test]
fn a_long_wait_is_never_silent_on_a_pipe() {
    let workspace = Workspace::new("a");
    let mut gate = workspace.gate("a");
    let holder = workspace.start("build");
    gate.wait_for_arrival();
    let mut waiter = workspace.start("rebuild");
    waiter.wait_for_stderr("running: a");
    let mut watch = workspace.start("daemon status --watch");
    for _ in 0..2 {
        watch.wait_for_stdout("Waiting: 1 request");
    }
    waiter.wait_for_stderr(" s so far)");
    gate.release();
    holder.finish().success();
    waiter.finish().success();
}

#[test]
fn a_watch_is_shown_between_its_passes() {
    let workspace = Workspace::new("lib");
    let mut watch = workspace.start("build --watch");
    watch.wait_for_stderr("waiting for changes");
    workspace
        .run("daemon status")
        .stdout_has("Workspace: idle")
        .stdout_has("Watches: 1 waiting for changes");
    let mut status = workspace.watch_status();
    let mut wait_for_count = |count: usize| status.wait_until(|status| status["workspace"]["restingWatches"] == count);
    wait_for_count(1);

    let gate = workspace.gate("lib");
    workspace.edit("lib");
    wait_for_count(0);
    gate.release();
    wait_for_count(1);
    drop(watch);
    wait_for_count(0);
    workspace.run("daemon status").lacks("Watches");
}
