//! Tests the commands that start, query and stop the daemon.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::{DAEMON, Launch, Workspace, is_alive};

const NOT_RUNNING: &str = "No daemon is running";

#[test]
fn the_first_build_starts_a_daemon_that_serves_the_next() {
    let workspace = Workspace::new("a");
    workspace.run("build").success();
    let daemon = workspace.daemon_pid();
    workspace.run("-C a/src build").success().stdout_has("nothing to do");
    assert_eq!(workspace.daemon_pid(), daemon);
}

#[test]
fn asking_starts_no_daemon() {
    let workspace = Workspace::new("a");
    for (arguments, exit_code, text) in [
        ("daemon status", 1, NOT_RUNNING),
        ("daemon status --watch", 1, NOT_RUNNING),
        ("daemon status --json", 1, "{\"state\":\"notRunning\"}\n"),
        ("daemon stop", 0, NOT_RUNNING),
        ("daemon cancel", 0, NOT_RUNNING),
        ("daemon wait-idle", 0, ""),
        ("--help", 0, "usage: rushd-client"),
        ("--version", 0, env!("CARGO_PKG_VERSION")),
    ] {
        workspace.run(arguments).exits(exit_code).stdout_has(text);
    }
    workspace.run("daemon logs").exits(1).stderr_has("there is no log yet");
    assert_eq!(workspace.status()["state"], "notRunning");
}

#[test]
fn start_restart_and_stop_return_when_it_is_so() {
    let workspace = Workspace::new("a");
    workspace
        .run("daemon start")
        .success()
        .stdout_has("Daemon: ready")
        .stdout_has("Workspace: idle since");
    let first = workspace.daemon_pid();
    workspace
        .run("daemon start")
        .success()
        .stdout_has(&format!("pid {first} "));
    workspace.run("daemon cancel").success().stdout_has("No work continues");

    workspace.run("daemon restart").success();
    let second = workspace.daemon_pid();
    assert!(!is_alive(first) && is_alive(second));

    let socket = workspace.status()["socketPath"].as_str().unwrap().to_owned();
    workspace
        .run("daemon stop")
        .success()
        .stdout_has("The daemon has stopped.");
    assert!(!is_alive(second) && !workspace.exists(socket));
}

#[test]
fn status_and_stop_do_not_join_the_queue() {
    let workspace = Workspace::new("a");
    let mut gate = workspace.gate("a");
    let build = workspace.start("build");
    let script = gate.wait_for_arrival();
    let mut rebuild = workspace.start("rebuild");
    rebuild.wait_for_stderr("waiting for");
    workspace
        .run("daemon status")
        .success()
        .stdout_has("Running: a")
        .stdout_has("Waiting: 1 request");

    workspace
        .run("daemon stop")
        .success()
        .stdout_has("cancelled 2 requests");
    assert!(!is_alive(script));
    for client in [build, rebuild] {
        client.finish().exits(1).stderr_has("The daemon was stopped");
    }
    assert_eq!(workspace.take_ran(), ["a"]);
}

#[test]
fn logs_are_printed_and_followed() {
    let workspace = Workspace::new("a");
    workspace.run("daemon start").success();
    workspace.run("daemon logs").success().stdout_has("serves");
    let mut follower = workspace.start("daemon logs --follow");
    follower.wait_for_stdout("serves");
    workspace.run("daemon stop").success();
    follower.wait_for_stdout("exiting");
}

#[test]
fn the_idle_timeout_spares_work_and_ignores_watchers() {
    let workspace = Workspace::new("a");
    let mut gate = workspace.gate("a");
    let build = workspace.client("build").env("RUSHD_IDLE_TIMEOUT_SECONDS", "2").start();
    gate.wait_for_arrival();
    let mut watch = workspace.watch_status();
    workspace.run("daemon wait-idle --timeout 2.1").exits(1);
    gate.release();
    build.finish().success();
    watch.wait_until(|status| status["state"] == "notRunning");
    assert_eq!(watch.states(), ["executing", "cleanup", "idle"]);
    workspace.run("daemon logs").stdout_has("idle timeout");

    workspace.run("daemon start").success();
    watch.wait_for_state("idle");
}

#[test]
fn a_foreground_daemon_serves_until_a_signal() {
    let workspace = Workspace::new("a");
    let mut daemon = workspace.command(DAEMON).start();
    daemon.wait_for_stderr("serves");
    workspace.run("build").success();
    assert_eq!(workspace.daemon_pid(), daemon.pid());
    workspace
        .command(DAEMON)
        .run()
        .exits(1)
        .stderr_has("a daemon already serves");
    daemon.signal(Signal::SIGTERM);
    daemon.finish().success();

    workspace
        .command(DAEMON)
        .args(["--idle-timeout", "0.01"])
        .run()
        .success()
        .stderr_has("idle timeout");
    workspace
        .command(DAEMON)
        .arg("--help")
        .run()
        .success()
        .stdout_has("usage: rushd");
    workspace
        .command(DAEMON)
        .arg("--version")
        .run()
        .success()
        .stdout_has(env!("CARGO_PKG_VERSION"));
    workspace
        .command(DAEMON)
        .args(["-C", ".."])
        .run()
        .exits(1)
        .stderr_has("Unable to find rush.json");
}

#[test]
fn no_daemon_leaves_nothing_behind() {
    let workspace = Workspace::builder("app -> lib")
        .script("app", "build", "echo $PPID >../../engine")
        .create();
    workspace.run("build --no-daemon").success();
    let engine = nix::unistd::Pid::from_raw(workspace.read("../engine").trim().parse().unwrap());
    assert!(!is_alive(engine));
    workspace
        .client("build")
        .env("RUSHD_NO_DAEMON", "1")
        .run()
        .success()
        .stdout_has("nothing to do");
    assert_eq!(fs::read_dir(workspace.base().join("run")).unwrap().count(), 0);
    workspace.command("hold-lock").arg("true").run().success();
}
