//! Tests that a warm daemon skips what is up to date.

use crate::support::Workspace;

#[test]
fn a_second_build_runs_nothing() {
    let workspace = Workspace::new("app -> lib");
    workspace.run("build").success();
    assert_eq!(workspace.take_ran(), ["lib", "app"]);

    workspace.run("build").success().stdout_has("nothing to do");
    assert!(workspace.take_ran().is_empty());
}
