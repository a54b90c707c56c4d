//! Tests that a result is kept only if its script can have read nothing but the files that were hashed.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use crate::support::{Launch, Output, Workspace};

/// Runs `commands` in the root while the script of `lib` waits, and returns what the build says.
#[track_caller]
fn build_during(workspace: &Workspace, commands: &str) -> Output {
    let mut gate = workspace.gate("lib");
    let build = workspace.start("build");
    gate.wait_for_arrival();
    workspace.command("sh").args(["-ec", commands]).run().success();
    gate.release();
    let output = build.finish().success();
    workspace.take_ran();
    output
}

#[test]
fn an_edit_that_is_undone_within_a_run_leaves_no_result() {
    let edits = [
        "git stash; git stash pop",
        "git stash --include-untracked -- lib/src/new.txt; git stash pop",
        "git checkout other; git checkout main",
        "cp lib/src/main.txt ../old; echo other >lib/src/main.txt; cat ../old >lib/src/main.txt",
        "sed -i s/lib/bil/ lib/src/main.txt; sed -i s/bil/lib/ lib/src/main.txt",
        "mv lib/src/new.txt ../away; mv ../away lib/src/new.txt",
        "mv lib/src ../away; mv ../away lib/src",
        "echo 2 >dist-ignored/file; echo 1 >dist-ignored/file",
    ];
    for (number, commands) in edits.into_iter().enumerate() {
        let workspace = Workspace::builder("app -> lib").cache(number % 3 != 1).create();
        workspace.edit_json("lib/config/rush-project.json", |project| {
            project["operationSettings"][0]["dependsOnAdditionalFiles"] = json!(["../dist-ignored/file"]);
        });
        workspace.write("dist-ignored/file", "1\n");
        workspace.commit();
        workspace.git("checkout --quiet -b other");
        workspace.write("lib/src/only-there.txt", "");
        workspace.commit();
        workspace.git("checkout --quiet main");
        workspace.edit("lib");
        workspace.write("lib/src/new.txt", "new\n");

        println!("{commands}");
        build_during(&workspace, commands).stderr_has("changed during the build");
        workspace.check_build(&["app", "lib"]);
        workspace.check_build(&[]);
    }
}

#[test]
fn a_script_that_rewrites_an_input_with_the_same_bytes_is_recorded() {
    let scripts = [
        "cp src/main.txt ../../old; cat ../../old >src/main.txt",
        "sed -i s/x/x/ src/main.txt; git status",
        "cp -r src ../../copy; rm -r src; cp -r ../../copy src; rm -r ../../copy",
        "touch src/main.txt src/main.txt; chmod u+w src/main.txt",
        "echo 1 >src/scratch; echo 2 >src/scratch; rm src/scratch",
    ];
    for script in scripts {
        let workspace = Workspace::builder("app -> lib").cache(true).create();
        workspace.set_behaviour("lib", script);
        for _ in 0..2 {
            workspace.edit("lib");
            workspace.check_build(&["app", "lib"]).lacks("changed during the build");
            workspace.remove("lib/dist");
            workspace.check_build(&[]);
        }
    }
}

#[test]
fn an_undone_edit_to_another_project_costs_nothing() {
    let workspace = Workspace::builder("lib, other").cache(true).create();
    workspace.check_build(&["lib", "other"]);
    workspace.edit("other");
    workspace.check_build(&["other"]);
    workspace.write("lib/src/new.txt", "new\n");
    build_during(&workspace, "git stash; git stash pop").lacks("changed during the build");
    workspace.check_build(&[]);
}

#[test]
fn a_write_that_makes_no_event_is_found_before_the_result_is_stored() {
    for size in [10, 2 * 1024 * 1024] {
        let workspace = Workspace::builder("a").cache(true).create();
        workspace.write("a/data.bin", vec![b'1'; size]);
        workspace.commit();
        workspace.wait_until_settled();
        workspace.check_build(&["a"]);

        // Like a memory map that stays open, a link in another folder makes no event in the file's own.
        let link = workspace.base().join("link");
        fs::hard_link(workspace.path("a/data.bin"), &link).unwrap();
        workspace.write(&link, vec![b'2'; size]);
        workspace.edit("a");
        workspace.check_build(&["a"]).stderr_has("changed during the build");

        workspace.write("a/data.bin", vec![b'1'; size]);
        workspace.check_build(&["a"]);
        workspace.check_build(&[]);
    }
}

#[test]
fn names_that_are_not_utf8_do_not_share_a_result() {
    for has_cache in [false, true] {
        let workspace = Workspace::builder("app -> lib").cache(has_cache).create();
        let first = workspace.path(OsStr::from_bytes(b"lib/caf\xe9"));
        let second = workspace.path(OsStr::from_bytes(b"lib/caf\xe8"));
        workspace.write(&first, "same");
        workspace.check_build(&["app", "lib"]);
        workspace.run("daemon stop").success();
        workspace.check_build(&[]);

        fs::rename(&first, &second).unwrap();
        workspace.check_build(&["app", "lib"]);
        fs::rename(&second, &first).unwrap();
        workspace.check_build(if has_cache { &[] } else { &["app", "lib"] });
    }
}
