//! Tests observed scripts in builds: what is observed, and that no failure is the observer's doing.

use std::thread;

use nix::libc::{EPERM, SYS_process_vm_readv, SYS_ptrace, SYS_seccomp};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::json;

use super::fixture::CALL;
use crate::server::security::Stranger;
use crate::support::inspection::{children, eventually, status_field, wait_for_death};
use crate::support::{CLIENT, Launch, Workspace, is_alive, on_both_exit_paths};

/// Adds a line to the file `tracers`, beside the checkout.
const NOTE_TRACER: &str = "grep TracerPid /proc/$$/status >>$HOME/../tracers";

const RUNS_AGAIN: &str = "running it again unobserved";

fn with_script(script: &str) -> Workspace {
    Workspace::builder("lib").scripts("build", script).create()
}

/// For each run since the last call, whether it was observed.
fn take_observed(workspace: &Workspace) -> Vec<bool> {
    let tracers = workspace.read("../tracers");
    workspace.remove("../tracers");
    tracers.lines().map(|line| line != "TracerPid:\t0").collect()
}

fn tracer_of(pid: Pid) -> Pid {
    let tracer = status_field(pid, "TracerPid").parse().unwrap();
    assert_ne!(tracer, 0);
    Pid::from_raw(tracer)
}

#[test]
fn only_incremental_commands_and_rebuild_are_observed() {
    let bulk = |name, incremental| {
        json!({
            "commandKind": "bulk", "name": name, "summary": "-", "enableParallelism": true, "incremental": incremental,
        })
    };
    let global = json!({ "commandKind": "global", "name": "ship", "summary": "-", "shellCommand": "note-tracer" });
    let workspace = Workspace::builder("lib")
        .command_line(json!({ "commands": [bulk("lint", true), bulk("clean", false), global] }))
        .scripts("build", NOTE_TRACER)
        .scripts("lint", NOTE_TRACER)
        .scripts("clean", NOTE_TRACER)
        .create();
    workspace.install_program("note-tracer", NOTE_TRACER);
    for (command, is_observed) in [
        ("build", true),
        ("rebuild", true),
        ("--no-daemon rebuild", true),
        ("lint", true),
        ("clean", false),
        ("ship", false),
        ("-C lib rushx build", false),
    ] {
        workspace.run(command).success();
        assert_eq!(take_observed(&workspace), [is_observed], "{command}");
    }
}

#[test]
fn the_setting_and_the_variable_turn_it_off() {
    let workspace = with_script(NOTE_TRACER);
    for (setting, variable, is_observed) in [
        (true, "", true),
        (true, "0", false),
        (false, "", false),
        (false, "1", true),
    ] {
        let settings = json!({ "observe": setting, "scratchPaths": ["~/.tool"] });
        workspace.write("common/config/rushd.json", settings.to_string());
        let run = |command| workspace.client(command).env("RUSHD_OBSERVE", variable).run().success();
        run("rebuild");
        assert_eq!(take_observed(&workspace), [is_observed]);
        let finding = if is_observed { "works" } else { "turned off" };
        run("daemon doctor").stdout_has(&format!("Observation:  {finding}\n"));
    }
}

#[test]
fn a_script_starts_with_all_that_it_has_unobserved() {
    // The shell blocks signals while it starts a child, so it reads its status by itself.
    let script = r#"exec >$HOME/../state
        while read -r line; do case $line in Sig[BIC]* | Umask* | PPid*) echo "$line" ;; esac; done </proc/$$/status
        tr '\0' '\n' </proc/$$/environ | grep -v ^RUSHD_OBSERVE=
        cat /proc/$$/limits /proc/$$/cmdline /proc/$$/fdinfo/0
        ls /proc/$$/fd
        pwd
        echo $(($$ - $(cut -d' ' -f5 /proc/$$/stat)))"#;
    let workspace = with_script(script);
    // More than a socket holds.
    let large = "x".repeat(100_000);
    let [observed, unobserved] = ["1", "0"].map(|value| {
        let mut client = workspace.client("rebuild");
        client.envs(["A", "B", "C", "D"].map(|name| (name, &large)));
        client.env("RUSHD_OBSERVE", value).run().success();
        workspace.read("../state").replace(&large, "large")
    });
    assert!(observed.contains("SigIgn") && observed.contains("D=large"));
    assert_eq!(observed, unobserved);
}

#[test]
fn a_script_that_cannot_start_fails_in_the_same_words() {
    for script in [format!("true {}", "x".repeat(200_000)), "true \0".to_owned()] {
        let workspace = with_script(&script);
        let [observed, unobserved] = ["1", "0"].map(|value| {
            let output = workspace.client("rebuild").env("RUSHD_OBSERVE", value).run();
            let output = output.exits(1).lacks(RUNS_AGAIN);
            let text = output.stdout + &output.stderr;
            text.lines()
                .find(|line| line.contains("cannot start"))
                .unwrap()
                .to_owned()
        });
        assert_eq!(observed, unobserved);
    }
}

/// The filter binds one thread, and whatever that thread starts.
fn forbidding(call: i64, test: impl FnOnce() + Send) {
    let sandboxed = || {
        let filter = SeccompFilter::new(
            [(call, Vec::new())].into(),
            SeccompAction::Allow,
            SeccompAction::Errno(EPERM.cast_unsigned()),
            std::env::consts::ARCH.try_into().unwrap(),
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        test();
    };
    thread::scope(|scope| scope.spawn(sandboxed).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

#[test]
fn where_tracing_is_forbidden_scripts_run_once_and_only_the_doctor_says_why() {
    for (call, reason) in [
        (SYS_ptrace, "ptrace is not allowed"),
        (SYS_seccomp, "seccomp filters are not allowed"),
        (SYS_process_vm_readv, "the calls of a process cannot be read"),
    ] {
        forbidding(call, || {
            let workspace = with_script(NOTE_TRACER);
            assert_eq!(workspace.run("build --verbose").success().lacks("observ").stderr, "");
            assert_eq!(take_observed(&workspace), [false]);
            let finding = format!("scripts run unobserved, because {reason}");
            workspace.run("daemon doctor").success().stdout_has(&finding);
        });
    }
}

#[test]
fn a_failure_after_tracing_runs_again_and_only_that_run_counts() {
    let trace_me = format!("{} {SYS_ptrace} 0", CALL.display());
    let workspace = with_script(&format!(
        "{NOTE_TRACER}; {trace_me} || {{ echo refused >&2; exit 1; }}; echo traced"
    ));
    workspace
        .run("build")
        .success()
        .stderr_has("call cannot use ptrace while it is observed; running it again unobserved");
    assert_eq!(take_observed(&workspace), [true, false]);
    let log = workspace.read("lib/rush-logs/lib.build.log");
    assert_eq!(log.lines().skip(1).collect::<Vec<_>>(), ["traced"]);
    assert!(!workspace.exists("lib/rush-logs/lib.build.error.log"));

    for (ending, code, runs) in [("true", 0, &[true][..]), ("false", 1, &[true, false])] {
        let workspace = with_script(&format!("{NOTE_TRACER}; {trace_me}; {ending}"));
        workspace.run("build").exits(code);
        assert_eq!(take_observed(&workspace), runs);
        workspace.edit("lib");
        workspace.run("build").exits(code);
        assert_eq!(take_observed(&workspace), [false]);
    }
}

#[test]
fn an_ordinary_failure_runs_once() {
    let workspace = with_script(&format!("{NOTE_TRACER}; false"));
    workspace.run("build").exits(1).lacks(RUNS_AGAIN).lacks("--native");
    assert_eq!(take_observed(&workspace), [true]);
}

#[test]
#[ignore = "needs strace"]
fn a_script_can_use_strace() {
    let workspace = with_script("strace -o $HOME/calls true");
    workspace.run("build").success().stderr_has("strace cannot use ptrace");
    assert!(workspace.read("../home/calls").contains("execve"));
}

#[test]
#[ignore = "needs root, to act as another user"]
fn a_set_uid_program_gets_its_rights_in_a_second_run() {
    let workspace = with_script(&format!("{NOTE_TRACER}; elevated is-root"));
    let stranger = Stranger::take_over(&workspace);
    let mut install = workspace.command("install");
    install
        .args(["-m", "4755"])
        .arg(&*CALL)
        .arg("../bin/elevated")
        .run()
        .success();
    let output = stranger.client("build").run();
    output.success().stderr_has("elevated cannot gain rights");
    assert_eq!(take_observed(&workspace), [true, false]);
}

#[test]
#[ignore = "needs root, to act as another user"]
fn a_set_gid_program_or_one_with_capabilities_gets_its_rights_in_a_second_run() {
    let cases = [
        (
            "install -m 2755 $(command -v id) ../bin/elevated",
            "[ $(elevated -g) = 0 ]",
        ),
        (
            "cp /bin/cat ../bin/elevated; setcap cap_dac_read_search=ep ../bin/elevated; install -m 600 /dev/null ../locked",
            "elevated ../../locked",
        ),
    ];
    for (installation, script) in cases {
        let workspace = with_script(&format!("{NOTE_TRACER}; {script}"));
        let stranger = Stranger::take_over(&workspace);
        workspace
            .command("sh")
            .args(["-ec", &format!("PATH=$PATH:/usr/sbin; {installation}")])
            .run()
            .success();
        let output = stranger.client("build").run();
        output.success().stderr_has("elevated cannot gain rights");
        assert_eq!(take_observed(&workspace), [true, false]);
    }
}

#[test]
fn a_killed_observer_ends_the_script_which_runs_again() {
    let workspace = with_script(&format!("{NOTE_TRACER}; gate lib; echo done"));
    let mut gate = workspace.gate("lib");
    let build = workspace.start("build");
    let first = gate.wait_for_arrival();
    kill(tracer_of(first), Signal::SIGKILL).unwrap();
    gate.wait_for_arrival();
    assert!(!is_alive(first));
    gate.release();

    build
        .finish()
        .success()
        .stderr_has("lost its observer; running it again");
    assert_eq!(take_observed(&workspace), [true, false]);
}

#[test]
fn exit_code_0_is_not_believed_once_the_observer_is_killed() {
    let workspace = with_script(&format!("{NOTE_TRACER}; gate lib &"));
    let mut gate = workspace.gate("lib");
    let mut build = workspace.start("build");
    let background = gate.wait_for_arrival();
    let leader = nix::unistd::getpgid(Some(background)).unwrap();
    wait_for_death(leader);
    kill(tracer_of(background), Signal::SIGKILL).unwrap();
    build.wait_for_stderr(RUNS_AGAIN);
    gate.release();
    build.finish().success();
    assert_eq!(take_observed(&workspace), [true, false]);
}

#[test]
fn a_cancel_ends_a_script_whose_observer_is_stopped_and_runs_nothing_again() {
    let workspace = with_script(&format!("{NOTE_TRACER}; gate lib"));
    let mut gate = workspace.gate("lib");
    let build = workspace.start("build");
    let script = gate.wait_for_arrival();
    kill(tracer_of(script), Signal::SIGSTOP).unwrap();
    build.signal(Signal::SIGINT);
    build.finish().exits(130).lacks(RUNS_AGAIN);
    assert!(!is_alive(script));
    assert_eq!(take_observed(&workspace), [true]);
}

#[test]
fn a_detached_process_can_use_files_after_the_daemon_has_gone() {
    let script = "setsid sh -c 'gate lib; cp package.json $HOME/copy' >/dev/null 2>&1 &";
    for stop_signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let workspace = with_script(script);
        let mut gate = workspace.gate("lib");
        workspace.run("build").success();
        let tracer = tracer_of(gate.wait_for_arrival());
        let daemon = workspace.daemon_pid();
        kill(daemon, stop_signal).unwrap();
        wait_for_death(daemon);

        gate.release();
        wait_for_death(tracer);
        assert_eq!(workspace.read("../home/copy"), workspace.read("lib/package.json"));
    }
}

#[test]
fn the_daemon_reaps_its_observers_however_late_they_end() {
    let create = || with_script("gate lib >/dev/null 2>&1 &");
    on_both_exit_paths(create, |workspace| {
        workspace.run("rebuild").success();
        let mut gate = workspace.gate("lib");
        workspace.run("rebuild").success();
        gate.wait_for_arrival();
        let daemon = workspace.daemon_pid();
        gate.release();
        eventually("the daemon has no child", || children(daemon).is_empty());
    });
}

#[test]
fn a_failure_without_a_terminal_points_to_native() {
    let workspace = with_script("read -r answer </dev/tty");
    for command in ["build", "--no-daemon build"] {
        workspace.run(command).exits(1).stderr_has("--native gives it one");
    }
    with_script("(true </dev/tty) 2>/dev/null; true")
        .run("build")
        .success()
        .lacks("--native");
}

#[test]
fn a_nested_global_command_runs_inside_the_observed_tree_and_says_nothing() {
    let global = json!({
        "commandKind": "global", "name": "greet", "summary": "-", "shellCommand": "note-tracer",
        "safeForSimultaneousRushProcesses": true,
    });
    let workspace = Workspace::builder("lib")
        .command_line(json!({ "commands": [global] }))
        .scripts("build", &format!("{CLIENT} greet"))
        .create();
    workspace.install_program("note-tracer", NOTE_TRACER);
    assert_eq!(workspace.run("build").success().stderr, "");
    assert_eq!(take_observed(&workspace), [true]);
}

#[test]
fn a_nested_rushx_runs_inside_the_observed_tree_and_says_nothing() {
    for options in ["", "--json"] {
        let workspace = Workspace::builder("lib")
            .scripts("build", &format!("{CLIENT} {options} rushx inner"))
            .scripts("inner", NOTE_TRACER)
            .create();
        assert_eq!(workspace.run("--no-daemon build").success().stderr, "");
        assert_eq!(take_observed(&workspace), [true]);
        assert_eq!(workspace.status()["state"], "notRunning");
    }
}
