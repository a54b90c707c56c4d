//! Tests that a FIFO in a file's place never stops the daemon, and that a `.env` may be one.

use std::fs;
use std::path::Path;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::support::{Launch, Process, Workspace};

fn replace_with_fifo(path: &Path) {
    let _ = fs::remove_file(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    mkfifo(path, Mode::S_IRWXU).unwrap();
}

/// Gives `text` to one reader. A second would wait for ever.
fn serve_once(workspace: &Workspace, fifo: &Path, text: &str) -> Process {
    let mut writer = workspace.command("sh");
    writer.args(["-c", r#"printf %s "$0" >"$1""#, text]).arg(fifo).start()
}

#[test]
fn a_fifo_in_place_of_a_skip_file_means_not_built() {
    let workspace = Workspace::new("lib");
    workspace.check_build(&["lib"]);
    replace_with_fifo(&workspace.path("lib/.rush/temp/package-deps_build.json"));
    workspace.check_build(&["lib"]);
    workspace.check_build(&[]);
}

#[test]
fn a_fifo_in_place_of_a_log_or_the_records_is_replaced() {
    let workspace = Workspace::new("lib");
    workspace.set_behaviour("lib", "echo broken >&2; exit 1");
    let paths = [
        "lib/rush-logs/lib.build.log",
        "lib/rush-logs/lib.build.error.log",
        "lib/.rush/temp/chunked-rush-logs/lib.build.chunks.jsonl",
        "common/temp/rushd/records",
    ];
    for path in paths {
        replace_with_fifo(&workspace.path(path));
    }
    workspace.run("build").exits(1).stderr_has("broken");
    for path in paths {
        assert!(workspace.path(path).is_file(), "{path}");
    }
}

#[test]
fn a_fifo_in_place_of_a_cache_entry_or_its_log_is_replaced() {
    let workspace = Workspace::builder("lib").cache(true).create();
    workspace.check_build(&["lib"]);
    for entry in fs::read_dir(workspace.path("common/temp/build-cache")).unwrap() {
        replace_with_fifo(&entry.unwrap().path());
    }
    replace_with_fifo(&workspace.path("lib/.rush/temp/operation/build/all.log"));
    workspace.remove("lib/dist");
    workspace.check_build(&["lib"]);
    workspace.remove("lib/dist");
    workspace.check_build(&[]);
    assert!(workspace.exists("lib/dist/out"));
}

#[test]
fn a_fifo_in_place_of_the_lease_file_is_named() {
    let workspace = Workspace::new("lib");
    replace_with_fifo(&workspace.path("common/temp/rushd/lease"));
    workspace
        .run("build")
        .exits(1)
        .stderr_has("lease: it is not a regular file");
    workspace.run("daemon status").success();
}

#[test]
fn a_dotenv_fifo_is_read_once_and_keeps_its_rank() {
    let workspace = Workspace::builder("lib")
        .scripts("build", "echo $A $B $C >../../seen")
        .create();
    let repository_file = workspace.path(".env");
    let user_file = workspace.base().join("home/.rush-user/.env");
    let repository_text = "A=repository\nB=repository\n";
    let user_text = "A=user\nB=user\nC=user\n";

    for (fifo, fifo_text, file, file_text) in [
        (&repository_file, repository_text, &user_file, user_text),
        (&user_file, user_text, &repository_file, repository_text),
    ] {
        replace_with_fifo(fifo);
        workspace.write(file, file_text);
        for arguments in ["rebuild", "--no-daemon rebuild", "-C lib rushx build"] {
            let writer = serve_once(&workspace, fifo, fifo_text);
            workspace.client(arguments).env("A", "caller").run().success();
            assert_eq!(workspace.read("../seen"), "caller repository user\n", "{arguments}");
            workspace.remove("../seen");
            writer.finish().success();
        }
        workspace.remove(fifo);
    }
}

#[test]
fn a_dotenv_fifo_without_a_writer_holds_up_only_its_client() {
    let workspace = Workspace::new("lib");
    workspace.run("daemon start").success();
    let fifo = workspace.path(".env");
    replace_with_fifo(&fifo);
    let mut build = workspace.start("build");
    build.wait_for_stderr("waiting for a program to write to");
    workspace.run("daemon status").success();
    workspace.run("daemon doctor").lacks("FIFO");

    serve_once(&workspace, &fifo, "A=1").finish().success();
    build.finish().success();
}
