//! Tests that git is asked no more than is needed, that it ends with its last waiter, and that waits are explained.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::inspection::wait_for_death;
use crate::support::{Launch, Workspace};

const REAL_PROGRAM: &str = r#"PATH=${PATH#*:} exec "${0##*/}" "$@""#;

/// Has `program` wait at the gate `slow` when its arguments match `pattern`.
fn slow_down(workspace: &Workspace, program: &str, pattern: &str) {
    let script = format!("case \"$*\" in {pattern}) gate slow;; esac; {REAL_PROGRAM}");
    workspace.install_program(program, &script);
}

fn log_git_commands(workspace: &Workspace) {
    let log = workspace.base().join("git-commands");
    workspace.install_program("git", &format!("echo \"$*\" >>{}; {REAL_PROGRAM}", log.display()));
}

/// How often `git NAME` is started by a build that runs `expected`.
#[track_caller]
fn count_in_build(workspace: &Workspace, name: &str, expected: &[&str]) -> usize {
    workspace.write("../git-commands", "");
    workspace.check_build(expected);
    workspace.read("../git-commands").matches(name).count()
}

#[test]
fn touching_a_folder_starts_no_scan() {
    let workspace = Workspace::new("a, b");
    log_git_commands(&workspace);
    workspace.wait_until_settled();
    workspace.check_build(&["a", "b"]);
    workspace.set_behaviour("a", "touch src; touch -m .; chmod g+w src");
    workspace.edit("a");
    assert_eq!(count_in_build(&workspace, "status -z", &["a"]), 0);

    workspace.command("touch").args(["a", "b", "b/src"]).run().success();
    assert_eq!(count_in_build(&workspace, "\n", &[]), 0);
}

#[test]
fn a_large_file_is_hashed_again_only_if_its_id_may_have_changed() {
    let workspace = Workspace::new("a");
    log_git_commands(&workspace);
    workspace.write("a/large.txt", "line\r\n".repeat(400_000));
    workspace.wait_until_settled();
    assert_eq!(count_in_build(&workspace, "hash-object", &["a"]), 1);

    workspace.edit("a");
    workspace.git("add a/src");
    assert_eq!(count_in_build(&workspace, "hash-object", &["a"]), 0);

    workspace.write(".gitattributes", "large.txt text\n");
    workspace.wait_until_settled();
    assert_eq!(count_in_build(&workspace, "hash-object", &["a"]), 1);
    workspace.remove(".gitattributes");
    workspace.check_build(&["a"]);
    workspace.git("config core.autocrlf true");
    workspace.check_build(&["a"]);
}

#[test]
fn a_filter_right_after_a_quoted_pattern_is_applied() {
    let workspace = Workspace::builder("a")
        .file(".gitattributes", "\"x\"filter=up\n")
        .create();
    let mut configure = workspace.command("git");
    configure
        .args(["config", "filter.up.clean", "tr a-z A-Z"])
        .run()
        .success();
    workspace.write("a/x", "lower\n");
    workspace.check_build(&["a"]);
    let id = workspace.git("hash-object a/x");
    assert_ne!(id, workspace.git("hash-object --no-filters a/x"));
    assert!(workspace.read("a/.rush/temp/package-deps_build.json").contains(&id));
}

#[test]
fn git_ends_with_the_last_build_that_waits_for_it() {
    for pattern in ["*status*", "*check-ignore*", "*hash-object*"] {
        let workspace = Workspace::new("a");
        slow_down(&workspace, "git", pattern);
        workspace.wait_until_settled();
        workspace.check_build(&["a"]);
        workspace.write("a/src/new.txt", "new\r\n");
        if pattern == "*status*" {
            workspace.git("add .");
        }

        let mut gate = workspace.gate("slow");
        let build = workspace.start("build");
        let git = gate.wait_for_arrival();
        build.signal(Signal::SIGINT);
        build.finish();
        wait_for_death(git);

        gate.release();
        workspace.check_build(&["a"]);
        workspace.check_build(&[]);
    }
}

#[test]
fn the_git_of_a_selector_ends_with_its_build() {
    let workspace = Workspace::new("a");
    slow_down(&workspace, "git", "*merge-base*");
    let mut gate = workspace.gate("slow");
    let build = workspace.start("build --to git:main");
    let git = gate.wait_for_arrival();
    build.signal(Signal::SIGINT);
    build.finish();
    wait_for_death(git);
}

#[track_caller]
fn check_explained(workspace: &Workspace, arguments: &str, subject: &str) {
    let gate = workspace.gate("slow");
    let mut build = workspace.start(arguments);
    build.wait_for_stderr(&format!("rushd: waiting for {subject}"));
    gate.release();
    build.finish().success();
}

#[test]
fn a_long_wait_for_git_is_explained() {
    let workspace = Workspace::new("a");
    slow_down(&workspace, "git", "*status*");
    check_explained(&workspace, "build", "git to list and hash the input files");
}

#[test]
fn a_long_wait_for_a_git_selector_is_explained() {
    let workspace = Workspace::new("a");
    slow_down(&workspace, "git", "*merge-base*");
    check_explained(
        &workspace,
        "build --to git:main",
        "git to find the projects of git:main",
    );
}

#[test]
fn a_long_wait_for_node_is_explained() {
    let builder = Workspace::builder("a").rush_json("nodeSupportedVersionRange", json!(">=18"));
    let workspace = builder.create();
    workspace.install_program("node", "gate slow; echo v20.1.0");
    check_explained(&workspace, "build", "node --version");
}

#[test]
fn a_long_wait_for_the_build_cache_is_explained() {
    let workspace = Workspace::builder("a").cache(true).create();
    slow_down(&workspace, "tar", "*");
    check_explained(&workspace, "build", "the cache entry of a");
    workspace.remove("a/dist");
    check_explained(&workspace, "build", "the restore of a");
}
