//! Tests that a warm daemon follows changes to the files that define commands.

use serde_json::{Value, json};

use crate::support::{Builder, Workspace};

const COMMAND_LINE: &str = "common/config/rush/command-line.json";
const PLUGIN_FOLDER: &str = "common/autoinstallers/plugins/rush-plugins/tools";
const PLUGIN_COMMAND_LINE: &str = "common/autoinstallers/plugins/rush-plugins/tools/tools/command-line.json";

/// Defines `build` as a phased command with these phases.
fn command_line(phases: &[&str]) -> Value {
    json!({
        "commands": [{
            "commandKind": "phased", "name": "build", "summary": "build", "phases": phases,
            "enableParallelism": true, "incremental": true,
            "watchOptions": { "alwaysWatch": false, "watchPhases": phases, "debounceMs": 20 },
        }],
        "phases": [
            { "name": "_phase:build", "dependencies": { "upstream": ["_phase:build"] } },
            { "name": "_phase:test", "dependencies": { "self": ["_phase:build"] } },
        ],
    })
}

fn with_own_commands(graph: &str) -> Builder {
    Workspace::builder(graph)
        .phased()
        .command_line(command_line(&["_phase:build"]))
}

fn with_commands_of_a_plugin(graph: &str) -> Builder {
    let plugin = json!({ "pluginName": "tools", "packageName": "tools", "autoinstallerName": "plugins" });
    Workspace::builder(graph)
        .phased()
        .command_line(json!({}))
        .json("common/config/rush/rush-plugins.json", json!({ "plugins": [plugin] }))
        .json(
            &format!("{PLUGIN_FOLDER}/rush-plugin-manifest.json"),
            json!({ "plugins": [{ "pluginName": "tools", "description": "" }] }),
        )
        .json(PLUGIN_COMMAND_LINE, command_line(&["_phase:build"]))
}

/// Leaves a daemon that trusts what it has read, and everything built.
#[track_caller]
fn warm(builder: Builder) -> Workspace {
    let workspace = builder.create();
    workspace.wait_until_settled();
    workspace.run("build").success();
    workspace.take_ran();
    workspace
}

#[track_caller]
fn check_build_runs_an_added_phase(builder: Builder, path: &str) {
    let workspace = warm(builder);
    workspace.set_behaviour("a:test", "exit 1");

    workspace.overwrite(path, &command_line(&["_phase:build", "_phase:test"]).to_string());
    workspace.wait_until_settled();
    workspace.run("build").exits(1);
    assert_eq!(workspace.take_ran(), ["a:test"]);

    workspace.overwrite(path, &command_line(&["_phase:build"]).to_string());
    workspace.wait_until_settled();
    workspace.check_build(&[]);
}

#[test]
fn a_build_runs_a_phase_that_was_added_in_place() {
    check_build_runs_an_added_phase(with_own_commands("a"), COMMAND_LINE);
}

#[test]
fn a_build_runs_a_phase_that_a_plugin_added_in_place() {
    check_build_runs_an_added_phase(with_commands_of_a_plugin("a"), PLUGIN_COMMAND_LINE);
}

#[track_caller]
fn check_watch_runs_an_added_phase(builder: Builder, path: &str) {
    let workspace = warm(builder);
    let mut watch = workspace.start("build --watch");
    watch.wait_for_stderr("waiting for changes");

    workspace.overwrite(path, &command_line(&["_phase:build", "_phase:test"]).to_string());
    watch.wait_for_stderr("building again");
    watch.wait_for_stderr("waiting for changes");
    assert_eq!(workspace.take_ran(), ["a:test"]);
}

#[test]
fn a_watch_runs_a_phase_that_was_added_in_place() {
    check_watch_runs_an_added_phase(with_own_commands("a"), COMMAND_LINE);
}

#[test]
fn a_watch_runs_a_phase_that_a_plugin_added_in_place() {
    check_watch_runs_an_added_phase(with_commands_of_a_plugin("a"), PLUGIN_COMMAND_LINE);
}

#[test]
fn a_build_follows_phase_dependencies_that_changed_in_place() {
    let workspace = warm(with_own_commands("app -> lib"));

    let mut content = command_line(&["_phase:build"]);
    content["commands"][0]["phases"] = json!(["_phase:build", "_phase:test"]);
    content["phases"][1]["dependencies"] = json!({});
    workspace.save(COMMAND_LINE, &content.to_string());
    workspace.wait_until_settled();
    workspace.check_build(&["app:test", "lib:test"]);

    content["phases"][1]["dependencies"] = json!({ "upstream": ["_phase:test"] });
    workspace.overwrite(COMMAND_LINE, &content.to_string());
    workspace.edit("app");
    workspace.edit("lib");
    workspace.set_behaviour("lib:test", "exit 1");
    workspace.wait_until_settled();
    workspace.run("--no-fail-early build").exits(1);
    assert_eq!(workspace.take_ran_sorted(), ["app:build", "lib:build", "lib:test"]);
}

#[test]
fn a_build_passes_a_default_value_that_changed_in_place() {
    let with_default = |value: &str| {
        let mut content = command_line(&["_phase:build"]);
        content["parameters"] = json!([{
            "parameterKind": "choice", "longName": "--mode", "description": "", "defaultValue": value,
            "alternatives": [{ "name": "fast", "description": "" }, { "name": "small", "description": "" }],
            "associatedCommands": ["build"], "associatedPhases": ["_phase:build"],
        }]);
        content
    };
    let workspace = warm(with_own_commands("a").command_line(with_default("fast")));
    assert_eq!(workspace.read("a/dist-build/out"), "a\n--mode\nfast\n");

    workspace.overwrite(COMMAND_LINE, &with_default("small").to_string());
    workspace.wait_until_settled();
    workspace.check_build(&["a:build"]);
    assert_eq!(workspace.read("a/dist-build/out"), "a\n--mode\nsmall\n");
}

#[test]
fn a_plugin_that_gains_code_in_place_causes_a_hand_over() {
    let workspace = warm(with_commands_of_a_plugin("a"));

    let manifest = json!({ "plugins": [{ "pluginName": "tools", "description": "", "entryPoint": "index.js" }] });
    workspace.overwrite(
        &format!("{PLUGIN_FOLDER}/rush-plugin-manifest.json"),
        &manifest.to_string(),
    );
    workspace.wait_until_settled();
    workspace.check_ran(&mut workspace.client("build"), &["native-rush"]);

    workspace.write("common/config/rushd.json", r#"{ "compatiblePlugins": ["tools"] }"#);
    workspace.wait_until_settled();
    workspace.check_build(&[]);
}
