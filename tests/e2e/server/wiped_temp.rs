//! Tests that the repository stays locked when `common/temp` is deleted during a build.

use std::fs;

use crate::support::Workspace;
use crate::support::inspection::{eventually, lock_files};

/// In one step, and keeping the flag that an install leaves.
fn wipe_temp_folder(workspace: &Workspace) {
    fs::rename(workspace.path("common/temp"), workspace.base().join("old-temp")).unwrap();
    workspace.write("common/temp/last-link.flag", "{}\n");
}

#[test]
fn another_daemon_still_waits_and_the_lock_files_return() {
    let workspace = Workspace::new("lib");
    let mut gate = workspace.gate("lib");
    let first = workspace.start("build");
    gate.wait_for_arrival();
    let daemon = workspace.daemon_pid();
    let mut published = lock_files(workspace.root());
    published.sort();

    wipe_temp_folder(&workspace);
    workspace
        .run("--no-daemon --no-wait build")
        .exits(1)
        .stderr_has("another rushd");
    eventually("the lock files are back", || {
        let mut current = lock_files(workspace.root());
        current.sort();
        current == published
    });
    // The next holder must be able to end the script if this daemon dies.
    let noted_groups = workspace.read("common/temp/rushd/lease");
    assert!(noted_groups.contains(&format!(" {daemon} ")), "{noted_groups}");

    gate.release();
    first.finish().success();
    assert_eq!(workspace.take_ran(), ["lib"]);
    assert!(lock_files(workspace.root()).is_empty());
    workspace.check_build(&[]);
}

#[test]
fn a_build_ends_if_native_rush_has_taken_the_lock_meanwhile() {
    let workspace = Workspace::new("lib");
    let mut gate = workspace.gate("lib");
    let build = workspace.start("build");
    gate.wait_for_arrival();

    // This process stands in for a Rush that came while our files were missing.
    let native_lock = format!("common/temp/rush#{}.lock", std::process::id());
    workspace.write(&native_lock, "");
    for name in lock_files(workspace.root()) {
        if name.starts_with("rush#0") {
            workspace.remove(format!("common/temp/{name}"));
        }
    }
    let output = build.finish().stderr_has("were deleted, and native Rush");
    assert_ne!(output.code(), 0);
    assert_eq!(workspace.take_ran(), ["lib"]);

    workspace.remove(&native_lock);
    gate.release();
    workspace.check_build(&["lib"]);
}
