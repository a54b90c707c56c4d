//! Tests when a script starts, when it is complete, and what becomes of its background processes.

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::support::{Launch, is_alive, on_both_exit_paths};

/// Ends only once `program` is in a session of its own, with both pipes. Prints that pid on stderr.
fn detaching(program: &str) -> String {
    format!("exec 3>&1; echo $(setsid sh -c 'echo $$; exec {program} >&3' &) >&2; echo started")
}

fn drain_timer_count(workspace: &Workspace) -> usize {
    workspace.run("daemon logs").stdout.matches("the drain timer").count()
}

#[test]
fn scripts_overlap_while_an_exclusive_command_holds_the_workspace() {
    on_both_exit_paths(workspace, |workspace| {
        let mut holding = workspace.gate("holding");
        let mut both = workspace.gate("both");
        let holder = exclusive(workspace, "gate holding").start();
        holding.wait_for_arrival();
        let scripts = [
            "rushd-client --no-wait rushx eval",
            "rushd-client --wait-timeout 0 rushx eval",
        ]
        .map(|line| shell(workspace, line, "gate both").start());
        both.wait_for_arrival();
        both.wait_for_arrival();
        let status = &workspace.status()["workspace"];
        assert_eq!((&status["scripts"], &status["lock"]["held"]), (&json!(2), &json!(true)));
        workspace.run("exclusive --no-wait").exits(1).stderr_has("--no-wait");

        both.release();
        for script in scripts {
            script.finish().success().lacks("wait");
        }
        holding.release();
        holder.finish().success();
    });
}

#[test]
fn a_server_neither_delays_builds_and_reloads_nor_is_ended_by_them() {
    let workspace = workspace();
    let mut serving = workspace.gate("serving");
    let server = rushx(&workspace, "gate serving; echo served").start();
    serving.wait_for_arrival();
    assert_eq!(workspace.status()["workspace"]["lock"]["held"], false);

    workspace.run("rebuild --no-wait").success();
    workspace.write(
        COMMAND_LINE,
        json!({ "commands": [global("new", "step new")] }).to_string(),
    );
    workspace.edit_json("rush.json", |rush| {
        rush["eventHooks"] = json!({ "preRushx": ["step hook"] })
    });
    workspace.run("new --no-wait").success();
    rushx(&workspace, "step other").run().success();
    assert_eq!(workspace.take_ran(), ["a", "new", "hook", "other"]);

    serving.release();
    server.finish().success().stdout_has("served");
}

#[test]
fn background_processes_end_with_the_script() {
    on_both_exit_paths(workspace, |workspace| {
        for command in [rushx, exclusive] {
            let output = command(workspace, "(sleep 120 & echo $!); echo started")
                .run()
                .success();
            let pid = pid_in(&output.stdout);
            assert_eq!(output.stdout, format!("{pid}\nstarted\n"));
            assert!(!is_alive(pid));
        }
    });
}

#[test]
fn a_detached_process_lives_on_and_holds_the_script_only_for_the_drain() {
    on_both_exit_paths(workspace, |workspace| {
        let _detached = workspace.gate("detached");
        let check = |drains| {
            let output = rushx(workspace, &detaching("gate detached")).run().success();
            assert_eq!(output.stdout, "started\n");
            assert!(is_alive(pid_in(&output.stderr)));
            assert_eq!(drain_timer_count(workspace), drains);
        };
        check(1);

        let mut noisy = shell(workspace, "exec rushx -q eval >/dev/null", "echo printing >&2; yes").start();
        noisy.wait_for_stderr("printing");
        check(2);
        noisy.signal(Signal::SIGTERM);
        noisy.finish().exits(143);
    });
}

#[test]
fn a_detached_process_that_never_stops_printing_cannot_hold_the_script() {
    on_both_exit_paths(workspace, |workspace| {
        shell(workspace, "rushx -q eval >/dev/null", &detaching("yes"))
            .run()
            .success();
        assert_eq!(drain_timer_count(workspace), 1);
    });
}

#[test]
fn kept_background_processes_may_write_on_even_after_the_daemon() {
    let keeping = || create(builder().json("common/config/rushd.json", json!({ "backgroundProcesses": "keep" })));
    on_both_exit_paths(keeping, |workspace| {
        for (line, code) in [
            ("rushx -q eval", 0),
            ("rushd-client exclusive", 3),
            ("rushx --no-daemon -q eval", 0),
        ] {
            let mut before = workspace.gate("before");
            let mut after = workspace.gate("after");
            let script = format!("(gate before; seq 100000 && seq 100000 >&2 && gate after) & echo $!; exit {code}");
            let pid = pid_in(&shell(workspace, line, &script).run().exits(code).stdout);
            before.wait_for_arrival();
            workspace.run("daemon stop");
            before.release();
            after.wait_for_arrival();
            assert!(is_alive(pid), "{line}");
        }
        rushx(workspace, "true").run().success();
    });
}

#[test]
fn the_exit_code_is_the_scripts_and_a_signal_is_never_success() {
    on_both_exit_paths(workspace, |workspace| {
        for (script, code, message) in [
            ("exit 7", 7, "Exit code: 7"),
            ("exit 255", 255, "Exit code: 255"),
            ("no-such-program", 127, "not found"),
            ("kill -KILL $$", 1, "SIGKILL"),
            ("kill -INT $$", 1, "SIGINT"),
            ("kill -40 $$", 1, "signal: 40"),
        ] {
            rushx(workspace, script)
                .run()
                .exits(code)
                .stderr_has(message)
                .lacks("unknown error");
            exclusive(workspace, script)
                .run()
                .exits(code)
                .stdout_has(&format!("failed with exit code {code}"));
        }
    });
}

#[test]
fn a_script_inherits_no_descriptor_and_no_signal_setting() {
    on_both_exit_paths(workspace, |workspace| {
        let script = "ls /proc/$$/fd; yes | head -1; exec sed -n 's/^Sig\\(Blk\\|Ign\\):\\t//p' /proc/self/status";
        for option in ["", "--no-daemon"] {
            let line = format!("trap '' INT QUIT PIPE; rushx {option} -q eval 7</dev/null");
            let output = shell(workspace, &line, script).run().success();
            let masks = output
                .stdout
                .strip_prefix("0\n1\n2\ny\n")
                .unwrap_or_else(|| panic!("{output}"));
            // The C library keeps signals 32 and 33 for itself.
            let masks: Vec<_> = masks
                .lines()
                .map(|mask| u64::from_str_radix(mask, 16).unwrap() & !(3 << 31))
                .collect();
            assert_eq!((masks, output.stderr.as_str()), (vec![0, 0], ""));
        }
    });
}

#[test]
fn an_operation_is_complete_only_when_its_output_closes() {
    let script = "(gate background; echo late) & echo early";
    on_both_exit_paths(
        || create(builder().script("a", "build", script)),
        |workspace| {
            let background = workspace.gate("background");
            let mut build = shell(workspace, "rushd-client build --verbose 2>&1", "").start();
            build.wait_for_stdout("the script of a has exited, but a process that it started holds its output open");
            background.release();
            build.finish().success().stdout_has("early").stdout_has("late");
        },
    );
}
