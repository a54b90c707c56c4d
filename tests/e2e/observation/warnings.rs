//! An operation that has warned repeats its output instead of running, for as long as its observation holds.

use super::*;
use crate::support::Launch;

/// Its `dist/pid` tells one run from another.
fn warning_lib(more: &str) -> Builder {
    let script = format!("{LIB}; echo $$ >dist/pid; echo plain; echo \"careful: $(cat ../shared.json)\" >&2; {more}");
    app_and_lib().script("lib", "build", &script).file("shared.json", "old")
}

/// Returns whether the script of `lib` has run.
#[track_caller]
fn build_with_warning(workspace: &Workspace, arguments: &str, warning: &str) -> bool {
    let read_pid = || std::fs::read_to_string(workspace.path("lib/dist/pid")).ok();
    let before = read_pid();
    let output = workspace.run(&format!("--json {arguments}")).exits(1);
    output
        .stdout_has("successWithWarnings")
        .stdout_has("plain")
        .stdout_has(warning);
    read_pid() != before
}

#[test]
fn warnings_are_repeated_with_the_same_status_and_exit_code() {
    for builder in [warning_lib(""), warning_lib("").cache(true)] {
        let workspace = builder.store_learned_outputs().create();
        assert!(build_with_warning(&workspace, "build", "careful: old"));
        for arguments in ["build", "--no-daemon build", "build"] {
            assert!(!build_with_warning(&workspace, arguments, "careful: old"));
        }
        let output = workspace.run("build").exits(1);
        output
            .stdout_has("SKIPPED: 1 operation")
            .stdout_has("SUCCESS WITH WARNINGS: 1 operation")
            .stderr_has("careful: old")
            .stderr_has("its warnings are those of its last run");
        workspace
            .run("--dry-run build")
            .success()
            .stdout_has("0 of 2 operations would run");

        // Rush would have refused it both.
        assert!(!workspace.exists("lib/.rush/temp/package-deps_build.json"));
        workspace.remove("lib/dist");
        assert!(build_with_warning(&workspace, "build", "careful: old"));
    }
}

#[test]
fn it_runs_again_once_something_that_it_used_has_changed() {
    let workspace = warning_lib("").create();
    assert!(build_with_warning(&workspace, "build", "careful: old"));
    workspace.write("lib/README.md", "unused");
    assert!(!build_with_warning(&workspace, "build", "careful: old"));
    workspace.overwrite("shared.json", "new");
    assert!(build_with_warning(&workspace, "build", "careful: new"));
    workspace.save("shared.json", "third");
    assert!(build_with_warning(&workspace, "build", "careful: third"));
    edit_body(&workspace);
    assert!(build_with_warning(&workspace, "build", "careful: third"));
    assert!(build_with_warning(&workspace, "rebuild", "careful: third"));
    assert!(!build_with_warning(&workspace, "--no-daemon build", "careful: third"));
}

#[test]
fn a_log_that_was_replaced_or_removed_is_not_repeated() {
    let workspace = warning_lib("").create();
    assert!(build_with_warning(&workspace, "build", "careful: old"));
    let other_run = "{\"kind\":\"E\",\"text\":\"another run\\n\"}\n";
    workspace.write("lib/.rush/temp/chunked-rush-logs/lib.build.chunks.jsonl", other_run);
    assert!(build_with_warning(&workspace, "build", "careful: old"));
    workspace.remove("lib/rush-logs");
    assert!(build_with_warning(&workspace, "build", "careful: old"));
}

#[test]
fn an_opaque_or_unobserved_operation_runs_every_time() {
    let workspace = warning_lib("echo 1 >$HOME/outside").create();
    for _ in 0..2 {
        assert!(build_with_warning(&workspace, "build", "careful: old"));
    }

    let workspace = warning_lib("").create();
    assert!(build_with_warning(&workspace, "build", "careful: old"));
    let pid = workspace.read("lib/dist/pid");
    workspace.client("build").env("RUSHD_OBSERVE", "0").run().exits(1);
    assert_ne!(workspace.read("lib/dist/pid"), pid);
}

#[test]
fn where_warnings_are_allowed_a_repeat_exits_0() {
    let workspace = warning_lib("").create();
    let build = || {
        let mut client = workspace.client("build");
        let output = client.env("RUSH_ALLOW_WARNINGS_IN_SUCCESSFUL_BUILD", "1").run();
        output.success().stderr_has("careful: old");
        workspace.read("lib/dist/pid")
    };
    assert_eq!(build(), build());
}
