//! Tests signals to the client of a piped script.

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use super::*;
use crate::support::{Launch, is_alive, on_both_exit_paths};

#[test]
fn the_clients_signal_reaches_the_group_and_the_traps_output_is_shown() {
    on_both_exit_paths(workspace, |workspace| {
        workspace.run("daemon start").success();
        let daemon = workspace.daemon_pid();
        let mut running = workspace.gate("running");
        let script = r#"for name in INT TERM HUP; do trap "echo got SIG$name; exit" $name; done; gate running"#;
        for command in [rushx, exclusive] {
            for (signal, code) in [(SIGINT, 130), (SIGTERM, 143), (SIGHUP, 129)] {
                let client = command(workspace, script).start();
                let grandchild = running.wait_for_arrival();
                client.signal(signal);
                let output = client.finish().exits(code).lacks("rror");
                assert_eq!(output.stdout, format!("got {signal}\n"));
                assert!(!is_alive(grandchild));
            }
        }
        assert_eq!(workspace.daemon_pid(), daemon);
    });
}

#[test]
fn a_program_may_clean_up_after_its_shell_has_died_wherever_it_writes() {
    on_both_exit_paths(workspace, |workspace| {
        let mut running = workspace.gate("running");
        for redirection in ["", ">/dev/null 2>&1"] {
            let program = r#"trap "sleep 0.1; step cleaned; exit" TERM; gate running"#;
            let client = rushx(workspace, &format!("sh -c '{program}' {redirection}; step never")).start();
            running.wait_for_arrival();
            client.signal(SIGTERM);
            client.finish().exits(143);
            assert_eq!(workspace.take_ran(), ["cleaned"], "{redirection}");
        }
    });
}

#[test]
fn a_cancel_reaches_the_group_of_a_child_that_has_exited() {
    // The pipe into `cat` closes when the direct child exits.
    let script = r#"mkfifo alive; (trap "echo cleaned; exit" TERM; cat alive; gate orphan) & exec 3>alive"#;
    let hooks = json!({ "preRushx": [script] });
    on_both_exit_paths(
        || create(builder().rush_json("eventHooks", hooks.clone())),
        |workspace| {
            let mut orphan = workspace.gate("orphan");
            let client = shell(workspace, "exec rushx --debug eval", "step never").start();
            let pid = orphan.wait_for_arrival();
            client.signal(SIGTERM);
            client.finish().exits(143).stdout_has("cleaned");
            assert!(!is_alive(pid) && workspace.take_ran().is_empty());
        },
    );
}

#[test]
fn a_script_that_ignores_the_signal_is_killed_before_the_client_returns() {
    on_both_exit_paths(workspace, |workspace| {
        let mut stubborn = workspace.gate("stubborn");
        for signal_count in [1, 2] {
            let script = "trap 'echo ignored' INT; (trap '' INT; gate stubborn) & wait; wait";
            let mut client = rushx(workspace, script).start();
            let pid = stubborn.wait_for_arrival();
            client.signal(SIGINT);
            client.wait_for_stdout("ignored");
            for _ in 1..signal_count {
                client.signal(SIGINT);
            }
            client.finish().exits(130);
            assert!(!is_alive(pid));
        }
    });
}

#[test]
fn a_killed_client_takes_its_script_along() {
    let workspace = workspace();
    let mut running = workspace.gate("running");
    for line in ["exec rushx eval", "exec rushx --no-daemon eval"] {
        let mut ended = workspace.gate("ended");
        let client = shell(&workspace, line, "trap 'gate ended' TERM; gate running").start();
        running.wait_for_arrival();
        client.signal(SIGKILL);
        ended.wait_for_arrival();
    }
}
