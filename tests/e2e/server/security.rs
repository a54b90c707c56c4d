//! Tests that other users are refused, secrets stay private, and a sandboxed command stays in its sandbox.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::geteuid;
use serde_json::Value;

use super::wire::{self, Wire};
use crate::support::inspection::{children, engines, eventually};
use crate::support::{CLIENT, DAEMON, Launch, Workspace};

/// A user id that no account has.
const STRANGER: u32 = 54_321;

/// Runs commands in a workspace as another user.
pub struct Stranger<'a>(&'a Workspace);

impl<'a> Stranger<'a> {
    pub fn take_over(workspace: &'a Workspace) -> Self {
        workspace.command("cp").args([CLIENT, "../bin/client"]).run().success();
        workspace
            .command("chown")
            .args(["-Rh", &STRANGER.to_string()])
            .arg(workspace.base())
            .run()
            .success();
        Self(workspace)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = self.0.command("setpriv");
        command.args([
            &format!("--reuid={STRANGER}"),
            &format!("--regid={STRANGER}"),
            "--clear-groups",
            program,
        ]);
        command
    }

    pub fn client(&self, arguments: &str) -> Command {
        let mut command = self.command("client");
        command.args(arguments.split(' '));
        command
    }

    /// Returns its status.
    pub fn start_daemon(&self) -> Value {
        self.client("daemon start").run().success();
        serde_json::from_str(&self.client("daemon status --json").run().stdout).unwrap()
    }
}

impl Drop for Stranger<'_> {
    fn drop(&mut self) {
        self.client("daemon stop").run();
    }
}

fn endpoint_folder(workspace: &Workspace) -> PathBuf {
    workspace.base().join(format!("run/rushd-{}", geteuid()))
}

/// The command runs all the same, and nothing is put into the folder.
#[track_caller]
fn check_folder_is_refused(workspace: &Workspace) {
    let advice = "must be a real folder of your own; remove it, or set RUSHD_RUNTIME_DIR";
    workspace
        .run("build")
        .success()
        .stderr_has("running without the daemon")
        .stderr_has(advice);
    workspace.run("daemon start").exits(1).stderr_has(advice);
    workspace
        .command(DAEMON)
        .run()
        .exits(1)
        .stderr_has(&endpoint_folder(workspace).display().to_string());
    assert_eq!(
        fs::read_dir(endpoint_folder(workspace)).into_iter().flatten().count(),
        0
    );
}

#[test]
fn a_runtime_folder_that_is_a_link_or_a_file_is_refused() {
    let workspace = Workspace::new("lib");
    symlink(workspace.base().join("gates"), endpoint_folder(&workspace)).unwrap();
    check_folder_is_refused(&workspace);
    fs::remove_file(endpoint_folder(&workspace)).unwrap();
    fs::write(endpoint_folder(&workspace), "").unwrap();
    check_folder_is_refused(&workspace);
}

#[test]
#[ignore = "needs root, to give a folder to another user"]
fn a_runtime_folder_of_another_user_is_refused() {
    let workspace = Workspace::new("lib");
    fs::create_dir(endpoint_folder(&workspace)).unwrap();
    chown(endpoint_folder(&workspace), Some(STRANGER), None).unwrap();
    check_folder_is_refused(&workspace);
}

#[test]
fn an_open_runtime_folder_is_made_private_and_a_link_in_it_is_not_followed() {
    let workspace = Workspace::new("lib");
    let log = wire::socket_path(&workspace).replace(".sock", ".log");
    workspace.run("daemon stop").success();
    fs::set_permissions(endpoint_folder(&workspace), Permissions::from_mode(0o777)).unwrap();
    fs::remove_file(&log).unwrap();
    symlink(workspace.path("lib/src/main.txt"), &log).unwrap();
    workspace.run("build").success().lacks("without the daemon");
    assert_eq!(endpoint_folder(&workspace).metadata().unwrap().mode() & 0o777, 0o700);
    assert_eq!(fs::metadata(log).unwrap().mode() & 0o777, 0o600);
    assert_eq!(workspace.read("lib/src/main.txt"), "lib\n");
}

#[test]
#[ignore = "needs root, to run a daemon as another user"]
fn each_end_refuses_a_peer_of_another_user_even_root() {
    let workspace = Workspace::new("lib");
    let stranger = Stranger::take_over(&workspace);
    let theirs = PathBuf::from(stranger.start_daemon()["socketPath"].as_str().unwrap());
    let mut wire = Wire::connect(theirs.to_str().unwrap());
    let _ = wire.stream.write_all(&wire::hello(14));
    assert!(wire.receive().is_none());

    fs::create_dir(endpoint_folder(&workspace)).unwrap();
    symlink(&theirs, endpoint_folder(&workspace).join(theirs.file_name().unwrap())).unwrap();
    workspace
        .run("-C lib rushx build")
        .success()
        .stderr_has(&format!("the other end belongs to user {STRANGER}"));
}

#[test]
fn a_secret_reaches_only_its_own_scripts() {
    const SECRET: &str = "correct-horse";
    let workspace = Workspace::new("lib");
    let mut gate = workspace.gate("lib");
    let build = workspace
        .client("build")
        .env("TOKEN", SECRET)
        .env("RUSHD_LOG", "trace")
        .start();
    gate.wait_for_arrival();
    workspace.run("daemon status --json").lacks(SECRET);
    gate.release();
    build.finish().success();
    assert_eq!(workspace.take_runs()[0].environment["TOKEN"], SECRET);

    let mut wire = Wire::open(&wire::socket_path(&workspace));
    let mut invalid = wire::rush(&workspace, "build");
    invalid["environment"] = SECRET.into();
    wire.start(invalid);
    assert!(!wire.expect("error").to_string().contains(SECRET));

    workspace.run("rebuild").success();
    workspace.run("-C lib rushx build").success();
    assert!(!format!("{:?}", workspace.take_runs()).contains(SECRET));
    workspace
        .run("daemon logs")
        .success()
        .stdout_has("request 1")
        .lacks(SECRET);
    let own_variables = format!("/proc/{}/environ", workspace.daemon_pid());
    workspace
        .command("grep")
        .args(["-r", SECRET, ".", &own_variables])
        .run()
        .exits(1);
}

#[test]
#[ignore = "needs root, to make namespaces"]
fn a_command_in_a_sandbox_runs_in_that_sandbox() {
    let script = "readlink /proc/self/ns/net /proc/self/ns/mnt /proc/self/ns/pid /proc/self/ns/ipc /proc/self/ns/uts";
    let workspace = Workspace::builder("lib").script("lib", "where", script).create();
    workspace.run("daemon start").success();
    let compare = format!(r#"inner=$("$0" -C lib rushx -q where); "$0" daemon stop; [ "$inner" = "$({script})" ]"#);
    for options in ["--net", "--mount", "--ipc", "--uts", "--pid --fork --mount-proc"] {
        workspace
            .command("unshare")
            .args(options.split(' '))
            .args(["sh", "-c", &compare, CLIENT])
            .run()
            .success();
    }
    assert_eq!(engines(workspace.base()), [workspace.daemon_pid()]);
}

#[test]
#[ignore = "needs root, to make namespaces"]
fn daemons_in_two_containers_take_turns_and_trust_no_pid_of_the_other() {
    let workspace = Workspace::new("lib");
    let mut gate = workspace.gate("lib");
    let mut container = workspace.command("unshare");
    let inside = container
        .args(["--pid", "--fork", "--mount-proc", CLIENT, "build"])
        .start();
    gate.wait_for_arrival();
    let mut outside = workspace.start("build");
    outside.wait_for_stderr("the repository lock, held by another rushd");
    gate.release();
    inside.finish().success();
    outside.finish().success();
    assert_eq!(workspace.take_ran(), ["lib"]);
}

#[test]
#[ignore = "needs root, to make namespaces"]
fn as_a_containers_first_process_it_reaps_orphans_and_obeys_signals() {
    let workspace = Workspace::builder("lib")
        .script("lib", "orphan", "sleep 100 & sleep 100 & true")
        .create();
    let mut container = workspace.command("unshare");
    let mut container = container.args(["--pid", "--fork", "--mount-proc", DAEMON]).start();
    container.wait_for_stderr("serves");
    let first = children(container.pid())[0];
    let mut enter = workspace.command("nsenter");
    enter
        .args([&format!("--target={first}"), "--pid", "--mount", CLIENT, "-C"])
        .arg(workspace.path("lib"));
    enter
        .args(["rushx", "orphan"])
        .run()
        .success()
        .lacks("without the daemon");
    eventually("the orphans are reaped", || children(first).len() == 1);

    // A tool outside can reach the socket, but the daemon cannot tell what confines it.
    let files = fs::read_dir(endpoint_folder(&workspace))
        .unwrap()
        .map(|file| file.unwrap().path());
    let socket = files
        .map(|path| path.display().to_string())
        .find(|path| path.ends_with(".sock"))
        .unwrap();
    let mut wire = Wire::open(&socket);
    wire.start(wire::rush(&workspace, "build"));
    assert!(
        wire.expect("requestRejected")["message"]
            .as_str()
            .unwrap()
            .contains("another PID namespace")
    );

    nix::sys::signal::kill(first, Signal::SIGTERM).unwrap();
    container.finish().success().stderr_has("stopped by SIGTERM");
}
