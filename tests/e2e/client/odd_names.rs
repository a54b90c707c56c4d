//! Tests checkouts at unusual paths, and script names with control characters.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::support::{Launch, Workspace};

fn copy_checkout(workspace: &Workspace, name: &[u8]) -> PathBuf {
    let copy = workspace.base().join(OsStr::from_bytes(name));
    workspace.command("cp").args(["-a", "."]).arg(&copy).run().success();
    copy
}

#[test]
fn a_checkout_may_have_a_line_break_in_its_path() {
    let script = "mkdir -p dist && cat src/main.txt >dist/out && echo ran >>../../count";
    let workspace = Workspace::builder("lib").scripts("build", script).cache(true).create();
    let copy = copy_checkout(&workspace, b"two\nlines");
    let build = || workspace.client("build").current_dir(&copy).run().success();
    build();
    build().stdout_has("nothing to do");
    fs::remove_dir_all(copy.join("lib/dist")).unwrap();
    build();
    assert_eq!(workspace.read("../count"), "ran\n");

    workspace.write(copy.join("lib/src/main.txt"), "edited");
    build();
    assert_eq!(workspace.read(copy.join("lib/dist/out")), "edited");
    workspace.client("daemon stop").current_dir(&copy).run().success();
}

#[test]
fn a_path_that_cannot_be_served_is_refused_with_the_cause() {
    let workspace = Workspace::new("lib");
    let copy = copy_checkout(&workspace, b"caf\xe9");
    for arguments in ["build", "--no-daemon build", "-C lib rushx build"] {
        let output = workspace.client(arguments).current_dir(&copy).run();
        output.exits(1).stderr_has(r"caf\xE9").stderr_has("not UTF-8");
    }

    let copy = copy_checkout(&workspace, b"line\n");
    let output = workspace.client("--no-daemon build").current_dir(&copy).run();
    output.stderr_has("ends with a line break");
}

#[test]
fn rushx_escapes_control_characters_in_names() {
    let workspace = Workspace::builder("lib")
        .script("lib", "red\u{1b}[31m", "echo \u{9b}31m")
        .script("lib", "two\nlines", "true")
        .create();
    let listing = workspace.run("-C lib rushx").stdout_has(r"red\u{1b}[31m:");
    listing.stdout_has(r"two\nlines:").lacks("\u{1b}").lacks("\u{9b}");
    let mistake = workspace.run("-C lib rushx red\u{1b}[31").exits(1);
    mistake.stderr_has("is not defined").lacks("\u{1b}");
}
