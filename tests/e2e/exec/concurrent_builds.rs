//! Tests several clients that build at once.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Launch, Process, Workspace, is_alive, require_two_cores};

/// Returns once the build has adopted or started a run, whose first line a verbose client prints.
#[track_caller]
fn join(workspace: &Workspace, arguments: &str) -> Process {
    let mut client = workspace.start(&format!("{arguments} --verbose"));
    client.wait_for_stdout("Invoking");
    client
}

#[test]
fn shared_work_runs_once_and_each_client_gets_its_own_result() {
    require_two_cores();
    let workspace = Workspace::new("web -> lib, cli -> lib");
    let mut lib = workspace.gate("lib");
    let mut cli = workspace.gate("cli");
    let web_build = join(&workspace, "build --to web");
    let cli_build = join(&workspace, "build --to cli");
    lib.wait_for_arrival();
    lib.release();
    cli.wait_for_arrival();
    web_build
        .finish()
        .success()
        .stdout_has("SUCCESS: 2 operations")
        .lacks("cli");

    workspace.set_behaviour("cli", "exit 1");
    cli.release();
    cli_build
        .finish()
        .exits(1)
        .stdout_has("\"lib\" completed successfully")
        .lacks("web");
    assert_eq!(workspace.take_ran_sorted(), ["cli", "lib", "web"]);
}

#[test]
fn clients_that_start_together_run_everything_once() {
    let workspace = Workspace::new("a b -> c d -> e");
    let clients =
        ["a", "b", "c", "d", "e", "a", "b", "c"].map(|project| workspace.start(&format!("build --to {project}")));
    for client in clients {
        client.finish().success();
    }
    assert_eq!(workspace.take_ran_sorted(), ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_late_arrival_gets_the_output_so_far_at_its_own_verbosity() {
    let workspace = Workspace::builder("a").script("a", "build", "step a").create();
    workspace.set_behaviour("a", "echo early; echo warning >&2; gate middle; echo late; exit 1");
    let mut middle = workspace.gate("middle");
    let mut quiet = workspace.start("build");
    middle.wait_for_arrival();
    quiet.wait_for_stderr("warning");
    let mut verbose = workspace.start("build --verbose");
    verbose.wait_for_stdout("early");
    middle.release();
    verbose
        .finish()
        .exits(1)
        .stdout_has("early\nlate\n")
        .stderr_has("warning");
    let quiet = quiet.finish().exits(1);
    assert!(quiet.stdout.contains("late\nThe log is in"), "{quiet}");
    assert_eq!(workspace.take_ran(), ["a"]);
}

#[test]
fn build_and_a_phased_test_share_the_build_phase() {
    let workspace = Workspace::builder("a").phased().create();
    let build_phase = workspace.gate("a:build");
    let mut test_phase = workspace.gate("a:test");
    let test = join(&workspace, "test");
    let build = join(&workspace, "build");
    build_phase.release();
    test_phase.wait_for_arrival();
    build.finish().success().lacks("a (test)");
    test_phase.release();
    test.finish().success();
    assert_eq!(workspace.take_ran(), ["a:build", "a:test"]);
}

#[test]
fn a_small_build_finishes_before_a_long_one() {
    require_two_cores();
    let workspace = Workspace::new("long small");
    let gate = workspace.gate("long");
    let long = join(&workspace, "build --to long");
    workspace.run("build --to small --no-wait").success();
    gate.release();
    long.finish().success();
}

#[test]
fn a_cancel_stops_only_what_nobody_else_needs() {
    require_two_cores();
    let workspace = Workspace::new("app -> shared own");
    let mut shared = workspace.gate("shared");
    let mut own = workspace.gate("own");
    let leaver = workspace.start("build");
    let shared_script = shared.wait_for_arrival();
    let own_script = own.wait_for_arrival();
    let stayer = join(&workspace, "build --to shared");
    leaver.signal(Signal::SIGINT);
    leaver.finish().exits(130).stdout_has(": cancelled");
    assert!(is_alive(shared_script) && !is_alive(own_script));

    shared.release();
    own.release();
    stayer.finish().success();
    workspace.take_ran();
    workspace.run("build").success();
    assert_eq!(workspace.take_ran(), ["own", "app"]);
}

#[test]
fn a_killed_client_frees_the_workspace() {
    let workspace = Workspace::new("a b");
    let mut gate = workspace.gate("a");
    let killed = workspace.start("build --to a");
    let script = gate.wait_for_arrival();
    let mut next = workspace.start("rebuild --to b");
    next.wait_for_stderr("waiting for");
    killed.signal(Signal::SIGKILL);
    next.finish().success();
    assert!(!is_alive(script));
}

#[test]
fn a_build_after_an_edit_does_not_take_the_older_run() {
    let workspace = Workspace::new("a");
    let mut gate = workspace.gate("a");
    let first = workspace.start("build");
    gate.wait_for_arrival();
    workspace.edit("a");
    let mut second = workspace.start("build");
    second.wait_for_stderr("waiting for the operations of other builds; running: a");
    gate.release();
    first.finish().success();
    second.finish().success().stderr_has("rushd: waited ");
    assert_eq!(workspace.take_ran(), ["a", "a"]);
    assert_eq!(workspace.read("a/dist/out"), "a\nedited\n");
}

#[test]
fn a_declared_variable_or_a_parameter_keeps_runs_apart() {
    let parameter = json!({ "parameterKind": "flag", "longName": "--production", "description": "",
                            "associatedCommands": ["build"] });
    let settings = json!({ "operationSettings": [{ "operationName": "build", "dependsOnEnvVars": ["MODE"] }] });
    for (arguments, variable, run_count) in [
        ("build", "MODE", 2),
        ("build --production", "TMUX_PANE", 2),
        ("build", "UNDECLARED", 1),
    ] {
        let workspace = Workspace::builder("a").command_line(json!({ "parameters": [parameter] }));
        let workspace = workspace.rush_project("a", settings.clone()).create();
        let gate = workspace.gate("a");
        let first = join(&workspace, "build");
        let mut second = workspace.client(arguments).env(variable, "other").start();
        second.wait_for_stderr("waiting for the operations of other builds");
        gate.release();
        first.finish().success();
        second.finish().success();
        let runs = workspace.take_runs();
        assert_eq!(runs.len(), run_count, "{arguments} with {variable}");
        assert_eq!(
            runs.iter().filter(|run| run.environment.contains_key(variable)).count(),
            run_count - 1
        );
    }
}

#[test]
fn all_clients_share_one_limit_that_counts_weights() {
    let heavy = json!({ "operationSettings": [{ "operationName": "build", "weight": "100%" }] });
    let workspace = Workspace::builder("heavy light").rush_project("heavy", heavy).create();
    let gate = workspace.gate("heavy");
    let first = join(&workspace, "build --to heavy");
    let mut second = workspace.start("build --to light");
    second.wait_for_stderr("waiting for the operations of other builds; running: heavy");
    assert_eq!(workspace.status()["workspace"]["queued"]["names"], json!(["light"]));
    gate.release();
    first.finish().success();
    second.finish().success();
}

#[test]
fn a_build_is_told_when_the_rerun_of_another_blocks_it() {
    require_two_cores();
    let workspace = Workspace::new("app -> lib slow");
    workspace.run("build --to lib").success();
    let mut slow = workspace.gate("slow");
    let first = workspace.start("--no-fail-early build");
    slow.wait_for_arrival();
    workspace.edit("lib");
    workspace.set_behaviour("lib", "exit 1");
    workspace.run("build --to lib").exits(1);
    slow.release();
    let output = first.finish().exits(1).stdout_has("\"app\" is blocked by \"lib\"");
    output.stdout_has("\"lib\" had passed, but failed when another build ran it again.");
}

#[test]
fn a_stopped_reader_holds_up_nothing_and_loses_nothing() {
    const LINE_COUNT: usize = 24_000;
    let workspace = Workspace::new("a");
    workspace.set_behaviour("a", &format!("seq -f %01000g {LINE_COUNT}"));
    let gate = workspace.gate("a");
    let stopped = join(&workspace, "build");
    let other = join(&workspace, "build");
    let memory_bytes = || workspace.status()["residentMemoryBytes"].as_u64().unwrap() as usize;
    let memory_bytes_before = memory_bytes();
    stopped.signal(Signal::SIGSTOP);
    gate.release();
    let other = other.finish().success();

    workspace.run("daemon wait-idle").success();
    workspace.command("hold-lock").arg("true").run().success();
    assert!(
        memory_bytes() < memory_bytes_before + LINE_COUNT * 1000 / 2,
        "the unread output is in memory"
    );
    stopped.signal(Signal::SIGCONT);
    for output in [other, stopped.finish().success()] {
        let numbers = output.stdout.lines().filter_map(|line| line.parse::<usize>().ok());
        assert!(numbers.eq(1..=LINE_COUNT));
    }
}
