//! Tests that each build sees the files that git lists in that build's own environment.

use std::process::Command;

use crate::support::{Launch, Process, Workspace};

/// A client whose `HOME` tells git to ignore `*.gen`.
fn client_that_ignores(workspace: &Workspace, arguments: &str) -> Command {
    let home = workspace.base().join("other-home");
    workspace.write(home.join(".config/git/ignore"), "*.gen\n");
    let mut client = workspace.client(arguments);
    client.env("HOME", home);
    client
}

#[track_caller]
fn queue(client: &mut Command) -> Process {
    let mut process = client.start();
    process.wait_for_stderr("rushd: waiting for");
    process
}

/// Both projects get a new `y.gen`, which is an input only for the client that builds `a`.
#[track_caller]
fn check_admitted_together(clients: impl Fn(&Workspace) -> [Command; 2]) {
    // A warm daemon asks git about the new files alone, and a cold one scans the checkout.
    for is_cold in [false, true] {
        let workspace = Workspace::new("a, b");
        workspace.check_build(&["a", "b"]);
        if is_cold {
            workspace.run("daemon stop").success();
        }
        let lock = workspace.hold_lock();
        let builds = clients(&workspace).map(|mut client| queue(&mut client));

        workspace.write("a/src/y.gen", "generated\n");
        workspace.write("b/src/y.gen", "generated\n");
        workspace.wait_until_settled();
        lock.release();
        for build in builds {
            build.finish().success().lacks("changed during the build");
        }
        assert_eq!(workspace.take_ran(), ["a"]);
        assert_eq!(workspace.read("a/dist/out"), "a\ngenerated\n");
    }
}

#[test]
fn a_build_sees_a_file_that_a_later_build_of_its_batch_ignores() {
    check_admitted_together(|workspace| {
        [
            workspace.client("build --to a"),
            client_that_ignores(workspace, "build --to b"),
        ]
    });
}

#[test]
fn a_build_ignores_a_file_that_a_later_build_of_its_batch_sees() {
    check_admitted_together(|workspace| {
        [
            client_that_ignores(workspace, "build --to b"),
            workspace.client("build --to a"),
        ]
    });
}

#[test]
fn a_running_build_keeps_its_results_when_a_build_with_other_ignore_rules_comes() {
    let workspace = Workspace::new("app -> lib, other");
    workspace.check_ran(&mut workspace.client("build --only other"), &["other"]);
    workspace.write("app/src/y.gen", "");
    workspace.write("lib/src/y.gen", "");
    let mut lib = workspace.gate("lib");
    let build = workspace.start("build --to app");
    lib.wait_for_arrival();

    client_that_ignores(&workspace, "build --only other").run().success();
    lib.release();
    build.finish().success().lacks("changed during the build");
    assert_eq!(workspace.take_ran(), ["lib", "app"]);
    workspace.check_build(&[]);
}
