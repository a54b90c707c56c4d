//! Tests that the files of the last release open: records, origin files, skip files, cache entries and rushd.json.

use serde_json::json;

use super::released;
use crate::support::{Launch, Workspace};

/// With a variable among the inputs, which only our own files tell of.
fn built_by_the_release(has_cache: bool) -> Workspace {
    let settings = json!({ "operationName": "build", "outputFolderNames": ["dist"], "dependsOnEnvVars": ["MODE"] });
    let rushd_json = json!({ "idleTimeoutSeconds": 600, "backgroundProcesses": "keep", "compatiblePlugins": ["none"] });
    let workspace = Workspace::builder("app -> lib, other")
        .cache(has_cache)
        .rush_project("other", json!({ "operationSettings": [settings] }))
        .json("common/config/rushd.json", rushd_json)
        .create();
    workspace.check_ran(&mut released(&workspace, "--no-daemon build"), &["app", "lib", "other"]);
    workspace
}

#[test]
#[ignore = "needs a build of the last release"]
fn its_records_and_origin_files_open() {
    for has_cache in [false, true] {
        let workspace = built_by_the_release(has_cache);
        workspace.check_build(&[]).stdout_has("nothing to do");

        // Only a record knows the outputs, and only an origin file the variable.
        workspace.write("app/dist/out", "damaged");
        let mut dry_run = workspace.client("--dry-run build");
        let output = dry_run.env("MODE", "new").run().success();
        output
            .stdout_has("because its output app/dist/out was changed")
            .stdout_has("other would run because the variable MODE changed");
    }
}

#[test]
#[ignore = "needs a build of the last release"]
fn its_skip_files_count_without_its_records() {
    let workspace = built_by_the_release(false);
    workspace.remove("common/temp/rushd");
    workspace.check_build(&[]);
    workspace.edit("lib");
    workspace.check_build(&["app", "lib"]);
}

#[test]
#[ignore = "needs a build of the last release"]
fn its_cache_entries_are_restored_here_and_in_another_worktree() {
    let workspace = built_by_the_release(true);
    let expected = workspace.read("app/dist/out");
    let worktree = workspace.add_worktree("HEAD");
    for path in ["common/temp/rushd", "app/dist", "lib/dist", "other/dist"] {
        workspace.remove(path);
    }
    for checkout in [&worktree, &workspace] {
        checkout.check_build(&[]).stdout_has("FROM CACHE: 3 operations");
        assert_eq!(checkout.read("app/dist/out"), expected);
    }
}

#[test]
#[ignore = "needs a build of the last release"]
fn its_daemon_can_be_asked_and_replaced() {
    let workspace = Workspace::new("lib");
    workspace.check_ran(&mut released(&workspace, "build"), &["lib"]);
    let old = workspace.daemon_pid();
    workspace.check_build(&[]);
    workspace.run("daemon restart").success();
    workspace.check_build(&[]).lacks("without the daemon");
    assert_ne!(workspace.daemon_pid(), old);
}
