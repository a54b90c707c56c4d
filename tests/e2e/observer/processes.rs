//! Tests that processes, threads and signals behave as they do unobserved.

use std::fs;

use nix::libc::{CLONE_UNTRACED, SIGCHLD, SYS_clone, SYS_ptrace};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use serde_json::{Value, json};

use super::fixture::{Folder, check};
use crate::support::is_alive;

#[test]
fn exit_codes_and_fatal_signals_reach_the_parent() {
    for (script, code) in [
        ("exit 7", 7),
        ("kill -TERM $$", 143),
        ("kill -TRAP $$", 133),
        ("kill -KILL $$", 137),
        ("kill -40 $$", 168),
        ("trap 'exit 5' USR1; kill -USR1 $$", 5),
        ("sh -c 'kill -HUP $$'; exit $(($? - 100))", 29),
    ] {
        let observed = Folder::new("").observe(&format!("ulimit -c 0; {script}"));
        assert_eq!(observed.output.code(), code, "{script}");
        assert_eq!(observed.end["opaque"], Value::Null);
    }
}

#[test]
fn a_stopped_script_stays_stopped_until_it_is_continued() {
    let folder = Folder::new("");
    let script = folder.start("kill -STOP $$; cat late");
    let pid = script.process.pid();
    let status = waitpid(pid, Some(WaitPidFlag::WUNTRACED));
    assert_eq!(status, Ok(WaitStatus::Stopped(pid, Signal::SIGSTOP)));
    fs::write(folder.path.join("late"), "text").unwrap();
    script.process.signal(Signal::SIGCONT);

    let observed = script.finish();
    assert_eq!(observed.summary(), "late File opened");
    observed.output.success().stdout_has("text");
}

#[test]
fn threads_and_every_kind_of_child_are_followed() {
    check("call threads file dir/inner", "dir/inner File opened, file File opened");
    check("call vfork cat file", "file File opened");
    check("call exec-in-thread cat file", "file File opened");
    check("(setsid cat file &) | cat", "file File opened");
}

#[test]
fn the_script_has_no_child_of_ours() {
    let script = "read -r children </proc/$$/task/$$/children; echo \"[$children]\"";
    assert_eq!(Folder::new("").observe(script).output.stdout, "[]\n");
}

#[test]
fn a_file_test_is_never_false_while_background_jobs_end() {
    let script = r#"
        count=0
        while [ $count -lt 30000 ]; do
            [ $((count % 50)) = 0 ] && { true & }
            [ -f file ] || exit 1
            count=$((count + 1))
        done
        wait"#;
    check(script, "file File looked_at");
}

#[test]
fn a_process_that_is_left_makes_the_run_opaque_and_is_still_served() {
    let folder = Folder::new("");
    let script = "mkfifo own; cp /bin/sh lingerer; \
                  ./lingerer -c 'echo >ready; read -r _ <own; cat file >copy' >/dev/null 2>&1 & \
                  until [ -e ready ]; do :; done";
    let observed = folder.start(script).finish_script();
    assert_eq!(
        observed.end["opaque"],
        json!({ "StillRunning": { "program": "lingerer" } })
    );
    assert!(is_alive(observed.tracer));

    fs::write(folder.path.join("own"), "\n").unwrap();
    waitpid(observed.tracer, None).unwrap();
    assert_eq!(fs::read_to_string(folder.path.join("copy")).unwrap(), "text\n");
}

#[test]
fn a_process_that_was_killed_is_not_left() {
    check("sleep 1000 >/dev/null 2>&1 & kill -KILL $!", "");
}

#[test]
fn tracing_is_a_hindrance() {
    for call in [
        SYS_ptrace.to_string(),
        format!("{SYS_clone} {}", CLONE_UNTRACED | SIGCHLD),
    ] {
        let observed = Folder::new("").observe(&format!("call {call}"));
        assert_eq!(observed.end["hindered"], json!({ "Traces": { "program": "call" } }));
    }
}

#[test]
fn a_set_uid_program_of_ones_own_is_none() {
    let observed = Folder::new("cp /bin/true own; chmod u+s,g+s own").observe("./own");
    assert_eq!(observed.end["hindered"], Value::Null);
}
