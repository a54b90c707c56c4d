//! Tests that a warm daemon follows changes to rush-project.json, to the files that it extends, and to rigs.

use std::fs;

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use serde_json::{Value, json};

use crate::support::inspection::eventually;
use crate::support::{Builder, Workspace};

const RIG_SETTINGS: &str = "profiles/default/config/rush-project.json";

fn build_settings(key: &str, value: Value) -> Value {
    json!({ "operationSettings": [{ "operationName": "build", key: value }] })
}

/// Installs two versions of a package as pnpm does: the files that both have in common are hard links to one inode.
/// Only the second version's `base_file` declares the variable `FLAVOUR`.
fn install_two_versions(workspace: &Workspace, common_files: &[(&str, Value)], base_file: &str) {
    let declaration = build_settings("dependsOnEnvVars", json!(["FLAVOUR"]));
    workspace.write(format!("common/temp/store/1/{base_file}"), "{}");
    workspace.write(format!("common/temp/store/2/{base_file}"), declaration.to_string());
    for (name, content) in common_files {
        let first = workspace.path(format!("common/temp/store/1/{name}"));
        let second = workspace.path(format!("common/temp/store/2/{name}"));
        workspace.write(&first, content.to_string());
        fs::hard_link(first, second).unwrap();
    }
}

/// Points the package's link in `b` at the second version, while the one in `a` stays.
#[track_caller]
fn check_repointed_link_is_followed(workspace: &Workspace, package: &str) {
    let point = |project: &str, version: u32| {
        let link = format!("{project}/node_modules/{package}");
        workspace.link(&link, format!("../../common/temp/store/{version}"));
        workspace.wait_until_settled();
    };
    let check = |flavour: &str, expected: &[&str]| {
        workspace.check_ran(workspace.client("build").env("FLAVOUR", flavour), expected);
    };
    point("a", 1);
    point("b", 1);
    check("sweet", &["a", "b"]);
    check("sour", &[]);

    point("b", 2);
    check("sweet", &["b"]);
    check("sour", &["b"]);
}

#[test]
fn a_repointed_link_is_followed_where_the_extended_file_is_the_same_inode() {
    let workspace = Workspace::builder("a, b")
        .rush_project("a", json!({ "extends": "preset/top.json" }))
        .rush_project("b", json!({ "extends": "preset/top.json" }))
        .create();
    install_two_versions(
        &workspace,
        &[("top.json", json!({ "extends": "./base.json" }))],
        "base.json",
    );
    check_repointed_link_is_followed(&workspace, "preset");
}

fn with_rig(builder: Builder, project: &str) -> Builder {
    builder.json(
        &format!("{project}/config/rig.json"),
        json!({ "rigPackageName": "shared-rig" }),
    )
}

#[test]
fn a_repointed_rig_is_followed_where_its_settings_are_the_same_inode() {
    let workspace = with_rig(with_rig(Workspace::builder("a, b"), "a"), "b").create();
    let common_files = [
        ("package.json", json!({ "name": "shared-rig" })),
        (RIG_SETTINGS, json!({ "extends": "./base.json" })),
    ];
    install_two_versions(&workspace, &common_files, "profiles/default/config/base.json");
    check_repointed_link_is_followed(&workspace, "shared-rig");
}

/// Installed files are not watched, and the daemon needs several turns to look at those of so many projects.
const PROJECTS_WITH_A_RIG: usize = 1000;

#[test]
fn a_mended_rig_works_at_the_first_try() {
    let others: Vec<_> = (0..PROJECTS_WITH_A_RIG)
        .map(|number| format!("other{number}"))
        .collect();
    let mut builder = Workspace::builder(&format!("{} z", others.join(" ")))
        .file("node_modules/shared-rig/package.json", "{}")
        .file(&format!("node_modules/shared-rig/{RIG_SETTINGS}"), "{}")
        .file("z/node_modules/shared-rig/package.json", "{}");
    for project in &others {
        builder = with_rig(builder, project);
    }
    let workspace = with_rig(builder, "z").create();

    let settings_path = format!("z/node_modules/shared-rig/{RIG_SETTINGS}");
    let too_many_alternatives = "{a,b}".repeat(11);
    for broken in [
        "{ broken".to_owned(),
        json!({ "novelty": 1 }).to_string(),
        build_settings("outputFolderNames", json!(["dist", "dist/inner"])).to_string(),
        build_settings("dependsOnAdditionalFiles", json!([too_many_alternatives])).to_string(),
    ] {
        workspace.edit("z");
        workspace.write(&settings_path, &broken);
        workspace.wait_until_settled();
        // Some of these are errors, and others go to native Rush.
        let output = workspace.run("build --only z");
        assert!(!workspace.take_ran().contains(&"z".to_owned()), "{broken}: {output}");

        workspace.write(&settings_path, "{}");
        workspace.wait_until_settled();
        workspace.check_ran(&mut workspace.client("build --only z"), &["z"]);
    }
}

#[test]
fn a_rig_that_was_missing_works_once_it_is_installed() {
    let workspace = with_rig(Workspace::builder("a"), "a").create();
    workspace.wait_until_settled();
    workspace.run("build").exits(1).stderr_has("is not installed");

    workspace.write("a/node_modules/shared-rig/package.json", "{}");
    workspace.wait_until_settled();
    workspace.run("build").exits(1).stderr_has("has no profile");

    workspace.write(format!("a/node_modules/shared-rig/{RIG_SETTINGS}"), "{}");
    workspace.wait_until_settled();
    workspace.check_build(&["a"]);
}

const SHARED_FOLDER_COUNT: u64 = 50;

/// Builds with a glob that reaches into many folders that git ignores.
fn built_with_a_glob() -> Workspace {
    let settings = build_settings("dependsOnAdditionalFiles", json!(["../dist-shared/**/*.txt"]));
    let workspace = Workspace::builder("a").rush_project("a", settings).create();
    for number in 0..SHARED_FOLDER_COUNT {
        workspace.write(format!("dist-shared/{number}/file.txt"), "");
    }
    workspace.wait_until_settled();
    workspace.check_build(&["a"]);
    workspace
}

fn remove_the_glob(workspace: &Workspace) {
    workspace.write("a/config/rush-project.json", "{}");
    workspace.wait_until_settled();
    workspace.check_build(&["a"]);
}

#[test]
fn the_folders_of_a_removed_glob_are_no_longer_watched() {
    let workspace = built_with_a_glob();
    let watch_count = || workspace.status()["inotifyWatches"].as_u64().unwrap();
    assert!(watch_count() > SHARED_FOLDER_COUNT);

    remove_the_glob(&workspace);
    eventually("the watches are released", || watch_count() < SHARED_FOLDER_COUNT);
}

#[test]
fn the_folders_of_a_removed_glob_are_no_longer_searched() {
    let workspace = built_with_a_glob();
    remove_the_glob(&workspace);

    workspace.write("dist-shared/0/new.txt", "");
    let opens = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
    opens
        .add_watch(&workspace.path("dist-shared/0"), AddWatchFlags::IN_OPEN)
        .unwrap();
    workspace.check_build(&[]);
    let events = opens.read_events();
    assert!(matches!(events, Err(Errno::EAGAIN)), "the folder was read: {events:?}");
}
