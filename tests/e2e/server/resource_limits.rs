//! Tests that a request names the cause when a resource runs out, and that the next one works.

#[allow(dead_code, reason = "the benchmarks use the rest")]
#[path = "../../../benches/speed/workload.rs"]
mod workload;

use std::fs::{self, File};
use std::io;
use std::time::Duration;

use nix::unistd::Pid;

use self::workload::Workload;
use super::floods::wait_until_asleep;
use super::security::Stranger;
use super::wire::{self, Wire};
use crate::support::inspection::descriptors;
use crate::support::{CLIENT, Launch, Mount, Random, Workspace};

fn limit_descriptors(workspace: &Workspace, daemon: Pid, count: usize) {
    workspace
        .command("prlimit")
        .args([format!("--pid={daemon}"), format!("--nofile={count}:")])
        .run()
        .success();
}

#[test]
fn a_client_is_told_when_no_descriptor_is_left_to_accept_it() {
    let workspace = Workspace::new("lib");
    let path = wire::socket_path(&workspace);
    let daemon = workspace.daemon_pid();
    wait_until_asleep(daemon);
    limit_descriptors(&workspace, daemon, descriptors(daemon).len() + 4);
    let crowd: Vec<_> = (0..8).map(|_| Wire::connect(&path)).collect();
    workspace
        .run("build")
        .exits(1)
        .stderr_has("Too many open files")
        .stderr_has(&format!("pid {daemon}"));
    wait_until_asleep(daemon);
    drop(crowd);
    limit_descriptors(&workspace, daemon, 256);
    workspace.run("build").success().lacks("without the daemon");
}

#[test]
fn a_build_is_right_or_names_the_cause_wherever_descriptors_run_out() {
    let workspace = Workspace::builder("app -> lib").cache(true).create();
    workspace.run("build").success();
    let daemon = workspace.daemon_pid();
    let idle_count = descriptors(daemon).len();
    for room in 0..16 {
        workspace.edit("lib");
        limit_descriptors(&workspace, daemon, idle_count + room);
        let output = workspace.run("build");
        if output.code() != 0 {
            assert!(
                output.to_string().contains("Too many open files"),
                "with room for {room}: {output}"
            );
            limit_descriptors(&workspace, daemon, 256);
            workspace.run("build").success();
        }
        assert_eq!(
            workspace.read("app/dist/out"),
            format!("app\n{}", workspace.read("lib/src/main.txt")),
            "{output}"
        );
    }
    assert_eq!(workspace.daemon_pid(), daemon);
}

#[test]
#[ignore = "needs root, to become a user whom the process limit binds"]
fn a_request_names_the_cause_when_no_process_can_be_started() {
    let workspace = Workspace::builder("lib").scripts("build", "true").create();
    let stranger = Stranger::take_over(&workspace);
    let daemon = stranger.start_daemon()["pid"].clone();
    let limit = |count| {
        stranger
            .command("prlimit")
            .args([format!("--pid={daemon}"), format!("--nproc={count}:")])
            .run()
    };
    limit(1).success();
    for arguments in ["build", "-C lib rushx build"] {
        let output = stranger.client(arguments).run().exits(1);
        assert!(
            output.to_string().contains("Resource temporarily unavailable"),
            "{output}"
        );
    }
    limit(1000).success();
    stranger.client("build").run().success();
    stranger.client("build").run().success().stdout_has("nothing to do");
}

#[test]
#[ignore = "needs root, to mount a small file system in a namespace"]
fn a_build_names_the_cause_when_the_disk_is_full() {
    let workspace = Workspace::builder("lib")
        .scripts("build", "cat src/main.txt >../../built")
        .cache(true)
        .create();
    let script = r#"mkdir ../disk && mount -t tmpfs -o size=1m none ../disk && cp -a . ../disk/repo && cd ../disk/repo
        "$0" daemon start; cat /dev/zero >../ballast 2>/dev/null
        "$0" build; echo "when full: $?"
        rm ../ballast; "$0" build; echo "with room: $?"; cat ../built; "$0" daemon stop
        ! ls common/temp/rush#*"#;
    let output = workspace
        .command("unshare")
        .args(["--mount", "sh", "-c", script, CLIENT])
        .run()
        .success();
    output
        .stderr_has("No space left on device")
        .stdout_has("when full: 1")
        .stdout_has("with room: 0\nlib\n");
}

#[test]
#[ignore = "needs user namespaces, to mount a small file system"]
fn nothing_half_written_is_reused_wherever_the_disk_runs_out() {
    const PAGE_BYTES: u64 = 4096;
    for has_cache in [false, true] {
        let script = "mkdir -p dist && cat src/main.txt >dist/out";
        let workspace = Workspace::builder("lib")
            .scripts("build", script)
            .cache(has_cache)
            .create();
        let mount = Mount::new(
            &workspace,
            "mount -t tmpfs -o size=2m none mounted && cp -a repo/. mounted",
        );
        let [source, output, ballast] =
            ["lib/src/main.txt", "lib/dist/out", "common/temp/ballast"].map(|path| mount.path(path));
        let build = |text: &str, room_pages: Option<u64>| {
            fs::write(&source, text).unwrap();
            let mut file = File::create(&ballast).unwrap();
            if let Some(room_pages) = room_pages {
                assert_eq!(
                    io::copy(&mut io::repeat(0), &mut file).unwrap_err().kind(),
                    io::ErrorKind::StorageFull
                );
                file.set_len(file.metadata().unwrap().len() - room_pages * PAGE_BYTES)
                    .unwrap();
            }
            let result = mount.client("build").run();
            let is_right = match result.code() {
                0 => workspace.read(&output) == text,
                _ => room_pages.is_some() && result.to_string().contains("No space left on device"),
            };
            assert!(is_right, "with room for {room_pages:?} pages: {result}");
            // With room, only an entry that is not whole could fail to restore.
            if room_pages.is_none() {
                result.lacks("cannot restore")
            } else {
                result
            }
        };
        build("good", None);
        let mut shown = String::new();
        let mut random = Random::new(0);
        for room_pages in 0..20 {
            // Four pages, and at least two in an archive.
            let text: String = (0..PAGE_BYTES / 4)
                .map(|_| format!("{:016x}", random.next_u64()))
                .collect();
            shown += &build(&text, Some(room_pages)).to_string();
            // The second time without room, the cache has an entry to restore.
            for (text, room_pages) in [
                ("good", None),
                (&text, None),
                ("good", None),
                (&text, Some(room_pages)),
                ("good", None),
            ] {
                build(text, room_pages);
            }
        }
        // It has run out in the script and in the archiving, and has also been enough.
        assert!(shown.contains("cat: ") && shown.contains("exit status: 0"), "{shown}");
        assert!(!has_cache || shown.contains("is not stored"), "{shown}");
    }
}

#[test]
#[ignore = "builds 1,000 projects"]
fn the_workload_builds_in_128_mib_of_address_space_and_256_descriptors() {
    let workload = Workload::new(1000, |builder| builder);
    let capped = |arguments: &str| {
        let mut command = workload.workspace.command("prlimit");
        command
            .args([&format!("--as={}", 128 << 20), "--nofile=256", CLIENT])
            .args(arguments.split(' '));
        let output = command
            .start()
            .finish_within(Duration::from_secs(900))
            .unwrap_or_else(|output| panic!("{output}"));
        output.success().lacks("without the daemon")
    };
    let daemon = || {
        capped("daemon status --json")
            .stdout
            .split(',')
            .nth(1)
            .unwrap()
            .to_owned()
    };
    capped("daemon start");
    let first = daemon();
    assert_eq!(workload.outputs_written_by(|| capped("build")).0.len(), 1000);
    workload.edit(999);
    assert_eq!(workload.outputs_written_by(|| capped("build")).0.len(), 1);
    assert_eq!(daemon(), first);
}
