//! Tests that a restore from the build cache gives the outputs and the logs that the run left.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{CLIENT, Launch, Mount, Random, Workspace, output_tree};

/// The project `a`, whose script does only what the test sets.
fn workspace_with_outputs(folders: &[&str]) -> Workspace {
    let settings = json!({ "operationSettings": [{ "operationName": "build", "outputFolderNames": folders }] });
    Workspace::builder("a")
        .cache(true)
        .script("a", "build", "step a")
        .rush_project("a", settings)
        .file("a/.gitignore", "/lib\n/out\nnode_modules\n")
        .create()
}

fn other_disk(workspace: &Workspace) -> TempDir {
    let disk = tempfile::tempdir_in("/dev/shm").unwrap();
    let device = |path: &Path| path.metadata().unwrap().dev();
    assert_ne!(device(disk.path()), device(workspace.root()));
    disk
}

fn build_with_umask(workspace: &Workspace, umask: &str) -> Command {
    let mut command = workspace.command("sh");
    command.args(["-c", &format!("umask {umask} && exec \"$0\" build"), CLIENT]);
    command
}

/// A build by that user of a new user namespace, who has root's rights only if the id is 0.
fn build_as(workspace: &Workspace, user_id: u32) -> Command {
    let mut command = workspace.command("unshare");
    command.args([format!("--map-user={user_id}"), format!("--map-group={user_id}")]);
    command.args(["sh", "-c", "umask 022 && exec \"$0\" --no-daemon build", CLIENT]);
    command
}

fn mode(workspace: &Workspace, path: &str) -> String {
    format!("{:o}", workspace.path(path).metadata().unwrap().mode() & 0o7777)
}

/// `RUSHD_TEST_SEED` replays one case.
#[test]
fn a_random_tree_is_restored_as_the_run_left_it() {
    let seeds = match std::env::var("RUSHD_TEST_SEED") {
        Ok(seed) => vec![seed.parse().unwrap()],
        Err(_) => Vec::from_iter(0..30),
    };
    for seed in seeds {
        check_random_tree(seed);
    }
}

fn check_random_tree(seed: u64) {
    let mut random = Random::new(seed);
    let output_folder = *random.pick(&["lib", "lib/web"]);
    let workspace = workspace_with_outputs(&[output_folder]);
    let near_disk = tempfile::tempdir_in(workspace.base()).unwrap();
    let far_disk = other_disk(&workspace);
    let link_target = *random.pick(&[None, Some(near_disk.path()), Some(far_disk.path())]);
    if let Some(target) = link_target {
        workspace.link("a/lib", target);
    }

    let made = workspace.base().join("made");
    output_tree::create(&made, &mut random);
    // As in Rush, such a tree gets a warning and no entry, so the script must make it again.
    let has_symlink = random.chance(15);
    if has_symlink {
        symlink("../elsewhere", made.join("link")).unwrap();
    }
    let copy = format!("find {output_folder}/ -mindepth 1 -delete && cp -a ../../made/. {output_folder}/");
    workspace.set_behaviour("a", &format!("mkdir -p {output_folder} && {copy}"));
    let exit_code = if has_symlink { 1 } else { 0 };
    // The umask hides no mode from a user other than root.
    build_with_umask(&workspace, "0").run().exits(exit_code);
    assert_eq!(workspace.take_ran(), ["a"], "seed {seed}");

    let outputs = workspace.path("a").join(output_folder);
    for child in outputs.read_dir().unwrap() {
        if random.chance(70) {
            workspace.remove(child.unwrap().path());
        }
    }
    output_tree::create(&outputs.join("leftover"), &mut random);
    let output = build_with_umask(&workspace, "0").run().exits(exit_code);

    let context = format!("seed {seed}: {output}");
    assert_eq!(workspace.take_ran().is_empty(), !has_symlink, "{context}");
    assert_eq!(
        output_tree::describe(&outputs),
        output_tree::describe(&made),
        "{context}"
    );
    assert_eq!(
        workspace.path("a/lib").read_link().ok().as_deref(),
        link_target,
        "{context}"
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn root_gets_the_modes_of_the_entry_and_other_users_get_them_less_the_umask() {
    for (user_id, expected) in [(0, ["775", "664", "775", "755"]), (1000, ["755", "644", "755", "755"])] {
        let workspace = workspace_with_outputs(&["lib"]);
        let script = "umask 002 && mkdir lib && cd lib && touch data tool setuid && chmod +x tool && chmod 6755 setuid";
        workspace.set_behaviour("a", script);
        workspace.check_ran(&mut build_as(&workspace, user_id), &["a"]);
        workspace.remove("a/lib");
        workspace.check_ran(&mut build_as(&workspace, user_id), &[]);
        let paths = ["a/lib", "a/lib/data", "a/lib/tool", "a/lib/setuid"];
        assert_eq!(paths.map(|path| mode(&workspace, path)), expected, "user {user_id}");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn read_only_folders_are_replaced_and_restored() {
    let workspace = workspace_with_outputs(&["lib"]);
    workspace.set_behaviour(
        "a",
        "mkdir -p lib/a && echo 1 | tee lib/a.b > lib/a/b && chmod 555 lib lib/a",
    );
    workspace.check_ran(&mut build_as(&workspace, 1000), &["a"]);
    workspace.write("a/lib/a/b", "damaged");
    workspace.check_ran(&mut build_as(&workspace, 1000), &[]);
    assert_eq!(workspace.read("a/lib/a/b"), "1\n");
    assert_eq!(["a/lib", "a/lib/a"].map(|path| mode(&workspace, path)), ["555"; 2]);
    workspace.command("chmod").args(["-R", "u+w", "a/lib"]).run().success();
}

#[test]
fn a_link_to_another_disk_stays_and_its_target_is_restored() {
    for output_folder in ["lib", "lib/web"] {
        let workspace = workspace_with_outputs(&[output_folder]);
        let disk = other_disk(&workspace);
        workspace.link("a/lib", disk.path());
        let script = format!("mkdir -p {output_folder} && cp src/main.txt {output_folder}/out");
        workspace.set_behaviour("a", &script);
        workspace.check_build(&["a"]).lacks("not stored");
        workspace.edit("a");
        workspace.check_build(&["a"]);
        workspace.write(format!("a/{output_folder}/leftover"), "");
        workspace.write("a/lib/beside", "");
        let target_mode = mode(&workspace, "a/lib");

        workspace.git("checkout .");
        workspace.check_build(&[]).stdout_has("FROM CACHE");
        assert_eq!(workspace.path("a/lib").read_link().unwrap(), disk.path());
        assert_eq!(workspace.read(format!("a/{output_folder}/out")), "a\n");
        assert!(!workspace.exists(format!("a/{output_folder}/leftover")));
        assert_eq!(workspace.exists("a/lib/beside"), output_folder == "lib/web");
        assert_eq!(mode(&workspace, "a/lib"), target_mode);
        workspace.check_build(&[]).lacks("FROM CACHE");
    }
}

#[test]
fn an_output_folder_may_be_a_link_to_another_one() {
    for (link, target) in [("lib", "out"), ("out", "lib")] {
        let workspace = workspace_with_outputs(&["lib", "out"]);
        workspace.link(&format!("a/{link}"), target);
        workspace.set_behaviour("a", &format!("mkdir -p {target}/deep && echo 1 > {target}/deep/file"));
        workspace.check_build(&["a"]);
        workspace.write("a/lib/deep/file", "damaged");
        workspace.check_build(&[]);
        assert_eq!(workspace.read(format!("a/{target}/deep/file")), "1\n");
        assert!(workspace.path(format!("a/{link}")).is_symlink());
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_mount_at_above_or_inside_an_output_folder_is_restored() {
    for (output_folder, mount_point) in [("lib", "lib"), ("lib/web", "lib"), ("lib", "lib/web")] {
        let workspace = workspace_with_outputs(&[output_folder]);
        workspace.set_behaviour("a", "mkdir -p lib/web && echo 1 > lib/web/out");
        let folder = format!("mounted/a/{mount_point}");
        let mount = Mount::new(
            &workspace,
            &format!("mount --bind repo mounted && mkdir -p {folder} && mount -t tmpfs none {folder}"),
        );
        workspace.check_ran(&mut mount.client("build"), &["a"]);
        fs::write(mount.path("a/lib/web/out"), "damaged").unwrap();
        fs::write(mount.path("a/lib/web/leftover"), "").unwrap();

        workspace.check_ran(&mut mount.client("build"), &[]);
        assert_eq!(fs::read_to_string(mount.path("a/lib/web/out")).unwrap(), "1\n");
        assert!(!mount.path("a/lib/web/leftover").exists());
    }
}

#[test]
fn a_restore_through_a_link_takes_no_sources_and_no_installed_packages() {
    let cases = [
        ("lib", "src", "a/src/main.txt"),
        ("lib", ".", "a/src/main.txt"),
        ("lib", "../notes", "notes/new.txt"),
        ("lib", "../.git", ".git/HEAD"),
        ("lib/src", ".", "a/src/main.txt"),
        ("lib/notes", "..", "notes/new.txt"),
        ("lib", "node_modules/tool", "a/node_modules/tool/index.js"),
        ("lib", "../../other", "../other/src/new.txt"),
        ("lib", "../../other/src", "../other/src/new.txt"),
    ];
    for (output_folder, target, precious) in cases {
        let workspace = workspace_with_outputs(&[output_folder]);
        workspace.set_behaviour("a", &format!("mkdir -p {output_folder} && touch {output_folder}/made"));
        workspace.check_build(&["a"]);
        workspace.set_behaviour("a", "");
        for path in ["notes/new.txt", "a/node_modules/tool/index.js", "../other/src/new.txt"] {
            workspace.write(path, "by hand");
        }
        workspace.git("init --quiet --template= ../other");
        let content = workspace.read(precious);
        workspace.remove("a/lib");
        workspace.link("a/lib", target);

        let output = workspace.run("build");
        assert!(workspace.exists(precious), "{output_folder} through {target}: {output}");
        assert_eq!(workspace.read(precious), content);
        assert!(workspace.path("a/lib").is_symlink(), "{target}: {output}");
        output.lacks("FROM CACHE");
    }
}

#[test]
fn a_hit_replaces_the_logs_of_a_failed_run() {
    let workspace = Workspace::builder("a").cache(true).create();
    let logs = [
        "a/rush-logs/a.build.log",
        "a/.rush/temp/chunked-rush-logs/a.build.chunks.jsonl",
    ];
    workspace.set_behaviour("a", "echo compiled");
    workspace.check_build(&["a"]);
    let passed = logs.map(|log| workspace.read(log));

    workspace.edit("a");
    workspace.set_behaviour("a", "echo broken >&2; exit 1");
    workspace.run("build").exits(1);
    workspace.take_ran();
    assert_eq!(workspace.read("a/rush-logs/a.build.error.log"), "broken\n");

    workspace.git("checkout .");
    workspace.check_build(&[]).stdout_has("FROM CACHE");
    assert!(!workspace.exists("a/rush-logs/a.build.error.log"));
    assert_eq!(logs.map(|log| workspace.read(log)), passed);
}
