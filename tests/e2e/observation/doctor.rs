//! The list of opaque and partial operations in `daemon doctor`.

use serde_json::json;

use super::*;
use crate::support::Launch;

const HEADING: &str = "Rush's rule decides for";

#[track_caller]
fn doctor(workspace: &Workspace) -> Output {
    workspace.run("daemon doctor").success()
}

#[test]
fn an_opaque_operation_has_its_cause_and_remedy_with_or_without_a_daemon() {
    let builder = with_app_script("mkdir -p ../dist; echo 1 >../dist/log");
    let workspace = builder.script("lib", "build", &format!("git ls-files; {LIB}")).create();
    doctor(&workspace).lacks(HEADING);
    assert!(!workspace.exists("common/temp/rushd"));

    check_build(&workspace, &["app", "lib"]);
    let check_list = || {
        doctor(&workspace)
            .stdout_has(&format!("{HEADING} 2 operations:\n"))
            .stdout_has("  lib is opaque: it opened git's .git/")
            .stdout_has("  app is opaque: it changed dist")
            .stdout_has("list its folder in scratchPaths")
            .stdout_has("rushd-client --reset-state build\n")
            .stdout_has("No problem was found.");
    };
    check_list();
    workspace.run("daemon stop").success();
    check_list();

    let settings = json!({ "scratchPaths": ["dist"] });
    workspace.write("common/config/rushd.json", settings.to_string());
    check(&workspace, "--reset-state build", &["app", "lib"]);
    doctor(&workspace).stdout_has("lib is opaque").lacks("app is opaque");
}

#[test]
fn a_partial_operation_has_its_files_until_it_is_mended() {
    let script = "mkdir -p dist; for n in 0 1 2 3 4 5 6; do cat dist/state-0$n 2>/dev/null; echo >dist/state-0$n; done";
    let workspace = with_app_script(script).create();
    for index in 0..7 {
        workspace.write(format!("app/dist/state-0{index}"), "");
    }
    check_build(&workspace, &["app", "lib"]);
    doctor(&workspace)
        .stdout_has("  app is partial: it read app/dist/state-00, app/dist/state-01, ")
        .stdout_has("app/dist/state-04 (and 2 more)\n")
        .stdout_has("use --reset-state")
        .stdout_has("gitIgnoredInputs");

    check(&workspace, "--reset-state build", &["app"]);
    doctor(&workspace).lacks(HEADING);
}

#[test]
fn a_gap_is_left_out_once_it_says_nothing_of_the_outputs() {
    let workspace = built(with_app_script("git ls-files"));
    doctor(&workspace).stdout_has("app is opaque");
    let unobserved = |arguments| workspace.client(arguments).env("RUSHD_OBSERVE", "0").run().success();
    unobserved("daemon doctor").lacks(HEADING);
    unobserved("rebuild");
    doctor(&workspace).lacks(HEADING);
}

#[test]
fn a_project_that_is_gone_is_left_out() {
    let workspace = built(with_app_script("git ls-files"));
    workspace.edit_json("rush.json", |rush| {
        let projects = rush["projects"].as_array_mut().unwrap();
        projects.retain(|project| project["packageName"] != "app");
    });
    doctor(&workspace).lacks(HEADING);
}

#[test]
fn an_operation_is_named_with_its_phase_or_command() {
    let workspace = Workspace::builder("app").phased().create();
    workspace.run("test").success();
    doctor(&workspace)
        .stdout_has("  app (build) is ")
        .stdout_has("  app (test) is ")
        .stdout_has("--reset-state test\n");

    let lint = json!({ "commandKind": "bulk", "name": "lint", "summary": "", "enableParallelism": true,
                       "incremental": true });
    let builder = app_and_lib().scripts("lint", "git ls-files");
    let workspace = builder.command_line(json!({ "commands": [lint] })).create();
    workspace.run("lint").success();
    doctor(&workspace)
        .stdout_has("  app (lint) is opaque")
        .stdout_has("--reset-state lint\n")
        .lacks("--reset-state build");
}

#[test]
fn a_long_list_is_cut_short() {
    let builder = Workspace::builder("a b c d e f g h i j k l");
    let workspace = builder.scripts("build", "git ls-files").create();
    workspace.run("build").success();
    let output = doctor(&workspace)
        .stdout_has(&format!("{HEADING} 12 operations:\n  a is opaque"))
        .stdout_has("\n  (and 2 more)\n");
    assert_eq!(output.stdout.matches("is opaque").count(), 10);
    assert_eq!(output.stdout.matches("dependsOnEnvVars").count(), 1);
}

#[test]
fn a_file_name_cannot_steer_the_terminal_or_start_a_line() {
    let workspace = built(with_app_script("touch \"../../$(printf 'a\\033[2J\\nb')\""));
    doctor(&workspace).stdout_has("a\\u{1b}[2J\\nb, outside its project");
}
