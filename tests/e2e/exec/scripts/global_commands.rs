//! Tests the admission of global commands, and their autoinstallers.

use super::*;
use crate::support::{Launch, Terminal};

#[test]
fn an_exclusive_command_waits_its_turn_and_a_safe_one_does_not() {
    let workspace = workspace();
    let mut building = workspace.gate("a");
    let build = workspace.start("build");
    building.wait_for_arrival();
    let mut queued = exclusive(&workspace, "step exclusive").start();
    queued.wait_for_stderr("rushd: ");
    let safe = shell(&workspace, "rushd-client safe --no-wait", "step safe; pwd")
        .run()
        .success();
    assert_eq!(safe.stdout.trim_end(), workspace.root().to_str().unwrap());

    building.release();
    build.finish().success();
    queued.finish().success();
    assert_eq!(workspace.take_ran(), ["a", "safe", "exclusive"]);
}

#[test]
fn a_queued_command_runs_as_it_is_defined_when_its_turn_comes() {
    let workspace = workspace();
    let bulk = json!({ "commandKind": "bulk", "name": "changing", "summary": "", "enableParallelism": true });
    let define = |command| {
        workspace.write(
            COMMAND_LINE,
            json!({ "commands": [global("exclusive", EVAL), command] }).to_string(),
        );
    };
    for (redefinition, code, message) in [
        (global("changing", "exit 9"), 9, "waited"),
        (global("renamed", "true"), 2, "Unknown command"),
        (bulk, 1, "redefined while it waited"),
    ] {
        define(global("changing", "step old"));
        let mut holding = workspace.gate("holding");
        let holder = exclusive(&workspace, "gate holding").start();
        holding.wait_for_arrival();
        let mut queued = workspace.start("changing");
        queued.wait_for_stderr("rushd: ");
        define(redefinition);
        holding.release();
        holder.finish().success();
        queued.finish().exits(code).stderr_has(message);
    }
    assert!(workspace.take_ran().is_empty());
    workspace.run("build --no-wait").success();
}

#[test]
fn a_command_that_has_exited_does_not_hold_the_workspace_for_its_reader() {
    let workspace = workspace();
    let mut flooded = workspace.gate("flooded");
    let stalled = exclusive(&workspace, "timeout --foreground 1 yes; gate flooded").start();
    flooded.wait_for_arrival();
    flooded.release();
    workspace.run("build").success();
    stalled.finish().success();
}

#[test]
fn on_a_terminal_the_command_runs_in_the_client_and_holds_the_workspace() {
    let workspace = workspace();
    let mut terminal = Terminal::start(&exclusive(
        &workspace,
        "printf 'name? '; read name </dev/tty; exit $name",
    ));
    terminal.wait_for("name? ");
    assert_eq!(workspace.status()["workspace"]["lock"]["held"], true);
    workspace.run("build --no-wait").exits(1);
    terminal.press("5\n");
    terminal.finish().exits(5).stdout_has("failed with exit code 5");

    let mut running = workspace.gate("running");
    let mut terminal = Terminal::start(&exclusive(&workspace, "gate running"));
    running.wait_for_arrival();
    terminal.press("\x03");
    terminal.finish().exits(130);
    workspace.run("build --no-wait").success();
}

#[test]
fn a_command_is_handed_over_unless_its_autoinstaller_is_current() {
    let mut command = global("format", "step format");
    command["autoinstallerName"] = "tools".into();
    let workspace = builder().command_line(json!({ "commands": [command] })).create();
    let write =
        |path, content: &Value| workspace.write(format!("common/autoinstallers/tools/{path}"), content.to_string());
    let check = |ran, notice| {
        workspace.run("format").success().stderr_has(notice);
        let runs = workspace.take_runs();
        assert_eq!(runs.iter().map(|run| run.label.as_str()).collect::<Vec<_>>(), [ran]);
    };
    let package = json!({ "name": "tools", "version": "1.0.0" });
    write("package.json", &package);
    workspace.install_program("node", "echo v20.1.0");
    check("native-rush", "the autoinstaller tools must be installed first");

    let flag = json!({ "node": "20.1.0", "packageManager": "pnpm", "packageManagerVersion": "9.15.9",
                       "packageJson": package, "rushJsonFolder": workspace.root() });
    write(".rush/temp/last-install.flag", &flag);
    write("node_modules/rush-autoinstaller.flag", &json!({}));
    check("format", "");

    workspace.install_program("node", "echo v22.0.0");
    check("native-rush", "installed with Node.js 20.1.0");
    workspace.install_program("node", "echo v20.1.0");
    write("package.json", &json!({ "name": "tools", "version": "2.0.0" }));
    check("native-rush", "must be installed first");
}
