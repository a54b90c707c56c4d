//! Tests that a request which has waited is checked against the configuration that it then uses.

use crate::support::{Launch, Output, Workspace};

const OUTSIDE_THE_RANGE: &str = "Node.js v18.0.0 is outside the nodeSupportedVersionRange";

fn with_node_18(range: &str) -> Workspace {
    let workspace = Workspace::builder("a")
        .rush_json("nodeSupportedVersionRange", range.into())
        .create();
    workspace.install_program("node", "echo v18.0.0");
    workspace.wait_until_settled();
    workspace
}

fn require_node_20(workspace: &Workspace) {
    let mut rush: serde_json::Value = serde_json::from_str(&workspace.read("rush.json")).unwrap();
    rush["nodeSupportedVersionRange"] = ">=20".into();
    workspace.save("rush.json", &rush.to_string());
    workspace.wait_until_settled();
}

fn require_node_20_while_a_build_waits(workspace: &Workspace, variables: &[(&str, &str)]) -> Output {
    let lock = workspace.hold_lock();
    let mut build = workspace.client("build").envs(variables.iter().copied()).start();
    build.wait_for_stderr("waiting for the repository lock");
    require_node_20(workspace);
    lock.release();
    build.finish()
}

#[test]
fn a_queued_build_checks_node_against_the_range_that_it_finds_after_the_wait() {
    for first_range in ["", ">=18"] {
        let workspace = with_node_18(first_range);
        require_node_20_while_a_build_waits(&workspace, &[])
            .exits(1)
            .stderr_has(OUTSIDE_THE_RANGE);
        assert!(workspace.take_ran().is_empty());
    }
}

#[test]
fn a_queued_build_warns_once_of_an_unsupported_node_that_is_allowed() {
    for first_range in [">=20", ">=18"] {
        let workspace = with_node_18(first_range);
        let variables = [("RUSH_ALLOW_UNSUPPORTED_NODEJS", "1")];
        let output = require_node_20_while_a_build_waits(&workspace, &variables).success();
        assert_eq!(output.stderr.matches(OUTSIDE_THE_RANGE).count(), 1, "{output}");
        assert_eq!(workspace.take_ran(), ["a"]);
    }
}

#[test]
fn a_watch_checks_node_against_a_changed_range() {
    let workspace = with_node_18(">=18");
    let mut watch = workspace.start("build --watch");
    watch.wait_for_stderr("waiting for changes");
    workspace.take_ran();

    require_node_20(&workspace);
    workspace.edit("a");
    let line = watch.wait_for_stderr("rushd: waiting for");
    assert!(line.contains("to be mended"), "{line}");
    assert!(workspace.take_ran().is_empty());
}

#[test]
fn a_watch_that_node_has_stopped_goes_on_once_another_node_is_chosen() {
    let workspace = with_node_18(">=18");
    let mut watch = workspace.start("build --watch");
    watch.wait_for_stderr("waiting for changes");
    require_node_20(&workspace);
    watch.wait_for_stderr("to be mended");
    workspace.take_ran();

    workspace.edit("a");
    workspace.install_program("node", "echo v22.0.0");
    watch.wait_for_stderr("waiting for changes");
    assert_eq!(workspace.take_ran(), ["a"]);
}
