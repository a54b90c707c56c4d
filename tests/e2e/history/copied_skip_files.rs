//! Tests that a skip file proves no more after it has been copied, or has had its mode, owner or time changed.

use crate::support::{Launch, Workspace};

#[track_caller]
fn shell(workspace: &Workspace, line: &str) {
    workspace.command("sh").args(["-ec", line]).run().success();
}

/// Leaves the skip file as native Rush writes it, and as rushd did before it had keys of its own for the result.
fn remove_our_keys(workspace: &Workspace, project: &str) {
    workspace.edit_json(&format!("{project}/.rush/temp/package-deps_build.json"), |file| {
        file.as_object_mut().unwrap().retain(|key, _| !key.starts_with("rushd"));
    });
}

#[test]
fn a_project_that_is_copied_back_is_built_on_its_present_dependencies() {
    for (declares_outputs, is_native) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut builder = Workspace::builder("b -> a");
        if declares_outputs {
            builder = builder.declare_outputs();
        }
        let workspace = builder.create();
        workspace.check_build(&["a", "b"]);
        if is_native {
            remove_our_keys(&workspace, "b");
            workspace.check_build(&[]);
        }
        shell(&workspace, "cp -r b ../saved");
        workspace.write("a/src/main.txt", "new a\n");
        workspace.edit("b");
        workspace.check_build(&["a", "b"]);

        workspace.wait_until_settled();
        shell(&workspace, "rm -r b; cp -r ../saved b");
        workspace.check_build(&["b"]);
        assert_eq!(workspace.read("b/dist/out"), "b\nnew a\n");
        workspace.check_build(&[]);
    }
}

#[test]
fn junk_in_outputs_is_noticed_whatever_happens_to_the_skip_file() {
    let workspace = Workspace::builder("a").declare_outputs().create();
    workspace.check_build(&["a"]);
    for line in [
        "chmod -R u+w .",
        "chown -R $(id -u) .",
        "find a -type f -exec touch {} +",
        "cp -r a ../copy; rm -r a; mv ../copy a",
        "cp -a a ../copy; rm -r a; mv ../copy a",
        "rm common/temp/rushd/records",
    ] {
        for restarts in [true, false] {
            workspace.wait_until_settled();
            if restarts {
                workspace.run("daemon stop").success();
            }
            workspace.write("a/dist/out", "junk");
            shell(&workspace, line);
            workspace.check_build(&["a"]);
            assert_eq!(workspace.read("a/dist/out"), "a\n", "{line}");
        }
    }
}

#[test]
fn a_copy_of_the_checkout_builds_what_the_original_would() {
    for option in ["-r", "-a"] {
        let workspace = Workspace::new("b -> a, c");
        workspace.run("build").success();
        workspace.write("a/src/main.txt", "new a\n");
        workspace.run("build --only a").success();
        workspace.take_ran();

        // The last of these makes the outdated project look like the newest.
        shell(
            &workspace,
            &format!("cp {option} . ../copy; touch ../copy/b/.rush/temp/package-deps_build.json"),
        );
        let mut build = workspace.client("--no-daemon build");
        workspace.check_ran(build.current_dir(workspace.base().join("copy")), &["b"]);
        assert_eq!(workspace.read("../copy/b/dist/out"), "b\nnew a\n");
    }
}

#[test]
fn a_touched_skip_file_costs_no_run() {
    let workspace = Workspace::builder("b -> a").declare_outputs().create();
    workspace.check_build(&["a", "b"]);
    workspace.wait_until_settled();
    shell(&workspace, "touch a/.rush/temp/package-deps_build.json");
    workspace.check_build(&[]);

    workspace.run("daemon stop").success();
    workspace.remove("common/temp/rushd/records");
    workspace.check_build(&[]);
}
