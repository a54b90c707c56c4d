//! Tests that what pnpm-sync copies reaches a consumer, also where observation spares the injected project its run.

use super::check_build;
use crate::support::Builder;
use crate::support::injection::{COPY, injecting, installed};

/// A step would make the runs opaque.
fn without_steps() -> Builder {
    let app = format!("mkdir -p dist && cat ../{COPY}/dist/* ../{COPY}/assets/* >dist/out");
    injecting()
        .script(
            "lib",
            "build",
            "rm -rf dist && mkdir dist && cat src/main.txt >dist/out",
        )
        .script("app", "build", &app)
}

#[test]
#[ignore = "needs native Rush"]
fn a_file_that_only_the_consumer_uses_reaches_it() {
    let workspace = installed(without_steps());
    check_build(&workspace, &["app", "lib"]);

    workspace.save("lib/assets/1", "first\n");
    check_build(&workspace, &["app"]);
    workspace.write("lib/assets/2", "second\n");
    check_build(&workspace, &["app"]);
    assert_eq!(workspace.read("app/dist/out"), "lib\nfirst\nsecond\n");
    workspace.remove("lib/assets/1");
    check_build(&workspace, &["app"]);
    assert_eq!(workspace.read("app/dist/out"), "lib\nsecond\n");

    workspace.write("lib/notes.txt", "not published");
    check_build(&workspace, &[]);
}

#[test]
#[ignore = "needs native Rush"]
fn learned_outputs_are_synced_when_they_are_restored() {
    let workspace = installed(without_steps().store_learned_outputs());
    check_build(&workspace, &["app", "lib"]);
    workspace.edit("lib");
    check_build(&workspace, &["app", "lib"]);
    workspace.git("checkout lib/src");
    check_build(&workspace, &["app restored", "lib restored"]);
    assert_eq!(workspace.read(format!("{COPY}/dist/out")), "lib\n");
    assert_eq!(workspace.read("app/dist/out"), "lib\none\n");
}

/// A copy is a hard link, so such a change reaches it with no event in its folder.
#[test]
#[ignore = "needs native Rush"]
fn a_file_that_is_rewritten_in_place_reaches_the_consumer() {
    let script = "mkdir -p dist && cat src/main.txt >dist/out";
    let workspace = installed(without_steps().script("lib", "build", script));
    check_build(&workspace, &["app", "lib"]);
    workspace.wait_until_settled();
    check_build(&workspace, &[]);

    workspace.edit("lib");
    check_build(&workspace, &["app", "lib"]);
    workspace.wait_until_settled();
    check_build(&workspace, &[]);
    workspace.overwrite("lib/assets/1", "two\n");
    check_build(&workspace, &["app"]);
    assert_eq!(workspace.read("app/dist/out"), "lib\nedited\ntwo\n");
}
