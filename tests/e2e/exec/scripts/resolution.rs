//! Tests which script `rushx` runs, with which arguments, and what it prints.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::*;
use crate::support::{Launch, Output, Terminal};

/// A line gives the same result through the daemon, without one, and in the client on a terminal.
#[track_caller]
fn check(workspace: &Workspace, line: &str, code: i32, text: &str, ran: &[&str]) {
    let command = || shell(workspace, &format!("{{ {line}; }} 2>&1"), "");
    let ways: [&dyn Fn() -> Output; 3] = [
        &|| command().run(),
        &|| command().env("RUSHD_NO_DAEMON", "1").run(),
        &|| Terminal::start(&command()).finish(),
    ];
    for way in ways {
        let output = way().exits(code);
        assert!(
            output.stdout.replace("\r\n", "\n").contains(text),
            "expected {text:?}: {output}"
        );
        assert_eq!(workspace.take_ran(), ran, "{output}");
    }
}

#[test]
fn every_spelling_runs_the_script_of_the_nearest_package() {
    let workspace = create(
        builder()
            .script("a", "build", "step script; pwd")
            .file(".env", "FROM_FILE=file\n"),
    );
    let banner = format!("> \"step script; pwd\"\n\n{}\n", workspace.path("a").display());
    for line in [
        "rushx build",
        "cd src; rushx-client build",
        "cd /; rushd-client -C $OLDPWD/src rushx build",
    ] {
        check(&workspace, line, 0, &banner, &["script"]);
    }
    check(&workspace, "SCRIPT='echo [$FROM_FILE]' rushx -q eval", 0, "[file]", &[]);
    let limits = "ulimit -Sn 100; SCRIPT='[ $(ulimit -Sn) = $(ulimit -Hn) ]' rushx eval";
    check(&workspace, limits, 0, "", &[]);
}

#[test]
fn arguments_are_pasted_as_rush_pastes_them() {
    let workspace = create(builder().script("a", "show", "printf '[%s]'"));
    for (arguments, expected) in [
        (r#"'two words' 'say "hi"' '' é"#, r#"[two words][say "hi"][é]"#),
        ("'pack*' '$UNSET' 'x;printf' y", "[package.json][x]y"),
        (
            "-q --no-wait --help -- --no-wait --no-daemon",
            "[-q][--no-wait][--help][--][--no-wait][--no-daemon]",
        ),
        (r"$(printf 'a\377')", "[a\u{fffd}]"),
    ] {
        check(&workspace, &format!("rushx -q show {arguments}"), 0, expected, &[]);
    }
    let output = rushx(&workspace, "printf %s $ODD")
        .env("ODD", OsStr::from_bytes(b"a\xff"))
        .run()
        .success();
    assert_eq!(output.stdout_bytes, "a\u{fffd}".as_bytes());
}

#[test]
fn scripts_are_listed_and_mistakes_are_named() {
    let workspace = workspace();
    let listing = "Project commands for a:\n  build: \"compile a dist --\"\n  eval:  ";
    check(&workspace, "rushx", 0, listing, &[]);
    check(&workspace, "rushx-client -h build", 0, listing, &[]);
    check(
        &workspace,
        "rushx-client --bogus build",
        0,
        "Unknown arguments: \"--bogus\"",
        &[],
    );
    check(&workspace, "rushx biuld", 1, "Did you mean \"build\"?", &[]);
    check(&workspace, "cd ..; rushx build", 1, "inside a project folder", &[]);
    workspace.write("a/package.json", "{\n  \"name\": ");
    check(&workspace, "rushx build", 1, "a/package.json:2:", &[]);
}

#[test]
fn a_package_outside_any_repository_needs_no_daemon() {
    let workspace = workspace();
    let package = json!({ "name": "x", "version": "1.0.0", "scripts": { "show": "step show; echo $INIT_CWD" } });
    workspace.write("../unmanaged/package.json", package.to_string());
    let folder = format!("\n{}/unmanaged\n", workspace.base().display());
    check(
        &workspace,
        "cd ../../unmanaged; RUSH_UNKNOWN=1 rushx show",
        0,
        &folder,
        &["show"],
    );
    assert_eq!(workspace.base().join("run").read_dir().unwrap().count(), 0);

    workspace.write("unlisted/package.json", package.to_string());
    check(
        &workspace,
        "cd ../unlisted; rushx -q show",
        0,
        "in none of the projects",
        &["show"],
    );
}

#[test]
fn hooks_surround_a_script_that_succeeds() {
    let hooks = json!({ "preRushx": ["cat; echo from-$0; exit 4", "step pre"], "postRushx": ["step post"] });
    let workspace = create(builder().script("a", "fail", "exit 7").rush_json("eventHooks", hooks));
    check(
        &workspace,
        "rushx build",
        0,
        "failed. Exit code: 4. Run with --debug",
        &["pre", "a", "post"],
    );
    check(&workspace, "rushx -d fail </dev/null", 7, "from-sh", &["pre"]);
    check(
        &workspace,
        "rushx --ignore-hooks build",
        0,
        "Skipping event hooks for postRushx",
        &["a"],
    );
    check(
        &workspace,
        "SCRIPT='rushx build' rushx eval",
        0,
        "",
        &["pre", "a", "post"],
    );
    let output = shell(&workspace, "echo input | rushx -q eval", "cat").run();
    output.success().stdout_has("\ninput\n").lacks("from-sh");
}
