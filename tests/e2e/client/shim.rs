//! Tests `daemon shim`, the program under the names `rush` and `rushx`, and wrappers that lead back to it.

use std::process::Command;

use serde_json::json;

use crate::support::{Builder, CLIENT, Launch, Terminal, Workspace};

fn with_shim(builder: Builder) -> Workspace {
    let workspace = builder.create();
    workspace
        .run("daemon shim ../shim")
        .success()
        .stdout_has("Put that folder on PATH");
    workspace.install_program("rush", "echo native rush \"$@\"");
    workspace.install_program("rushx", "echo native rushx \"$@\"");
    workspace
}

/// With the shim first on `PATH`, and native Rush after it.
fn shell(workspace: &Workspace, line: &str) -> Command {
    let mut command = workspace.command("sh");
    let line = format!("PATH={}/shim:$PATH; {line}", workspace.base().display());
    command.args(["-c", &line]).env_remove("RUSHD_NATIVE_RUSH");
    command
}

#[test]
fn rush_builds_on_a_terminal_and_keeps_our_options_and_commands() {
    let workspace = with_shim(Workspace::builder("app -> lib"));
    let build = Terminal::start(&shell(&workspace, "rush build --to app"));
    build.finish().success().stdout_has("2 ran");
    assert_eq!(workspace.take_ran(), ["lib", "app"]);
    shell(&workspace, "rush build --dry-run")
        .run()
        .success()
        .stdout_has("0 of 2 operations would run");
    for line in ["rush daemon status", "rushd-client daemon status"] {
        shell(&workspace, line).run().success().stdout_has("Daemon: ready");
    }
}

#[test]
fn what_is_not_served_is_native_rushs_with_no_line_of_ours() {
    let workspace = with_shim(Workspace::builder("lib"));
    for line in [
        "rush",
        "rush --version",
        "rush --help",
        "rush build -h",
        "rush --novelty build",
        "rush install --to lib",
        "rush list --json",
        "rushx --help",
        "rushx --version",
    ] {
        let output = shell(&workspace, line).run().success();
        assert_eq!(
            [output.stdout, output.stderr],
            [format!("native {line}\n"), String::new()]
        );
    }
    shell(&workspace, "cd /; rush build")
        .run()
        .success()
        .stdout_has("native rush build");
    shell(&workspace, "rush build --log-cobuild-plan")
        .run()
        .stderr_has("handing over");
}

#[test]
fn a_repositorys_own_command_named_daemon_stays_its_own() {
    let command = json!({ "commandKind": "global", "name": "daemon", "summary": "", "shellCommand": "true" });
    let workspace = with_shim(Workspace::builder("lib").command_line(json!({ "commands": [command] })));
    shell(&workspace, "rush daemon")
        .run()
        .success()
        .stdout_has("native rush daemon");
}

#[test]
fn every_argument_after_a_scripts_name_reaches_the_script() {
    let workspace = with_shim(Workspace::builder("lib").script("lib", "test", "step test"));
    let line = "cd lib; rushx --no-daemon test --no-wait --wait-timeout soon --no-daemon -h";
    shell(&workspace, line).run().success().lacks("rushd:");
    Terminal::start(&shell(&workspace, line)).finish().success();
    let runs = workspace.take_runs();
    assert_eq!(runs.len(), 2);
    for run in runs {
        assert_eq!(
            run.arguments,
            ["--no-wait", "--wait-timeout", "soon", "--no-daemon", "-h"]
        );
    }
    assert_eq!(workspace.status()["state"], "notRunning");
}

#[test]
fn a_shim_replaces_only_a_shim() {
    let workspace = with_shim(Workspace::builder("lib"));
    workspace.remove("../shim/rush");
    workspace.link("../shim/rush", "/gone/rushd-client");
    shell(
        &workspace,
        &format!("cd /; {CLIENT} daemon shim {}/shim", workspace.base().display()),
    )
    .run()
    .success()
    .lacks("PATH");
    workspace
        .run("daemon shim ../bin")
        .exits(1)
        .stderr_has("may be native Rush");
    assert!(workspace.read("../bin/rush").contains("native rush"));
}

/// Two wrappers, of which one clears the environment and one hides what it runs, and a copy of the client stand between the shim and native Rush.
fn behind_wrappers(workspace: &Workspace, line: &str) -> Command {
    let script = format!(
        "cd ..; mkdir -p one two copy; echo '#!/bin/sh\nexec env -i PATH=$PATH RUSHD_RUNTIME_DIR=$RUSHD_RUNTIME_DIR RUSHD_NATIVE_RUSH=$RUSHD_NATIVE_RUSH {CLIENT} \"$@\"' >one/rush; \
         ln -sf {CLIENT} two/tool; echo '#!/bin/sh\n${{0%/*}}/tool --no-wait \"$@\"' >two/rush; chmod +x one/rush two/rush; cp -n {CLIENT} copy/rush"
    );
    shell(workspace, &script).run().success();
    let base = workspace.base().display();
    shell(
        workspace,
        &format!("PATH={base}/one:{base}/copy:{base}/two:$PATH; {line}"),
    )
}

#[test]
fn a_hand_over_never_comes_back() {
    let workspace = with_shim(Workspace::builder("lib"));
    workspace.run("daemon start").success();
    for arguments in ["install", "build --log-cobuild-plan", "--native build"] {
        let output = behind_wrappers(&workspace, &format!("rush {arguments}"))
            .run()
            .success();
        assert_eq!(
            output.stdout,
            format!("native rush {}\n", arguments.replace("--native ", ""))
        );
        assert!(output.stderr.matches("handing over").count() <= 1, "{output}");
    }
    let version = behind_wrappers(&workspace, "../shim/rush --version").run().success();
    assert_eq!(version.stdout, "native rush --version\n");

    let doctor = behind_wrappers(&workspace, "rush daemon doctor").run().success();
    assert_eq!(
        doctor.stdout.matches("leads back to rushd, and is passed over").count(),
        3,
        "{doctor}"
    );

    let mut command = behind_wrappers(&workspace, "rush install");
    let wrapper = workspace.base().join("one/rush");
    command
        .env("RUSHD_NATIVE_RUSH", &wrapper)
        .run()
        .exits(1)
        .stderr_has("not a program other than rushd");
    let mut doctor = workspace.client("daemon doctor");
    doctor
        .env("RUSHD_NATIVE_RUSH", &wrapper)
        .run()
        .exits(1)
        .stdout_has("no command can be handed over");
}

#[test]
fn a_script_of_native_rush_is_served_again() {
    let workspace = with_shim(Workspace::builder("lib").script("lib", "test", "step test"));
    workspace.install_program("rush", "export RUSH_INVOKED_FOLDER=$PWD; cd lib; rushx test");
    shell(&workspace, "rush list").run().success().lacks("native");
    assert_eq!(workspace.take_ran(), ["test"]);
}
