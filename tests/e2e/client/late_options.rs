//! Tests the client's options where they stand after the command.

use serde_json::json;

use crate::support::{Launch, Workspace};

#[test]
fn an_option_after_the_command_is_ours() {
    let workspace = Workspace::new("app -> lib");
    workspace
        .run("build --dry-run --to lib")
        .success()
        .stdout_has("1 of 1 operation would run");
    let output = workspace
        .run("build --to app --explain -q --trace ../trace.json")
        .success();
    output
        .stdout_has("app cannot be skipped, because there is no record")
        .lacks("==[");
    assert!(workspace.read("../trace.json").contains("\"app\""));
    workspace.run("build --debug --quiet").success().lacks("==[");
    workspace.run("build --json").success().stdout_has("\"type\":\"end\"");
    workspace
        .run("build --trace")
        .exits(1)
        .stderr_has("--trace needs a file");
    workspace.run("build --native --to lib").success();
    assert_eq!(workspace.take_runs().pop().unwrap().arguments, ["build", "--to", "lib"]);
}

#[test]
fn a_parameter_of_that_name_wins_in_full_or_shortened() {
    let flag =
        |name| json!({ "parameterKind": "flag", "longName": name, "description": "", "associatedCommands": ["build"] });
    let parameters = json!({ "commands": [], "parameters": [flag("--json"), flag("--explain-more")] });
    let workspace = Workspace::builder("lib")
        .script("lib", "build", "step lib")
        .command_line(parameters)
        .create();
    workspace
        .run("build --json --explain")
        .success()
        .lacks("\"type\"")
        .lacks("skipped");
    assert_eq!(workspace.take_runs()[0].arguments, ["--json", "--explain-more"]);
}

#[test]
fn a_flag_that_is_taken_from_a_script_is_mentioned_once() {
    let workspace = Workspace::builder("lib").script("lib", "test", "step test").create();
    let output = workspace.run("-C lib rushx test --no-wait a --no-wait").success();
    assert_eq!(
        output.stderr,
        "rushd: --no-wait went to rushd, and not to the script. What follows -- reaches the script.\n"
    );
    assert_eq!(workspace.take_runs()[0].arguments, ["a"]);

    for arguments in [
        "--no-wait rushx test",
        "rushx --wait-timeout 1 test",
        "rushx test -- --no-wait",
    ] {
        workspace.run(&format!("-C lib {arguments}")).success().lacks("rushd:");
    }
    let mut in_build = workspace.client("-C lib rushx test --no-wait");
    in_build.env("RUSH_INVOKED_FOLDER", "/").run().success().lacks("rushd:");
}

#[test]
fn a_daemon_command_without_daemon_points_there() {
    let workspace = Workspace::new("lib");
    for name in ["status", "doctor"] {
        workspace
            .run(name)
            .exits(2)
            .stderr_has(&format!("Did you mean \"daemon {name}\"?"));
    }
}
