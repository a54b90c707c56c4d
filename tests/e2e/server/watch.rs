//! Tests watch mode.

use std::thread;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::inspection::wait_for_death;
use crate::support::{Builder, Launch, Process, Workspace, require_two_cores};

const COMMAND_LINE: &str = "common/config/rush/command-line.json";

/// `build` and `test` are phased, and `test --watch` runs only the build phase, with a short debounce.
fn phased(graph: &str) -> Builder {
    let command = |name: &str, phases: Value| {
        json!({ "commandKind": "phased", "name": name, "summary": name, "phases": phases, "enableParallelism": true,
                "incremental": true,
                "watchOptions": { "alwaysWatch": false, "watchPhases": ["_phase:build"], "debounceMs": 20 } })
    };
    Workspace::builder(graph).phased().command_line(json!({
        "commands": [command("build", json!(["_phase:build"])), command("test", json!(["_phase:build", "_phase:test"]))],
        "phases": [
            { "name": "_phase:build", "dependencies": { "upstream": ["_phase:build"] } },
            { "name": "_phase:test", "dependencies": { "self": ["_phase:build"] } },
        ],
    }))
}

#[track_caller]
fn check_pass(workspace: &Workspace, watch: &mut Process, expected: &[&str]) {
    watch.wait_for_stderr("rushd: waiting for changes");
    assert_eq!(workspace.take_ran(), expected);
}

#[test]
fn a_watch_builds_what_changed_and_locks_nobody_out() {
    let workspace = Workspace::new("app -> lib, other");
    let mut watch = workspace.start("build --watch --to app");
    check_pass(&workspace, &mut watch, &["lib", "app"]);
    let status = workspace.status();
    assert_eq!(
        (&status["workspace"]["state"], &status["workspace"]["lock"]["held"]),
        (&json!("idle"), &json!(false))
    );
    workspace.edit("other");
    workspace.run("--no-wait rebuild --only other").success();
    assert_eq!(workspace.take_ran(), ["other"]);

    workspace.edit("lib");
    assert_eq!(
        watch.wait_for_stderr("building again"),
        "rushd: building again, because lib/src/main.txt changed."
    );
    check_pass(&workspace, &mut watch, &["lib", "app"]);
    assert_eq!(workspace.read("app/dist/out"), "app\nlib\nedited\n");

    watch.signal_group(Signal::SIGINT);
    watch.finish().exits(130);
}

#[test]
fn a_pass_merges_with_a_build_and_ends_on_an_interrupt() {
    let workspace = phased("lib").create();
    let mut watch = workspace.start("test --watch");
    check_pass(&workspace, &mut watch, &["lib:build"]);
    let mut gate = workspace.gate("lib:build");
    workspace.save("lib/src/main.txt", "new");
    gate.wait_for_arrival();
    let mut build = workspace.start("--explain build");
    build.wait_for_stdout("because lib/src/main.txt changed.");
    watch.signal_group(Signal::SIGINT);
    watch.finish().exits(130);
    gate.release();
    build.finish().success();
    assert_eq!(workspace.take_ran(), ["lib:build"]);
}

#[test]
fn an_edit_during_a_pass_is_built_by_the_next() {
    let workspace = phased("lib").create();
    let mut gate = workspace.gate("lib:build");
    let mut watch = workspace.start("--no-daemon build --watch");
    gate.wait_for_arrival();
    workspace.save("lib/src/main.txt", "new");
    gate.release();
    watch.wait_for_stderr("building again");
    check_pass(&workspace, &mut watch, &["lib:build", "lib:build"]);
    assert_eq!(workspace.read("lib/dist-build/out"), "new\n");
}

#[test]
fn a_watch_outlasts_failures_and_broken_configuration() {
    let workspace = phased("app -> lib").create();
    workspace.set_behaviour("lib:build", "exit 1");
    let mut watch = workspace.start("--fail-early build --watch");
    check_pass(&workspace, &mut watch, &["lib:build"]);
    workspace.set_behaviour("lib:build", "");
    workspace.save("lib/src/main.txt", "mended");
    check_pass(&workspace, &mut watch, &["lib:build", "app:build"]);

    for path in ["rush.json", COMMAND_LINE, "app/package.json"] {
        let content = workspace.read(path);
        workspace.save(path, "{ broken");
        assert!(watch.wait_for_stderr("ERROR").contains(path));
        watch.wait_for_stderr("waiting for this to be mended");
        workspace.save(path, &content);
        check_pass(&workspace, &mut watch, &[]);
    }
    workspace.save(
        COMMAND_LINE,
        &workspace
            .read(COMMAND_LINE)
            .replace("\"watchPhases\": [", "\"watchPhases\": [\"_phase:test\","),
    );
    watch.wait_for_stderr("because the graph of operations changed");
    watch.wait_for_stderr("waiting for changes");
    assert_eq!(workspace.take_ran_sorted(), ["app:test", "lib:test"]);
}

#[test]
fn a_watch_that_cannot_begin_ends() {
    Workspace::new("lib")
        .run("build --watch --to nothing")
        .exits(1)
        .stderr_has("nothing");
    Workspace::builder("lib")
        .without_git()
        .create()
        .run("build --watch")
        .exits(1)
        .stderr_has("Cannot watch");
}

#[test]
fn rewriting_an_input_as_it_was_brings_no_pass() {
    let workspace = phased("lib, other").create();
    workspace.set_behaviour("lib:build", "text=$(cat src/main.txt); echo \"$text\" > src/main.txt");
    let mut watch = workspace.start("build --watch");
    watch.wait_for_stderr("waiting for changes");
    workspace.run("build").success().stdout_has("nothing to do");
    workspace.save("other/src/new.txt", "");
    assert_eq!(
        watch.wait_for_stderr("building again"),
        "rushd: building again, because other/src/new.txt was added."
    );
}

#[test]
fn a_build_that_always_changes_an_input_is_not_repeated_for_ever() {
    for script in ["echo more >> src/main.txt", "touch src/$$.txt"] {
        let workspace = phased("lib").create();
        workspace.set_behaviour("lib:build", script);
        let mut watch = workspace.start("build --watch");
        watch.wait_for_stderr("starts no further one");
        assert_eq!(workspace.take_ran().len(), 6);

        workspace.set_behaviour("lib:build", "");
        workspace.save("lib/package.json", &(workspace.read("lib/package.json") + "\n"));
        check_pass(&workspace, &mut watch, &["lib:build"]);
    }
}

#[test]
fn an_input_that_inotify_cannot_see_is_polled() {
    let settings = json!({ "operationName": "_phase:build", "dependsOnAdditionalFiles": ["../../outside.txt"] });
    let workspace = phased("lib")
        .rush_project("lib", json!({ "operationSettings": [settings] }))
        .create();
    workspace.write("../outside.txt", "old");
    let mut watch = workspace.start("build --watch");
    check_pass(&workspace, &mut watch, &["lib:build"]);
    for content in ["new", "newer"] {
        workspace.save("../outside.txt", content);
        check_pass(&workspace, &mut watch, &["lib:build"]);
    }
}

#[test]
fn incremental_scripts_hooks_and_the_cache_follow_rush() {
    for (has_cache, left_for_a_build) in [(false, &["pre", "post"][..]), (true, &["pre", "lib:build", "post"])] {
        let workspace = phased("lib")
            .cache(has_cache)
            .script("lib", "_phase:build:incremental", "compile again dist-build --")
            .rush_json(
                "eventHooks",
                json!({ "preRushBuild": ["step pre"], "postRushBuild": ["step post"] }),
            )
            .create();
        let mut watch = workspace.start("build --watch");
        check_pass(&workspace, &mut watch, &["pre", "lib:build"]);
        workspace.save("lib/src/main.txt", "new");
        check_pass(&workspace, &mut watch, &["again"]);
        assert!(!workspace.exists("common/temp/build-cache"));

        workspace.run("build").success();
        assert_eq!(workspace.take_ran(), left_for_a_build);
    }
}

#[test]
fn watch_for_changes_repeats_only_what_changed() {
    let command = json!({ "commandKind": "bulk", "name": "dev", "summary": "dev", "enableParallelism": true,
                          "incremental": true, "watchForChanges": true, "disableBuildCache": true });
    let workspace = Workspace::builder("app -> lib")
        .scripts("dev", "step {project}")
        .command_line(json!({ "commands": [command] }))
        .create();
    let mut watch = workspace.start("dev");
    check_pass(&workspace, &mut watch, &["lib", "app"]);
    workspace.edit("app");
    check_pass(&workspace, &mut watch, &["app"]);

    workspace.run("daemon stop").success();
    watch.finish().exits(1).stderr_has("daemon stop");
}

#[test]
fn a_tool_is_told_that_passes_are_delayed() {
    let workspace = phased("lib").create();
    workspace.set_behaviour("lib:build", "echo more >> src/main.txt");
    let line = workspace
        .start("--json build --watch")
        .wait_for_stdout("starts no further one");
    assert!(
        line.starts_with(r#"{"type":"notice","message":"lib/src/main.txt changed"#),
        "{line}"
    );
}

/// The default debounce is far longer than this timeout, so the daemon has outlived it by the second pass.
#[test]
fn a_watch_between_passes_keeps_the_daemon_from_its_idle_exit() {
    let workspace = Workspace::new("lib");
    let mut watch = workspace
        .client("build --watch")
        .env("RUSHD_IDLE_TIMEOUT_SECONDS", "0.003")
        .start();
    check_pass(&workspace, &mut watch, &["lib"]);
    let daemon = workspace.daemon_pid();
    workspace.edit("lib");
    check_pass(&workspace, &mut watch, &["lib"]);
    assert_eq!(workspace.daemon_pid(), daemon);
    watch.signal(Signal::SIGINT);
    watch.finish().exits(130);
    wait_for_death(daemon);
}

/// A new daemon plans before it watches any folder that has no tracked file.
#[test]
fn a_watch_that_begins_before_all_folders_are_watched_misses_no_edit() {
    let workspace = phased("lib").create();
    workspace.write("lib/src/untracked/file.txt", "old");
    let mut gate = workspace.gate("lib:build");
    let mut watch = workspace.start("build --watch");
    gate.wait_for_arrival();
    workspace.write("lib/src/untracked/file.txt", "new");
    gate.release();
    watch.wait_for_stderr("building again, because lib/src/untracked/file.txt changed.");
    check_pass(&workspace, &mut watch, &["lib:build", "lib:build"]);
    workspace.save("lib/src/untracked/file.txt", "newer");
    check_pass(&workspace, &mut watch, &["lib:build"]);
}

/// The step that the watch had queued has an index that its next, smaller graph lacks.
#[test]
fn a_watch_whose_graph_shrinks_after_a_blocked_pass_disturbs_no_other_build() {
    require_two_cores();
    let slot_count = thread::available_parallelism().unwrap().get();
    let busy_projects: Vec<_> = (0..slot_count).map(|number| format!("busy{number}")).collect();
    let workspace = phased(&format!("app -> lib, {}", busy_projects.join(" "))).create();
    let mut watch = workspace.start("build --watch --to app");
    check_pass(&workspace, &mut watch, &["lib:build", "app:build"]);
    let daemon = workspace.daemon_pid();
    let mut status = workspace.watch_status();
    let mut wait_until_queued = |names: Value| {
        status.wait_until(|status| status["workspace"]["queued"]["names"] == names);
    };

    let mut gates = Vec::new();
    let mut busy_builds = Vec::new();
    for project in &busy_projects {
        let mut gate = workspace.gate(&format!("{project}:build"));
        busy_builds.push(workspace.start(&format!("build --only {project}")));
        gate.wait_for_arrival();
        gates.push(gate);
    }
    workspace.save("app/src/main.txt", "new");
    wait_until_queued(json!(["app (build)"]));

    workspace.set_behaviour("lib:build", "exit 1");
    workspace.save("lib/src/main.txt", "broken");
    let failing_build = workspace.start("build --to lib");
    wait_until_queued(json!(["app (build)", "lib (build)"]));
    workspace.edit_json("app/package.json", |package| package["dependencies"] = json!({}));
    workspace.take_ran();

    gates.pop().unwrap().release();
    failing_build.finish().exits(1);
    watch.wait_for_stderr("because the graph of operations changed");
    check_pass(&workspace, &mut watch, &["lib:build", "app:build"]);

    drop(gates);
    for build in busy_builds {
        build.finish().success();
    }
    assert_eq!(workspace.daemon_pid(), daemon);
}
