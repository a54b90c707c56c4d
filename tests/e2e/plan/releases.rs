//! Tests that a daemon follows the release of Rush that each request would run.

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde_json::json;

use crate::support::{Launch, Workspace};

/// `lint` needs the `emit` of its dependencies, which Rush runs in every project from 5.153.
fn with_implied_phase(version: &str) -> Workspace {
    Workspace::builder("app -> lib")
        .rush_version(version)
        .scripts("_phase:emit", "step {project}:emit")
        .scripts("_phase:lint", "step {project}:lint")
        .command_line(json!({
            "commands": [{ "commandKind": "phased", "name": "lint", "summary": "", "enableParallelism": true,
                           "phases": ["_phase:lint"] }],
            "phases": [{ "name": "_phase:emit" },
                       { "name": "_phase:lint", "dependencies": { "upstream": ["_phase:emit"] } }],
        }))
        .create()
}

const OLD_STEPS: &[&str] = &["app:lint", "lib:emit", "lib:lint"];
const NEW_STEPS: &[&str] = &["app:emit", "app:lint", "lib:emit", "lib:lint"];

#[test]
fn a_changed_rush_version_is_followed() {
    let workspace = with_implied_phase("5.150.0");
    let old = workspace.read("rush.json");
    let new = old.replace("5.150.0", "5.179.0");
    let check = |expected: &[&str]| {
        workspace.wait_until_settled();
        workspace.check_ran(&mut workspace.client("lint"), expected);
        workspace.check_ran(&mut workspace.client("--no-daemon lint"), expected);
    };

    check(OLD_STEPS);
    workspace.overwrite("rush.json", &new);
    check(NEW_STEPS);
    workspace.save("rush.json", &old);
    check(OLD_STEPS);
}

#[test]
fn a_preview_version_holds_for_its_own_request() {
    let workspace = with_implied_phase("5.140.0");
    let preview = |arguments: &str| {
        let mut command = workspace.client(arguments);
        command.env("RUSH_PREVIEW_VERSION", "5.179.0");
        command
    };
    workspace.check_ran(&mut workspace.client("lint"), OLD_STEPS);
    workspace.check_ran(&mut preview("lint"), NEW_STEPS);
    workspace.check_ran(&mut workspace.client("lint"), OLD_STEPS);

    workspace.run("lint --include-phase-deps").exits(2);
    workspace.check_ran(&mut preview("lint --include-phase-deps"), &["native-rush"]);
}

#[test]
fn a_tracked_output_makes_its_operation_run_for_as_long_as_it_is_there() {
    let settings = json!({ "incrementalBuildIgnoredGlobs": ["*.md"],
                           "operationSettings": [{ "operationName": "build", "outputFolderNames": ["docs"] }] });
    let builder = Workspace::builder("a, b").rush_version("5.150.0");
    let workspace = builder.rush_project("a", settings).create();
    workspace.check_build(&["a", "b"]).lacks("runs every time");

    // The glob keeps the first out of the operation's hash.
    for file in ["a/docs/notes.md", "a/docs/index.html"] {
        workspace.write(file, "");
        let notice =
            format!("\"a\" runs every time, because its output folder \"docs\" contains the tracked file {file:?}");
        for arguments in ["build", "build", "--no-daemon build"] {
            workspace
                .check_ran(&mut workspace.client(arguments), &["a"])
                .stderr_has(&notice);
        }
        workspace.remove(file);
        workspace.check_build(&["a"]).lacks("runs every time");
        workspace.check_build(&[]);
    }
}

#[test]
fn a_fifo_is_not_opened_for_a_release_that_reads_no_dotenv() {
    let workspace = Workspace::builder("a").rush_version("5.155.1").create();
    mkfifo(&workspace.path(".env"), Mode::S_IRWXU).unwrap();
    workspace.check_build(&["a"]);
    workspace.client("-C a rushx build").run().success();
}
