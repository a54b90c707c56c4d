//! Scripts that remember their earlier runs.

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::*;
use crate::support::Launch;

/// As `tsc --incremental`: it copies only the sources that differ from its state, and never looks at its outputs.
const INCREMENTAL: &str = "mkdir -p dist dist-state; for file in src/* ../lib/dist/interface; do name=${file##*/}; \
    cmp -s $file dist-state/$name || { cat $file >dist/$name; cat $file >dist-state/$name; }; done; \
    ! grep -q error src/main.txt";

fn incremental() -> Builder {
    app_and_lib()
        .script("app", "build", INCREMENTAL)
        .file("app/src/other.txt", "other\n")
}

#[test]
fn an_incremental_run_adds_to_the_last_observation() {
    let workspace = built(incremental());
    workspace.edit("app");
    check_build(&workspace, &["app"]);
    check_app_is_left_alone(&workspace);

    // Only the first run has written it.
    workspace.remove("app/dist/other.txt");
    check_build(&workspace, &["app"]).stdout_has("its output app/dist/other.txt is missing");
}

#[test]
fn the_state_that_a_failed_run_has_left_is_its_own() {
    let workspace = built(incremental());
    workspace.write("app/src/main.txt", "error\n");
    workspace.run("build").exits(1);
    workspace.write("app/src/main.txt", "mended\n");
    check_build(&workspace, &["app"]);
    check_app_is_left_alone(&workspace);
}

#[test]
fn state_that_no_observed_run_made_takes_no_run_away_until_it_is_reset() {
    let workspace = incremental().create();
    workspace.client("build").env("RUSHD_OBSERVE", "0").run().success();
    workspace.edit("app");
    edit_body(&workspace);
    check_build(&workspace, &["app", "lib"]);
    check_app_follows_rush(&workspace);
    workspace.edit("app");
    check_build(&workspace, &["app"]);
    check_app_follows_rush(&workspace);

    check(&workspace, "--reset-state build", &["app"]).stdout_has("the state of app is moved to");
    check_app_is_left_alone(&workspace);
    check(&workspace, "--reset-state build", &[]);
}

#[test]
fn removing_old_outputs_unread_is_no_read() {
    let workspace = with_app_script("rm -rf dist").create();
    workspace.write("app/dist/old/file", "");
    workspace.write("app/dist/out", "");
    check_build(&workspace, &["app", "lib"]);
    check_app_is_left_alone(&workspace);
}

#[test]
fn an_ignored_file_is_an_input_on_the_users_word() {
    let workspace = with_app_script("mkdir -p dist; cat dist.env >dist/env 2>/dev/null")
        .file(".gitignore", "common/temp/\n.rush/\nrush-logs/\ndist*\n")
        .create();
    workspace.write("app/dist.env", "1");
    check_build(&workspace, &["app", "lib"]);
    check_app_follows_rush(&workspace);

    check(&workspace, "--reset-state build", &["app"]).stdout_has("list it in gitIgnoredInputs");
    assert_eq!(workspace.read("app/dist.env"), "1");
    assert_eq!(workspace.read("app/dist/env"), "1");

    workspace.write(
        "common/config/rushd.json",
        json!({ "gitIgnoredInputs": ["*.env"] }).to_string(),
    );
    check(&workspace, "--reset-state build", &["app"]);
    assert_eq!(workspace.read("app/dist/env"), "1");
    check_app_is_left_alone(&workspace);
    workspace.write("app/dist.env", "2");
    check_build(&workspace, &["app"]);
}

#[test]
fn damage_that_a_run_leaves_is_named_once_and_stores_nothing() {
    for has_cache in [false, true] {
        let workspace = built(incremental().cache(has_cache));
        shell(&workspace, "rm -rf app/dist common/temp/build-cache .git/rushd-cache");
        check_build(&workspace, &["app"])
            .stdout_has("has not made its damaged output app/dist/")
            .stdout_has("its state in app/dist-state/interface");
        check_build(&workspace, &[]);
        check(&workspace, "--no-daemon build", &[]);

        workspace.edit("app");
        check_build(&workspace, &["app"]).lacks("damaged output");
        assert!(!workspace.exists("app/.rush/temp/package-deps_build.json"));
        assert!(!workspace.exists("common/temp/build-cache"));

        check(&workspace, "--reset-state build", &["app"]);
        assert_eq!(workspace.read("app/dist/other.txt"), "other\n");
        check_app_is_left_alone(&workspace);
    }
}

#[test]
fn outputs_that_an_unobserved_run_made_with_its_state_are_not_damaged() {
    let workspace = built(incremental());
    workspace.write("app/src/other.txt", "edited\n");
    workspace.client("build").env("RUSHD_OBSERVE", "0").run().success();
    workspace.edit("app");
    check_build(&workspace, &["app"]).lacks("damaged");
    assert!(workspace.exists("app/.rush/temp/package-deps_build.json"));
}

#[test]
fn a_reset_loses_no_file() {
    let script = "cat dist-keys/key; [ ! -f ../../hold ] || { rm ../../hold; rmdir dist-keys; step app; }";
    for is_killed in [false, true] {
        let workspace = with_app_script(&format!("{{ {script}; }} 2>/dev/null")).create();
        workspace.write("app/dist-keys/key", "secret");
        check_build(&workspace, &["app", "lib"]);

        workspace.write("../hold", "");
        let mut gate = workspace.gate("app");
        let reset = workspace.start("--reset-state build");
        gate.wait_for_arrival();
        if is_killed {
            kill(workspace.daemon_pid(), Signal::SIGKILL).unwrap();
            assert_ne!(reset.finish().code(), 0);
            check_build(&workspace, &["app"]);
        } else {
            gate.release();
            reset.finish().success().stderr_has("including dist-keys/key");
        }
        assert_eq!(workspace.read("app/dist-keys/key"), "secret");
    }
}

#[test]
fn a_reset_leaves_the_output_of_an_earlier_phase_in_place() {
    let workspace = Workspace::builder("a")
        .phased()
        .script("a", "_phase:build", "mkdir -p dist; cat src/main.txt >dist/out")
        .script("a", "_phase:test", "echo more >>dist/out; echo opaque >../../report")
        .create();
    check(&workspace, "test", &["a (build)", "a (test)"]);
    check(&workspace, "--reset-state test", &["a (test)"]);
    assert_eq!(workspace.read("a/dist/out"), "a\nmore\nmore\n");
}
