//! The cache that needs no configuration: what it stores, and what a restore leaves.

use serde_json::json;

use super::*;
use crate::support::{Launch, Random, output_tree};

#[test]
fn undoing_an_edit_restores_and_leaves_consumers_alone() {
    let workspace = after_undone_edit(with_lib_script("echo compiling"));
    check_build(&workspace, &["lib restored"]).stdout_has("compiling");
    assert_eq!(workspace.read("lib/dist/body"), "lib\n");
    assert!(workspace.read("lib/rush-logs/lib.build.log").contains("compiling"));
    check_build(&workspace, &[]);
    check(&workspace, "--no-daemon build", &[]);
    check_app_is_left_alone_or_restored(&workspace);
}

#[track_caller]
fn check_app_is_left_alone_or_restored(workspace: &Workspace) {
    edit_body(workspace);
    check_build(workspace, &["lib restored"]);
    edit_body(workspace);
    check_build(workspace, &["lib"]);
}

#[test]
fn a_branch_comes_back_with_its_own_files_and_no_others() {
    let copy = "mkdir -p dist && cp -r src/. dist && head -n 1 src/main.txt >dist/interface";
    for script in [format!("rm -rf dist && {copy}"), copy.to_owned()] {
        let workspace = built(storing(app_and_lib().script("lib", "build", &script)));
        let on_main = output_tree::describe(&workspace.path("lib/dist"));
        workspace.git("checkout --quiet -b feature");
        workspace.write("lib/src/deep/new.txt", "new");
        edit_interface(&workspace);
        workspace.commit();
        check_build(&workspace, &["app", "lib"]);
        let on_feature = output_tree::describe(&workspace.path("lib/dist"));

        for (branch, expected) in [("main", &on_main), ("feature", &on_feature), ("main", &on_main)] {
            workspace.git(&format!("checkout --quiet {branch}"));
            check_build(&workspace, &["app restored", "lib restored"]);
            assert_eq!(
                &output_tree::describe(&workspace.path("lib/dist")),
                expected,
                "{script}"
            );
        }
        assert_eq!(workspace.read("app/dist/out"), "app\nlib\n");
    }
}

#[test]
fn modes_links_and_empty_folders_come_back() {
    let script =
        "rm -rf dist; mkdir -p dist/empty; echo 1 >dist/tool; chmod 750 dist/tool; ln -s ../src/main.txt dist/link";
    let workspace = built(storing(with_lib_script(script)));
    let made = output_tree::describe(&workspace.path("lib/dist"));
    workspace.remove("lib/dist");
    check_build(&workspace, &["lib restored"]);
    assert_eq!(output_tree::describe(&workspace.path("lib/dist")), made);
}

#[test]
fn a_file_and_a_folder_can_take_each_others_place() {
    let script = "rm -rf dist; mkdir dist; if grep -q body src/main.txt; then mkdir -p dist/x/y; echo 1 >dist/x/y/z; \
                  else echo 2 >dist/x; fi";
    let workspace = after_undone_edit(with_lib_script(script));
    check_build(&workspace, &["lib restored"]);
    assert_eq!(workspace.read("lib/dist/x"), "2\n");
    edit_body(&workspace);
    check_build(&workspace, &["lib restored"]);
    assert_eq!(workspace.read("lib/dist/x/y/z"), "1\n");
}

#[test]
fn an_entry_is_found_by_a_shared_file_in_place_and_by_rename() {
    let builder = with_app_script("mkdir -p dist; cat ../shared.json >dist/shared").file("shared.json", "old");
    let workspace = built(storing(builder));
    workspace.overwrite("shared.json", "new");
    check_build(&workspace, &["app"]);
    workspace.save("shared.json", "old");
    check_build(&workspace, &["app restored"]);
    assert_eq!(workspace.read("app/dist/shared"), "old");
    workspace.overwrite("shared.json", "new");
    check(&workspace, "--no-daemon build", &["app restored"]);
    assert_eq!(workspace.read("app/dist/shared"), "new");
    workspace.save("shared.json", "third");
    check_build(&workspace, &["app"]);
}

#[test]
fn an_entry_serves_after_an_edit_to_a_file_that_its_run_did_not_use() {
    let workspace = after_undone_edit(app_and_lib());
    workspace.write("lib/README.md", "new");
    check_build(&workspace, &["lib restored"]);
}

#[test]
fn another_command_variable_or_install_has_another_entry() {
    let settings = json!({ "operationSettings": [{ "operationName": "build", "dependsOnEnvVars": ["MODE"] }] });
    let workspace = built(storing(app_and_lib().rush_project("lib", settings)));
    let output = workspace.client("--json build").env("MODE", "fast").run().success();
    assert_eq!(started(&output), ["app", "lib"]);
    check_build(&workspace, &["app restored", "lib restored"]);

    workspace.write("lib/.rush/temp/shrinkwrap-deps.json", r#"{ "left-pad": "1" }"#);
    check_build(&workspace, &["app", "lib"]);
    workspace.edit_json("lib/package.json", |package| {
        package["scripts"]["build"] = format!("{LIB} && true").into();
    });
    check_build(&workspace, &["lib"]);
}

#[test]
fn rebuild_runs_and_replaces_the_entry() {
    let workspace = built(storing(with_lib_script("mkdir -p dist; echo $$ >dist/pid")));
    check(&workspace, "rebuild", &["app", "lib"]);
    let pid = workspace.read("lib/dist/pid");
    workspace.remove("lib/dist");
    check_build(&workspace, &["lib restored"]);
    assert_eq!(workspace.read("lib/dist/pid"), pid);
}

#[test]
fn by_default_only_a_script_of_100_ms_is_worth_an_entry() {
    let workspace = with_lib_script("sleep 0.11").create();
    let mut client = workspace.client("--json build");
    let output = client.env_remove("RUSHD_CACHE_MILLISECONDS_MIN").run().success();
    let events = output
        .stdout
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let slow = events.filter(|event| event["type"] == "operationEnd" && event["durationMs"].as_u64() >= Some(100));
    assert_eq!(shared_files(&workspace, "learned").len(), slow.count(), "{output}");
    workspace.remove("lib/dist");
    check_build(&workspace, &["lib restored"]);
}

#[test]
fn each_of_rushs_switches_turns_it_off() {
    let for_operation = json!([{ "operationName": "build", "disableBuildCacheForOperation": true }]);
    for settings in [
        json!({ "disableBuildCacheForProject": true }),
        json!({ "operationSettings": for_operation }),
    ] {
        let workspace = after_undone_edit(app_and_lib().rush_project("lib", settings));
        check_build(&workspace, &["lib"]);
        assert_eq!(shared_files(&workspace, "learned").len(), 1);
    }

    let command = json!({ "commandKind": "bulk", "name": "build", "summary": "", "enableParallelism": true,
                          "incremental": true, "disableBuildCache": true });
    let workspace = built(storing(app_and_lib().command_line(json!({ "commands": [command] }))));
    assert!(shared_files(&workspace, "learned").is_empty());

    for variable in ["RUSH_BUILD_CACHE_ENABLED", "RUSHD_OBSERVE"] {
        let workspace = after_undone_edit(app_and_lib());
        let output = workspace.client("--json build --to lib").env(variable, "0").run();
        assert_eq!(started(&output.success()), ["lib"]);
    }
    for variable in ["RUSH_BUILD_CACHE_ENABLED", "RUSH_BUILD_CACHE_WRITE_ALLOWED"] {
        let workspace = storing(app_and_lib()).create();
        workspace.client("build").env(variable, "0").run().success();
        assert!(shared_files(&workspace, "learned").is_empty());
    }

    let workspace = after_undone_edit(app_and_lib());
    let hotlinks = json!({ "linksBySubspace": { "default": [{}] } });
    workspace.write("common/temp/rush-hotlink-state.json", hotlinks.to_string());
    check_build(&workspace, &["lib"]);
}

#[test]
fn a_run_that_is_opaque_or_writes_a_source_or_links_outside_gets_no_entry() {
    for script in [
        "echo 1 >$HOME/outside",
        "git ls-files >/dev/null",
        "echo same >generated.txt",
        "mkdir -p dist; ln -sfn /etc dist/link",
        "mkdir -p dist; ln -sfn ../../../home dist/link",
    ] {
        let workspace = built(storing(with_lib_script(script).file("lib/generated.txt", "same\n")));
        assert_eq!(shared_files(&workspace, "learned").len(), 1, "{script}");
        workspace.remove("lib/dist");
        check_build(&workspace, &["lib"]);
    }
}

/// It writes only the outputs whose sources differ from its copies in `state`.
fn incremental_tool(state: &str) -> Builder {
    let script = format!(
        "for name in main.txt other.txt; do cmp -s src/$name {state}/$name && continue; mkdir -p dist {state}; \
         cat src/$name >dist/$name; cat src/$name >{state}/$name; done"
    );
    let builder = Workspace::builder("lib").script("lib", "build", &script);
    storing(builder.file("lib/src/other.txt", "other\n"))
}

const STATE_FOLDERS: [&str; 5] = [
    "dist-state",
    "node_modules/.cache/tool",
    "node_modules/.tmp",
    ".rush/temp/tool",
    "$HOME/.cache/tool",
];

#[test]
fn an_incremental_tool_whose_first_run_was_not_seen_leaves_no_entry() {
    for state in STATE_FOLDERS.into_iter().chain(["$HOME/tool"]) {
        let workspace = incremental_tool(state).create();
        workspace.run("-C lib rushx build").success();
        check_build(&workspace, &["lib"]);
        for _ in 0..2 {
            edit_body(&workspace);
            check_build(&workspace, &["lib"]);
        }
        assert!(shared_files(&workspace, "learned").is_empty(), "{state}");
    }
}

#[test]
fn nor_does_one_that_only_looks_at_its_state_and_always_writes_something() {
    for (state, test) in [
        ("node_modules/.cache", "test -e"),
        ("$HOME/.cache", "test -e"),
        ("$HOME/.cache", "cat"),
    ] {
        let script = format!("{test} {state}/done || {{ mkdir -p dist {state}; echo 1 >dist/once; : >{state}/done; }}");
        let workspace = storing(Workspace::builder("lib").script("lib", "build", &format!("{script}; {LIB}"))).create();
        workspace.run("-C lib rushx build").success();
        for _ in 0..2 {
            edit_body(&workspace);
            check_build(&workspace, &["lib"]);
        }
        assert!(shared_files(&workspace, "learned").is_empty(), "{test} {state}");
    }
}

#[test]
fn work_that_a_script_skips_for_a_folder_is_never_lost() {
    let script = "[ -d dist/vendor ] || { mkdir -p dist/vendor; echo v >dist/vendor/v; }";
    let workspace = built(storing(with_lib_script(script)));
    for _ in 0..2 {
        for _ in 0..2 {
            edit_body(&workspace);
            workspace.run("build").success();
            assert!(workspace.exists("lib/dist/vendor/v"));
        }
        undo(&workspace);
        workspace.run("build").success();
    }
    edit_body(&workspace);
    workspace.commit();
    let worktree = workspace.add_worktree("HEAD");
    worktree.run("build").success();
    assert!(worktree.exists("lib/dist/vendor/v"));
}

#[test]
fn a_new_ignored_file_in_a_listed_source_folder_makes_the_script_run() {
    let workspace = built(storing(with_lib_script("mkdir -p dist; cat src/* >dist/all")));
    let worktree = workspace.add_worktree("HEAD");
    worktree.write(".gitignore", worktree.read(".gitignore") + "*.local\n");
    worktree.write("lib/src/z.local", "generated\n");
    check(&worktree, "build --to lib", &["lib"]).stdout_has("lib/src holds an ignored file");
    assert_eq!(worktree.read("lib/dist/all"), "lib\ngenerated\n");
}

#[test]
fn another_node_env_or_node_has_another_entry() {
    let workspace = built(storing(app_and_lib()));
    let node = workspace.base().join("bin/node");
    let path = format!(
        "{}:{}",
        workspace.base().join("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let build = |name: &str, value: &str| {
        workspace.remove("lib/dist");
        let mut client = workspace.client("--json build --to lib");
        started(&client.env(name, value).run().success())
    };
    assert_eq!(build("NODE_ENV", "production"), ["lib"]);
    assert_eq!(build("NODE_ENV", "production"), ["lib restored"]);
    for version in ["22.1.0", "22.10.0"] {
        workspace.write(&node, format!("#!/bin/sh\necho v{version}\n"));
        shell(&workspace, "chmod +x ../bin/node");
        assert_eq!(build("PATH", &path), ["lib"]);
        assert_eq!(build("PATH", &path), ["lib restored"]);
    }
}

#[test]
fn an_incremental_tool_is_restored_whole_and_with_its_state() {
    for state in STATE_FOLDERS {
        let workspace = incremental_tool(state).create();
        check_build(&workspace, &["lib"]);
        edit_body(&workspace);
        check_build(&workspace, &["lib"]);
        undo(&workspace);
        let is_state_in_project = !state.starts_with('$');
        check_build(&workspace, &[if is_state_in_project { "lib restored" } else { "lib" }]);

        // With the state of the edit, it would take this source for done.
        edit_body(&workspace);
        workspace.write("lib/src/other.txt", "new\n");
        check_build(&workspace, &["lib"]);
        assert_eq!(workspace.read("lib/dist/main.txt"), "lib\nbody\n", "{state}");

        workspace.write("lib/src/other.txt", "other\n");
        workspace.commit();
        let worktree = workspace.add_worktree("HEAD");
        worktree.run("build").success();
        let outputs = ["main.txt", "other.txt"].map(|name| worktree.read(format!("lib/dist/{name}")));
        assert_eq!(outputs, ["lib\nbody\n", "other\n"], "{state}");
    }
}

#[test]
fn what_a_consumer_reads_from_a_scratch_place_is_never_left_stale() {
    for folder in ["../lib/node_modules/.cache", "$HOME/.cache"] {
        let builder = with_lib_script(&format!("mkdir -p {folder}; cat src/main.txt >{folder}/passed"));
        let app = format!("mkdir -p dist; cat {folder}/passed >dist/out");
        let workspace = built(storing(builder.script("app", "build", &app)));
        edit_body(&workspace);
        check_build(&workspace, &["app", "lib"]);
        undo(&workspace);
        workspace.run("build").success();
        assert_eq!(workspace.read("app/dist/out"), "lib\n", "{folder}");
    }
}

#[test]
fn a_log_in_a_scratch_place_is_neither_restored_nor_in_the_way() {
    let log = |name| format!("mkdir -p $HOME/.cache; echo {name} >>$HOME/.cache/log");
    let builder = with_lib_script(&log("lib")).script("app", "build", &format!("{}; {APP}", log("app")));
    let workspace = after_undone_edit(builder);
    check_build(&workspace, &["lib restored"]);
    assert_eq!(workspace.read("../home/.cache/log"), "lib\napp\nlib\n");
}

#[test]
fn a_consumer_that_looks_at_a_folder_above_such_a_log_is_restored() {
    let builder = with_lib_script("mkdir -p $HOME/.cache; echo lib >>$HOME/.cache/log");
    let workspace = built(storing(builder.script(
        "app",
        "build",
        &format!("test -d / -a -d $HOME && {APP}"),
    )));
    workspace.remove("app/dist");
    check_build(&workspace, &["app restored"]);
}

#[test]
fn random_trees_come_back_as_they_were_made() {
    let mut restore_count = 0;
    for seed in 0..20 {
        let builder = Workspace::builder("lib").script("lib", "build", "cp -r ../../tree dist; echo 1 >dist/file");
        let workspace = storing(builder).create();
        output_tree::create(&workspace.path("../tree"), &mut Random::new(seed));
        check_build(&workspace, &["lib"]);
        let made = output_tree::describe(&workspace.path("lib/dist"));
        shell(&workspace, "chmod -R u+w lib/dist; rm -r lib/dist");
        // A name that is not UTF-8 makes the run opaque.
        if made.keys().all(|name| name.to_str().is_some()) {
            check_build(&workspace, &["lib restored"]);
            restore_count += 1;
        } else {
            check_build(&workspace, &["lib"]);
        }
        assert_eq!(output_tree::describe(&workspace.path("lib/dist")), made, "{seed}");
    }
    assert!(restore_count > 0);
}
