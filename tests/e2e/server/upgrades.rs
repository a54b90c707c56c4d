//! Tests replacing the executable under a running daemon, and two builds of it that take turns.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use crate::support::inspection::wait_for_death;
use crate::support::{CLIENT, Launch, Workspace};

/// Installs the client as `bin/<name>`, with another build id for each `build`, and keeps the old file as a backup.
fn install(workspace: &Workspace, name: &str, build: &str) {
    let mut first_page = [0; 4096];
    File::open(CLIENT).unwrap().read_exact(&mut first_page).unwrap();
    let note = b"\x03\0\0\0GNU\0";
    let offset = first_page
        .windows(note.len())
        .position(|bytes| bytes == note)
        .expect("a build id")
        + note.len();
    let script =
        format!("cp \"$0\" next && printf {build} | dd of=next bs=1 seek={offset} conv=notrunc && mv -b next {name}");
    workspace
        .command("sh")
        .current_dir(workspace.base().join("bin"))
        .args(["-c", &script, CLIENT])
        .run()
        .success();
}

fn client(workspace: &Workspace, name: &str, arguments: &str) -> Command {
    let mut command = workspace.command(workspace.base().join("bin").join(name));
    command.args(arguments.split(' '));
    command
}

#[test]
fn an_upgrade_lets_running_work_finish_and_then_replaces_the_daemon() {
    let workspace = Workspace::builder("app -> lib").cache(true).create();
    install(&workspace, "client", "old");
    let mut gate = workspace.gate("lib");
    let running = client(&workspace, "client", "build").start();
    gate.wait_for_arrival();
    let old = workspace.daemon_pid();

    install(&workspace, "client", "new");
    let mut newcomer = client(&workspace, "client", "build").start();
    newcomer.wait_for_stderr("running without the daemon: the daemon is another build of rushd");
    gate.release();
    running.finish().success();
    newcomer.finish().success();
    assert_eq!(workspace.take_ran(), ["lib", "app"]);

    client(&workspace, "client", "build")
        .run()
        .success()
        .lacks("without the daemon");
    assert_ne!(workspace.daemon_pid(), old);
    wait_for_death(old);
}

#[test]
fn two_builds_side_by_side_do_not_restart_each_other_and_a_copy_is_no_other_build() {
    let workspace = Workspace::new("lib");
    for (name, build) in [("one", "one"), ("copy", "one"), ("two", "two")] {
        install(&workspace, name, build);
    }
    client(&workspace, "one", "daemon start").run().success();
    let daemon = workspace.daemon_pid();
    for _ in 0..2 {
        client(&workspace, "two", "build")
            .run()
            .success()
            .stderr_has("another build of rushd");
        client(&workspace, "one", "build")
            .run()
            .success()
            .lacks("another build");
        client(&workspace, "copy", "build")
            .run()
            .success()
            .lacks("another build");
    }
    assert_eq!(workspace.daemon_pid(), daemon);
}

#[test]
fn a_newer_version_replaces_the_daemon_once_however_the_two_take_turns() {
    let workspace = Workspace::new("lib");
    let old_version = env!("CARGO_PKG_VERSION");
    let new_version = format!("9{}", &old_version[1..]);
    install(&workspace, "old", "old");
    install(&workspace, "new", "new");
    let renumber = format!("s/{}/{new_version}/g", old_version.replace('.', r"\."));
    workspace
        .command("sed")
        .args(["-i", &renumber, "../bin/new"])
        .run()
        .success();
    client(&workspace, "new", "--version").run().stdout_has(&new_version);

    workspace.check_ran(&mut client(&workspace, "old", "build"), &["lib"]);
    let first = workspace.daemon_pid();
    workspace
        .check_ran(&mut client(&workspace, "new", "build"), &[])
        .lacks("without the daemon");
    let second = workspace.daemon_pid();
    wait_for_death(first);
    for _ in 0..3 {
        workspace.edit("lib");
        let notice = format!("running without the daemon: the daemon is another build of rushd ({new_version})");
        workspace
            .check_ran(&mut client(&workspace, "old", "build"), &["lib"])
            .stderr_has(&notice);
        workspace
            .check_ran(&mut client(&workspace, "new", "build"), &[])
            .lacks("without the daemon");
        assert_eq!(workspace.daemon_pid(), second);
    }
}

#[test]
fn a_resting_watch_lets_an_upgrade_through_and_goes_on() {
    for (arguments, resting_watches) in [("build --watch", 1), ("--trace ../trace build --watch", 0)] {
        let workspace = Workspace::new("lib");
        install(&workspace, "client", "old");
        let mut watch = client(&workspace, "client", arguments).start();
        watch.wait_for_stderr("waiting for changes");
        let old = workspace.daemon_pid();

        install(&workspace, "client", "new");
        client(&workspace, "client", "build")
            .run()
            .success()
            .lacks("without the daemon");
        wait_for_death(old);
        watch.wait_for_stderr("waiting for changes");
        assert_eq!(workspace.status()["workspace"]["restingWatches"], resting_watches);
        workspace.edit("lib");
        watch.wait_for_stderr("waiting for changes");
        assert_eq!(workspace.take_ran(), ["lib", "lib"]);
    }
}
