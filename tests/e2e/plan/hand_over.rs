//! What goes to native Rush, and how that is found.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{CLIENT, Launch, Workspace};

#[test]
fn rush_is_found_by_variable_then_on_the_path_then_in_the_repository() {
    let workspace = Workspace::builder("a")
        .file("common/scripts/install-run-rush.js", "")
        .create();
    let tools = workspace.base().join("tools");
    std::fs::create_dir(&tools).unwrap();
    symlink(CLIENT, tools.join("rush")).unwrap();
    let rush = workspace.install_program("rush", "echo on the path \"$@\"; exit 5");
    workspace.install_program("node", "echo node \"$@\"");
    let list = || {
        let mut command = workspace.client("list --json");
        command
            .env_remove("RUSHD_NATIVE_RUSH")
            .env("PATH", format!("{0}/tools:{0}/bin", workspace.base().display()));
        command
    };

    workspace.run("list --json").success();
    assert_eq!(workspace.take_runs()[0].arguments, ["list", "--json"]);
    list().run().exits(5).stdout_has("on the path list --json");
    list()
        .env("RUSHD_NATIVE_RUSH", "/nowhere/rush")
        .run()
        .exits(1)
        .stderr_has("/nowhere/rush");
    workspace.remove(rush);
    list()
        .run()
        .success()
        .stdout_has("common/scripts/install-run-rush.js list --json");
    workspace.remove("common/scripts");
    list().run().exits(1).stderr_has("native rush was not found");
    assert_eq!(workspace.status()["state"], "notRunning");
}

#[test]
fn a_hand_over_takes_one_line_and_comes_before_any_side_effect() {
    for (path, content, reason) in [
        (
            "common/config/rush/command-line.json",
            json!({ "novelty": 1 }),
            "novelty",
        ),
        ("a/config/rush-project.json", json!({ "novelty": 1 }), "novelty"),
    ] {
        let workspace = Workspace::builder("a").rush_json("eventHooks", json!({ "preRushBuild": ["step hook"] }));
        let workspace = workspace.json(path, content).create();
        workspace.set_behaviour("native-rush", "hold-lock echo native; exit 3");
        let output = workspace
            .run("build --to a")
            .exits(3)
            .stderr_has("handing over")
            .stderr_has(reason);
        assert_eq!(
            (output.stdout.as_str(), output.stderr.lines().count()),
            ("native\n", 1),
            "{output}"
        );
        let runs = workspace.take_runs();
        assert_eq!(
            (runs.len(), runs[0].arguments.join(" ")),
            (1, "build --to a".to_owned())
        );
        assert!(!workspace.exists("a/rush-logs"));
    }
}

#[test]
fn the_native_option_hands_over_without_a_message() {
    let workspace = Workspace::new("a");
    workspace.run("--native build").success().lacks("rushd");
    assert_eq!(workspace.take_ran(), ["native-rush"]);
}
