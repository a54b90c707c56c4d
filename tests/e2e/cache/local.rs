//! Tests when entries of the local build cache are written and read, and under which names.

use std::fs;

use serde_json::json;

use crate::support::{Launch, Workspace};

const CACHE: &str = "common/temp/build-cache";
const CONFIGURATION: &str = "common/config/rush/build-cache.json";

fn entries(workspace: &Workspace, folder: &str) -> Vec<String> {
    let listing = fs::read_dir(workspace.path(folder)).into_iter().flatten();
    listing
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[test]
fn a_hit_restores_the_outputs_and_replays_the_log() {
    let workspace = Workspace::builder("a").cache(true).create();
    workspace.set_behaviour("a", "echo compiled 3 files");
    workspace.check_build(&["a"]);
    workspace.set_behaviour("a", "");
    workspace.edit("a");
    workspace.check_build(&["a"]);
    workspace.git("checkout .");
    workspace.write("a/dist/leftover", "");
    let output = workspace.check_ran(&mut workspace.client("build --verbose"), &[]);
    output.stdout_has("compiled 3 files").stdout_has("FROM CACHE");
    assert_eq!(workspace.read("a/dist/out"), "a\n");
    assert!(!workspace.exists("a/dist/leftover"));
}

#[test]
fn the_pattern_names_an_entry_and_the_salt_changes_its_hash() {
    let workspace = Workspace::builder("@scope/a").phased().cache(true).create();
    let pattern = "[projectName:normalize]/[phaseName:trimPrefix]-[os]-[hash]";
    workspace.edit_json(CONFIGURATION, |cache| cache["cacheEntryNamePattern"] = pattern.into());
    for (salt, runs) in [("one", true), ("two", true), ("one", false)] {
        workspace.edit_json(CONFIGURATION, |cache| cache["cacheHashSalt"] = salt.into());
        workspace.check_build(if runs { &["@scope/a:build"] } else { &[] });
    }
    let names = entries(&workspace, &format!("{CACHE}/scope+a"));
    let hash_lengths: Vec<_> = names
        .iter()
        .map(|name| name.strip_prefix("build-linux-").map(str::len))
        .collect();
    assert_eq!(hash_lengths, [Some(40); 2], "{names:?}");
}

#[test]
fn entries_are_written_by_the_rules_of_rush() {
    let disabled = json!({ "buildCacheEnabled": false, "cacheProvider": "local-only" }).to_string();
    let cases = [
        ("build", None, 2),
        ("rebuild", None, 2),
        ("build --only app", None, 0),
        ("build --only lib", None, 1),
        ("build", Some(("RUSH_BUILD_CACHE_WRITE_ALLOWED", "0")), 0),
        ("build", Some(("RUSH_BUILD_CACHE_ENABLED", "0")), 0),
        ("build", Some(("RUSH_BUILD_CACHE_OVERRIDE_JSON", disabled.as_str())), 0),
        (
            "build",
            Some(("RUSH_BUILD_CACHE_OVERRIDE_JSON_FILE_PATH", "disabled.json")),
            0,
        ),
    ];
    for (arguments, variable, count) in cases {
        let workspace = Workspace::builder("app -> lib")
            .cache(true)
            .file("disabled.json", &disabled)
            .create();
        workspace.client(arguments).envs(variable).run().success();
        assert_eq!(entries(&workspace, CACHE).len(), count, "{arguments} with {variable:?}");
    }
}

#[test]
fn entries_are_read_by_the_rules_of_rush() {
    let workspace = Workspace::builder("app -> lib").cache(false).create();
    let check = |arguments: &str, [enabled, write_allowed]: [&str; 2], expected: &[&str]| {
        let variables = [
            ("RUSH_BUILD_CACHE_ENABLED", enabled),
            ("RUSH_BUILD_CACHE_WRITE_ALLOWED", write_allowed),
        ];
        workspace.check_ran(workspace.client(arguments).envs(variables), expected);
        workspace.remove("app/dist");
    };
    check("build", ["1", ""], &["app", "lib"]);
    check("build --only app", ["1", ""], &[]);
    check("build", ["1", "0"], &[]);
    check("rebuild", ["1", ""], &["app", "lib"]);
    check("build", ["", ""], &["app", "lib"]);
    workspace
        .client("build")
        .env("RUSH_BUILD_CACHE_ENABLED", "yes")
        .run()
        .exits(1)
        .stderr_has("RUSH_BUILD_CACHE_ENABLED");
}

#[test]
fn an_operation_that_cannot_be_cached_always_runs_and_its_consumers_do_not() {
    let builder = Workspace::builder("app -> lib").cache(true);
    let workspace = builder
        .rush_project("lib", json!({ "disableBuildCacheForProject": true }))
        .create();
    workspace.check_build(&["app", "lib"]);
    workspace.check_build(&["lib"]);
    assert_eq!(entries(&workspace, CACHE).len(), 1);
}

#[test]
fn a_symbolic_link_among_the_outputs_is_a_warning_and_no_entry() {
    let workspace = Workspace::builder("a").cache(true).create();
    workspace.set_behaviour("a", "mkdir -p dist && ln -s out dist/link");
    workspace.run("build").exits(1).stdout_has("symbolic link");
    assert!(entries(&workspace, CACHE).is_empty());
}

#[test]
fn a_bad_entry_is_a_miss_and_is_replaced() {
    let workspace = Workspace::builder("a").cache(true).create();
    workspace.check_build(&["a"]);
    let entry = workspace.path(CACHE).join(&entries(&workspace, CACHE)[0]);
    let whole = fs::read(&entry).unwrap();
    for length in [0, whole.len() / 2, whole.len() - 4] {
        fs::write(&entry, &whole[..length]).unwrap();
        for expected in [&["a"][..], &[]] {
            workspace.remove("a/dist");
            workspace.check_build(expected);
            assert_eq!(workspace.read("a/dist/out"), "a\n");
        }
    }
}

#[test]
fn two_checkouts_can_write_one_entry_at_once() {
    let checkouts = [(); 2].map(|()| Workspace::builder("a").cache(true).create());
    let settings = json!({ "buildCacheFolder": checkouts[0].path(CACHE) });
    let writers = checkouts.each_ref().map(|workspace| {
        workspace.write(
            workspace.base().join("home/.rush-user/settings.json"),
            settings.to_string(),
        );
        workspace.install_program("tar", r#"PATH=${PATH#*:} tar "$@" && gate tar"#);
        let mut tar = workspace.gate("tar");
        let build = workspace.start("build");
        tar.wait_for_arrival();
        (tar, build)
    });
    assert!(
        entries(&checkouts[0], CACHE).iter().all(|name| name.len() != 40),
        "an entry appeared early"
    );
    for build in writers.map(|(_tar, build)| build) {
        build.finish().success().lacks("not stored");
    }
    assert_eq!(entries(&checkouts[0], CACHE).len(), 1);
    for workspace in &checkouts {
        workspace.take_ran();
        workspace.remove("a/dist");
        workspace.check_build(&[]);
    }
}

#[test]
fn archiving_holds_up_no_consumer() {
    let workspace = Workspace::builder("app -> lib").cache(true).create();
    workspace.install_program("tar", r#"gate tar && PATH=${PATH#*:} exec tar "$@""#);
    let mut tar = workspace.gate("tar");
    let mut app = workspace.gate("app");
    let build = workspace.start("build");
    tar.wait_for_arrival();
    app.wait_for_arrival();
    tar.release();
    app.release();
    build.finish().success();
    assert_eq!(entries(&workspace, CACHE).len(), 2);
}

#[test]
fn an_unknown_release_of_rush_has_its_own_ids_and_gets_one_notice() {
    let workspace = Workspace::builder("a").cache(true).create();
    workspace.check_build(&["a"]).lacks("share no entries");
    workspace.edit_json("rush.json", |rush| rush["rushVersion"] = "5.999.0".into());
    workspace.check_build(&["a"]).stderr_has("5.999.0");
    workspace.remove("a/dist");
    workspace.check_build(&[]).lacks("5.999.0");
    assert_eq!(entries(&workspace, CACHE).len(), 2);
}
