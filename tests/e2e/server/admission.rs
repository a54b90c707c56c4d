//! Tests which requests wait for the workspace, in what order, and which must not wait.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{CLIENT, Launch, Process, Workspace};

/// Returns once the client has said `explanation`.
#[track_caller]
fn queue(workspace: &Workspace, arguments: &str, explanation: &str) -> Process {
    let mut client = workspace.start(arguments);
    client.wait_for_stderr(explanation);
    client
}

#[test]
fn an_exclusive_request_waits_its_turn_and_holds_back_later_builds() {
    let workspace = Workspace::new("a b c d");
    let mut gate = workspace.gate("a");
    let first = workspace.start("build --to a");
    gate.wait_for_arrival();
    let holder = format!("waiting for \"rush build --to a\" (pid {}); running: a", first.pid());
    let exclusive = queue(&workspace, "rebuild --to b", &holder);
    let cancelled = queue(&workspace, "rebuild --to d", "behind 1 other request");
    let mut later = queue(&workspace, "build --to c", "behind 2 other requests");
    cancelled.signal(Signal::SIGINT);
    cancelled.finish().exits(130).stdout_has("rush rebuild: cancelled");
    later.wait_for_stderr("behind 1 other request (");

    gate.release();
    first.finish().success().lacks("waited");
    for client in [exclusive, later] {
        client
            .finish()
            .success()
            .stderr_has("rushd: waited ")
            .stderr_has(", then ran for ");
    }
    assert_eq!(workspace.take_ran(), ["a", "b", "c"]);
}

#[test]
fn a_request_that_may_not_wait_fails_and_never_starts() {
    let workspace = Workspace::builder("a").script("a", "hello", "echo hello").create();
    let mut gate = workspace.gate("a");
    let holder = workspace.start("rebuild");
    gate.wait_for_arrival();
    for (arguments, text) in [
        (
            "build --no-wait",
            "--no-wait was given. It would wait for \"rush rebuild\"",
        ),
        (
            "build --wait-timeout 0.2",
            "Timed out after 0.2 s of waiting for \"rush rebuild\"",
        ),
        ("install --no-wait", "--no-wait was given"),
        ("build --no-daemon --no-wait", "the repository lock"),
    ] {
        workspace.run(arguments).exits(1).stderr_has(text);
    }
    workspace.run("-C a rushx hello --no-wait").success();
    gate.release();
    holder.finish().success();
    assert_eq!(workspace.take_ran(), ["a"]);
}

#[test]
fn a_build_waits_for_native_rush_however_that_ends() {
    for is_killed in [false, true] {
        let workspace = Workspace::new("a");
        let mut gate = workspace.gate("native");
        let native = workspace.command("hold-lock").args(["gate", "native"]).start();
        gate.wait_for_arrival();
        workspace
            .run("daemon status")
            .exits(1)
            .stdout_has(&format!("pid {}", native.pid()));
        workspace
            .run("daemon wait-idle --timeout 0")
            .exits(1)
            .stderr_has("hold-lock gate native");

        let mut build = workspace.start("build");
        let explanation = build.wait_for_stderr("waiting for the repository lock");
        assert!(explanation.contains(&format!("pid {}", native.pid())) && explanation.contains("gate native"));
        let lock = workspace.status()["workspace"]["lock"].take();
        assert_eq!(
            (&lock["holder"], &lock["pid"]),
            (&json!("native"), &json!(native.pid().as_raw()))
        );
        assert!(workspace.take_ran().is_empty());

        if is_killed {
            native.signal_group(Signal::SIGKILL)
        } else {
            gate.release()
        }
        build.finish().success();
        workspace.command("hold-lock").arg("true").run().success();
    }
}

#[test]
fn a_build_that_would_wait_for_its_own_ancestor_is_refused() {
    let global = json!({ "commandKind": "global", "name": "global", "summary": "", "shellCommand": "step global" });
    let workspace = Workspace::builder("a b").command_line(json!({ "commands": [global] }));
    let workspace = workspace.rush_json("eventHooks", json!({ "preRushBuild": ["step hook"] }));
    let workspace = workspace
        .script("b", "nested", &format!("{CLIENT} build --only b"))
        .create();
    let build = format!("{CLIENT} build --only b");
    let outcome = workspace.base().join("outcome");
    let through_rushx = format!("{CLIENT} -C {}/b rushx nested", workspace.root().display());
    for (outer, label, inner) in [
        ("rebuild --only a", "a", build.clone()),
        ("build --only a", "a", build.clone()),
        ("build --only a", "a", format!("setsid --wait {build}")),
        ("build --only a", "a", through_rushx.clone()),
        ("build --only a", "a", format!("{build} --no-daemon")),
        ("build --only a", "a", format!("{through_rushx} --no-daemon")),
        ("build --only a", "a", format!("{CLIENT} install")),
        ("build --only a --no-daemon", "a", build.clone()),
        ("build --only a --no-daemon", "a", through_rushx.clone()),
        ("build --only a", "hook", build.clone()),
        ("global", "global", build.clone()),
        ("install", "native-rush", build.clone()),
    ] {
        workspace.edit("a");
        workspace.write(&outcome, "");
        workspace.set_behaviour(
            label,
            &format!("{{ {inner}; echo exit $?; }} >{} 2>&1", outcome.display()),
        );
        workspace.run(outer).success();
        let text = workspace.read(&outcome);
        assert!(
            text.contains("would wait for ever") && text.ends_with("exit 1\n"),
            "{inner} in {outer}: {text}"
        );
        workspace.set_behaviour(label, "");
    }
    workspace
        .command("hold-lock")
        .args([CLIENT, "build"])
        .run()
        .exits(1)
        .stderr_has("would wait for ever");
    assert!(!workspace.take_ran().contains(&"b".to_owned()));
}

#[test]
fn nested_scripts_and_queries_run_and_so_does_a_build_from_rushx() {
    let workspace = Workspace::builder("a").script("a", "inner", "step inner");
    let workspace = workspace
        .script("a", "outer", &format!("{CLIENT} build --verbose"))
        .create();
    workspace.set_behaviour(
        "a",
        &format!("{CLIENT} rushx inner && {CLIENT} daemon status && {CLIENT} list 2>&1"),
    );
    workspace
        .run("-C a rushx outer")
        .success()
        .stdout_has("Workspace: executing")
        .stdout_has("Scripts: 1 running");
    assert_eq!(workspace.take_ran(), ["a", "inner", "native-rush"]);
}
