//! Tests builds under a limit on the size of files, and where `flock` does not work.

use std::thread;

use nix::libc::{ENOLCK, SYS_flock};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::{CLIENT, Launch, Output, Workspace, is_alive};

fn run_with_small_files(workspace: &Workspace, arguments: &str) -> Output {
    let mut command = workspace.command("prlimit");
    command.args(["--fsize=65536", CLIENT]).args(arguments.split(' ')).run()
}

#[test]
fn a_log_ends_at_the_file_size_limit_and_the_build_goes_on() {
    // More than the daemon keeps in memory otherwise.
    let script = "seq -f %0999.0f 3000; echo the end";
    let workspace = Workspace::builder("lib").scripts("build", script).create();
    run_with_small_files(&workspace, "daemon start").success();
    let daemon = workspace.daemon_pid();

    let output = run_with_small_files(&workspace, "build --verbose")
        .success()
        .lacks("without the daemon")
        .stdout_has("3000\nthe end\n")
        .stderr_has("file-size limit");
    assert!(output.stdout.len() > 3_000_000);
    assert!(is_alive(daemon));
    assert_eq!(workspace.read("lib/rush-logs/lib.build.log").len(), 65536);
    // Native Rush parses every line of this file.
    let chunks = workspace.read("lib/.rush/temp/chunked-rush-logs/lib.build.chunks.jsonl");
    let chunk: serde_json::Value = serde_json::from_str(&chunks).unwrap();
    assert!(chunk["text"].as_str().unwrap().contains("file-size limit"));
}

#[test]
fn a_script_is_still_killed_at_the_file_size_limit() {
    let script = "head -c 100000 /dev/zero >../../large; kill -l $? >../../signal";
    let workspace = Workspace::builder("lib").scripts("build", script).create();
    run_with_small_files(&workspace, "build");
    assert_eq!(workspace.read("../signal"), "XFSZ\n");
}

/// The filter binds one thread, and whatever that thread starts.
fn without_flock(test: impl FnOnce() + Send) {
    let sandboxed = || {
        let filter = SeccompFilter::new(
            [(SYS_flock, Vec::new())].into(),
            SeccompAction::Allow,
            SeccompAction::Errno(ENOLCK.cast_unsigned()),
            std::env::consts::ARCH.try_into().unwrap(),
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        test();
    };
    thread::scope(|scope| scope.spawn(sandboxed).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

#[test]
fn builds_take_turns_without_flock() {
    without_flock(|| {
        let workspace = Workspace::builder("lib").cache(true).create();
        let mut gate = workspace.gate("lib");
        let first = workspace.start("build");
        let script = gate.wait_for_arrival();
        workspace.run("--no-wait build").exits(1).stderr_has("another rushd");
        assert!(is_alive(script));
        gate.release();
        first.finish().success();
        assert_eq!(workspace.take_ran(), ["lib"]);

        workspace.remove("lib/dist");
        workspace.check_build(&[]);
        assert!(workspace.exists("lib/dist/out"));
    });
}
