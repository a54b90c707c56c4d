//! Cache entries that carry their observations.

use super::*;
use crate::support::Launch;

const WIPE: &str = "rm -r app/dist lib/dist common/temp/rushd";

#[test]
fn a_consumer_that_is_left_alone_gets_the_entry_of_a_run() {
    let workspace = built(app_and_lib().cache(true));
    check_app_is_left_alone(&workspace);
    shell(&workspace, WIPE);
    let output = workspace
        .client("--json --no-daemon build")
        .env("RUSHD_OBSERVE", "0")
        .run();
    assert_eq!(started(&output.success()), ["app restored", "lib restored"]);
}

#[test]
fn a_restored_operation_can_be_left_alone() {
    let workspace = built(app_and_lib().cache(true));
    workspace.run("daemon stop").success();
    shell(&workspace, WIPE);
    check_build(&workspace, &["app restored", "lib restored"]);
    check_build(&workspace, &[]);
    check_app_is_left_alone(&workspace);
}

#[test]
fn a_hit_whose_observation_does_not_hold_is_a_miss() {
    let builder = with_app_script("mkdir -p dist; cat ../shared.json >dist/shared").file("shared.json", "old");
    let workspace = built(builder.cache(true));
    workspace.run("daemon stop").success();
    shell(&workspace, WIPE);
    workspace.write("shared.json", "new");
    check_build(&workspace, &["app", "lib restored"]).stdout_has("since it was made, shared.json changed");
    assert_eq!(workspace.read("app/dist/shared"), "new");

    workspace.remove("app/dist");
    check_build(&workspace, &["app restored"]);
    assert_eq!(workspace.read("app/dist/shared"), "new");
}

#[test]
fn undeclared_outputs_do_not_keep_a_fresh_checkout_from_its_hits() {
    let builder = with_app_script("ls . ../lib; mkdir -p dist-temp; touch dist-temp/$$").script(
        "lib",
        "build",
        &format!("{LIB}; mkdir -p dist-temp; touch dist-temp/$$"),
    );
    let workspace = built(builder.cache(true));
    workspace.run("daemon stop").success();
    shell(&workspace, &format!("{WIPE} app/dist-temp lib/dist-temp"));
    check_build(&workspace, &["app restored", "lib restored"]);
    check(&workspace, "--no-daemon build", &[]);
}

#[test]
fn a_run_that_would_make_a_missing_undeclared_output_is_not_taken_away() {
    let workspace = built(with_app_script("mkdir -p dist-temp; echo 1 >dist-temp/made").cache(true));
    workspace.run("daemon stop").success();
    shell(&workspace, &format!("{WIPE} app/dist-temp"));
    check_build(&workspace, &["app restored", "lib restored"]);
    check_app_follows_rush(&workspace);
    check_app_is_left_alone(&workspace);
}
