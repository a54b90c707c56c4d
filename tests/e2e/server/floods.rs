//! Tests peers that break the protocol, and the daemon under long or heavy load.

use std::fs;
use std::io::Write;
use std::net::Shutdown;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde_json::json;

use super::wire::{self, Wire, control, frame, hello};
use crate::support::inspection::{children, descriptors, eventually, own_memory_kib, status_field};
use crate::support::{Launch, Workspace};

/// Returns once the daemon has not been on a processor for a second.
pub fn wait_until_asleep(daemon: Pid) {
    let switches = || ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"].map(|name| status_field(daemon, name));
    eventually("the daemon sleeps", || {
        let before = switches();
        std::thread::sleep(Duration::from_secs(1));
        switches() == before && status_field(daemon, "State").starts_with('S')
    });
}

#[test]
fn a_breach_of_the_protocol_closes_only_its_connection() {
    let workspace = Workspace::builder("lib").script("lib", "wait", "gate lib").create();
    let mut gate = workspace.gate("lib");
    let build = workspace.start("build");
    gate.wait_for_arrival();
    let path = wire::socket_path(&workspace);
    let opened = |bytes: Vec<u8>| [hello(14), wire::subscribe(), bytes].concat();
    let end = control("stdinEnd", json!({ "requestId": wire::REQUEST_ID }));
    let script = control("requestStart", wire::rushx(&workspace, "lib", "wait"));
    let malformed = "malformedControlMessage";
    for (bytes, code) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "frameTooLarge"),
        (b"\x01\0\0\x01\x01".to_vec(), "frameTooLarge"),
        (frame(9, b""), "unknownFrameType"),
        (opened(frame(4, b"\xff\xffr")), "malformedPayload"),
        (
            control("hello", json!({ "protocolVersion": { "major": 1, "minor": 0 } })),
            "protocolVersionMismatch",
        ),
        (frame(1, b"\xff{"), malformed),
        (
            frame(1, format!("{{\"payload\":{}", "[".repeat(100_000)).as_bytes()),
            malformed,
        ),
        (control("ping", json!({})), malformed),
        (opened(hello(14)), malformed),
        (opened(frame(5, b"{}")), malformed),
        (opened(control("getStatus", json!({ "watch": true }))), malformed),
        (opened(wire::input(b"for no request")), malformed),
        (opened([script, end, wire::input(b"after the end")].concat()), malformed),
    ] {
        let mut wire = Wire::connect(&path);
        wire.send(&bytes);
        assert_eq!(wire.expect("error")["code"], code);
        assert!(wire.receive().is_none());
    }
    gate.release();
    build.finish().success();
}

#[test]
fn memory_follows_the_bytes_received_and_not_a_declared_length() {
    let workspace = Workspace::new("lib");
    let path = wire::socket_path(&workspace);
    let daemon = workspace.daemon_pid();
    let size_kib = || {
        status_field(daemon, "VmSize")
            .trim_end_matches(" kB")
            .parse::<u64>()
            .unwrap()
    };
    let before = size_kib();
    let mut peers: Vec<_> = (0..50).map(|_| Wire::open(&path)).collect();
    for peer in &mut peers {
        peer.send(b"\0\0\0\x01\x01{");
    }
    workspace.run("build").success();
    assert!(
        size_kib() < before + 8 * 1024,
        "from {before} KiB to {} KiB",
        size_kib()
    );
}

#[test]
#[ignore = "waits out the 10 s of a handshake"]
fn a_peer_that_never_finishes_its_hello_is_dropped() {
    let workspace = Workspace::new("lib");
    let path = wire::socket_path(&workspace);
    let mut peers = [Wire::connect(&path), Wire::connect(&path)];
    peers[0].send(&hello(14)[..9]);
    for mut peer in peers {
        assert_eq!(peer.expect("error")["message"], "no hello came in time");
        assert!(peer.receive().is_none());
    }
}

#[test]
fn a_connection_past_the_limit_is_told_so_and_harms_no_other() {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    assert!(hard_limit > 5000, "this test needs more than {hard_limit} descriptors");
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).unwrap();
    let workspace = Workspace::new("lib");
    let path = wire::socket_path(&workspace);
    let daemon = workspace.daemon_pid();
    wait_until_asleep(daemon);
    let greet = |_| {
        let mut peer = Wire::connect(&path);
        peer.send(&hello(14));
        peer
    };
    let mut crowd: Vec<_> = (0..4096).map(greet).collect();
    for peer in &mut crowd {
        peer.expect("helloAck");
    }
    assert_eq!(Wire::connect(&path).expect("error")["code"], "tooManyConnections");
    workspace.run("build").exits(1).stderr_has("limit of 4096 connections");

    crowd[0].send(&control("ping", json!({})));
    crowd[0].expect("pong");
    crowd.pop();
    wait_until_asleep(daemon);
    workspace.check_build(&["lib"]).lacks("without the daemon");
}

#[test]
fn an_operation_that_prints_one_endless_line_leaves_memory_flat_and_can_be_cancelled() {
    let workspace = Workspace::new("lib");
    workspace.run("build").success();
    let daemon = workspace.daemon_pid();
    let peak_kib = || {
        status_field(daemon, "VmHWM")
            .trim_end_matches(" kB")
            .parse::<u64>()
            .unwrap()
    };
    let before = peak_kib();
    workspace.set_behaviour(
        "lib",
        r"line() { tr '\0' x </dev/zero; }; line | head -c 24000000; gate flood & line",
    );
    let mut flood = workspace.gate("flood");
    let build = workspace.start("rebuild");
    flood.wait_for_arrival();
    assert_eq!(workspace.status()["workspace"]["state"], "executing");
    build.signal(Signal::SIGINT);
    build.finish().exits(130);
    assert!(
        peak_kib() < before + 12 * 1024,
        "from {before} KiB to {} KiB",
        peak_kib()
    );
}

#[test]
fn a_peer_that_asks_without_reading_is_cut_off() {
    let workspace = Workspace::new("lib");
    let mut wire = Wire::open(&wire::socket_path(&workspace));
    // The daemon may close the connection before it has read them all.
    let _ = wire.stream.write_all(&control("ping", json!({})).repeat(100_000));
    let (answers, error) = wire.until("error");
    assert!(answers.len() < 10_000 && error["message"].as_str().unwrap().contains("before an answer was read"));
    workspace.run("build").success();
}

#[test]
fn a_peer_that_closes_its_sending_half_gets_its_answers_but_loses_its_request() {
    let workspace = Workspace::new("lib");
    let path = wire::socket_path(&workspace);
    let mut asker = Wire::connect(&path);
    asker.send(&[hello(14), control("ping", json!({}))].concat());
    asker.stream.shutdown(Shutdown::Write).unwrap();
    asker.expect("pong");
    assert!(asker.receive().is_none());

    let mut gate = workspace.gate("lib");
    let mut builder = Wire::open(&path);
    builder.start(wire::rush(&workspace, "build"));
    gate.wait_for_arrival();
    builder.stream.shutdown(Shutdown::Write).unwrap();
    workspace.wait_for_state("idle");
    wait_until_asleep(workspace.daemon_pid());
}

#[test]
fn an_idle_daemon_never_wakes() {
    let workspace = Workspace::builder("app -> lib").cache(true).create();
    workspace.run("build").success();
    let _silent_client = Wire::open(&wire::socket_path(&workspace));
    let daemon = workspace.daemon_pid();
    wait_until_asleep(daemon);

    // The folders above the checkout are watched for their own moves alone.
    let wake_count = status_field(daemon, "voluntary_ctxt_switches");
    workspace.write("../neighbour", "");
    fs::rename(workspace.path("../neighbour"), workspace.path("../moved")).unwrap();
    workspace.remove("../moved");
    wait_until_asleep(daemon);
    assert_eq!(status_field(daemon, "voluntary_ctxt_switches"), wake_count);
}

#[test]
fn the_log_stays_under_its_limit() {
    let workspace = Workspace::new("lib");
    workspace
        .client("daemon start")
        .env("RUSHD_LOG", "debug")
        .run()
        .success();
    let path = wire::socket_path(&workspace);
    for length in [400_000, 400_000, 400_000, 1_100_000, 10] {
        let mut wire = Wire::open(&path);
        wire.start(wire::rushx(&workspace, "lib", &"x".repeat(length)));
        wire.expect("requestResult");
        assert!(fs::metadata(path.replace(".sock", ".log")).unwrap().len() <= 1024 * 1024);
    }
    workspace.run("daemon logs").success().stdout_has(": xxxxxxxxxx\n");
}

/// Each round has a build with nothing to do, a script, and a script that cannot be started.
fn check_that_nothing_piles_up(round_count: usize) {
    let workspace = Workspace::builder("app -> lib")
        .script("lib", "quick", "sleep 100 & true")
        .create();
    workspace.run("build").success();
    let path = wire::socket_path(&workspace);
    let daemon = workspace.daemon_pid();
    let mut too_big = wire::rushx(&workspace, "lib", "quick");
    too_big["environment"]["BIG"] = "x".repeat(128 * 1024).into();
    let requests = [
        (wire::rush(&workspace, "build"), 0),
        (wire::rushx(&workspace, "lib", "quick"), 0),
        (too_big, 1),
    ];
    let serve = |round_count| {
        for (request, exit_code) in requests.iter().cycle().take(round_count * requests.len()) {
            let mut wire = Wire::open(&path);
            wire.start(request.clone());
            assert_eq!(wire.expect("requestResult")["exitCode"], *exit_code);
        }
        wait_until_asleep(daemon);
        assert_eq!(children(daemon), []);
        let temporary_files = workspace
            .command("du")
            .args(["-ab", "--exclude=*.log", "--exclude=history", "common/temp", "../run"])
            .run()
            .stdout;
        (own_memory_kib(daemon), descriptors(daemon).len(), temporary_files)
    };
    let early = serve(10);
    let late = serve(round_count);
    assert!(late.0 <= early.0 + 512, "from {} KiB to {} KiB", early.0, late.0);
    assert_eq!((early.1, early.2), (late.1, late.2));
}

#[test]
fn a_hundred_requests_leave_nothing_behind() {
    check_that_nothing_piles_up(34);
}

#[test]
#[ignore = "takes a minute"]
fn ten_thousand_requests_leave_nothing_behind() {
    check_that_nothing_piles_up(3334);
}
