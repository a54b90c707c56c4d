//! Eviction, and `daemon cache`.

use serde_json::json;

use super::*;
use crate::support::Launch;
use crate::support::inspection::eventually;

/// An entry takes 0.3 MB, compressed or not.
fn large_outputs() -> Builder {
    let script = "mkdir -p dist; head -c 300000 /dev/urandom >dist/noise; cat src/main.txt >dist/out";
    Workspace::builder("lib").script("lib", "build", script)
}

fn with_limit(builder: Builder) -> Builder {
    builder.json("common/config/rushd.json", json!({ "cacheMegabytesMax": 1 }))
}

/// Without a daemon, the eviction is over when the command is.
#[track_caller]
fn build_version(workspace: &Workspace, version: u32, expected: &str) {
    workspace.write("lib/src/main.txt", format!("{version}\n"));
    check(workspace, "--no-daemon build", &[expected]);
}

#[track_caller]
fn report(workspace: &Workspace) -> Value {
    serde_json::from_str(&workspace.run("daemon cache --json").success().stdout).unwrap()
}

#[test]
fn the_entry_that_was_used_least_recently_goes_first() {
    for builder in [storing(large_outputs()), large_outputs().cache(true)] {
        let workspace = with_limit(builder).create();
        for version in 1..=3 {
            build_version(&workspace, version, "lib");
        }
        build_version(&workspace, 1, "lib restored");
        build_version(&workspace, 4, "lib");
        assert!(report(&workspace)["limitedBytes"].as_u64().unwrap() <= 1_000_000);

        for kept in [1, 3, 4] {
            build_version(&workspace, kept, "lib restored");
        }
        build_version(&workspace, 2, "lib");
    }
}

#[test]
fn a_daemon_evicts_after_the_build_and_in_every_worktree() {
    let main = with_limit(large_outputs().cache(true)).create();
    let worktree = main.add_worktree("HEAD");
    for (version, checkout) in [&main, &main, &worktree, &worktree, &worktree].into_iter().enumerate() {
        checkout.write("lib/src/main.txt", format!("{version}\n"));
        check_build(checkout, &["lib"]);
    }
    eventually("the old entries have gone", || {
        files_below(&main.path("common/temp/build-cache")).is_empty()
    });
    assert_eq!(report(&main)["buildCache"]["entries"], 3);
}

#[test]
fn without_the_setting_rushs_entries_stay_and_ours_keep_to_the_default() {
    let workspace = large_outputs().cache(true).create();
    for version in 1..=5 {
        build_version(&workspace, version, "lib");
    }
    workspace
        .run("daemon cache prune")
        .success()
        .stdout_has("Removed 0 entries");
    assert_eq!(files_below(&workspace.path("common/temp/build-cache")).len(), 5);

    let disk = nix::sys::statvfs::statvfs(workspace.root()).unwrap();
    let tenth = disk.blocks() * disk.fragment_size() / 10;
    assert_eq!(report(&workspace)["bytesMax"], tenth.min(10_000_000_000));
}

#[test]
fn daemon_cache_shows_sizes_and_hit_rates_and_prunes() {
    let workspace = storing(large_outputs()).create();
    workspace
        .run("daemon cache")
        .success()
        .stdout_has("0 entries of 0.0 MB; no look-ups");
    for version in 1..=3 {
        build_version(&workspace, version, "lib");
    }
    build_version(&workspace, 1, "lib restored");
    let shown = workspace.run("daemon cache").success();
    shown.stdout_has("Learned outputs:  3 entries of 0.9 MB; hit rate 25% (1 of 4)");
    let learned = &report(&workspace)["learnedOutputs"];
    assert_eq!([&learned["entries"], &learned["hits"], &learned["misses"]], [3, 1, 3]);

    let pruned = workspace.run("daemon cache prune --megabytes 1").success();
    pruned.stdout_has("Removed 0 entries");
    workspace
        .run("daemon cache prune --all")
        .success()
        .stdout_has("Removed 3 entries");
    assert!(shared_files(&workspace, "").is_empty());
    build_version(&workspace, 2, "lib");
    workspace.run("daemon cache prune --megabytes many").exits(1);
}

#[test]
fn only_entries_are_removed_from_a_folder_that_the_user_has_chosen() {
    let workspace = large_outputs().cache(true).create();
    let folder = workspace.base().join("documents");
    let settings = json!({ "buildCacheFolder": folder });
    workspace.write("../home/.rush-user/settings.json", settings.to_string());
    let own_files = [
        folder.join("0".repeat(40)),
        folder.join(format!("release-{}.tgz", "0".repeat(40))),
    ];
    workspace.write(&own_files[0], "no archive");
    workspace.write(&own_files[1], [0x1f, 0x8b]);
    workspace.client("--no-daemon build").run().success();
    assert_eq!(files_below(&folder).len(), 3);

    workspace.run("daemon cache prune --all").success();
    assert_eq!(files_below(&folder), own_files);
}

#[test]
fn a_chosen_folder_is_made_with_its_parents() {
    let workspace = large_outputs().cache(true).create();
    let folder = workspace.base().join("home/.cache/rush/builds");
    workspace.write(
        "../home/.rush-user/settings.json",
        json!({ "buildCacheFolder": folder }).to_string(),
    );
    build_version(&workspace, 1, "lib");
    assert_eq!(files_below(&folder).len(), 1);
}

#[test]
fn an_entry_with_a_dot_in_its_name_is_pruned_from_the_shared_folder() {
    let cache = json!({ "buildCacheEnabled": true, "cacheProvider": "local-only", "cacheEntryNamePattern": "[hash]-[projectName]" });
    let workspace = Workspace::builder("chart.js")
        .script("chart.js", "build", LIB)
        .declare_outputs()
        .json("common/config/rush/build-cache.json", cache)
        .create();
    let worktree = workspace.add_worktree("HEAD");
    check(&worktree, "--no-daemon build", &["chart.js"]);
    let archives = workspace.path(".git/rushd-cache/archives");
    assert_eq!(files_below(&archives).len(), 2);
    workspace.run("daemon cache prune --all").success();
    assert_eq!(files_below(&archives).len(), 0);
}
