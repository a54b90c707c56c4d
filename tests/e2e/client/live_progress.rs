//! Tests the progress panel under a build's output, and colour.

use std::time::Instant;

use crate::support::{Launch, Terminal, WAIT_TIMEOUT, Workspace};

const RECORDS: &str = "common/temp/rushd/records";

const DRAW: &str = "\x1b7";
const DRAWN: &str = "\x1b8";
const ERASE: &str = "\r\x1b[K\r\n\x1b[J\x1b[A";

fn start(workspace: &Workspace, arguments: &str) -> Terminal {
    Terminal::start(workspace.client(arguments).env("NO_COLOR", "1"))
}

fn next_panel(terminal: &mut Terminal) -> Vec<String> {
    terminal.wait_for(DRAW);
    let drawing = terminal.wait_for(DRAWN);
    drawing
        .split('\n')
        .skip(1)
        .map(|line| line.split('\x1b').next().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn assert_erased(screen: &str) {
    let (_, after_last_drawing) = screen.rsplit_once(DRAWN).unwrap();
    assert!(
        after_last_drawing.replace("^C", "").starts_with(ERASE),
        "{after_last_drawing:?}"
    );
}

#[test]
fn the_panel_follows_the_build_and_the_size_of_the_terminal() {
    let workspace = Workspace::new("application-with-a-long-name -> lib");
    let mut gate = workspace.gate("application-with-a-long-name");
    let mut terminal = start(&workspace, "build");
    gate.wait_for_arrival();
    terminal.wait_for("s application-with-a-long-name");
    let panel = next_panel(&mut terminal);
    assert!(
        panel[0].starts_with("[##########----------] 1 of 2 done, ") && panel.len() == 2,
        "{panel:?}"
    );

    terminal.resize(24, 20);
    let panel = std::iter::repeat_with(|| next_panel(&mut terminal))
        .find(|panel| !panel[0].starts_with('['))
        .unwrap();
    assert!(
        panel.iter().all(|line| line.len() < 20) && panel[1].ends_with("s application"),
        "{panel:?}"
    );
    gate.release();
    assert_erased(&terminal.finish().success().stdout);
}

#[test]
fn the_estimate_comes_from_the_last_run_until_that_is_overrun_and_ctrl_c_erases_it() {
    let workspace = Workspace::new("app -> mid -> lib");
    workspace.run("--no-daemon build").success();
    let lengthen = |line: &str| {
        let (before, after) = line.split_once(r#""durationMs":"#).unwrap();
        let duration_ms = if line.contains("lib//") { 659_000 } else { 100 };
        format!(
            "{before}\"durationMs\":{duration_ms}{}\n",
            after.trim_start_matches(char::is_numeric)
        )
    };
    workspace.write(
        RECORDS,
        workspace.read(RECORDS).lines().map(lengthen).collect::<String>(),
    );
    let lib = workspace.gate("lib");
    let _mid = workspace.gate("mid");
    let mut terminal = start(&workspace, "rebuild");
    terminal.wait_for(", about 10m ");
    lib.release();
    terminal.wait_for("s mid");
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while next_panel(&mut terminal)[0].ends_with("left") {
        assert!(Instant::now() < deadline, "the estimate stays");
    }
    terminal.press("\x03");
    assert_erased(&terminal.finish().exits(130).stdout);
}

#[test]
fn ctrl_z_erases_the_panel_before_the_shell_takes_over() {
    let workspace = Workspace::new("app");
    let gate = workspace.gate("app");
    let mut terminal = Terminal::start(workspace.command("sh").arg("-i").env("CLIENT", crate::support::CLIENT));
    terminal.press("\"$CLIENT\" build\n");
    terminal.wait_for(DRAW);
    terminal.press("\x1a");
    assert_erased(&terminal.wait_for("Stopped").replace("^Z", ""));
    terminal.press("fg; exit\n");
    terminal.wait_for(DRAWN);
    gate.release();
    terminal.finish().success();
}

#[test]
fn colour_follows_the_variables_and_a_pipe_gets_plain_text() {
    let workspace = Workspace::new("app");
    for (is_terminal, variable, has_color) in [
        (false, None, false),
        (false, Some(("FORCE_COLOR", "1")), true),
        (true, None, true),
        (true, Some(("NO_COLOR", "1")), false),
        (true, Some(("FORCE_COLOR", "0")), false),
        (true, Some(("TERM", "dumb")), false),
    ] {
        let mut command = workspace.client("rebuild");
        command.envs(variable);
        let output = if is_terminal {
            Terminal::start(&command).finish()
        } else {
            command.run()
        }
        .success();
        assert_eq!(output.stdout.contains("\x1b[32m"), has_color, "{variable:?}: {output}");
        if !has_color && (!is_terminal || variable == Some(("TERM", "dumb"))) {
            output.lacks("\x1b");
        }
    }
}

#[test]
fn a_build_with_nothing_to_do_draws_nothing() {
    let workspace = Workspace::new("app");
    workspace.run("build").success();
    workspace.run("build").success();
    start(&workspace, "build")
        .finish()
        .success()
        .stdout_has("nothing to do")
        .lacks("\x1b");
}

#[test]
fn a_build_that_waits_for_the_run_of_another_has_no_estimate() {
    let workspace = Workspace::new("app -> lib");
    workspace.run("build").success();
    workspace.edit("lib");
    let mut gate = workspace.gate("lib");
    let other = workspace.client("build --to lib").env("UNSHARED", "1").start();
    gate.wait_for_arrival();
    let mut terminal = start(&workspace, "build");
    terminal.wait_for("waiting for the operations of other builds");
    for panel in [(); 3].map(|()| next_panel(&mut terminal)) {
        assert!(!panel[0].ends_with("left"), "{panel:?}");
    }
    gate.release();
    other.finish().success();
    terminal.finish().success();
}
