//! Tests the cost of a build with nothing to do, in counts that do not depend on the machine.

use std::fs;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::support::{Launch, Workspace};

fn children(daemon: Pid) -> String {
    fs::read_to_string(format!("/proc/{daemon}/task/{daemon}/children")).unwrap()
}

/// It grows with every child that the daemon reaps.
fn page_faults_of_children(daemon: Pid) -> String {
    let stat = fs::read_to_string(format!("/proc/{daemon}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(8).unwrap().to_owned()
}

#[track_caller]
fn check_no_process_starts(workspace: &Workspace, daemon: Pid) {
    let take_git_calls = || {
        let path = workspace.base().join("git-calls");
        (workspace.read(&path), workspace.write(&path, "")).0
    };
    take_git_calls();
    let before = (children(daemon), page_faults_of_children(daemon));
    workspace.run("build").success().stdout_has("nothing to do");
    let faults = page_faults_of_children(daemon);
    let now = children(daemon);
    assert_eq!(take_git_calls(), "");
    assert!(
        now.split(' ')
            .all(|child| before.0.split(' ').any(|earlier| earlier == child)),
        "a new child: {now}"
    );
    // A helper of the last build may have ended meanwhile.
    assert!(faults == before.1 || now != before.0, "a process came and went");
}

#[test]
fn no_process_starts_even_straight_after_a_build() {
    for has_cache in [false, true] {
        let workspace = Workspace::builder("app -> lib").cache(has_cache).create();
        workspace.install_program(
            "git",
            r#"echo "$*" >>"${0%/*}/../git-calls"; PATH=${PATH#*:} exec git "$@""#,
        );
        workspace.run("daemon start").success();
        let daemon = workspace.daemon_pid();
        let changes: [fn(&Workspace); 3] = [
            |_| {},
            |workspace| workspace.edit("lib"),
            |workspace| workspace.remove("lib/dist"),
        ];
        for change in changes {
            change(&workspace);
            workspace.run("build").success();
            check_no_process_starts(&workspace, daemon);
            check_no_process_starts(&workspace, daemon);
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn system_calls_do_not_grow_with_the_sources() {
    for has_cache in [false, true] {
        let [few, many] = [1, 2000].map(|file_count| {
            let workspace = Workspace::builder("app -> lib").cache(has_cache).create();
            for number in 0..file_count {
                workspace.write(format!("lib/src/{}/{number}", number / 10), "");
            }
            workspace.commit();
            workspace.check_build(&["app", "lib"]);
            workspace.check_build(&[]);
            let trace = workspace.base().join("trace");
            let daemon = workspace.daemon_pid().to_string();
            let mut strace = workspace
                .command("strace")
                .args(["-p", &daemon, "-o"])
                .arg(&trace)
                .start();
            strace.wait_for_stderr("attached");
            workspace.check_build(&[]);
            strace.signal(Signal::SIGINT);
            strace.finish();
            workspace.read(trace).lines().count()
        });
        // How the client's frames fall into turns varies a little.
        assert!(many <= few + 20, "{few} system calls grew to {many}");
    }
}
