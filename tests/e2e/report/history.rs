//! Tests `daemon history`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Launch, Workspace};

const FOLDER: &str = "common/temp/rushd/history";

#[track_caller]
fn builds(workspace: &Workspace, arguments: &str) -> Vec<Value> {
    let output = workspace.run(&format!("daemon history --json {arguments}")).success();
    output
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn it_tells_why_each_operation_ran_with_or_without_a_daemon() {
    for prefix in ["", "--no-daemon"] {
        let workspace = Workspace::new("app -> lib, other");
        workspace
            .run("daemon history")
            .success()
            .stdout_has("no build here yet");
        for arguments in ["build", "edit", "build --to app", "--dry-run rebuild", "build"] {
            if arguments == "edit" {
                workspace.edit("lib");
            } else {
                workspace.run(&format!("{prefix} {arguments}")).success();
            }
        }

        let list = workspace.run("daemon history").success().stdout;
        let lines: Vec<_> = list.lines().take_while(|line| !line.is_empty()).collect();
        assert_eq!(lines.len(), 3, "{list}");
        assert!(
            lines[1].contains("rush build --to app") && lines[1].ends_with("2 ran"),
            "{list}"
        );
        assert!(lines[2].ends_with("nothing to do"), "{list}");

        let last = workspace.run("daemon history last --trace ../trace.json").success();
        last.stdout_has("Build 2,")
            .stdout_has("lib ran, because lib/src/main.txt changed.")
            .stdout_has("The slowest:")
            .stdout_has("The critical path");
        let trace: Value = serde_json::from_str(&workspace.read("../trace.json")).unwrap();
        let slices = trace["traceEvents"].as_array().unwrap().iter();
        let names: Vec<_> = slices
            .filter(|slice| slice["cat"] == "operation")
            .map(|slice| &slice["name"])
            .collect();
        assert_eq!(names, ["lib", "app"]);

        assert_eq!(builds(&workspace, "1")[0]["counts"], json!({ "success": 3 }));
        workspace.run("daemon history 9").exits(1).stderr_has("no build 9");
    }
}

#[test]
fn the_critical_path_is_the_chain_that_took_longest() {
    let workspace = Workspace::new("app -> quick mid, mid -> slow");
    let workspace = &workspace;
    workspace.run("build --to quick").success();
    workspace.run("build").success();
    assert_eq!(
        builds(workspace, "last")[0]["criticalPath"],
        json!(["slow", "mid", "app"])
    );
}

#[test]
fn a_cause_names_the_output_that_was_changed_added_or_removed() {
    let script = "rm -rf dist; mkdir -p dist/deep; cat src/main.txt >dist/deep/a.js; cat src/main.txt >dist/deep/b.js";
    let settings = json!({ "operationSettings": [{ "operationName": "build", "outputFolderNames": ["dist", "lib"] }] });
    let workspace = Workspace::builder("lib")
        .script("lib", "build", script)
        .rush_project("lib", settings)
        .create();
    workspace.run("build").success();
    for (command, cause) in [
        (
            "echo more >>lib/dist/deep/b.js",
            "its output lib/dist/deep/b.js was changed",
        ),
        ("touch lib/dist/new.js", "its output lib/dist/new.js was changed"),
        ("rm lib/dist/deep/a.js", "its output lib/dist/deep/a.js is missing"),
    ] {
        workspace.wait_until_settled();
        workspace.command("sh").args(["-c", command]).run().success();
        workspace.run("build").success();
        assert_eq!(builds(&workspace, "last")[0]["operations"][0]["cause"], cause);
    }
}

#[test]
fn it_holds_no_variables_value() {
    let settings = json!({ "operationSettings": [{ "operationName": "build", "dependsOnEnvVars": ["TOKEN"] }] });
    let workspace = Workspace::builder("lib").rush_project("lib", settings).create();
    workspace.set_behaviour("lib", "echo $TOKEN; [ $TOKEN = secret-one ]");
    workspace.client("build").env("TOKEN", "secret-one").run().success();
    workspace.client("build").env("TOKEN", "secret-two").run().exits(1);
    workspace
        .run("daemon history last")
        .success()
        .stdout_has("lib ran and failed, because the variable TOKEN changed");
    for file in fs::read_dir(workspace.path(FOLDER)).unwrap() {
        assert!(!fs::read_to_string(file.unwrap().path()).unwrap().contains("secret"));
    }
}

#[test]
fn it_is_bounded_and_passes_over_a_damaged_file() {
    let workspace = Workspace::builder("lib").script("lib", "build", "true").create();
    for command in [["rebuild"; 53].as_slice(), &["build"; 12]].concat() {
        workspace.run(command).success();
    }
    let ids = || -> Vec<_> {
        builds(&workspace, "")
            .iter()
            .map(|build| build["id"].as_u64().unwrap())
            .collect()
    };
    assert_eq!(ids(), (4..=53).chain(56..=65).collect::<Vec<_>>());

    workspace.write(format!("{FOLDER}/53.json"), "{");
    assert_eq!(ids().len(), 59);
    assert_eq!(builds(&workspace, "last")[0]["id"], 52);
}

#[test]
fn a_build_that_fails_early_is_there_at_once_and_only_once() {
    crate::support::require_two_cores();
    let workspace = Workspace::new("app -> broken slow");
    workspace.set_behaviour("broken", "exit 1");
    let slow = workspace.gate("slow");
    workspace.run("build").exits(1);
    assert_eq!(
        builds(&workspace, "last")[0]["totals"],
        "1 failed, 1 blocked, 1 unfinished"
    );
    slow.release();
    workspace.run("daemon wait-idle").success();
    let all = builds(&workspace, "");
    assert_eq!(
        (all.len(), &all[0]["totals"]),
        (1, &json!("1 failed, 1 blocked, 1 ran"))
    );
}
