//! What the summary, `--explain`, `--dry-run` and `--json` say of observations, and where `--reset-state` applies.

use serde_json::json;

use super::*;
use crate::support::Launch;

const SHARED: &str = "mkdir -p dist; cat ../shared.json >dist/shared";

fn events(output: &Output, kind: &str) -> Vec<Value> {
    let all = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap());
    all.filter(|event: &Value| event["type"] == kind).collect()
}

#[track_caller]
fn check_dry_run(workspace: &Workspace, arguments: &str, expected: &[&str]) {
    let output = workspace.run(&format!("--dry-run {arguments}")).success();
    assert_eq!(output.stdout.lines().collect::<Vec<_>>(), expected);
}

/// `top` reads only its own source.
fn three_in_a_row() -> Builder {
    Workspace::builder("top -> app -> lib")
        .script("lib", "build", LIB)
        .script("app", "build", APP)
        .script("top", "build", "mkdir -p dist && cat src/main.txt >dist/out")
}

#[test]
fn the_summary_counts_unaffected_operations_only_if_there_are_any() {
    let workspace = three_in_a_row().create();
    workspace.run("build").success().lacks("unaffected");

    edit_body(&workspace);
    workspace
        .run("build")
        .success()
        .stdout_has("==[ SKIPPED: 2 operations ]")
        .stdout_has("\nSkipped 2 unaffected operations that Rush would have run, which saved ")
        .lacks("nothing to do");
    workspace.run("build").success().lacks("unaffected");

    workspace.write("top/README.md", "no script reads this");
    workspace
        .run("build")
        .success()
        .stdout_has("Skipped 1 unaffected operation that")
        .stdout_has("nothing to do");
}

#[test]
fn json_tells_an_unaffected_operation_from_one_that_was_up_to_date() {
    let workspace = three_in_a_row().create();
    let first = check_build(&workspace, &["app", "lib", "top"]);
    first.lacks("\"unaffected\"").lacks("savedMs");

    workspace.write("app/README.md", "no script reads this");
    let output = check_build(&workspace, &[]);
    let ends = events(&output, "operationEnd");
    let summary: Vec<_> = ends
        .iter()
        .map(|end| {
            json!([
                end["operation"],
                end["status"],
                end["unaffected"],
                end["savedMs"].is_u64()
            ])
        })
        .collect();
    let expected = [
        json!(["lib", "skipped", null, false]),
        json!(["app", "skipped", true, true]),
        json!(["top", "skipped", true, true]),
    ];
    assert_eq!(summary, expected);

    let saved_ms: u64 = ends.iter().filter_map(|end| end["savedMs"].as_u64()).sum();
    let plan_end = &events(&output, "planEnd")[0];
    assert_eq!(plan_end["unaffectedCount"], 2);
    assert_eq!(plan_end["savedMs"], saved_ms);
}

#[test]
fn explain_names_the_file_that_was_used() {
    let workspace = built(with_app_script(SHARED).file("shared.json", "0"));
    let check_cause = |cause: &str| {
        let output = workspace.run("--explain build").success();
        output.stdout_has(&format!("Cannot be skipped because {cause}.\n"));
    };
    edit_interface(&workspace);
    check_cause("lib/dist/interface changed");
    workspace.write("shared.json", "1");
    check_cause("shared.json changed");
}

#[test]
fn a_dry_run_names_the_certain_run_on_which_the_others_depend() {
    let workspace = three_in_a_row().create();
    check_build(&workspace, &["app", "lib", "top"]);
    edit_body(&workspace);
    let lib = "lib would run because lib/src/main.txt changed.";
    let top = "top may run, depending on what lib produces.";
    let app = "app may run, depending on what lib produces.";
    let count = "1 of 3 operations would run, and 2 may run.";
    check_dry_run(&workspace, "build", &[lib, app, top, count]);
    let count = "1 of 2 operations would run, and 1 may run.";
    check_dry_run(&workspace, "build --only lib --only top", &[lib, top, count]);

    let predictions = events(&workspace.run("--json --dry-run build").success(), "wouldRun");
    let depending_on: Vec<_> = predictions.iter().map(|event| event["dependingOn"].as_str()).collect();
    assert_eq!(depending_on, [None, Some("lib"), Some("lib")]);

    workspace.edit("app");
    let app = "app would run because app/src/main.txt changed.";
    let top = "top may run, depending on what app produces.";
    let count = "2 of 3 operations would run, and 1 may run.";
    check_dry_run(&workspace, "build", &[lib, app, top, count]);
}

#[test]
fn an_opaque_consumer_is_certain_to_run_behind_one_that_is_not() {
    let workspace = three_in_a_row().script("top", "build", "git ls-files").create();
    check_build(&workspace, &["app", "lib", "top"]);
    edit_body(&workspace);
    let expected = [
        "lib would run because lib/src/main.txt changed.",
        "app may run, depending on what lib produces.",
        "top would run because lib changed, which it depends on through app.",
        "2 of 3 operations would run, and 1 may run.",
    ];
    check_dry_run(&workspace, "build", &expected);
    check_build(&workspace, &["lib", "top"]);
}

#[test]
fn a_dry_run_counts_the_unaffected() {
    let workspace = built(app_and_lib());
    workspace.write("lib/README.md", "no script reads this");
    let count = "0 of 2 operations would run. Rush would also run 2 unaffected operations.";
    check_dry_run(&workspace, "build", &[count]);
    let output = workspace.run("--json --dry-run build").success();
    assert_eq!(events(&output, "planEnd")[0]["unaffectedCount"], 2);
}

#[test]
fn a_dry_run_predicts_the_opaque_consumer_of_an_unaffected_operation() {
    let workspace = built(with_app_script("git ls-files"));
    workspace.write("lib/README.md", "no script reads this");
    let expected = [
        "app would run because its dependency lib changed.",
        "1 of 2 operations would run. Rush would also run 1 unaffected operation.",
    ];
    check_dry_run(&workspace, "build", &expected);
    check_build(&workspace, &["app"]);
}

#[test]
fn a_dry_run_predicts_no_restore_where_the_cache_id_is_the_same() {
    let builder = app_and_lib().script("lib", "build", &format!("git ls-files; {SHARED}; {LIB}"));
    let workspace = built(builder.file("shared.json", "0").cache(true));
    let app = "app may run, depending on what lib produces.";
    let count = "1 of 2 operations would run, and 1 may run.";

    let lib = "lib would run because it has no complete observation, and --reset-state is given.";
    check_dry_run(&workspace, "--reset-state build", &[lib, app, count]);

    workspace.write("shared.json", "1");
    let lib = "lib would run because shared.json changed.";
    check_dry_run(&workspace, "build", &[lib, app, count]);
    check_build(&workspace, &["lib"]);
}

#[test]
fn a_dry_run_says_that_a_consumer_may_be_restored() {
    let workspace = built(app_and_lib().cache(true));
    let source = workspace.read("lib/src/main.txt");
    edit_interface(&workspace);
    check_build(&workspace, &["app", "lib"]);
    workspace.write("lib/src/main.txt", source);
    let expected = [
        "lib would be restored from the build cache because lib/src/main.txt changed.",
        "app may be restored from the build cache, depending on what lib produces.",
        "0 of 2 operations would run, 1 would be restored, and 1 may be restored.",
    ];
    check_dry_run(&workspace, "build", &expected);
    check_build(&workspace, &["app restored", "lib restored"]);
}

#[test]
fn reset_state_is_refused_where_it_makes_no_sense() {
    let global = json!({ "commandKind": "global", "name": "greet", "summary": "", "shellCommand": "true" });
    let workspace = app_and_lib().command_line(json!({ "commands": [global] })).create();
    for (arguments, message) in [
        ("rushx build", "is for builds that rushd runs itself"),
        ("--native build", "is for builds that rushd runs itself"),
        ("daemon status", "is for builds that rushd runs itself"),
        ("greet", "is for bulk and phased commands"),
        ("install", "cannot be used, because native Rush would run this"),
    ] {
        let output = workspace.run(&format!("--reset-state {arguments}"));
        output.exits(1).stderr_has(&format!("--reset-state {message}"));
    }
    workspace.run("build --reset-state").success();
    workspace.run("--help").success().stdout_has("  --reset-state  ");
}

#[test]
fn reset_state_says_that_it_does_nothing_without_observation() {
    let workspace = built(app_and_lib());
    workspace.run("--reset-state build").success().lacks("does nothing");
    workspace
        .client("--reset-state build")
        .env("RUSHD_OBSERVE", "0")
        .run()
        .success()
        .stderr_has("--reset-state does nothing, because this command is not observed");
}
