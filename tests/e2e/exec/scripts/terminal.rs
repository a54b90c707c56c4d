//! Tests scripts on a real pseudo-terminal.

use nix::sys::signal::Signal;

use super::*;
use crate::support::inspection::{eventually, status_field};
use crate::support::{Launch, Terminal, is_alive};

/// A shell with job control, in which `rushx eval` runs `script`.
fn interactive(workspace: &Workspace, script: &str) -> Terminal {
    let mut terminal = Terminal::start(shell(workspace, "exec sh -i", script).env("PS1", "prompt> "));
    terminal.wait_for("prompt> ");
    terminal
}

#[test]
fn a_script_prompts_and_sees_the_terminal_resize() {
    let workspace = workspace();
    let script = "test -t 0 && test -t 1 && test -t 2 || exit 9; printf 'name? '; read name </dev/tty; \
                  trap 'stty size; exit' WINCH; echo hello $name; while :; do sleep 0.1; done";
    let mut terminal = Terminal::start(&rushx(&workspace, script));
    terminal.wait_for("name? ");
    terminal.press("world\n");
    terminal.wait_for("hello world");
    terminal.resize(24, 132);
    terminal.finish().success().stdout_has("24 132");
}

#[test]
fn the_terminals_settings_survive_a_script_that_dies_in_raw_mode() {
    let workspace = workspace();
    let line = r#"before=$(stty -g); rushx -q eval; echo "code $?"; test "$before" = "$(stty -g)""#;
    let script = "stty raw -echo; echo key?; dd bs=1 count=1 2>/dev/null | od -An -to1; kill -KILL $$";
    let mut terminal = Terminal::start(&shell(&workspace, line, script));
    terminal.wait_for("key?");
    terminal.press("\x03");
    terminal.finish().success().stdout_has(" 003").stdout_has("code 1");
}

#[test]
fn ctrl_c_is_never_success_whatever_the_script_makes_of_it() {
    let workspace = create(builder().rush_json("eventHooks", json!({ "postRushx": ["step post"] })));
    let mut running = workspace.gate("running");
    for (script, text) in [
        ("gate running", ""),
        ("trap 'echo cleaned; exit 0' INT; gate running", "cleaned"),
    ] {
        let mut terminal = Terminal::start(&rushx(&workspace, script));
        running.wait_for_arrival();
        terminal.press("\x03");
        terminal.finish().exits(130).stdout_has(text).lacks("Error");
    }
    assert!(workspace.take_ran().is_empty());
}

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    let workspace = workspace();
    let mut terminal = interactive(
        &workspace,
        "echo $$ >pid; printf 'name? '; read name; echo hello $name; exit 3",
    );
    terminal.press("rushx -q eval\n");
    terminal.wait_for("name? ");
    terminal.press("\x1a");
    terminal.wait_for("prompt> ");
    // The shell prompts once the client has stopped. Until the script has too, it would take what is typed.
    let script = pid_in(&workspace.read("a/pid"));
    eventually("the script has stopped", || {
        status_field(script, "State").starts_with('T')
    });
    terminal.press("fg; exit\nworld\n");
    terminal.finish().exits(3).stdout_has("hello world");
}

#[test]
fn a_job_in_the_background_leaves_the_terminal_alone() {
    let workspace = workspace();
    let mut running = workspace.gate("running");
    let mut terminal = interactive(&workspace, "gate running");
    terminal.press("rushx -q eval &\n");
    running.wait_for_arrival();
    terminal.press("stty -echo; echo mode $?; wait $!; echo code $?.; exit\n");
    terminal.wait_for("mode 0");
    running.release();
    terminal.wait_for("code 0.");
}

#[test]
fn a_signal_to_the_client_alone_ends_all_that_the_script_started() {
    let workspace = workspace();
    let mut running = workspace.gate("running");
    for script in [
        "gate running; true",
        "trap '' TERM; gate running; true",
        "exec setsid gate running",
    ] {
        let terminal = Terminal::start(&rushx(&workspace, script));
        let pid = running.wait_for_arrival();
        terminal.process.signal(Signal::SIGTERM);
        terminal.finish().exits(143);
        assert!(!is_alive(pid), "{script}");
    }
}

#[test]
fn closing_the_terminal_ends_the_script() {
    let workspace = workspace();
    let mut running = workspace.gate("running");
    let terminal = Terminal::start(&rushx(&workspace, "gate running; true"));
    let pid = running.wait_for_arrival();
    terminal.hang_up().finish().exits(129);
    assert!(!is_alive(pid));
}

#[test]
#[ignore = "needs strace"]
fn a_signal_just_after_the_start_reaches_the_script() {
    let workspace = workspace();
    // strace holds the client up in the call that has started the script.
    let line = "exec strace -o /dev/null -e inject=/clone\\|fork:delay_exit=500ms rushx -q eval";
    let script = "trap 'echo cleaned; exit' TERM; kill -TERM $PPID; while :; do sleep 0.1; done";
    let terminal = Terminal::start(&shell(&workspace, line, script));
    terminal.finish().exits(143).stdout_has("cleaned");
}

#[test]
fn an_operation_never_waits_on_the_terminal() {
    let workspace = create(builder().script("a", "build", "cat; ! (exec </dev/tty) 2>/dev/null"));
    Terminal::start(&workspace.client("build")).finish().success();
    workspace.client("rebuild").start_with_input().wait_for_exit();
}
