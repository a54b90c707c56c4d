//! Tests `daemon doctor`, and the other commands that start no daemon.

use serde_json::json;

use crate::support::Workspace;

#[test]
fn the_doctor_says_who_runs_each_command() {
    let commands = json!({
        "commands": [
            { "commandKind": "global", "name": "ship", "summary": "Ship.", "shellCommand": "true" },
            { "commandKind": "global", "name": "tidy", "summary": "Tidy.", "shellCommand": "true", "autoinstallerName": "tools" },
        ],
        "parameters": [{
            "parameterKind": "integer", "longName": "--build-number", "argumentName": "NUMBER", "description": "Its number.",
            "required": true, "associatedCommands": ["ship"],
        }],
    });
    let workspace = Workspace::builder("app").command_line(commands).cache(true).create();
    workspace
        .run("daemon doctor")
        .success()
        .stdout_has("  build    served\n")
        .stdout_has("  ship     served\n")
        .stdout_has("  tidy     handed over: the autoinstaller tools must be installed first\n")
        .stdout_has("Build cache:  local\n")
        .stdout_has("Cache ids:    shared with Rush")
        .stdout_has("rushd holds none of the");
    assert_eq!(workspace.status()["state"], "notRunning");

    workspace.run("build").success();
    let watches = workspace.status()["inotifyWatches"].as_u64().unwrap();
    assert!(watches > 0);
    let pid = workspace.daemon_pid();
    workspace
        .run("daemon doctor")
        .success()
        .stdout_has(&format!("pid {pid}\n"))
        .lacks("holds none");
}

#[test]
fn the_doctor_names_what_is_wrong_or_unknown() {
    for (path, content, exit_code, expected) in [
        ("rush.json", "{ nonsense", 1, "rush.json:1:"),
        ("app/package.json", "{", 1, "app/package.json"),
        ("common/config/rush/command-line.json", "[1,", 1, "command-line.json"),
        ("common/config/rushd.json", r#"{ "idle": 1 }"#, 1, "rushd.json"),
        ("common/temp/last-link.flag", "", 1, "rush install"),
        (".git/HEAD", "", 1, "Without git"),
        (
            "common/config/rush/command-line.json",
            r#"{ "novelty": 1 }"#,
            0,
            "(all)  handed over: ",
        ),
        (
            "app/config/rush-project.json",
            r#"{ "novelty": 1 }"#,
            0,
            "build    handed over: ",
        ),
    ] {
        let workspace = Workspace::new("app");
        workspace.write(path, content);
        workspace.run("daemon doctor").exits(exit_code).stdout_has(expected);
    }
    let workspace = Workspace::builder("app").rush_version("5.100.0").create();
    workspace
        .run("daemon doctor")
        .success()
        .stdout_has("Cache ids:    not shared");
}

#[test]
fn help_starts_no_daemon() {
    let workspace = Workspace::new("app");
    for (arguments, expected) in [
        ("--help", "rebuild"),
        ("build --help", "--to"),
        ("-C app rushx --help", "build:"),
    ] {
        workspace.run(arguments).success().stdout_has(expected);
    }
    assert_eq!(workspace.status()["state"], "notRunning");
}
