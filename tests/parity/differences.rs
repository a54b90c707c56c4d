//! Tests the cases in which native Rush gives a stale result, and rushd does not.

use serde_json::json;

use crate::support::tools::default_rush_is_at_least;
use crate::support::{Builder, Workspace};
use crate::twins::Twins;

#[track_caller]
fn check(builder: Builder, change: impl Fn(&Twins), line: &str, ours_ran: &[&str]) {
    let twins = Twins::new(builder);
    twins.expect("rush build", 0, "app lib");
    change(&twins);
    let (native, ours) = twins.observe(line);
    assert_eq!(
        (native.ran(), ours.ran()),
        (vec![], ours_ran.to_vec()),
        "{}",
        ours.output
    );
    native.output.success();
    ours.output.success();
}

#[test]
#[ignore = "needs native Rush"]
fn a_dependency_was_built_alone() {
    let change = |twins: &Twins| {
        twins.both(|workspace| workspace.edit("lib"));
        twins.expect("rush build --to lib", 0, "lib");
    };
    check(Workspace::builder("app -> lib"), change, "rush build", &["app"]);
}

#[test]
#[ignore = "needs native Rush"]
fn a_dependency_without_a_script_changed() {
    // Rush stopped skipping at the first no-op.
    if !default_rush_is_at_least("5.141.0") {
        return;
    }
    let builder = Workspace::builder("app -> sources, lib").script("sources", "build", "");
    check(
        builder,
        |twins| twins.both(|workspace| workspace.edit("sources")),
        "rush build",
        &["app"],
    );
}

#[test]
#[ignore = "needs native Rush"]
fn a_declared_variable_changed() {
    let settings = json!({ "operationSettings": [{ "operationName": "build", "dependsOnEnvVars": ["MODE"] }] });
    check(
        Workspace::builder("app -> lib").rush_project("app", settings),
        |_| {},
        "MODE=2 rush build",
        &["app"],
    );
}

#[test]
#[ignore = "needs native Rush"]
fn an_output_was_deleted() {
    let change = |twins: &Twins| twins.both(|workspace| workspace.remove("app/dist"));
    check(
        Workspace::builder("app -> lib").declare_outputs(),
        change,
        "rush build",
        &["app"],
    );
}
