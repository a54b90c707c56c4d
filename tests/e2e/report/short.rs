//! Tests the short report, and what is shown as soon as an operation fails.

use serde_json::{Value, json};

use crate::support::{Launch, Terminal, Workspace, require_two_cores};

const FAILURE: &str = "seq 100; echo 'error TS2304'; echo 'npm says no' >&2; exit 2";

/// With each number of seconds as `T`.
fn lines_of(text: &str) -> Vec<String> {
    let word = |word: &str| match word.trim_start_matches('(').parse::<f64>() {
        Ok(_) if word.contains('.') => word.replace(word.trim_start_matches('('), "T"),
        _ => word.to_owned(),
    };
    let line = |line: &str| line.trim_end().split(' ').map(word).collect::<Vec<_>>().join(" ");
    text.lines().map(line).collect()
}

#[test]
fn a_terminal_and_q_get_what_ran_and_one_line_of_totals() {
    for has_terminal in [true, false] {
        let workspace = Workspace::builder("app -> lib, other").cache(true).create();
        let build = || {
            let output = if has_terminal {
                // This keeps the live panel and the colours away.
                Terminal::start(workspace.client("build -p 1").env("TERM", "dumb")).finish()
            } else {
                workspace.run("-q build -p 1")
            };
            lines_of(&output.success().stdout)
        };
        assert_eq!(build().len(), 4);
        assert_eq!(build(), ["rush build (T seconds): nothing to do"]);
        workspace.edit("app");
        workspace.remove("other/dist");
        assert_eq!(
            build(),
            [
                "app ran in T seconds.",
                "rush build (T seconds): 1 ran, 1 restored, 1 up to date"
            ]
        );
    }
}

#[test]
fn verbose_and_a_pipe_keep_the_long_report() {
    let workspace = Workspace::new("lib");
    let on_terminal = Terminal::start(&workspace.client("build --verbose")).finish();
    for output in [on_terminal, workspace.run("build"), workspace.run("-q build -v")] {
        output
            .success()
            .stdout_has("Executing a maximum")
            .stdout_has("These operations");
    }
}

#[test]
fn the_totals_count_what_rush_would_have_run() {
    let workspace = Workspace::builder("app -> lib")
        .scripts("build", "cat src/main.txt")
        .create();
    workspace.run("build").success();
    workspace.edit("lib");
    workspace
        .run("-q build")
        .success()
        .stdout_has("1 ran, 1 up to date (Rush would have run 1 of them)");
}

#[test]
fn a_failure_shows_the_end_of_both_streams_and_its_log_at_once() {
    require_two_cores();
    for arguments in ["--no-fail-early build", "--no-fail-early -q build", "on a terminal"] {
        let workspace = Workspace::new("app -> lib, slow");
        workspace.set_behaviour("lib", FAILURE);
        let slow = workspace.gate("slow");
        let log = format!(
            "The log is in {}",
            workspace.path("lib/rush-logs/lib.build.log").display()
        );

        let mut terminal = if arguments == "on a terminal" {
            Terminal::start(&workspace.client("--no-fail-early build"))
        } else {
            let mut command = workspace.command("sh");
            command.args(["-c", &format!("{} {arguments} 2>&1 | cat", crate::support::CLIENT)]);
            Terminal::start(&command)
        };
        let shown = terminal.wait_for(&log);
        for text in ["72 lines omitted", "\n100\r", "error TS2304", "npm says no"] {
            assert_eq!(shown.matches(text).count(), 1, "{text:?} with {arguments}: {shown}");
        }
        slow.release();
        let output = terminal.finish();
        if arguments != "--no-fail-early build" {
            output.stdout_has("1 failed, 1 blocked, 1 ran").lacks("==[");
        }
    }
}

#[test]
fn a_warning_is_shown_in_a_short_report() {
    let workspace = Workspace::new("lib");
    workspace.set_behaviour("lib", "echo chatter; echo careful >&2");
    let output = workspace.run("-q build").exits(1).lacks("chatter");
    let log = format!(
        "The log is in {}",
        workspace.path("lib/rush-logs/lib.build.log").display()
    );
    assert_eq!(
        lines_of(&output.stderr),
        ["lib ran with warnings in T seconds.", "careful", &log]
    );
    output.stdout_has("1 with warnings");
}

#[test]
fn the_events_end_with_a_summary_and_q_leaves_out_what_did_not_run() {
    let workspace = Workspace::new("app -> lib, other");
    workspace.run("build").success();
    workspace.edit("lib");
    workspace.set_behaviour("lib", "exit 2");
    for (arguments, expected) in [
        ("--json build", vec!["app", "lib", "other"]),
        ("--json -q build", vec!["lib"]),
    ] {
        let output = workspace.run(&format!("--no-fail-early {arguments}")).exits(1);
        let events: Vec<Value> = output
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        let ends = events.iter().filter(|event| event["type"] == "operationEnd");
        let mut ended: Vec<_> = ends.map(|event| event["operation"].as_str().unwrap()).collect();
        ended.sort_unstable();
        assert_eq!(ended, expected);

        let summary = &events.last().unwrap()["summary"];
        assert_eq!(summary["counts"], json!({ "failure": 1, "blocked": 1, "skipped": 1 }));
        assert_eq!(
            [&summary["failed"], &summary["operationCount"]],
            [&json!(["lib"]), &json!(3)]
        );
    }
}

#[test]
fn a_build_that_has_waited_for_anothers_run_says_so() {
    for (first, second) in [("rebuild", "build"), ("build", "-q build")] {
        let workspace = Workspace::new("lib");
        let mut gate = workspace.gate("lib");
        let running = workspace.start(first);
        gate.wait_for_arrival();
        let mut waiting = workspace.client(second).env("OTHER", "1").start();
        waiting.wait_for_stderr("waiting");
        gate.release();
        running.finish().success();
        let output = waiting.finish().success().lacks("nothing to do");
        output.stdout_has("waited while another command built 1 operation");
        workspace.run(second).success().stdout_has("nothing to do");
    }
}

#[test]
fn a_failed_ipc_build_shows_its_error() {
    let builder = Workspace::builder("lib").watching_with_ipc();
    let workspace = builder.script("lib", "_phase:build:ipc", "worker ipc").create();
    workspace.set_behaviour("ipc", FAILURE);
    let mut terminal = Terminal::start(&workspace.client("build --watch"));
    assert!(terminal.wait_for("The log is in").contains("error TS2304"));
}

#[test]
fn a_cancelled_script_has_its_stderr_shown() {
    let workspace = Workspace::new("lib");
    workspace.set_behaviour("lib", "echo stuck >&2; gate stuck");
    let mut gate = workspace.gate("stuck");
    let mut terminal = Terminal::start(&workspace.client("build"));
    gate.wait_for_arrival();
    terminal.press("\x03");
    terminal
        .finish()
        .exits(130)
        .stdout_has("was stopped after")
        .stdout_has("stuck");
}
