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

#[test]
fn it_examines_what_is_installed_or_what_is_selected() {
    let builder = Workspace::builder("app -> lib, other");
    let workspace = builder
        .json("other/config/rig.json", json!({ "rigPackageName": "absent" }))
        .create();
    workspace.run("daemon doctor").exits(1);
    workspace.run("daemon doctor --to app").success();
    workspace
        .run("-C lib daemon doctor --to . --only git:HEAD --only name:nobody")
        .exits(1)
        .stdout_has("nobody");
    workspace.run("daemon doctor --bogus").exits(1).stdout_has("--bogus");

    let flag = json!({ "selectedProjectNames": ["app", "lib"] });
    workspace.write("common/temp/last-install.flag", flag.to_string());
    workspace
        .run("daemon doctor")
        .success()
        .stdout_has("of 2 of the 3 projects");
    workspace.run("build --to app").success();
    workspace.run("daemon doctor --to other").exits(1);
    workspace.run("build --to other").exits(1);
}

#[test]
fn it_notices_a_missing_install_with_subspaces_on() {
    let subspaces = json!({ "subspacesEnabled": true, "subspaceNames": ["tools"] });
    let builder = Workspace::builder("lib, tool").project_entry("tool", "subspaceName", json!("tools"));
    let workspace = builder.json("common/config/rush/subspaces.json", subspaces).create();
    workspace
        .run("daemon doctor")
        .exits(1)
        .stdout_has("No subspace is installed");
    workspace.write("common/temp/default/last-install.flag", "{}");
    workspace
        .run("daemon doctor")
        .success()
        .stdout_has("of 1 of the 2 projects");
    workspace
        .run("daemon doctor --to tool")
        .exits(1)
        .stdout_has("tool is not installed");
}

#[test]
fn it_notices_a_missing_project_where_build_is_handed_over() {
    let workspace = Workspace::builder("app -> lib")
        .command_line(json!({ "novelty": 1 }))
        .create();
    workspace.run("daemon doctor").success().stdout_has("handed over");
    workspace.remove("lib");
    workspace.run("daemon doctor").exits(1).stdout_has("lib/package.json");
}
