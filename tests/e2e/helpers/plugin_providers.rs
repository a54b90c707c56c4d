//! Tests builds with a plugin's cache provider and lock provider, above all where those fail.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::plugin::{
    FOLDER_PLUGIN, applying, create_with_plugin, store_of, stored_names, using_store, with_folder_cache,
    with_folder_locks,
};
use crate::support::{Launch, Workspace};

fn cached(graph: &str) -> Workspace {
    create_with_plugin(with_folder_cache(Workspace::builder(graph), true), FOLDER_PLUGIN)
}

/// It waits for its uploads.
fn build(workspace: &Workspace, store_owner: &Workspace) -> Command {
    let mut command = using_store(workspace.client("build"), store_owner);
    command.env("CI", "true");
    command
}

#[test]
#[ignore = "needs native Rush"]
fn only_a_build_with_something_to_do_starts_node() {
    let workspace = cached("app -> lib");
    workspace.record_node_starts();
    let all = ["app", "get", "get", "lib", "node", "set", "set"];
    workspace.check_ran(&mut build(&workspace, &workspace), &all);
    workspace.check_ran(&mut build(&workspace, &workspace), &[]);
    workspace.edit("app");
    workspace.check_ran(&mut build(&workspace, &workspace), &["app", "get", "node", "set"]);
}

#[test]
#[ignore = "needs native Rush"]
fn an_upload_outlasts_its_request() {
    let workspace = cached("a");
    let mut gate = workspace.gate("set");
    using_store(workspace.client("build"), &workspace).run().success();
    gate.wait_for_arrival();
    gate.release();
    workspace.run("daemon stop").success();
    assert_eq!(stored_names(&workspace).len(), 1);
}

#[test]
#[ignore = "needs native Rush"]
fn a_provider_that_throws_or_dies_is_a_miss_with_a_message() {
    let workspace = cached("a");
    for (behaviour, message) in [
        ("exit 1", "cannot download a cache entry: Command failed"),
        (
            "kill -9 $PPID",
            "no more downloads for this build: the process of the plugin kit has ended",
        ),
    ] {
        workspace.set_behaviour("get", behaviour);
        workspace.edit("a");
        build(&workspace, &workspace).run().success().stderr_has(message);
        assert_eq!(workspace.take_ran()[..2], ["get", "a"]);
    }

    workspace.set_behaviour("get", "");
    workspace.edit("a");
    workspace.check_ran(&mut build(&workspace, &workspace), &["a", "get", "set"]);
}

#[test]
#[ignore = "needs native Rush"]
fn a_provider_that_hangs_is_a_miss_with_a_message() {
    let workspace = cached("a");
    let _gate = workspace.gate("get");
    // The limit holds for loading too, which a busy machine must have the time for.
    let output = build(&workspace, &workspace)
        .env("RUSHD_PLUGIN_TIMEOUT_SECONDS", "15")
        .run();
    output.success().stderr_has("the plugin kit gave no answer in 15 s");
    assert_eq!(workspace.take_ran(), ["get", "a"]);
}

#[test]
#[ignore = "needs native Rush"]
fn a_build_can_be_cancelled_during_a_download() {
    let workspace = cached("a");
    let mut gate = workspace.gate("get");
    let client = using_store(workspace.client("--no-daemon build"), &workspace).start();
    gate.wait_for_arrival();
    client.signal(Signal::SIGINT);
    client.finish().exits(130);
    assert_eq!(workspace.take_ran(), ["get"]);
}

#[test]
#[ignore = "needs native Rush"]
fn what_is_no_archive_stays_out_of_the_local_cache() {
    let [first, second] = [(); 2].map(|()| cached("a"));
    build(&first, &first).run().success();
    let id = &stored_names(&first)[0];
    fs::write(store_of(&first).join(id), "<html>").unwrap();

    let mut read_only = build(&second, &first);
    read_only.env("RUSH_BUILD_CACHE_WRITE_ALLOWED", "0");
    let output = second.check_ran(&mut read_only, &["a", "get"]);
    output.stderr_has("is not a usable cache entry");
    assert!(!second.exists(format!("common/temp/build-cache/{id}")));
}

#[test]
#[ignore = "needs native Rush"]
fn a_provider_that_no_plugin_has_is_left_to_rush() {
    let workspace = create_with_plugin(with_folder_cache(Workspace::builder("a"), true), &applying(""));
    let output = workspace.check_build(&["native-rush"]);
    output.stderr_has("none has the cache provider \"folder\"");

    workspace.write("common/config/rushd.json", "{ compatiblePlugins: ['kit'] }");
    let output = workspace.check_build(&["native-rush"]);
    output.stderr_has("no loaded plugin has the cache provider \"folder\"");
}

#[test]
#[ignore = "needs native Rush"]
fn a_provider_that_may_no_longer_write_gets_no_upload() {
    // The daemon cannot tell when the output of a program changes.
    let asks_git = "String(execFileSync('git', ['branch', '--show-current'])) !== 'topic\\n'";
    let source = FOLDER_PLUGIN.replace("options.mayWrite", asks_git);
    let workspace = create_with_plugin(with_folder_cache(Workspace::builder("a"), true), &source);
    workspace.check_ran(&mut build(&workspace, &workspace), &["a", "get", "set"]);

    workspace.git("switch --create topic");
    workspace.edit("a");
    let output = workspace.check_ran(&mut build(&workspace, &workspace), &["a", "get"]);
    output.lacks("cannot");
}

#[test]
#[ignore = "needs native Rush"]
fn a_watch_replaces_a_host_that_has_died_and_rests_without_the_lock() {
    let workspace = cached("a");
    workspace.set_behaviour("get", "kill -9 $PPID");
    let mut watch = using_store(workspace.client("build --watch"), &workspace).start();
    watch.wait_for_stderr("the process of the plugin kit has ended");
    watch.wait_for_stderr("waiting for changes");
    assert_eq!(workspace.take_ran(), ["get", "a"]);

    workspace.set_behaviour("get", "");
    workspace.edit("a");
    watch.wait_for_stderr("waiting for changes");
    assert_eq!(workspace.take_ran(), ["get", "a"]);
    assert_eq!(workspace.status()["workspace"]["lock"]["held"], false);
    watch.signal(Signal::SIGINT);
    watch.finish().exits(130);
}

#[test]
#[ignore = "needs native Rush"]
fn a_provider_that_a_hook_chooses_is_used() {
    let builder = Workspace::builder("a").rush_json("eventHooks", json!({ "preRushBuild": ["step hook"] }));
    let workspace = create_with_plugin(with_folder_cache(builder, true), FOLDER_PLUGIN);
    let file = "common/config/rush/build-cache.json";
    workspace.remove(file);
    workspace.set_behaviour("hook", &format!("git checkout {file}"));
    workspace.check_ran(&mut build(&workspace, &workspace), &["a", "get", "hook", "set"]);
}

#[test]
#[ignore = "needs native Rush"]
fn a_runner_waits_for_the_one_that_holds_the_lock() {
    let [first, second] =
        [(); 2].map(|()| create_with_plugin(with_folder_locks(Workspace::builder("a")), FOLDER_PLUGIN));
    let start = |workspace| build(workspace, &first).env("RUSH_COBUILD_CONTEXT_ID", "1").start();
    let mut running = first.gate("a");
    let holder = start(&first);
    running.wait_for_arrival();

    let mut refused = second.gate("held");
    let waiter = start(&second);
    refused.wait_for_arrival();
    refused.release();
    running.release();
    holder.finish().success();
    waiter.finish().success();
    assert!(!second.take_ran().contains(&"a".to_owned()));
    assert_eq!(second.read("a/dist/out"), "a\n");
}

#[test]
#[ignore = "needs native Rush"]
fn a_lock_provider_that_throws_fails_the_build() {
    let source = FOLDER_PLUGIN.replace(
        "renewLockAsync: async () => {}",
        "renewLockAsync: () => Promise.reject('offline')",
    );
    let workspace = create_with_plugin(with_folder_locks(Workspace::builder("a")), &source);
    let output = build(&workspace, &workspace).env("RUSH_COBUILD_CONTEXT_ID", "1").run();
    output.exits(1).stderr_has("The cobuild cannot go on: offline");
    assert!(!workspace.take_ran().contains(&"a".to_owned()));
}

#[test]
#[ignore = "needs native Rush"]
fn telemetry_that_a_plugin_refuses_fails_no_build() {
    let body = "session.hooks.flushTelemetry.tapPromise('kit', async () => { throw new Error('offline'); });";
    let builder = Workspace::builder("a").rush_json("telemetryEnabled", true.into());
    let workspace = create_with_plugin(builder, &applying(body));
    for ran in [["a"].as_slice(), &[]] {
        let output = workspace.check_build(ran);
        output.stderr_has("a plugin has not taken the telemetry: offline");
    }
}
