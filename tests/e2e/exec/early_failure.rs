//! Tests a build that returns at its first failure, and the operations that continue after it.

use std::time::Duration;

use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::{Gate, Launch, Output, Workspace, is_alive, require_two_cores};

/// `broken` has failed and blocked `app`. `slow` waits at its gate, and `next` is queued behind it.
struct Draining {
    slow: Gate,
    script: Pid,
    output: Output,
    workspace: Workspace,
}

const GRAPH: &str = "app -> broken next, next -> slow";

fn drain(workspace: Workspace) -> Draining {
    require_two_cores();
    workspace.set_behaviour("broken", "echo mistake >&2; exit 1");
    let mut slow = workspace.gate("slow");
    let output = workspace.run("build").exits(1);
    Draining {
        script: slow.wait_for_arrival(),
        slow,
        output,
        workspace,
    }
}

fn counts(status: &Value) -> [u64; 2] {
    ["running", "queued"].map(|list| status["workspace"][list]["count"].as_u64().unwrap())
}

#[test]
fn the_work_drains_and_the_lock_is_free_the_instant_that_the_workspace_is_idle() {
    let Draining {
        workspace,
        slow,
        output,
        ..
    } = drain(Workspace::new(GRAPH));
    let output = output
        .stderr_has("mistake")
        .stderr_has("rushd-client daemon status --watch");
    output.stderr_has("2 operations continue and hold the repository lock: next, slow.");
    let mut watch = workspace.watch_status();
    let status = watch.wait_for_state("draining");
    assert_eq!(status["workspace"]["running"], json!({ "count": 1, "names": ["slow"] }));
    assert_eq!(status["workspace"]["queued"], json!({ "count": 1, "names": ["next"] }));
    assert_eq!(
        status["workspace"]["lock"],
        json!({ "held": true, "holder": "daemon", "pid": status["pid"] })
    );
    workspace.command("hold-lock").arg("true").run().exits(1);
    workspace
        .run("daemon wait-idle --timeout 0.1")
        .exits(1)
        .stderr_has("draining for");
    let waiter = workspace.start("daemon wait-idle");

    let next = workspace.gate("next");
    slow.release();
    assert!(watch.wait_until(|status| counts(status) == [1, 0])["workspace"]["drainingMs"].as_u64() >= Some(100));
    assert!(waiter.is_running());
    next.release();
    let cleanup = watch.wait_for_state("cleanup");
    assert_eq!(
        (counts(&cleanup), &cleanup["workspace"]["lock"]["held"]),
        ([0, 0], &json!(true))
    );
    assert_eq!(
        watch.wait_for_state("idle")["workspace"]["lock"],
        json!({ "held": false })
    );
    workspace.command("hold-lock").arg("true").run().success();
    waiter.finish().success();
    assert_eq!(watch.states(), ["draining", "cleanup", "idle"]);

    workspace.take_ran();
    workspace.set_behaviour("broken", "");
    workspace.run("build").success();
    assert_eq!(workspace.take_ran(), ["broken", "app"]);
}

#[test]
fn the_client_stays_where_an_early_return_is_off() {
    require_two_cores();
    for (arguments, variable, post_hooks) in [
        ("--no-fail-early build", "OTHER", json!([])),
        ("build --no-daemon", "OTHER", json!([])),
        ("build", "CI", json!([])),
        ("build", "OTHER", json!(["true"])),
    ] {
        let workspace = Workspace::builder(GRAPH).rush_json("eventHooks", json!({ "postRushBuild": post_hooks }));
        let workspace = workspace.create();
        workspace.set_behaviour("broken", "exit 1");
        let slow = workspace.gate("slow");
        let mut build = workspace.client(arguments).env(variable, "1").start();
        build.wait_for_stderr("\"broken\" failed to build.");
        slow.release();
        build
            .finish()
            .exits(1)
            .stdout_has("SUCCESS: 2 operations")
            .lacks("continue");
    }
}

#[test]
fn the_mended_project_is_rebuilt_at_once_and_a_later_build_joins_the_rest() {
    let Draining { workspace, slow, .. } = drain(Workspace::new(GRAPH));
    workspace.set_behaviour("broken", "");
    workspace.edit("broken");
    workspace.run("build --to broken").success();
    assert_eq!(workspace.status()["workspace"]["state"], "draining");

    let mut retry = workspace.start("build --verbose");
    retry.wait_for_stdout("Invoking");
    assert_eq!(workspace.status()["workspace"]["state"], "executing");
    workspace
        .run("daemon cancel")
        .success()
        .stdout_has("No work continues without a client.");
    slow.release();
    retry.finish().success();
    assert_eq!(workspace.take_ran_sorted(), ["app", "broken", "broken", "next", "slow"]);
}

#[test]
fn status_names_a_later_failure_and_its_log_until_it_has_run_again() {
    let Draining { workspace, slow, .. } = drain(Workspace::new(GRAPH));
    workspace.set_behaviour("slow", "echo second mistake; exit 1");
    slow.release();
    workspace.run("daemon wait-idle").success();
    let log = workspace.path("slow/rush-logs/slow.build.log");
    let status = workspace.status()["workspace"].take();
    assert_eq!(
        (&status["failed"], &status["failedCount"]),
        (&json!([{ "name": "slow", "logPath": log }]), &json!(1))
    );
    workspace
        .run("daemon status")
        .stdout_has(&format!("Failed after its client left: slow, see {}", log.display()));
    assert!(workspace.read(log).contains("second mistake"));

    workspace.set_behaviour("slow", "");
    workspace.run("build --to slow").success();
    workspace.run("daemon status").lacks("Failed");
}

#[test]
fn cancel_counts_each_operation_once_and_returns_when_the_lock_is_free() {
    let Draining {
        workspace,
        script,
        slow: _slow,
        ..
    } = drain(Workspace::new(GRAPH));
    workspace.run("build").exits(1).stderr_has("2 operations continue");
    workspace
        .run("daemon cancel")
        .success()
        .stdout_has("Cancelled 2 continuing operations.");
    assert!(!is_alive(script));
    workspace.command("hold-lock").arg("true").run().success();
    workspace
        .run("daemon status")
        .stdout_has("Workspace: idle")
        .lacks("Failed");
}

#[test]
fn a_child_that_is_slow_to_die_keeps_the_lock_in_cleanup() {
    let workspace = Workspace::builder(GRAPH)
        .script("slow", "build", "trap '' TERM; gate slow")
        .create();
    let Draining {
        workspace,
        script,
        slow: _slow,
        ..
    } = drain(workspace);
    let mut watch = workspace.watch_status();
    let cancel = workspace.start("daemon cancel");
    let cleanup = watch.wait_for_state("cleanup");
    assert_eq!(
        (counts(&cleanup), &cleanup["workspace"]["lock"]["held"]),
        ([0, 0], &json!(true))
    );
    let idle = watch.wait_for_state("idle");
    assert!(!is_alive(script));
    let since = |status: &Value| humantime::parse_rfc3339(status["workspace"]["since"].as_str().unwrap()).unwrap();
    assert!(
        since(&idle) > since(&cleanup) + Duration::from_secs(1),
        "cleanup must span the child's grace period"
    );
    cancel.finish().success();
}

#[test]
fn an_install_waits_for_the_drain_and_the_next_build_sees_it() {
    let Draining { workspace, slow, .. } = drain(Workspace::new(GRAPH));
    workspace.take_ran();
    workspace.set_behaviour("broken", "");
    let install = r#"echo '{ "new": "1" }' >slow/.rush/temp/shrinkwrap-deps.json; gate installing"#;
    workspace.install_program("install-packages", install);
    workspace.set_behaviour("native-rush", "hold-lock install-packages");
    let mut installing = workspace.gate("installing");
    let mut install = workspace.start("install");
    install.wait_for_stderr("waiting for 2 continuing operations of a failed build");
    let mut build = workspace.start("build --to slow");
    build.wait_for_stderr("behind 1 other request");

    slow.release();
    installing.wait_for_arrival();
    assert_eq!(workspace.status()["workspace"]["lock"]["holder"], "native");
    build.wait_for_stderr("waiting for \"rush install\"");
    installing.release();
    install.finish().success().stderr_has("rushd: waited ");
    build.finish().success();
    assert_eq!(workspace.take_ran(), ["next", "native-rush", "slow"]);
}

#[test]
fn telemetry_is_written_when_the_continuing_work_has_ended() {
    let builder = Workspace::builder(GRAPH).rush_json("telemetryEnabled", json!(true));
    let Draining { workspace, slow, .. } = drain(builder.create());
    assert!(!workspace.exists("common/temp/telemetry"));
    slow.release();
    workspace.run("daemon wait-idle").success();

    let [entry] = workspace.take_telemetry().try_into().unwrap();
    assert_eq!(entry["result"], "Failed");
    assert_eq!(entry["operationResults"]["next"]["result"], "SUCCESS");
}
