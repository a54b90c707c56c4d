//! Tests that rushd and native Rush can take turns in one checkout without redoing each other's work.

use std::mem;

use crate::support::{Builder, Launch, Workspace};

const GRAPH: &str = "app -> @s/mid -> lib, other";

#[track_caller]
fn check(builder: Builder, command: &str, scripts_per_project: usize) {
    let workspace = builder.create();
    let mut first = workspace.native_rush(command);
    let mut second = workspace.client(command);
    for (edited, project_count) in [("other", 4), ("mid", 2), ("lib", 3), ("app", 1)] {
        workspace.edit(edited);
        let output = first.run().success();
        assert_eq!(
            workspace.take_ran().len(),
            project_count * scripts_per_project,
            "{edited} edited: {output}"
        );
        let output = second.run().success();
        assert_eq!(workspace.take_ran(), [""; 0], "{edited} edited: {output}");
        mem::swap(&mut first, &mut second);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn bulk() {
    check(Workspace::builder(GRAPH), "build", 1);
}

#[test]
#[ignore = "needs native Rush"]
fn phased_with_declared_outputs() {
    check(
        Workspace::builder(GRAPH).phased().declare_outputs().below_git_root(),
        "test",
        2,
    );
}

#[test]
#[ignore = "needs native Rush"]
fn with_the_cache() {
    check(Workspace::builder(GRAPH).cache(true), "build", 1);
}
