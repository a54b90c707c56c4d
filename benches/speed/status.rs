//! How fast the daemon answers while it is busy.
//!
//! With every core taken, a new process waits for the kernel's scheduler before it can ask anything. So the targets
//! apply to a question on a new connection, and whole clients are shown beside one that asks nothing.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::options::{LARGE_SIZE, Options, TARGET_SIZE};
use crate::report::Bound::AtMost;
use crate::report::Report;
use crate::timing::{Samples, milliseconds_since, silent, time_success};
use crate::workload::Workload;

/// Between two questions, so that asking does not take a core from the build.
const PAUSE: Duration = Duration::from_millis(5);

const WAYS: [&str; 3] = ["on the socket", "daemon status", "--version"];

pub fn run(options: &Options, report: &mut Report) {
    println!("\n== daemon status");
    let mut judge = |title: String, rounds: Vec<[f64; 3]>, limit, at_stated_size| {
        println!("\n{title}");
        let samples = [0, 1, 2].map(|way| Samples::new(rounds.iter().map(|round| round[way]).collect()));
        for (name, row) in WAYS.iter().zip(&samples) {
            println!("  {name:<16}{row}  p99 {:.2} ms", row.percentile(99));
        }
        report.target(
            &format!("{title}: p99 in ms"),
            Some(samples[0].percentile(99)),
            AtMost(limit),
            at_stated_size,
        );
    };

    let size = options.main_size();
    let workload = built(size);
    let rounds = (0..3)
        .flat_map(|_| latencies_during(&workload, "rebuild", size))
        .collect();
    judge(
        format!("Status during a full build of {size} projects"),
        rounds,
        5.0,
        size == TARGET_SIZE,
    );

    let largest = *options.sizes.iter().max().unwrap();
    let workload = if largest == size { workload } else { built(largest) };
    let cold_load = |_| {
        time_success(&mut silent(workload.workspace.client("daemon stop")));
        latencies_during(&workload, "build", 0)
    };
    let rounds = (0..5).flat_map(cold_load).collect();
    judge(
        format!("Status during a cold load of {largest} projects"),
        rounds,
        100.0,
        largest == LARGE_SIZE,
    );
}

fn built(size: usize) -> Workload {
    let workload = Workload::new(size, |builder| builder);
    time_success(&mut silent(workload.workspace.client("build")));
    workload
}

/// One time for each of the [`WAYS`] in each round.
fn latencies_during(workload: &Workload, command: &str, script_count: usize) -> Vec<[f64; 3]> {
    let workspace = &workload.workspace;
    time_success(&mut silent(workspace.client("daemon start")));
    let socket = workspace.status()["socketPath"].as_str().unwrap().to_owned();
    let (written, rounds) = workload.outputs_written_by(|| {
        let mut build = silent(workspace.client(command)).spawn().unwrap();
        let mut clients = ["daemon status --json", "--version"].map(|arguments| silent(workspace.client(arguments)));
        let pause = |_: &f64| thread::sleep(PAUSE);
        let mut rounds = Vec::new();
        while build.try_wait().unwrap().is_none() {
            let asked = std::iter::once_with(|| time_question(&socket).unwrap());
            let times: Vec<_> = asked
                .chain(clients.iter_mut().map(time_success))
                .inspect(pause)
                .collect();
            rounds.push(times.try_into().unwrap());
        }
        assert!(build.wait().unwrap().success());
        rounds
    });
    assert_eq!(written.len(), script_count);
    rounds
}

/// From connecting until the status has arrived.
fn time_question(socket: &str) -> io::Result<f64> {
    let frame = |(kind, payload): (&str, Value)| {
        let json = json!({ "kind": kind, "payload": payload }).to_string();
        [&(json.len() as u32).to_le_bytes()[..], &[1], json.as_bytes()].concat()
    };
    let question = [
        ("hello", json!({ "protocolVersion": { "major": 0, "minor": 14 } })),
        ("subscribe", json!({ "isTTY": false, "extensions": ["rushd-rs.v1"] })),
        ("getStatus", json!({ "watch": false })),
    ];
    let question = question.map(frame).concat();
    let start = Instant::now();
    let mut stream = UnixStream::connect(socket)?;
    stream.write_all(&question)?;
    loop {
        let mut header = [0; 5];
        stream.read_exact(&mut header)?;
        let mut payload = vec![0; u32::from_le_bytes(header[..4].try_into().unwrap()) as usize];
        stream.read_exact(&mut payload)?;
        if serde_json::from_slice::<Value>(&payload)?["kind"] == "status" {
            return Ok(milliseconds_since(start));
        }
    }
}
