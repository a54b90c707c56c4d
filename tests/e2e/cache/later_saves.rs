//! Tests that a result which could not go into the cache is stored by a later build, without running it again.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::Workspace;
use crate::support::inspection::wait_for_death;

fn entry_count(workspace: &Workspace) -> usize {
    fs::read_dir(workspace.path("common/temp/build-cache")).map_or(0, Iterator::count)
}

#[track_caller]
fn build_read_only(workspace: &Workspace, line: &str, expected: &[&str]) {
    workspace.check_ran(
        workspace.client(line).env("RUSH_BUILD_CACHE_WRITE_ALLOWED", "0"),
        expected,
    );
}

#[test]
fn a_build_that_may_write_stores_what_a_read_only_build_made() {
    for restarts in [false, true] {
        let workspace = Workspace::builder("app -> lib").cache(true).create();
        workspace.set_behaviour("lib", "echo compiled 3 files");
        build_read_only(&workspace, "build", &["app", "lib"]);
        build_read_only(&workspace, "build", &[]);
        workspace.run("--dry-run build").success();
        workspace.run("build --only app").success();
        assert_eq!(entry_count(&workspace), 0);

        if restarts {
            workspace.run("daemon stop").success();
        }
        workspace.check_build(&[]);
        assert_eq!(entry_count(&workspace), 2);

        workspace.remove("app/dist");
        workspace.remove("lib/dist");
        let output = workspace.check_ran(&mut workspace.client("build --verbose"), &[]);
        output.stdout_has("compiled 3 files");
        assert_eq!(workspace.read("app/dist/out"), "app\nlib\n");
    }
}

#[test]
fn a_build_stores_what_a_watch_made_with_the_full_script() {
    let workspace = Workspace::builder("a").phased().cache(true).create();
    workspace.edit_json("common/config/rush/command-line.json", |file| {
        file["commands"][0]["watchOptions"] = json!({ "alwaysWatch": false, "watchPhases": ["_phase:build"] });
    });
    let mut watch = workspace.start("build --watch");
    watch.wait_for_stderr("waiting for changes");
    watch.signal(Signal::SIGINT);
    watch.finish();
    assert_eq!(workspace.take_ran(), ["a:build"]);
    assert_eq!(entry_count(&workspace), 0);

    workspace.check_build(&[]);
    assert_eq!(entry_count(&workspace), 1);
}

#[test]
fn outputs_that_were_damaged_or_built_on_an_outdated_dependency_are_not_stored() {
    let workspace = Workspace::builder("app -> lib, other").cache(true).create();
    build_read_only(&workspace, "build", &["app", "lib", "other"]);
    workspace.write("other/dist/out", "junk");
    workspace.write("lib/src/main.txt", "new\n");
    workspace.edit("app");
    build_read_only(&workspace, "build --only app", &["app"]);

    workspace.check_build(&["app", "lib", "other"]);
    assert_eq!(entry_count(&workspace), 3);
}

#[test]
fn an_entry_that_could_not_be_made_is_tried_once_more() {
    let workspace = Workspace::builder("a").cache(true).create();
    workspace.install_program("tar", "exit 2");
    workspace.check_build(&["a"]).stderr_has("is not stored");
    workspace.check_build(&[]).stderr_has("is not stored");
    workspace.check_build(&[]).lacks("is not stored");

    workspace.edit("a");
    workspace.check_build(&["a"]).stderr_has("is not stored");
    workspace.install_program("tar", r#"PATH=${PATH#*:} exec tar "$@""#);
    workspace.check_build(&[]);
    assert_eq!(entry_count(&workspace), 1);
}

#[test]
fn a_cancel_ends_a_tar_that_hangs_and_leaves_the_entry_to_the_next_build() {
    let workspace = Workspace::builder("a").cache(true).create();
    workspace.install_program("tar", r#"gate tar && PATH=${PATH#*:} exec tar "$@""#);
    let mut gate = workspace.gate("tar");
    let build = workspace.start("build");
    let tar = gate.wait_for_arrival();
    build.signal(Signal::SIGINT);
    build.finish().exits(130);
    wait_for_death(tar);
    assert_eq!(workspace.take_ran(), ["a"]);

    gate.release();
    workspace.check_build(&[]);
    assert_eq!(entry_count(&workspace), 1);
    workspace.remove("a/dist");
    workspace.check_build(&[]);
}

#[test]
#[ignore = "needs native Rush"]
fn native_rush_restores_an_entry_that_was_stored_later() {
    let workspace = Workspace::builder("app -> lib").cache(true).create();
    build_read_only(&workspace, "build", &["app", "lib"]);
    workspace.check_build(&[]);
    workspace.check_ran(&mut workspace.native_rush("build"), &[]);
}
