//! Tests that each tool restores the other's cache entries, for each of Rush's four cache key versions.

use std::process::Command;

use serde_json::json;

use crate::support::{Builder, Launch, Workspace};
use crate::twins::Twins;

/// `a-b=` sorts before `a=`, a scope is part of the name, and a no-op is part of its consumers' ids.
const GRAPH: &str = "@s/app -> a a-b idle, idle -> a";

#[track_caller]
fn check(version: &str) {
    let bulk = Workspace::builder(GRAPH).script("idle", "build", "");
    check_both_directions(bulk.rush_version(version), "build", "build", "dist");
    let phased = Workspace::builder(GRAPH)
        .phased()
        .script("idle", "_phase:build", "")
        .below_git_root();
    check_both_directions(phased.rush_version(version), "test", "_phase:build", "dist-build");
}

#[track_caller]
fn check_both_directions(builder: Builder, command: &str, operation: &str, output_folder: &str) {
    let cache = json!({ "buildCacheEnabled": true, "cacheProvider": "local-only", "cacheHashSalt": "salt",
                        "cacheEntryNamePattern": "[projectName:normalize]-[phaseName:normalize]-[hash]" });
    let settings = json!({ "operationSettings": [
        { "operationName": operation, "outputFolderNames": [output_folder],
          "dependsOnEnvVars": ["HOME", "UNSET"], "dependsOnAdditionalFiles": ["../shared.txt"] },
        { "operationName": "_phase:test", "outputFolderNames": ["dist-test"] },
    ] });
    let workspace = builder
        .declare_outputs()
        .json("common/config/rush/build-cache.json", cache)
        .rush_project("a", settings)
        .file("shared.txt", "1")
        .file("a/src/gone", "gone")
        .file(".gitattributes", "*.crlf text\n")
        .create();
    let outputs = ["a", "a-b", "app"].map(|project| format!("{project}/{output_folder}"));
    let hand_on = |mut writer: Command, mut reader: Command| {
        let output = writer.run().success();
        let ran = workspace.take_ran();
        assert!(
            ran.iter().any(|label| label.starts_with("@s/app")),
            "ran only {ran:?}: {output}"
        );
        let read_outputs = || outputs.each_ref().map(|folder| workspace.read(format!("{folder}/out")));
        let built = read_outputs();
        for folder in &outputs {
            workspace.remove(folder);
        }
        let output = reader.run().success().stdout_has("FROM CACHE");
        assert_eq!(workspace.take_ran(), [""; 0], "{output}");
        assert_eq!(read_outputs(), built);
    };

    hand_on(workspace.native_rush(command), workspace.client(command));
    // The daemon is warm now, so it hashes these by itself.
    workspace.edit("a");
    workspace.remove("a/src/gone");
    workspace.write("a-b/src/new/é.crlf", "one\r\ntwo\r\n");
    workspace.write("shared.txt", "2");
    hand_on(workspace.client(command), workspace.native_rush(command));
    workspace.edit("a-b");
    hand_on(workspace.native_rush(command), workspace.client(command));
}

#[test]
#[ignore = "needs native Rush"]
fn rush_5_179() {
    check("5.179.0");
}

#[test]
#[ignore = "needs native Rush"]
fn rush_5_163() {
    check("5.163.0");
}

#[test]
#[ignore = "needs native Rush"]
fn rush_5_150() {
    check("5.150.0");
}

#[test]
#[ignore = "needs native Rush"]
fn rush_5_140() {
    check("5.140.0");
}

#[test]
#[ignore = "needs native Rush"]
fn the_same_entries_are_read_and_written() {
    let twins = Twins::new(Workspace::builder("app -> lib").cache(true));
    twins.expect("rush build --only app", 0, "app");
    twins.expect("RUSH_BUILD_CACHE_WRITE_ALLOWED=0 rush rebuild", 0, "app lib");
    twins.expect("rush rebuild", 0, "app lib");
    twins.both(|workspace| workspace.edit("lib"));
    twins.expect("rush build", 0, "app lib");
    twins.both(|workspace| {
        workspace.git("checkout lib");
    });
    twins.expect("rush build", 0, "");
    twins.both(|workspace| workspace.edit("app"));
    twins.expect("RUSH_BUILD_CACHE_ENABLED=0 rush rebuild", 0, "app lib");
}
