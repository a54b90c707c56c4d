//! Tests `--explain` and `--dry-run`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::json;

use crate::support::{Launch, Workspace};

/// A dry run and then a real one must give these causes, in this order. `words` may set variables before the command.
#[track_caller]
fn check(workspace: &Workspace, words: &str, expected: &[&str]) {
    let (variables, arguments): (Vec<_>, Vec<_>) = words.split(' ').partition(|word| word.contains('='));
    for option in ["--dry-run", "--explain"] {
        let mut command = workspace.client(&format!("{option} {}", arguments.join(" ")));
        let output = command
            .envs(variables.iter().filter_map(|word| word.split_once('=')))
            .run()
            .success();
        let causes = output
            .stdout
            .lines()
            .filter_map(|line| line.split_once(" because ")?.1.strip_suffix('.'));
        assert_eq!(causes.collect::<Vec<_>>(), expected, "{output}");
    }
}

#[test]
fn files_dependencies_and_outputs_are_named() {
    for has_cache in [false, true] {
        let workspace = Workspace::builder("app -> mid -> lib").cache(has_cache).create();
        check(&workspace, "build", &["there is no record of an earlier run"; 3]);
        check(&workspace, "build", &[]);

        workspace.edit("lib");
        let above = [
            "its dependency lib changed",
            "lib changed, which it depends on through mid",
        ];
        check(&workspace, "build", &["lib/src/main.txt changed", above[0], above[1]]);

        workspace.run("daemon stop").success();
        workspace.write("app/src/new.txt", "");
        workspace.remove("app/src/main.txt");
        check(
            &workspace,
            "build",
            &["app/src/new.txt was added, app/src/main.txt was removed"],
        );

        workspace.remove("app/dist");
        check(&workspace, "build", &["its output folder dist is missing"]);
        workspace.write("app/dist/out", "damaged");
        check(&workspace, "build", &["its output app/dist/out was changed"]);

        for number in 1..=5 {
            workspace.write(format!("app/{number}"), "");
        }
        check(
            &workspace,
            "build",
            &["app/1 was added, app/2 was added, app/3 was added (and 2 more)"],
        );
    }
}

#[test]
fn the_dependency_that_changed_is_found_behind_no_ops() {
    for has_cache in [false, true] {
        let workspace = Workspace::builder("app -> hollow other, hollow -> lib").script("hollow", "build", "");
        let workspace = workspace.cache(has_cache).create();
        workspace.run("build").success();
        workspace.edit("hollow");
        check(&workspace, "build", &["its dependency hollow changed"]);

        workspace.edit("lib");
        workspace.run("build --to lib").success();
        workspace.run("daemon stop").success();
        check(&workspace, "build", &["its dependency lib changed"]);
    }
}

#[test]
fn variables_arguments_and_the_node_version_are_named() {
    let settings =
        json!({ "operationName": "build", "dependsOnEnvVars": ["KEPT", "TOKEN"], "dependsOnNodeVersion": true });
    let parameter = json!({ "parameterKind": "flag", "longName": "--production", "description": "-",
                            "associatedCommands": ["build"] });
    let workspace = Workspace::builder("lib")
        .rush_project("lib", json!({ "operationSettings": [settings] }))
        .command_line(json!({ "parameters": [parameter] }))
        .create();
    workspace.install_program("node", "echo v22.1.0");
    workspace.run("build").success();
    check(&workspace, "TOKEN=secret build", &["the variable TOKEN changed"]);
    workspace
        .command("grep")
        .args(["-r", "secret", "common/temp", "lib"])
        .run()
        .exits(1);
    check(
        &workspace,
        "build --production",
        &["its command gained \"--production\", the variable TOKEN changed"],
    );
    check(&workspace, "build", &["its command lost \"--production\""]);
    workspace.install_program("node", "echo v24.0.0");
    check(
        &workspace,
        "build",
        &["the Node.js version changed from 22.1.0 to 24.0.0"],
    );
    check(&workspace, "rebuild", &["the command is not incremental"]);
}

#[test]
fn a_skip_file_explains_without_any_record_of_ours() {
    let workspace = Workspace::new("lib");
    workspace.run("--no-daemon build").success();
    workspace.remove("common/temp/rushd");
    workspace.edit("lib");
    check(&workspace, "build", &["lib/src/main.txt changed"]);
}

fn modification_times(folder: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let mut times = BTreeMap::new();
    for entry in folder
        .read_dir()
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.file_name() != ".git")
    {
        times.insert(entry.path(), entry.metadata().unwrap().modified().unwrap());
        if entry.path().is_dir() {
            times.extend(modification_times(&entry.path()));
        }
    }
    times
}

#[test]
fn a_dry_run_reports_cache_hits_and_changes_nothing() {
    for (has_cache, line) in [
        (false, "lib would run because"),
        (true, "lib would be restored from the build cache"),
    ] {
        let hooks = json!({ "preRushBuild": ["step pre"], "postRushBuild": ["step post"] });
        let workspace = Workspace::builder("app -> lib")
            .cache(has_cache)
            .rush_json("eventHooks", hooks)
            .create();
        workspace.run("build").success();
        workspace.take_ran();
        workspace.remove("lib/dist");
        workspace.edit("app");
        let before = modification_times(workspace.root());
        workspace
            .run("--dry-run build --watch")
            .success()
            .stdout_has(line)
            .stdout_has("app would run because app/src");
        workspace
            .run("--dry-run build --only app")
            .success()
            .stdout_has("1 of 1 operation would run.");
        assert_eq!(modification_times(workspace.root()), before);
        assert!(workspace.take_ran().is_empty());
    }
}

#[test]
fn a_dry_run_that_takes_several_turns_names_every_operation() {
    let names: Vec<_> = (0..250).map(|number| format!("p{number}")).collect();
    let workspace = Workspace::new(&format!("{} -> base", names.join(" ")));
    let output = workspace.run("--dry-run build").success();
    assert_eq!(output.stdout.matches(" would run because ").count(), 251, "{output}");
    output.stdout_has("251 of 251 operations would run.");
}

#[test]
fn a_dry_run_does_not_wait_for_an_exclusive_command() {
    let workspace = Workspace::new("app -> lib");
    let mut gate = workspace.gate("lib");
    let rebuild = workspace.start("rebuild");
    gate.wait_for_arrival();
    workspace
        .run("--dry-run build")
        .success()
        .stdout_has("lib would run because another build has already started it");
    gate.release();
    rebuild.finish().success();
}

#[test]
fn a_change_comes_before_what_is_wrong_with_the_last_run() {
    for has_cache in [false, true] {
        let workspace = Workspace::builder("lib").cache(has_cache).create();
        workspace.run("build").success();
        workspace.set_behaviour("lib", "exit 1");
        workspace.run("rebuild").exits(1);
        workspace.set_behaviour("lib", "");
        workspace.edit("lib");
        let cause = "lib/src/main.txt changed, and its last run failed, was cancelled, or had its inputs change";
        check(&workspace, "build", &[cause]);
    }
}

#[test]
fn damaged_outputs_do_not_hide_a_change_even_without_an_input_manifest() {
    for (has_cache, change) in [(false, "lib/src/main.txt changed"), (true, "its inputs changed")] {
        let workspace = Workspace::builder("lib").cache(has_cache).create();
        workspace.run("build").success();
        let damage = || {
            workspace.remove("common/temp/rushd/origins");
            workspace.remove("lib/dist");
        };
        damage();
        check(&workspace, "build", &["its output folder dist is missing"]);
        damage();
        workspace.edit("lib");
        check(
            &workspace,
            "build",
            &[&format!("{change}, and its output folder dist is missing")],
        );
    }
}

#[test]
fn what_may_be_restored_is_not_said_to_run() {
    let workspace = Workspace::builder("lib").cache(true).create();
    workspace.run("build").success();
    workspace.remove("lib/dist");
    let lines = "Cannot be skipped because its output folder dist is missing.\n\"lib\" was restored";
    workspace.run("--explain build").success().stdout_has(lines);

    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    workspace.edit_json("common/config/rush/build-cache.json", |cache| {
        cache["cacheProvider"] = "http".into();
        cache["httpConfiguration"] = json!({ "url": format!("http://{}/", server.local_addr().unwrap()) });
    });
    workspace.edit("lib");
    let output = workspace
        .run("--dry-run build")
        .success()
        .stdout_has("The remote cache was not asked.");
    output.stdout_has("lib would run, or be restored from the remote cache, because lib/src/main.txt changed.");
}
