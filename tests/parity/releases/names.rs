//! Compares which flags, commands, variables and settings a release has.

use serde_json::{Value, json};

use super::both_sides_of;
use crate::configuration::{bulk, global, parameter, phased};
use crate::support::{Builder, Launch, Workspace};
use crate::twins::Twins;

/// What native Rush refuses must go to it, and the rest must be served.
#[track_caller]
fn check_setting(first_release: &str, builder: Builder) {
    for side in both_sides_of(first_release) {
        let twins = Twins::new(builder.clone().rush_version(&side.version));
        if side.has_change {
            twins.expect("rush build", 0, "a");
        } else {
            twins.native.native_rush("build").run().exits(1);
            twins.ours.run("build").stderr_has("came after Rush");
            assert_eq!(twins.ours.take_ran(), ["native-rush"]);
        }
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_repository_may_define_a_flag_until_rush_does() {
    for (flag, first_release) in [
        ("--variant", "5.136.0"),
        ("--timeline", "5.149.0"),
        ("--node-diagnostic-dir", "5.149.0"),
        ("--include-phase-deps", "5.150.0"),
        ("--debug-build-cache-ids", "5.152.0"),
    ] {
        let mut command = phased("serial", &["_phase:build"]);
        command["enableParallelism"] = false.into();
        command["installOptions"] = json!({ "alwaysInstall": false });
        let custom = parameter(
            "flag",
            flag,
            &["serial"],
            json!({ "associatedPhases": ["_phase:build"] }),
        );
        let builder = Workspace::builder("a").phase_scripts("build").command_line(
            json!({ "commands": [command], "phases": [{ "name": "_phase:build" }], "parameters": [custom] }),
        );
        for side in both_sides_of(first_release) {
            let twins = Twins::new(builder.clone().rush_version(&side.version));
            twins.expect(
                &format!("rush serial {flag}"),
                side.pick(0, 1),
                side.pick("a:build", ""),
            );
        }
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_flag_of_a_later_release_is_refused() {
    for side in both_sides_of("5.150.0") {
        let twins = Twins::new(Workspace::builder("a").rush_version(&side.version));
        twins.expect("rush build --include-phase-deps", side.pick(2, 0), side.pick("", "a"));
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_repository_may_define_a_command_until_rush_does() {
    for name in ["bridge-package", "link-package"] {
        for side in both_sides_of("5.152.0") {
            let builder = Workspace::builder("a").command_line(json!({ "commands": [global(name, "true")] }));
            let twins = Twins::new(builder.rush_version(&side.version));
            twins.expect("rush build", side.pick(0, 1), side.pick("a", ""));
        }
    }
}

#[test]
#[ignore = "needs native Rush"]
fn variables() {
    for (name, first_release) in [
        ("RUSH_VARIANT", "5.136.0"),
        ("RUSH_BUILD_CACHE_OVERRIDE_JSON", "5.156.0"),
        ("RUSH_BUILD_CACHE_OVERRIDE_JSON_FILE_PATH", "5.156.0"),
        ("RUSH_QUIET_MODE", "5.171.0"),
    ] {
        for side in both_sides_of(first_release) {
            let twins = Twins::new(Workspace::builder("a").rush_version(&side.version));
            twins.expect(&format!("{name}= rush build"), side.pick(1, 0), side.pick("", "a"));
        }
    }
}

#[test]
#[ignore = "needs native Rush"]
fn keys_of_command_line_json() {
    let build = bulk("build", json!({ "allowOversubscription": false }));
    check_setting(
        "5.161.0",
        Workspace::builder("a").command_line(json!({ "commands": [build] })),
    );

    let mut start = phased("start", &["_phase:build"]);
    start["watchOptions"] =
        json!({ "alwaysWatch": true, "watchPhases": ["_phase:build"], "includeAllProjectsInWatchGraph": true });
    let file = json!({ "commands": [start], "phases": [{ "name": "_phase:build" }] });
    check_setting("5.178.0", Workspace::builder("a").command_line(file));
}

#[test]
#[ignore = "needs native Rush"]
fn keys_of_rush_project_json() {
    for (key, value, first_release) in [
        ("allowCobuildWithoutCache", json!(false), "5.135.0"),
        ("ignoreChangedProjectsOnlyFlag", json!(true), "5.153.0"),
        ("parameterNamesToIgnore", json!([]), "5.163.0"),
        ("dependsOnNodeVersion", json!("major"), "5.169.0"),
        ("weight", json!("50%"), "5.170.0"),
    ] {
        let settings = json!({ "operationSettings": [{ "operationName": "build", key: value }] });
        check_setting(first_release, Workspace::builder("a").rush_project("a", settings));
    }
}

#[test]
#[ignore = "needs native Rush"]
fn experiments() {
    for (key, first_release) in [
        ("allowCobuildWithoutCache", "5.135.0"),
        ("enableSubpathScan", "5.147.0"),
        ("exemptDecoupledDependenciesBetweenSubspaces", "5.148.0"),
        ("omitAppleDoubleFilesFromBuildCache", "5.169.0"),
        ("strictChangefileValidation", "5.174.0"),
        ("useDirectFileTransfersForBuildCache", "5.178.0"),
        ("provideNpmrcCredentialsViaEnvironment", "5.179.0"),
        ("trimRushEnvironmentVariablesForOperations", "5.179.0"),
    ] {
        let builder = Workspace::builder("a").json("common/config/rush/experiments.json", json!({ key: true }));
        check_setting(first_release, builder);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_plugin_that_defines_build() {
    const COPIED: &str = "common/autoinstallers/tools/rush-plugins/kit";
    let plugins = |entry: Value| json!({ "plugins": [entry] });
    let listed = json!({ "packageName": "kit", "pluginName": "kit", "autoinstallerName": "tools" });
    let manifest = json!({ "pluginName": "kit", "description": "", "associatedCommands": [] });
    let build = bulk("build", json!({ "shellCommand": "step plugin" }));
    let builder = Workspace::builder("a")
        .json("common/config/rush/rush-plugins.json", plugins(listed))
        .json(&format!("{COPIED}/rush-plugin-manifest.json"), plugins(manifest))
        .json(
            &format!("{COPIED}/kit/command-line.json"),
            json!({ "commands": [build] }),
        );

    for side in both_sides_of("5.151.0") {
        let twins = Twins::new(builder.clone().rush_version(&side.version));
        if side.has_change {
            twins.expect("rush build", 0, "plugin");
        } else {
            twins
                .native
                .native_rush("build")
                .run()
                .success()
                .stderr_has("Error from plugin");
            assert_eq!(twins.native.take_ran(), ["a"]);
            twins.ours.run("build").stderr_has("defines build or rebuild");
            assert_eq!(twins.ours.take_ran(), ["native-rush"]);
        }
    }
}
