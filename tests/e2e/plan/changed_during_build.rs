//! Tests that a running build keeps its results when another request loads a changed rush.json.

use serde_json::json;

use crate::support::Workspace;

/// Makes the change and the request while `lib` runs, and `app` is still to come.
#[track_caller]
fn check_results_are_kept(change: impl Fn(&Workspace)) {
    for has_cache in [false, true] {
        for request in ["--dry-run build", "build --only other"] {
            let workspace = Workspace::builder("app -> lib, other, idle").cache(has_cache).create();
            workspace.wait_until_settled();
            workspace.run("build --only other").success();
            let mut lib = workspace.gate("lib");
            let build = workspace.start("build --to app");
            lib.wait_for_arrival();

            change(&workspace);
            workspace.wait_until_settled();
            workspace.run(request).success();
            lib.release();
            build.finish().success().lacks("changed during the build");
            assert_eq!(workspace.take_ran(), ["other", "lib", "app"]);

            workspace.check_ran(&mut workspace.client("--explain build --to app"), &[]);
        }
    }
}

#[test]
fn a_build_keeps_its_results_when_a_project_is_added() {
    check_results_are_kept(|workspace| workspace.add_project("added"));
}

#[test]
fn a_build_keeps_its_results_when_another_project_is_removed() {
    check_results_are_kept(|workspace| {
        workspace.edit_json("rush.json", |rush| {
            let projects = rush["projects"].as_array_mut().unwrap();
            projects.retain(|project| project["packageName"] != "idle");
        });
    });
}

#[test]
fn a_build_keeps_its_results_when_the_settings_of_another_project_change() {
    check_results_are_kept(|workspace| {
        workspace.edit_json("idle/config/rush-project.json", |settings| {
            settings["incrementalBuildIgnoredGlobs"] = json!(["*.md"]);
        });
    });
}

#[test]
fn a_build_still_notices_an_edit_after_a_project_is_added() {
    let workspace = Workspace::new("lib");
    let mut lib = workspace.gate("lib");
    let build = workspace.start("build");
    lib.wait_for_arrival();

    workspace.add_project("added");
    workspace.wait_until_settled();
    workspace.run("--dry-run build").success();
    workspace.edit("lib");
    lib.release();
    build
        .finish()
        .success()
        .stderr_has("lib/src/main.txt changed during the build");
    workspace.take_ran();

    workspace.git("checkout lib");
    workspace.check_build(&["added", "lib"]);
}
