//! Tests which outputs and logs each tool gets from the other's cache entries.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Launch, Random, Workspace, output_tree};

/// With no umask, which would hide modes from a user other than root.
fn without_umask(workspace: &Workspace, command: &Command) -> Command {
    let mut shell = workspace.command("sh");
    shell.args(["-c", "umask 0 && exec \"$@\"", "sh"]);
    shell.arg(command.get_program()).args(command.get_args());
    shell
}

#[test]
#[ignore = "needs native Rush"]
fn native_rush_restores_random_trees_from_our_entries() {
    // A plain folder, a link, and a folder behind a link.
    let folders = ["dist", "dist-link", "dist-parent/web"];
    let settings = json!({ "operationSettings": [{ "operationName": "build", "outputFolderNames": folders }] });
    let workspace = Workspace::builder("a")
        .cache(true)
        .script("a", "build", "step a")
        .rush_project("a", settings)
        .file("a/.gitignore", "/dist*\n")
        .create();
    let disk = tempfile::tempdir_in("/dev/shm").unwrap();
    for link in ["dist-link", "dist-parent"] {
        fs::create_dir(disk.path().join(link)).unwrap();
        workspace.link(&format!("a/{link}"), disk.path().join(link));
    }
    let made = workspace.base().join("made");
    fs::create_dir(&made).unwrap();
    for seed in 0..20 {
        output_tree::create(&made.join(seed.to_string()), &mut Random::new(seed));
    }
    let script = format!("for to in {}; do cp -a ../../made/. $to/; done", folders.join(" "));
    workspace.set_behaviour("a", &script);
    workspace.check_ran(&mut without_umask(&workspace, &workspace.client("build")), &["a"]);

    for folder in folders {
        for seed in 0..20 {
            workspace.remove(format!("a/{folder}/{seed}"));
        }
    }
    workspace.check_ran(&mut without_umask(&workspace, &workspace.native_rush("build")), &[]);
    for folder in folders {
        let restored = output_tree::describe(&workspace.path("a").join(folder));
        assert_eq!(restored, output_tree::describe(&made), "{folder}");
    }
    assert!(workspace.path("a/dist-parent").is_symlink());
}

#[test]
#[ignore = "needs native Rush"]
fn an_entry_of_native_rush_gives_its_modes_and_no_error_log_of_an_earlier_run() {
    let workspace = Workspace::builder("a").cache(true).create();
    workspace.set_behaviour("a", "echo warning >&2");
    workspace.native_rush("build").run().exits(1);
    workspace.set_behaviour("a", "umask 002 && cd dist && touch data tool && chmod +x tool");
    workspace.native_rush("build").run().success();
    assert!(workspace.exists("a/.rush/temp/operation/build/error.log"));
    workspace.take_ran();

    let [native, ours] = [workspace.native_rush("build"), workspace.client("build")].map(|mut build| {
        workspace.remove("a/dist");
        workspace.check_ran(&mut build, &[]);
        output_tree::describe(&workspace.path("a/dist"))
    });
    assert_eq!(native, ours);
    assert!(!workspace.exists("a/rush-logs/a.build.error.log"));
}
