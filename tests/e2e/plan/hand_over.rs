//! Tests which commands are handed over to native Rush, and how native Rush is found.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{Builder, CLIENT, Launch, Workspace};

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

/// The stand-in for native Rush runs the `preRushBuild` hook too, as the real one does unless it is told not to.
fn with_hook(builder: Builder) -> Workspace {
    let workspace = builder
        .rush_json("eventHooks", json!({ "preRushBuild": ["step hook"] }))
        .create();
    workspace.set_behaviour(
        "native-rush",
        r#"case "$*" in *--ignore-hooks*) ;; *) step hook ;; esac"#,
    );
    workspace.wait_until_settled();
    workspace
}

fn additional_files(glob: &str) -> Value {
    json!({ "operationSettings": [{ "operationName": "build", "dependsOnAdditionalFiles": [glob] }] })
}

#[track_caller]
fn check_glob_is_handed_over(glob: &str) {
    let workspace = with_hook(Workspace::builder("a").rush_project("a", additional_files(glob)));
    workspace.run("build").success().stderr_has("handing over");
    assert_eq!(workspace.take_ran(), ["native-rush", "hook"], "{glob}");
}

#[test]
fn globs_with_literal_braces_or_a_character_class_name_are_served() {
    for glob in ["{x}.txt", "[[:alpha:]].txt"] {
        let workspace = with_hook(Workspace::builder("a").rush_project("a", additional_files(glob)));
        workspace.run("build").success();
        assert_eq!(workspace.take_ran(), ["hook", "a"], "{glob}");
    }
}

#[test]
fn extended_globs_and_ranges_are_handed_over() {
    check_glob_is_handed_over("+(a|b).txt");
    check_glob_is_handed_over("{1..3}.txt");
}

#[test]
fn no_odd_glob_fails_a_build_that_rush_accepts() {
    for glob in ["a|b.txt", r"\{a,b}.txt", "{}.txt", "[a.txt", "{a,{b}}.txt"] {
        let workspace = with_hook(Workspace::builder("a").rush_project("a", additional_files(glob)));
        workspace.run("build").success();
        let ran = workspace.take_ran();
        assert!(
            ran == ["native-rush", "hook"] || ran == ["hook", "a"],
            "{glob}: {ran:?}"
        );
    }
}

/// The build may fail or go to native Rush, but only native Rush can do it and the hook must not run twice.
#[track_caller]
fn check_hook_runs_once(workspace: &Workspace) {
    let output = workspace.run("build");
    let ran = workspace.take_ran_sorted();
    if output.code() == 0 {
        assert_eq!(ran, ["hook", "native-rush"], "{output}");
    } else {
        assert_eq!(ran, ["hook"], "{output}");
    }
}

#[test]
fn a_hook_that_brings_a_reason_to_hand_over_runs_only_once() {
    let unknown_key = r#"{ "novelty": 1 }"#;
    for (path, content) in [
        ("a/config/rush-project.json", unknown_key),
        ("common/config/rush/command-line.json", unknown_key),
        (
            "common/config/rush/build-cache.json",
            r#"{ "buildCacheEnabled": true, "cacheProvider": "other" }"#,
        ),
        ("a/node_modules/.pnpm-sync.json", "{}"),
    ] {
        let builder = Workspace::builder("a")
            .declare_outputs()
            .file("a/node_modules/installed", "")
            .json(
                "common/config/rush/experiments.json",
                json!({ "usePnpmSyncForInjectedDependencies": true }),
            );
        let workspace = with_hook(builder);
        workspace.set_behaviour("hook", &format!("echo '{content}' >{}", workspace.path(path).display()));
        check_hook_runs_once(&workspace);
    }
}

#[test]
fn a_hook_that_mends_an_error_in_front_of_a_reason_to_hand_over_runs_only_once() {
    let builder = Workspace::builder("a, b")
        .file("a/config/rush-project.json", "{ broken")
        .rush_project("b", additional_files("+(a|b).txt"));
    let workspace = with_hook(builder);
    let broken_file = workspace.path("a/config/rush-project.json");
    workspace.set_behaviour("hook", &format!("echo '{{}}' >{}", broken_file.display()));
    check_hook_runs_once(&workspace);
}

#[test]
fn what_the_daemon_does_not_support_is_named_in_one_line_and_handed_over() {
    let plugin = json!({ "plugins": [{ "packageName": "p", "pluginName": "mystery", "autoinstallerName": "a" }] });
    let unknown_key = json!({ "operationSettings": [{ "operationName": "build", "mystery": true }] });
    for builder in [
        Workspace::builder("lib").json("common/config/rush/rush-plugins.json", plugin),
        Workspace::builder("lib").rush_project("lib", unknown_key),
        Workspace::builder("lib").command_line(json!({ "mystery": [] })),
    ] {
        let workspace = builder.create();
        let output = workspace
            .command(CLIENT)
            .arg("build")
            .run()
            .success()
            .stderr_has("handing over")
            .stderr_has("mystery");
        assert_eq!(output.stderr.lines().count(), 1, "{output}");
        assert_eq!(workspace.take_ran(), ["native-rush"]);
    }
}
