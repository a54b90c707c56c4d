//! Tests how a daemon is found, starts and ends, and how the next one recovers after it was killed.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::wire::{self, Wire};
use crate::support::inspection::{engines, eventually, lock_files, status_field, wait_for_death};
use crate::support::{DAEMON, Launch, Workspace, is_alive};

#[test]
fn fifty_clients_at_once_get_one_daemon_though_the_first_is_killed() {
    let workspace = Workspace::builder("lib").script("lib", "parent", "echo $PPID").create();
    let first = workspace.start("-C lib rushx -q parent");
    let clients: Vec<_> = (1..50).map(|_| workspace.start("-C lib rushx -q parent")).collect();
    first.signal(Signal::SIGKILL);
    let outputs: Vec<_> = clients.into_iter().map(|client| client.finish().success()).collect();
    let daemon = workspace.daemon_pid();
    for output in outputs {
        assert_eq!((output.stdout, output.stderr), (format!("{daemon}\n"), String::new()));
    }
    eventually("one daemon is left", || engines(workspace.base()) == [daemon]);
}

#[test]
fn what_a_crash_leaves_behind_is_replaced() {
    let workspace = Workspace::new("lib");
    for damages_files in [false, true] {
        let socket = wire::socket_path(&workspace);
        let daemon = workspace.daemon_pid();
        kill(daemon, Signal::SIGKILL).unwrap();
        wait_for_death(daemon);
        if damages_files {
            fs::remove_file(&socket).unwrap();
            let records = fs::read_dir(workspace.path("common/temp/rushd"))
                .unwrap()
                .map(|entry| entry.unwrap().path());
            for path in records
                .filter(|path| path.is_file())
                .chain([socket.replace(".sock", ".lock").into(), socket.into()])
            {
                fs::write(path, b"\xff\0{\"pid\": 1 1 1").unwrap();
            }
        }
        workspace.run("daemon status").exits(1);
        workspace.run("build").success().lacks("without the daemon");
    }
}

#[test]
fn a_deleted_socket_is_put_back() {
    let workspace = Workspace::new("lib");
    let socket = wire::socket_path(&workspace);
    let daemon = workspace.daemon_pid();
    for doomed in [
        Path::new(&socket),
        Path::new(&socket).parent().unwrap(),
        Path::new(&socket),
    ] {
        workspace.remove(doomed);
        eventually("the daemon answers", || workspace.status()["pid"] == daemon.as_raw());
        workspace.run("build").success().lacks("without the daemon");
    }
}

#[test]
fn a_daemon_whose_endpoint_another_has_taken_finishes_its_work_and_leaves() {
    let workspace = Workspace::new("lib");
    let mut gate = workspace.gate("lib");
    let first = workspace.start("build");
    gate.wait_for_arrival();
    let old = workspace.daemon_pid();
    kill(old, Signal::SIGSTOP).unwrap();
    workspace.remove("../run");
    let mut second = workspace.start("build");
    second.wait_for_stderr("held by another rushd");
    kill(old, Signal::SIGCONT).unwrap();
    gate.release();
    first.finish().success();
    second.finish().success();
    wait_for_death(old);
    assert_eq!(workspace.take_ran(), ["lib"]);
    assert_eq!(engines(workspace.base()), [workspace.daemon_pid()]);
}

#[test]
fn paths_may_be_longer_than_a_socket_address() {
    let workspace = Workspace::new("lib");
    let long = workspace.base().join("long".repeat(50));
    fs::create_dir(&long).unwrap();
    let statuses = ["one", "two"].map(|name| {
        workspace
            .command("cp")
            .args(["-a", "."])
            .arg(long.join(name))
            .run()
            .success();
        let mut daemon = workspace.command(DAEMON);
        let mut daemon = daemon
            .current_dir(long.join(name))
            .env("RUSHD_RUNTIME_DIR", &long)
            .start();
        daemon.wait_for_stderr("serves");
        let run = |arguments| {
            workspace
                .client(arguments)
                .current_dir(long.join(name))
                .env("RUSHD_RUNTIME_DIR", &long)
                .run()
        };
        run("build").success().lacks("without the daemon");
        (
            daemon,
            serde_json::from_str::<serde_json::Value>(&run("daemon status --json").stdout).unwrap(),
        )
    });
    for (daemon, status) in statuses {
        let mut wire = Wire::open(status["socketPath"].as_str().unwrap());
        wire.send(&wire::control("shutdown", json!({})));
        wire.expect("shutdownAck");
        daemon.finish().success();
    }
    assert_eq!(workspace.take_ran(), ["lib", "lib"]);
}

#[test]
fn one_checkout_has_one_daemon_and_a_nested_worktree_its_own() {
    let workspace = Workspace::new("lib");
    workspace.run("build").success();
    let daemon = workspace.daemon_pid();
    symlink(workspace.root(), workspace.base().join("link")).unwrap();
    let mut other_shell = workspace.client("-C ../link/lib build");
    other_shell
        .env("TMPDIR", workspace.base())
        .env("XDG_RUNTIME_DIR", workspace.base())
        .run()
        .success();
    assert_eq!(engines(workspace.base()), [daemon]);

    workspace.write(".git/info/exclude", "/nested/\n");
    workspace.git("worktree add --quiet nested");
    workspace
        .command("cp")
        .args([
            "-a",
            "--parents",
            "common/temp/last-link.flag",
            "lib/.rush/temp/shrinkwrap-deps.json",
            "nested",
        ])
        .run()
        .success();
    workspace.edit("nested/lib");
    workspace.run("-C nested build").success();
    assert_eq!(engines(workspace.base()).len(), 2);
    workspace.run("build").success().stdout_has("nothing to do");
    let inode = std::os::unix::fs::MetadataExt::ino(&workspace.path("nested/lib/src").metadata().unwrap());
    workspace
        .command("grep")
        .args(["-r", &format!(" ino:{inode:x} "), &format!("/proc/{daemon}/fdinfo")])
        .run()
        .lacks("inotify");
    assert_eq!(
        [workspace.read("lib/dist/out"), workspace.read("nested/lib/dist/out")],
        ["lib\n", "lib\nedited\n"]
    );
}

#[test]
fn the_daemon_of_a_deleted_workspace_exits_and_makes_nothing_again() {
    for is_busy in [false, true] {
        let workspace = Workspace::builder("app -> lib").cache(true).create();
        let mut gate = workspace.gate("lib");
        workspace.run("daemon start").success();
        let daemon = workspace.daemon_pid();
        let mut build = None;
        if is_busy {
            let client = workspace.start("build");
            build = Some((client, gate.wait_for_arrival()));
        }
        eventually("the workspace is deleted", || {
            fs::remove_dir_all(workspace.root()).is_ok()
        });
        wait_for_death(daemon);
        if let Some((client, script)) = build {
            client.finish().exits(1).stderr_has("was deleted, moved or replaced");
            assert!(!is_alive(script));
        }
        assert!(!workspace.root().exists());
    }
}

#[test]
fn the_daemon_of_a_moved_workspace_exits_whichever_folder_has_moved() {
    for (moved, is_busy) in [("a/b/repo", false), ("a/b", false), ("a", false), ("a", true)] {
        let workspace = Workspace::builder("lib").cache(true).create();
        workspace
            .command("sh")
            .args(["-c", "mkdir -p ../a/b && cp -a . ../a/b/repo"])
            .run()
            .success();
        workspace.run("-C ../a/b/repo build").success();
        let daemon = engines(workspace.base())[0];
        let mut gate = workspace.gate("lib");
        let mut build = None;
        if is_busy {
            let client = workspace.start("-C ../a/b/repo rebuild");
            build = Some((client, gate.wait_for_arrival()));
        }
        let moved = workspace.base().join(moved);
        fs::rename(&moved, workspace.base().join("away")).unwrap();
        wait_for_death(daemon);
        if let Some((client, script)) = build {
            client.finish().exits(1).stderr_has("was deleted, moved or replaced");
            assert!(!is_alive(script));
        }
        assert!(!moved.exists());
    }
}

#[test]
fn a_workspace_that_is_replaced_is_built_as_it_now_is() {
    let workspace = Workspace::new("lib");
    workspace.run("build").success();
    for replace in [
        "mv repo old && cp -a old repo",
        "rm -r repo && cp -a old repo && echo more >>repo/lib/src/main.txt",
    ] {
        workspace
            .command("sh")
            .current_dir(workspace.base())
            .args(["-c", replace])
            .run()
            .success();
        workspace.edit("lib");
        workspace.run("build").success().lacks("without the daemon");
        assert_eq!(workspace.read("lib/dist/out"), workspace.read("lib/src/main.txt"));
    }
    eventually("one daemon is left", || engines(workspace.base()).len() == 1);
}

#[test]
fn the_daemon_carries_on_when_only_the_temp_folder_is_wiped() {
    let workspace = Workspace::new("lib");
    workspace.run("build").success();
    let daemon = workspace.daemon_pid();
    workspace.remove("common/temp");
    assert_eq!(workspace.daemon_pid(), daemon);
    workspace.write("common/temp/last-link.flag", "{}\n");
    workspace.edit("lib");
    workspace.run("build").success();
    assert_eq!(
        (workspace.read("lib/dist/out").as_str(), workspace.daemon_pid()),
        ("lib\nedited\n", daemon)
    );
}

#[test]
fn a_request_runs_once_however_it_meets_the_idle_timeout() {
    let workspace = Workspace::builder("lib").script("lib", "once", "step once").create();
    let client = |arguments| {
        workspace
            .client(arguments)
            .env("RUSHD_IDLE_TIMEOUT_SECONDS", "0.003")
            .start()
    };
    for _ in 0..10 {
        for script in [client("-C lib rushx once"), client("-C lib rushx once")] {
            script.finish().success().lacks("without the daemon");
        }
    }
    assert_eq!(workspace.take_ran().len(), 20);

    let mut gate = workspace.gate("lib");
    let build = client("build");
    gate.wait_for_arrival();
    let daemon = workspace.daemon_pid();
    assert_eq!(workspace.status()["workspace"]["state"], "executing");
    gate.release();
    build.finish().success();
    wait_for_death(daemon);
}

#[test]
fn each_stop_returns_only_when_the_daemon_and_its_children_are_gone() {
    let workspace = Workspace::builder("lib")
        .script("lib", "serve", "trap '' TERM; gate lib")
        .create();
    let mut gate = workspace.gate("lib");
    let clients = [workspace.start("build"), workspace.start("-C lib rushx serve")];
    let processes = [gate.wait_for_arrival(), gate.wait_for_arrival(), workspace.daemon_pid()];
    for stop in [workspace.start("daemon stop"), workspace.start("daemon stop")] {
        stop.finish().success();
        assert_eq!(processes.map(is_alive), [false; 3]);
    }
    for client in clients {
        client.finish().exits(1).stderr_has("stopped by \"daemon stop\"");
    }
    workspace.run("daemon stop").success();
    assert_eq!(lock_files(workspace.root()), [""; 0]);
}

#[test]
fn status_and_stop_are_answered_while_a_build_is_loading_or_hashing() {
    for (program, arguments) in [
        ("node", "*"),
        ("git", "*"),
        ("git", "*ls-files*"),
        ("git", "*hash-object*"),
    ] {
        let builder = Workspace::builder("lib").rush_json("nodeSupportedVersionRange", ">=18".into());
        // With this attribute, only git can tell an edited file's id.
        let workspace = builder.file(".gitattributes", "*.txt ident\n").create();
        workspace.edit("lib");
        workspace.install_program("node", "echo v22.0.0");
        let script = format!(r#"case "$*" in {arguments}) gate held;; esac; PATH=${{PATH#*:}} exec {program} "$@""#);
        workspace.install_program(program, &script);
        let mut held = workspace.gate("held");
        let build = workspace.start("build");
        let helper = held.wait_for_arrival();
        let daemon = workspace.daemon_pid();
        assert!(is_alive(helper) && build.is_running());

        workspace.run("daemon stop").success().stdout_has("cancelled 1 request");
        assert_eq!([daemon, helper].map(is_alive), [false; 2], "{program} {arguments}");
        build.finish().exits(1).stderr_has("stopped by \"daemon stop\"");
        assert_eq!((workspace.take_ran(), lock_files(workspace.root())), (vec![], vec![]));
    }
}

#[test]
fn stop_gives_up_on_a_git_that_hangs_after_a_script() {
    let workspace = Workspace::builder("lib").create();
    // Only git can say what a changed ignore file means.
    workspace.set_behaviour("lib", "touch ../../hang; echo more >>../.gitignore");
    workspace.install_program(
        "git",
        r#"[ ! -e "${0%/*}/../hang" ] || gate held; PATH=${PATH#*:} exec git "$@""#,
    );
    let mut held = workspace.gate("held");
    let build = workspace.start("build");
    let helper = held.wait_for_arrival();
    workspace.run("daemon stop").success();
    assert!(!is_alive(helper));
    build.finish().exits(1).stderr_has("stopped by \"daemon stop\"");
    drop(held);
    workspace.take_ran();
    workspace.run("build").success();
    assert_eq!(workspace.take_ran(), ["lib"]);
}

#[test]
fn without_a_daemon_a_command_runs_once_with_all_its_input_and_nothing_stays() {
    let workspace = Workspace::builder("lib")
        .script("lib", "echo", "step echo; cat")
        .create();
    let unusable = workspace.path("rush.json").display().to_string();
    for (option, name, value, notice) in [
        ("--no-daemon", "UNRELATED", "1", ""),
        ("", "RUSHD_NO_DAEMON", "1", ""),
        ("", "RUSHD_RUNTIME_DIR", &unusable, "Not a directory"),
        (
            "",
            "RUSHD_RUNTIME_DIR",
            "/proc/self/none",
            "cannot listen at /proc/self/none",
        ),
        ("", "RUSHD_IDLE_TIMEOUT_SECONDS", "soon", "RUSHD_IDLE_TIMEOUT_SECONDS"),
    ] {
        let mut client = workspace
            .client(&format!("{option} -C lib rushx -q echo"))
            .env(name, value)
            .start_with_input();
        client.write("input");
        let output = client.finish().success().stderr_has(notice);
        assert!(
            output.stdout == "input" && output.stderr.lines().count() == usize::from(!notice.is_empty()),
            "{output}"
        );
        assert_eq!((workspace.take_ran().len(), engines(workspace.base())), (1, vec![]));
    }
}

#[test]
fn a_killed_daemon_takes_its_scripts_with_it_and_its_clients_say_so() {
    let workspace = Workspace::builder("lib")
        .script("lib", "serve", "trap '' TERM IO; step serve")
        .create();
    let mut gates = ["lib", "serve"].map(|name| workspace.gate(name));
    let clients = [workspace.start("build"), workspace.start("-C lib rushx serve")];
    let scripts = gates.each_mut().map(|gate| gate.wait_for_arrival());
    let log = wire::socket_path(&workspace).replace(".sock", ".log");
    let daemon = workspace.daemon_pid();
    kill(daemon, Signal::SIGKILL).unwrap();
    for client in clients {
        client
            .finish()
            .exits(1)
            .stderr_has(&format!("(pid {daemon})"))
            .stderr_has(&log)
            .stderr_has("run the command again");
    }
    for script in scripts {
        wait_for_death(script);
    }
    assert_eq!(workspace.take_ran_sorted(), ["lib", "serve"]);

    drop(gates);
    workspace.run("build").success();
    assert_eq!(
        (workspace.take_ran(), lock_files(workspace.root())),
        (vec!["lib".to_owned()], vec![])
    );
}

#[test]
fn a_signal_to_the_daemon_ends_its_work_releases_the_lock_and_is_named() {
    let workspace = Workspace::new("lib");
    let mut gate = workspace.gate("lib");
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let build = workspace.start("build");
        let script = gate.wait_for_arrival();
        let daemon = workspace.daemon_pid();
        kill(daemon, signal).unwrap();
        build
            .finish()
            .exits(1)
            .stderr_has(&format!("(pid {daemon}) was stopped by {signal}"))
            .stderr_has("daemon logs");
        wait_for_death(daemon);
        assert!(!is_alive(script) && lock_files(workspace.root()).is_empty());
        workspace.run("daemon logs").stdout_has(signal.as_str());
    }
}

#[test]
#[ignore = "waits 10 s for the notice"]
fn a_client_names_a_daemon_that_does_not_answer() {
    let workspace = Workspace::new("lib");
    workspace.run("daemon start").success();
    let daemon = workspace.daemon_pid();
    kill(daemon, Signal::SIGSTOP).unwrap();
    let mut build = workspace.start("build");
    build.wait_for_stderr(&format!("waiting for the daemon (pid {daemon}) to answer"));
    kill(daemon, Signal::SIGCONT).unwrap();
    build.finish().success();
}

#[test]
fn a_second_foreground_daemon_is_refused() {
    let workspace = Workspace::new("lib");
    workspace.run("daemon start").success();
    workspace
        .command(DAEMON)
        .run()
        .exits(1)
        .stderr_has("a daemon already serves");
}

#[test]
fn a_lock_of_a_dead_unreaped_or_other_process_is_reclaimed_without_ps_or_a_signal() {
    let workspace = Workspace::new("lib");
    workspace.install_program("ps", "step ps");
    let stranger = workspace.command("cat").start_with_input();
    let mut unreaped = workspace
        .command("cut")
        .args(["-d", " ", "-f22", "/proc/self/stat"])
        .start();
    let start_ticks = unreaped.next_line();
    unreaped.wait_for_exit();
    assert!(status_field(unreaped.pid(), "State").starts_with('Z'));
    for (pid, content) in [
        (1 << 22, "1"),
        (unreaped.pid().as_raw(), &start_ticks),
        (stranger.pid().as_raw(), "1"),
    ] {
        workspace.write(format!("common/temp/rush#{pid}.lock"), content);
    }
    workspace.run("--no-wait build").success();
    assert_eq!(
        (workspace.take_ran(), lock_files(workspace.root())),
        (vec!["lib".to_owned()], vec![])
    );
    stranger.finish().success();
}
