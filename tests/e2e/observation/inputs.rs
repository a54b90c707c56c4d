//! What counts as an input of an observed run.

use serde_json::json;

use super::*;
use crate::support::Launch;

#[test]
fn a_consumer_runs_only_for_what_it_has_read() {
    for (has_cache, options) in [(false, ""), (true, ""), (false, "--no-daemon "), (true, "--no-daemon ")] {
        let workspace = app_and_lib().cache(has_cache).create();
        let build = format!("{options}build");
        check(&workspace, &build, &["app", "lib"]);
        edit_body(&workspace);
        check(&workspace, &build, &["lib"]);
        check(&workspace, &build, &[]);

        workspace.write("app/README.md", "unread");
        check(&workspace, &build, &[]);

        edit_interface(&workspace);
        check(&workspace, &build, &["app", "lib"]).stdout_has("lib/dist/interface changed");
        assert_eq!(workspace.read("app/dist/out"), "app\nnew lib\n");
    }
}

#[test]
fn a_consumer_that_is_left_alone_gets_the_skip_file_of_a_run() {
    let workspace = built(app_and_lib());
    workspace.write("app/README.md", "unread");
    check_build(&workspace, &[]);
    let skip_file = workspace.read("app/.rush/temp/package-deps_build.json");
    assert!(skip_file.contains(&workspace.git("hash-object app/README.md")));

    let mut unobserved = workspace.client("--json build");
    assert!(started(&unobserved.env("RUSHD_OBSERVE", "0").run().success()).is_empty());
}

#[test]
fn a_shared_file_at_the_root_rebuilds_its_readers() {
    for has_cache in [false, true] {
        let script = "cat ../shared.json >/dev/null; test -f ../seen.txt";
        let builder = with_app_script(script).file("shared.json", "0").file("seen.txt", "");
        let workspace = built(builder.cache(has_cache));

        workspace.overwrite("shared.json", "1");
        check_build(&workspace, &["app"]).stdout_has("shared.json changed");
        workspace.save("shared.json", "2");
        check_build(&workspace, &["app"]);
        workspace.write("shared.json", "3");
        check(&workspace, "--no-daemon build", &["app"]);
        check_build(&workspace, &[]);

        shell(&workspace, "touch shared.json; echo 1 >seen.txt");
        check_build(&workspace, &[]);
    }
}

#[test]
fn each_kind_of_use_is_followed() {
    let cases = [
        ("test -f ../lib/src/other", "echo 1 >>lib/src/other"),
        ("test -f ../lib/src/other", "rm lib/src/other"),
        ("test -x ../lib/src/other", "chmod +x lib/src/other"),
        ("test -e ../lib/src/new", "mkdir lib/src/new"),
        (
            "test -e ../lib/new/deep/file",
            "mkdir -p lib/new/deep; touch lib/new/deep/file",
        ),
        ("test -e dist-ignored", "touch app/dist-ignored"),
        ("ls ../lib/src", "touch lib/src/new"),
        (
            "ls ../lib/src",
            "rm lib/src/other; mkdir lib/src/other; touch lib/src/other/x",
        ),
        ("ls ../lib/src", "ln -sfn main.txt lib/src/other"),
        (
            "ls ../lib/src",
            "mkdir lib/src/node_modules; touch lib/src/node_modules/x; git add --force lib/src",
        ),
        ("[ -f conf ] || { touch conf; rm conf; }", "touch app/conf"),
        ("cat ../lib/link", "ln -sfn src/main.txt lib/link"),
        ("cat ../lib/link", "echo 1 >lib/src/target"),
        ("ln ../lib/src/other hard; rm hard", "echo 1 >lib/src/other"),
    ];
    for (script, change) in cases {
        println!("{script}: {change}");
        let workspace = with_app_script(script).file("lib/src/other", "").create();
        workspace.write("lib/src/target", "");
        workspace.link("lib/link", "src/target");
        check_build(&workspace, &["app", "lib"]);
        check_app_is_left_alone(&workspace);
        shell(&workspace, change);
        check_build(&workspace, &["app"]);
        check_build(&workspace, &[]);
    }
}

#[test]
fn a_listing_is_followed_in_a_folder_old_enough_to_be_known_by_its_stamp() {
    let swap = "cp -a lib/src copy; touch copy/new; touch -r lib/src copy; rm -r lib/src; mv copy lib/src";
    let cases = [
        ("true", "touch lib/src/new"),
        ("true", "mv lib/src/other lib/src/renamed"),
        ("true", swap),
        ("mkdir lib/src/dist; touch lib/src/dist/x", "git add --force lib/src"),
    ];
    for (preparation, change) in cases {
        for build in ["build", "--no-daemon build"] {
            println!("{build}: {change}");
            let workspace = with_app_script("ls ../lib/src").file("lib/src/other", "").create();
            shell(&workspace, preparation);
            workspace.wait_until_settled();
            check(&workspace, build, &["app", "lib"]);
            edit_body(&workspace);
            check(&workspace, build, &["lib"]);

            shell(&workspace, change);
            check(&workspace, build, &["app"]);
            check(&workspace, build, &[]);
        }
    }
}

#[test]
fn an_ignored_name_counts_only_among_the_outputs_of_dependencies() {
    let builder =
        with_app_script("ls . ../lib ../lib/dist").script("lib", "build", &format!("{LIB} && cp -r src/. dist"));
    let workspace = built(builder);
    shell(
        &workspace,
        "mkdir app/dist-coverage lib/dist-coverage; touch lib/dist/stray",
    );
    check_app_is_left_alone(&workspace);

    workspace.write("lib/src/new.txt", "");
    check_build(&workspace, &["app", "lib"]).stdout_has("the names in lib/dist changed");
}

#[test]
fn ignored_globs_variables_and_files_outside_the_checkout_are_no_inputs() {
    let ignores = json!({ "incrementalBuildIgnoredGlobs": ["*.md"] });
    let builder = with_app_script("ls; cat a.md ../lib/b.md ../../outside; echo $UNDECLARED")
        .rush_project("app", ignores.clone())
        .rush_project("lib", ignores);
    let workspace = builder.file("app/a.md", "").file("lib/b.md", "").create();
    workspace.write("../outside", "");
    check_build(&workspace, &["app", "lib"]);

    shell(&workspace, "echo 1 | tee app/a.md app/new.md lib/b.md ../outside");
    edit_body(&workspace);
    let output = workspace.client("--json build").env("UNDECLARED", "1").run();
    assert_eq!(started(&output.success()), ["lib"]);
}

#[test]
fn what_the_configuration_declares_counts_unread() {
    let settings =
        |key: &str, value: &str| json!({ "operationSettings": [{ "operationName": "build", key: [value] }] });
    let builder = app_and_lib()
        .rush_project("app", settings("dependsOnAdditionalFiles", "../extra"))
        .rush_project("lib", settings("dependsOnEnvVars", "FLAVOUR"));
    let workspace = built(builder.file("extra", ""));

    workspace.write("extra", "1");
    check_build(&workspace, &["app"]);
    workspace.write("lib/.rush/temp/shrinkwrap-deps.json", "{\"new\":1}");
    check_build(&workspace, &["app", "lib"]);
    let output = workspace.client("--json build").env("FLAVOUR", "1").run();
    assert_eq!(started(&output.success()), ["app", "lib"]);
}

#[test]
fn what_a_dependency_wrote_is_an_input_wherever_it_lies() {
    for place in [
        "node_modules/made",
        "node_modules/.cache/made",
        "$HOME/.cache/made",
        "made.md",
    ] {
        println!("{place}");
        let file = if place.starts_with('$') {
            place.to_owned()
        } else {
            format!("../lib/{place}")
        };
        // It is absent at first, so the consumer cannot yet know who will write it.
        let write = format!("if [ -f src/made ]; then mkdir -p $(dirname {file}); cp src/made {file}; fi");
        let builder = with_app_script(&format!("mkdir -p dist; cat {file} >dist/seen 2>/dev/null"))
            .script("lib", "build", &format!("{LIB}; {write}"))
            .rush_project("lib", json!({ "incrementalBuildIgnoredGlobs": ["*.md"] }));
        let workspace = built(builder);
        check_app_is_left_alone(&workspace);

        for text in ["first", "second"] {
            workspace.write("lib/src/made", text);
            check_build(&workspace, &["app", "lib"]);
            assert_eq!(workspace.read("app/dist/seen"), text);
            check_app_is_left_alone(&workspace);
        }
    }
}

#[test]
fn an_injected_copy_is_listed_and_an_installed_package_is_not() {
    let store = "common/temp/node_modules/.pnpm";
    let injected = format!("{store}/lib@file+..+..+lib/node_modules/lib/index.js");
    let installed = format!("{store}/left-pad@1.0.0/node_modules/left-pad/index.js");
    let workspace = with_app_script(&format!("cat ../{injected} ../{installed}")).create();
    workspace.write(&injected, "");
    workspace.write(&installed, "");
    check_build(&workspace, &["app", "lib"]);

    workspace.write(&installed, "1");
    check_app_is_left_alone(&workspace);
    workspace.write(&injected, "1");
    check_build(&workspace, &["app"]);
}

#[test]
fn a_file_that_changes_during_the_run_has_the_operation_run_again() {
    // Only the first run waits, since the gate makes a run opaque.
    let builder = with_app_script("cat ../shared.json; [ -f ../../passed ] || step app").file("shared.json", "0");
    let workspace = builder.create();
    let mut gate = workspace.gate("app");
    let build = workspace.start("build");
    gate.wait_for_arrival();
    workspace.write("shared.json", "changed");
    workspace.write("../passed", "");
    gate.release();
    build.finish().success();

    check_build(&workspace, &["app"]).stdout_has("shared.json changed during its last run");
    check_build(&workspace, &[]);
}

#[test]
fn a_build_that_joins_a_run_sees_an_edit_to_a_file_that_the_run_had_read() {
    // The first run succeeds or fails.
    for first_code in [0, 1] {
        let script =
            "read -r code <../shared.json; gate app; mkdir -p dist; echo $code >dist/code; [ $code != 1 ] || exit 1";
        let workspace = with_app_script(script)
            .file("shared.json", &format!("{first_code}\n"))
            .create();
        let mut gate = workspace.gate("app");
        let first = workspace.start("build");
        gate.wait_for_arrival();
        workspace.save("shared.json", "new\n");
        let mut second = workspace.start("--json build");
        second.wait_for_stdout("operationStart");
        gate.release();

        first.finish().exits(first_code);
        let output = second.finish().success().stdout_has("app runs again");
        assert_eq!(output.stdout.matches("operationStart").count(), 1, "{output}");
        assert_eq!(workspace.read("app/dist/code"), "new\n");
        check_build(&workspace, &[]);
    }
}

#[test]
fn an_operation_that_a_build_left_out_can_still_be_unaffected() {
    let workspace = built(app_and_lib());
    workspace.write("lib/README.md", "unread");
    check(&workspace, "build --only app", &[]);
    check_build(&workspace, &[]);
}

#[test]
fn changed_projects_only_waives_what_a_consumer_has_read() {
    let workspace = built(app_and_lib());
    edit_interface(&workspace);
    check(&workspace, "build --changed-projects-only", &["lib"]);
    check_build(&workspace, &["app"]);
}

#[test]
fn a_lost_or_damaged_observation_costs_one_run() {
    for damage in [
        "rm -r $folder",
        "truncate -s 200 $folder/*",
        "sed -i s/interface/other/ $folder/*",
    ] {
        let workspace = built(app_and_lib());
        shell(&workspace, &format!("folder=common/temp/rushd/observations; {damage}"));
        check(&workspace, "--no-daemon build", &["app", "lib"]).stdout_has("its observation is missing or damaged");
        check_app_is_left_alone(&workspace);
    }
}

#[test]
fn a_dependency_passes_on_its_additional_files_and_its_node_version() {
    let settings = json!({ "operationName": "build", "dependsOnAdditionalFiles": ["node_modules/x/file"],
                           "dependsOnNodeVersion": "major" });
    let workspace = app_and_lib()
        .rush_project("lib", json!({ "operationSettings": [settings] }))
        .create();
    workspace.write("lib/node_modules/x/file", "");
    workspace.install_program("node", "echo v20.1.0");
    check_build(&workspace, &["app", "lib"]);
    check_app_is_left_alone(&workspace);

    workspace.write("lib/node_modules/x/file", "1");
    check_build(&workspace, &["app", "lib"]);
    workspace.install_program("node", "echo v22.10.0");
    check_build(&workspace, &["app", "lib"]);
}

#[test]
fn a_tracked_file_counts_in_a_folder_of_any_name() {
    for folder in ["node_modules", "rush-logs", ".rush/temp", "node_modules/.cache"] {
        let file = format!("app/src/{folder}/file");
        let workspace = with_app_script(&format!("cat ../{file}")).file(&file, "").create();
        workspace.git(&format!("add --force {file}"));
        check_build(&workspace, &["app", "lib"]);
        workspace.write(&file, "1");
        check_build(&workspace, &["app"]);
    }
}

#[test]
fn the_checkout_may_begin_above_rush_json() {
    let workspace = with_app_script("cat ../../shared.json").below_git_root().create();
    workspace.write("../shared.json", "");
    check_build(&workspace, &["app", "lib"]);
    check_app_is_left_alone(&workspace);
    workspace.write("../shared.json", "1");
    check_build(&workspace, &["app"]);
}

#[test]
fn a_project_inside_another_is_not_part_of_it() {
    let nested = |outer_script: &str| {
        let workspace = Workspace::builder("outer, inner")
            .rush_json("projectFolderMaxDepth", 3.into())
            .project_entry("inner", "projectFolder", "outer/inner".into())
            .script("inner", "build", LIB)
            .script("outer", "build", outer_script)
            .create();
        check_build(&workspace, &["inner", "outer"]);
        workspace
    };

    // Rush counts the file for the inner project alone, and would leave the outer one stale.
    let workspace = nested("mkdir -p dist && cat inner/src/main.txt >dist/out");
    workspace.write("outer/inner/src/main.txt", "edited\n");
    check_build(&workspace, &["inner", "outer"]);
    assert_eq!(workspace.read("outer/dist/out"), "edited\n");
    workspace.write("outer/README.md", "unread");
    check_build(&workspace, &[]);

    let workspace = nested("mkdir -p inner/dist && echo 1 >inner/dist/from-outer");
    workspace.write("outer/README.md", "unread");
    check_build(&workspace, &["outer"]);
}

/// Makes `change` while the script of `app` waits, after `script`. Unlike a gate, that wait makes no run opaque.
fn change_after(script: &str, prepare: impl FnOnce(&Workspace), change: impl FnOnce(&Workspace)) -> Workspace {
    let workspace = with_app_script(&format!(
        "{script}; echo has''-looked; until [ -f ../../go ]; do sleep 0.01; done"
    ))
    .file("shared/first", "")
    .create();
    prepare(&workspace);
    let mut build = workspace.start("--json build");
    build.wait_for_stdout("has-looked");
    change(&workspace);
    workspace.write("../go", "");
    build.finish().success();
    workspace
}

#[test]
fn a_name_that_comes_during_the_run_is_not_taken_for_seen() {
    let workspace = change_after("ls ../shared", Workspace::wait_until_settled, |workspace| {
        workspace.write("shared/second", "")
    });
    check_app_follows_rush(&workspace);
    check_app_is_left_alone(&workspace);
}

#[test]
fn an_ignored_file_that_changes_during_the_run_has_the_operation_run_again() {
    let workspace = change_after(
        "cat dist-local/env",
        |workspace| workspace.write("app/dist-local/env", "old"),
        |workspace| workspace.write("app/dist-local/env", "newer"),
    );
    check_build(&workspace, &["app"]).stdout_has("app/dist-local/env changed during its last run");
    check_build(&workspace, &[]);
}
