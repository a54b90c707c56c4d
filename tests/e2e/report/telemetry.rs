//! Tests when the files in `common/temp/telemetry` are written. The parity suite compares what they hold.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Builder, Terminal, Workspace};

const FOLDER: &str = "common/temp/telemetry";

fn with_telemetry(graph: &str) -> Builder {
    Workspace::builder(graph).rush_json("telemetryEnabled", json!(true))
}

#[track_caller]
fn take_entry(workspace: &Workspace) -> Value {
    let [entry] = workspace.take_telemetry().try_into().unwrap();
    entry
}

#[test]
fn the_hook_finds_the_entry_of_its_build() {
    let hooks = json!({ "postRushBuild": [format!("cat {FOLDER}/*.json >../seen")] });
    let workspace = with_telemetry("app -> lib").rush_json("eventHooks", hooks).create();
    workspace.check_build(&["app", "lib"]);

    let seen: Value = serde_json::from_str(&workspace.read("../seen")).unwrap();
    let entry = take_entry(&workspace);
    assert_eq!(seen, json!([entry]));

    let time = |name: &str, key: &str| entry["operationResults"][name][key].as_f64().unwrap();
    let times = [
        time("lib", "startTimestampMs"),
        time("lib", "endTimestampMs"),
        time("app", "startTimestampMs"),
        time("app", "endTimestampMs"),
    ];
    assert!(times.is_sorted() && times[0] < times[1], "{entry}");
}

#[test]
fn the_setting_is_followed_as_it_changes() {
    let workspace = Workspace::new("a");
    workspace.check_build(&["a"]);
    assert!(!workspace.exists(FOLDER));

    let off = workspace.read("rush.json");
    workspace.overwrite("rush.json", &off.replacen('{', "{\"telemetryEnabled\": true,", 1));
    for line in ["build", "--no-daemon build"] {
        workspace.run(line).success();
        assert_eq!(take_entry(&workspace)["extraData"]["countSkipped"], 1);
    }

    workspace.save("rush.json", &off);
    for line in ["build", "--no-daemon build"] {
        workspace.run(line).success();
        assert!(!workspace.exists(FOLDER));
    }
}

#[test]
fn a_dry_run_and_a_cancelled_build_leave_no_entry() {
    let workspace = with_telemetry("a").create();
    workspace.run("--dry-run build").success();

    let mut gate = workspace.gate("a");
    let build = workspace.start("build");
    gate.wait_for_arrival();
    build.signal(Signal::SIGINT);
    build.finish().exits(130);
    assert!(!workspace.exists(FOLDER));
}

#[test]
fn builds_that_share_a_run_have_an_entry_each() {
    let workspace = with_telemetry("a").create();
    let mut gate = workspace.gate("a");
    let mut builds = [(); 4].map(|()| workspace.start("build"));
    for build in &mut builds {
        build.wait_for_stdout("Executing a maximum");
    }
    gate.wait_for_arrival();
    gate.release();
    for build in builds {
        build.finish().success();
    }
    assert_eq!(workspace.take_ran(), ["a"]);
    assert_eq!(workspace.take_telemetry().len(), 4);
}

#[test]
fn each_pass_of_a_watch_has_an_entry() {
    let workspace = with_telemetry("a").create();
    let mut watch = workspace.start("build --watch");
    for is_initial in [true, false] {
        if !is_initial {
            workspace.edit("a");
        }
        watch.wait_for_stderr("rushd: waiting for changes");
        let data = &take_entry(&workspace)["extraData"];
        assert_eq!([&data["isWatch"], &data["isInitial"]], [true, is_initial]);
    }
    watch.signal(Signal::SIGINT);
    watch.finish().exits(130);
}

#[test]
fn a_global_command_on_a_terminal_has_an_entry() {
    let command = json!({ "commandKind": "global", "name": "greet", "summary": "", "shellCommand": "step greet" });
    let workspace = with_telemetry("a")
        .command_line(json!({ "commands": [command] }))
        .create();
    for (code, result) in [(0, "Succeeded"), (3, "Failed")] {
        workspace.set_behaviour("greet", &format!("test -t 0 && exit {code}"));
        Terminal::start(&workspace.client("greet")).finish().exits(code);
        let entry = take_entry(&workspace);
        assert_eq!([&entry["name"], &entry["result"]], ["greet", result]);
    }
}

#[test]
fn only_the_oldest_entries_are_removed() {
    let workspace = with_telemetry("a").create();
    let old_entry = |index: u32| format!("{FOLDER}/telemetry_2020_01_01T00_00_00_{index:03}Z.json");
    for index in 0..101 {
        workspace.write(old_entry(index), "[]");
    }
    workspace.write(format!("{FOLDER}/notes.json"), "mine");

    workspace.check_build(&["a"]);
    assert_eq!(
        [0, 1, 2].map(|index| workspace.exists(old_entry(index))),
        [false, false, true]
    );
    assert_eq!(workspace.read(format!("{FOLDER}/notes.json")), "mine");
}

#[test]
fn an_entry_that_cannot_be_written_is_a_notice() {
    let workspace = with_telemetry("a").create();
    workspace.write(FOLDER, "in the way");
    workspace.check_build(&["a"]).stderr_has("no telemetry was saved");
    assert_eq!(workspace.read(FOLDER), "in the way");
}
