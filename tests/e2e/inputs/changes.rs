//! Tests that the next build of a warm daemon sees every kind of change to an operation's inputs.

use std::fs::{self, File};
use std::time::SystemTime;

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::support::{Builder, Launch, Mount, Workspace};

#[track_caller]
fn built(builder: Builder) -> Workspace {
    let workspace = builder.create();
    workspace.run("build").success();
    workspace.take_ran();
    workspace
}

fn build_settings(key: &str, value: Value) -> Value {
    json!({ "operationSettings": [{ "operationName": "build", key: value }] })
}

fn check_saves(count: usize) {
    let workspace = built(Workspace::builder("a").script("a", "build", "read -r line <src/main.txt; echo saw $line."));
    for number in 0..count {
        workspace.write("a/src/main.txt", format!("{number}\n"));
        workspace
            .run("build --verbose")
            .success()
            .stdout_has(&format!("saw {number}."));
    }
}

#[test]
fn a_build_sees_a_save_made_just_before_it() {
    check_saves(200);
}

#[test]
#[ignore = "runs 1,000 builds"]
fn a_thousand_builds_in_a_row_each_see_their_save() {
    check_saves(1000);
}

#[test]
fn content_counts_and_times_do_not() {
    let workspace = built(Workspace::builder("a"));
    let source = || File::open(workspace.path("a/src/main.txt")).unwrap();
    let modified = source().metadata().unwrap().modified().unwrap();
    workspace.write("a/src/main.txt", "z\n");
    source().set_modified(modified).unwrap();
    workspace.check_build(&["a"]);

    source().set_modified(SystemTime::now()).unwrap();
    workspace.check_build(&[]);
}

#[test]
fn folders_that_appear_while_events_are_lost_are_watched() {
    let workspace = built(Workspace::builder("a, b").declare_outputs());
    let daemon = workspace.daemon_pid();
    kill(daemon, Signal::SIGSTOP).unwrap();
    workspace.overflow_event_queue();
    workspace.write("a/src/new/deep/file.txt", "first");
    kill(daemon, Signal::SIGCONT).unwrap();
    workspace.check_build(&["a"]);

    workspace.write("a/src/new/deep/file.txt", "second");
    workspace.remove("b/dist/out");
    workspace.check_build(&["a", "b"]);
}

#[test]
fn new_renamed_and_replaced_folders_are_followed() {
    let workspace = built(Workspace::builder("a"));
    let rename = |from: &str, to: &str| fs::rename(workspace.path(from), workspace.path(to)).unwrap();
    let check = |file: &str| {
        workspace.check_build(&["a"]);
        assert!(workspace.read("a/.rush/temp/package-deps_build.json").contains(file));
        workspace.write(file, workspace.read(file) + "more");
        workspace.check_build(&["a"]);
    };
    workspace.write("a/src/1/2/3/4/file.txt", "deep");
    check("a/src/1/2/3/4/file.txt");
    rename("a/src/1", "a/src/one");
    check("a/src/one/2/3/4/file.txt");
    workspace.write("elsewhere/2/other.txt", "other");
    rename("a/src/one", "away");
    rename("elsewhere", "a/src/one");
    check("a/src/one/2/other.txt");
    workspace.write("away/2/3/4/file.txt", "no input any more");
    workspace.check_build(&[]);
}

/// Adds the project `new`, and makes `app` depend on `lib`.
fn commit_a_project_and_an_edge(workspace: &Workspace) {
    let package = json!({ "name": "new", "version": "1.0.0", "scripts": { "build": "step new" } });
    workspace.write("new/package.json", package.to_string());
    workspace.write("new/.rush/temp/shrinkwrap-deps.json", "{}");
    let entry = json!({ "packageName": "new", "projectFolder": "new" });
    workspace.edit_json("rush.json", |rush| rush["projects"].as_array_mut().unwrap().push(entry));
    workspace.edit_json("app/package.json", |package| {
        package["dependencies"]["lib"] = "workspace:*".into()
    });
    workspace.commit();
}

#[test]
fn a_branch_switch_changes_files_projects_and_edges() {
    let workspace = built(Workspace::builder("app, lib"));
    workspace.git("checkout --quiet -b other");
    commit_a_project_and_an_edge(&workspace);
    workspace.check_build(&["app", "new"]);
    workspace.edit("lib");
    workspace.git("stash");
    workspace.git("stash pop");
    workspace.check_build(&["app", "lib"]);

    workspace.git("checkout --quiet --force main");
    workspace.check_build(&["app", "lib"]);
    workspace.edit("lib");
    workspace.check_build(&["lib"]);
}

#[test]
fn a_rebase_is_followed_as_it_stops_is_aborted_and_ends() {
    let workspace = Workspace::builder("app, lib, same").script("app", "build", "compile app dist ../lib/dist --");
    let workspace = workspace.declare_outputs().create();
    workspace.git("branch topic");
    workspace.write("lib/src/main.txt", "main\n");
    commit_a_project_and_an_edge(&workspace);
    workspace.git("checkout --quiet topic");
    for project in ["lib", "same"] {
        workspace.write(format!("{project}/src/main.txt"), "topic\n");
        workspace.commit();
    }
    let check = |expected: &[&str]| {
        workspace.check_build(expected);
        for project in ["lib", "same"] {
            assert_eq!(
                workspace.read(format!("{project}/dist/out")),
                workspace.read(format!("{project}/src/main.txt"))
            );
        }
    };
    check(&["app", "lib", "same"]);

    workspace
        .command("git")
        .args(["rebase", "main"])
        .run()
        .exits(1)
        .stdout_has("CONFLICT");
    check(&["app", "lib", "new", "same"]);
    workspace.git("rebase --abort");
    check(&["app", "lib", "same"]);

    // On its way it rewrites `same` twice. `new` comes back as it was built at the conflict.
    workspace.git("rebase --strategy-option=ours main");
    check(&["app", "lib"]);
    assert_eq!(workspace.read("app/dist/out"), "app\nmain\n");
    workspace.write("new/file.txt", "");
    check(&["new"]);
}

#[test]
#[ignore = "needs bindfs, /dev/fuse and user namespaces"]
fn changes_that_a_fuse_file_system_does_not_report_are_found() {
    let workspace = Workspace::builder("app -> lib").declare_outputs().create();
    // The changes are made behind it. With the kernel's caches on, no program at all would see them for a second.
    let mount = Mount::new(
        &workspace,
        "bindfs -o attr_timeout=0,entry_timeout=0,negative_timeout=0 repo mounted",
    );
    let check = |expected: &[&str]| {
        workspace
            .check_ran(&mut mount.client("build"), expected)
            .lacks("without the daemon")
    };
    check(&["app", "lib"]).stderr_has("may not report changes");
    type Change = fn(&Workspace);
    let changes: [(Change, &[&str]); 6] = [
        (
            |workspace| workspace.write("lib/src/main.txt", "LIB\n"),
            &["app", "lib"],
        ),
        (|workspace| workspace.write("app/src/new/file.txt", "new"), &["app"]),
        (|workspace| workspace.write(".git/info/exclude", "new/"), &["app"]),
        (|workspace| workspace.write("app/dist/out", "damaged"), &["app"]),
        (|workspace| workspace.remove("lib/dist"), &["app", "lib"]),
        (
            |workspace| {
                workspace.edit_json("app/package.json", |package| {
                    package["scripts"]["build"] = "step other".into()
                })
            },
            &["other"],
        ),
    ];
    for (change, expected) in changes {
        change(&workspace);
        check(expected);
        check(&[]).lacks("may not report changes");
    }
}

#[test]
fn a_save_during_a_run_is_named_and_nothing_is_recorded() {
    for has_cache in [false, true] {
        let workspace = Workspace::builder("app -> lib").cache(has_cache).create();
        let mut lib = workspace.gate("lib");
        let build = workspace.start("build");
        lib.wait_for_arrival();
        workspace.edit("lib");
        lib.release();
        build
            .finish()
            .success()
            .stderr_has("lib/src/main.txt changed")
            .stderr_has("incrementalBuildIgnoredGlobs");
        workspace.take_ran();

        workspace.git("checkout .");
        workspace.check_build(&["app", "lib"]);
    }
}

#[test]
fn the_inputs_follow_the_ignore_files() {
    let workspace = built(Workspace::builder("a, b").file("a/.gitignore", "*.log\n"));
    workspace.write("a/notes.log", "1");
    workspace.check_build(&[]);
    workspace.write("a/.gitignore", "");
    workspace.check_build(&["a"]);
    workspace.write("a/notes.log", "2");
    workspace.check_build(&["a"]);

    workspace.set_behaviour("b", "echo '*.log' >>../.gitignore");
    workspace.edit("b");
    workspace.check_build(&["b"]);
    workspace.check_build(&["a"]);
    workspace.write("a/notes.log", "3");
    workspace.check_build(&[]);
}

#[test]
fn additional_files_count_wherever_they_are() {
    let workspace = Workspace::new("a, b");
    let outside = workspace.base().join("outside.txt");
    let patterns = json!(["../shared/*.txt", "../dist-ignored/file", outside]);
    workspace.write(
        "a/config/rush-project.json",
        build_settings("dependsOnAdditionalFiles", patterns).to_string(),
    );
    workspace.check_build(&["a", "b"]);
    for path in [
        workspace.path("shared/one.txt"),
        workspace.path("dist-ignored/file"),
        outside,
    ] {
        for content in ["created", "edited"] {
            workspace.write(&path, content);
            workspace.check_build(&["a"]);
        }
        workspace.remove(&path);
        workspace.check_build(&["a"]);
    }
    workspace.write("shared/other.md", "no match");
    workspace.check_build(&[]);
}

#[test]
fn literal_braces_and_posix_classes_find_additional_files() {
    let workspace = Workspace::new("a");
    let patterns = json!(["../shared/{x}.txt", "../shared/[[:alpha:]].txt"]);
    workspace.write(
        "a/config/rush-project.json",
        build_settings("dependsOnAdditionalFiles", patterns).to_string(),
    );
    workspace.check_build(&["a"]);
    for path in ["shared/{x}.txt", "shared/y.txt"] {
        workspace.write(path, "created");
        workspace.check_build(&["a"]);
    }
    workspace.write("shared/1.txt", "no match");
    workspace.check_build(&[]);
}

#[test]
fn inherited_and_rig_settings_are_followed() {
    let rig = "b/node_modules/shared-rig/profiles/default/config/rush-project.json";
    let builder = Workspace::builder("a, b")
        .rush_project("a", json!({ "extends": "../../base.json" }))
        .file("base.json", "{}")
        .json("b/config/rig.json", json!({ "rigPackageName": "shared-rig" }))
        .json(
            "b/node_modules/shared-rig/package.json",
            json!({ "name": "shared-rig", "version": "1.0.0" }),
        )
        .file(rig, "{}")
        .file("shared.txt", "");
    let workspace = built(builder);
    for (project, path) in [("a", "base.json"), ("b", rig)] {
        workspace.write(
            path,
            build_settings("dependsOnAdditionalFiles", json!(["../shared.txt"])).to_string(),
        );
        workspace.check_build(&[project]);
    }
}

#[test]
fn declared_variables_and_the_node_version_count_with_the_cache_on_or_off() {
    for has_cache in [false, true] {
        let builder = Workspace::builder("a, b, c")
            .cache(has_cache)
            .rush_project("a", build_settings("dependsOnEnvVars", json!(["FLAVOUR"])))
            .rush_project("b", build_settings("dependsOnNodeVersion", json!("major")));
        let workspace = builder.create();
        let check = |flavour: &str, node: &str, expected: &[&str]| {
            workspace.install_program("node", &format!("echo {node}"));
            workspace.check_ran(
                workspace.client("build").env("FLAVOUR", flavour).env("OTHER", node),
                expected,
            );
        };
        check("sweet", "v20.1.0", &["a", "b", "c"]);
        check("sweet", "v20.2.0", &[]);
        check("sour", "v20.2.0", &["a"]);
        check("sour", "v22.0.0", &["b"]);
        check("sweet", "v20.3.0", if has_cache { &[] } else { &["a", "b"] });
    }
}

#[test]
fn broken_configuration_fails_until_it_is_repaired() {
    let workspace = built(Workspace::builder("a").cache(false).command_line(json!({})));
    let common = [
        "common/config/rush/command-line.json",
        "common/config/rush/build-cache.json",
    ];
    for path in ["rush.json", "a/package.json", "a/config/rush-project.json"]
        .into_iter()
        .chain(common)
    {
        let sound = workspace.read(path);
        workspace.write(path, "{\n<<<<<<< HEAD\n");
        for _ in 0..2 {
            workspace.run("build").exits(1).stderr_has(&format!("{path}:2:"));
        }
        workspace.write(path, sound);
        workspace.check_build(&[]);
    }
}

#[test]
fn an_install_and_a_skip_file_of_native_rush_are_noticed() {
    let workspace = built(Workspace::builder("app -> lib").declare_outputs());
    workspace.write("app/.rush/temp/shrinkwrap-deps.json", "{ \"left-pad\": \"1\" }");
    workspace.check_build(&["app"]);

    // As `rush build --only lib` leaves it.
    workspace.edit("lib");
    workspace.write("lib/dist/out", "native\n");
    let skip_file = "lib/.rush/temp/package-deps_build.json";
    let id = workspace.git("hash-object lib/src/main.txt");
    workspace.edit_json(skip_file, |skip_file| {
        skip_file["files"]["lib/src/main.txt"] = id.into();
        skip_file
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !key.starts_with("rushd"));
    });
    workspace.check_build(&["app"]);
    assert_eq!(workspace.read("app/dist/out"), "app\nnative\n");
}

#[test]
fn inputs_that_git_cannot_list_count_as_changed() {
    let real_git = r#"PATH=${PATH#*:} git "$@""#;
    let cut_off = format!(r#"case "$*" in *ls-files*) {real_git} | head -c 70;; *) {real_git};; esac"#);
    let workspace = built(Workspace::builder("a"));
    for git in ["exit 127", "exit 0", "kill -9 $$", &cut_off] {
        workspace.run("daemon stop").success();
        let program = workspace.install_program("git", git);
        for _ in 0..2 {
            workspace.check_build(&["a"]).stderr_has("the inputs are unknown");
        }
        workspace.remove(program);
        workspace.run("build").success().lacks("unknown");
        workspace.take_ran();
        workspace.check_build(&[]);
    }
}

#[test]
fn files_in_a_submodule_are_inputs() {
    let workspace = Workspace::new("a");
    let upstream = workspace.base().join("upstream");
    workspace.write(upstream.join("file.txt"), "1");
    for arguments in ["init", "add .", "commit --message first"] {
        workspace.git(&format!("-C {} {arguments}", upstream.display()));
    }
    workspace.git(&format!(
        "-c protocol.file.allow=always submodule add {} a/vendor",
        upstream.display()
    ));
    workspace.commit();
    workspace.check_build(&["a"]);
    for path in ["a/vendor/file.txt", "a/vendor/untracked.txt"] {
        workspace.write(path, "2");
        workspace.check_build(&["a"]);
    }
    workspace.check_build(&[]);
}
