//! Times how fast the daemon answers while it is busy.
//!
//! With every core taken, a new process waits for the kernel's scheduler before it can ask anything. So the targets
//! apply to a question on a new connection, and whole clients are shown beside one that asks nothing.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::options::{LARGE_SIZE, Options, TARGET_SIZE};
use crate::report::Bound::AtMost;
use crate::report::{Report, SpeedTarget};
use crate::timing::{Samples, milliseconds_since, silent, time_success};
use crate::workload::Workload;

/// Between two questions, so that asking does not take a core from the build.
const PAUSE: Duration = Duration::from_millis(5);

/// In milliseconds, for each way of asking.
#[derive(Default)]
struct Latencies {
    on_socket: Vec<f64>,
    status_client: Vec<f64>,
    version_client: Vec<f64>,
}

pub fn run(options: &Options, report: &mut Report) {
    println!("\n== daemon status");
    let size = options.main_size();
    let workload = built_workload(size);
    measure_full_build(&workload, report);

    let largest = *options.sizes.iter().max().unwrap();
    if largest == size {
        measure_cold_load(&workload, report);
    } else {
        measure_cold_load(&built_workload(largest), report);
    }
}

fn built_workload(size: usize) -> Workload {
    let workload = Workload::new(size, |builder| builder);
    time_success(&mut silent(workload.workspace.client("build")));
    workload
}

fn measure_full_build(workload: &Workload, report: &mut Report) {
    let size = workload.size();
    let mut latencies = Latencies::default();
    for _ in 0..3 {
        latencies.measure_during(workload, "rebuild", size);
    }

    let title = format!("Status during a full build of {size} projects");
    let on_socket = latencies.print(&title);
    report.add(SpeedTarget {
        name: format!("{title}: p99 in ms"),
        value: Some(on_socket.percentile(99)),
        bound: AtMost(5.0),
        is_at_stated_size: size == TARGET_SIZE,
    });
}

fn measure_cold_load(workload: &Workload, report: &mut Report) {
    let size = workload.size();
    let mut latencies = Latencies::default();
    for _ in 0..5 {
        time_success(&mut silent(workload.workspace.client("daemon stop")));
        latencies.measure_during(workload, "build", 0);
    }

    let title = format!("Status during a cold load of {size} projects");
    let on_socket = latencies.print(&title);
    report.add(SpeedTarget {
        name: format!("{title}: p99 in ms"),
        value: Some(on_socket.percentile(99)),
        bound: AtMost(100.0),
        is_at_stated_size: size == LARGE_SIZE,
    });
}

impl Latencies {
    /// Asks in each way in turn until `command` ends, which must run `script_count` scripts.
    fn measure_during(&mut self, workload: &Workload, command: &str, script_count: usize) {
        let workspace = &workload.workspace;
        time_success(&mut silent(workspace.client("daemon start")));
        let socket = workspace.status()["socketPath"].as_str().unwrap().to_owned();
        let mut status_client = silent(workspace.client("daemon status --json"));
        let mut version_client = silent(workspace.client("--version"));

        let (written, ()) = workload.outputs_written_by(|| {
            let mut build = silent(workspace.client(command)).spawn().unwrap();
            while build.try_wait().unwrap().is_none() {
                self.measure_once(&socket, &mut status_client, &mut version_client);
            }
            assert!(build.wait().unwrap().success());
        });
        assert_eq!(written.len(), script_count);
    }

    fn measure_once(&mut self, socket: &str, status_client: &mut Command, version_client: &mut Command) {
        self.on_socket.push(time_question(socket).unwrap());
        thread::sleep(PAUSE);
        self.status_client.push(time_success(status_client));
        thread::sleep(PAUSE);
        self.version_client.push(time_success(version_client));
        thread::sleep(PAUSE);
    }

    /// Returns the samples that the targets apply to.
    fn print(self, title: &str) -> Samples {
        println!("\n{title}");
        let on_socket = Samples::new(self.on_socket);
        print_row("on the socket", &on_socket);
        print_row("daemon status", &Samples::new(self.status_client));
        print_row("--version", &Samples::new(self.version_client));
        on_socket
    }
}

fn print_row(name: &str, samples: &Samples) {
    println!("  {name:<16}{samples}  p99 {:.2} ms", samples.percentile(99));
}

/// The length, the type byte of a control message, and the JSON.
fn control_frame(kind: &str, payload: Value) -> Vec<u8> {
    let json = json!({ "kind": kind, "payload": payload }).to_string();
    let mut frame = (json.len() as u32).to_le_bytes().to_vec();
    frame.push(1);
    frame.extend(json.as_bytes());
    frame
}

/// From connecting until the status has arrived.
fn time_question(socket: &str) -> io::Result<f64> {
    let question = [
        control_frame("hello", json!({ "protocolVersion": { "major": 0, "minor": 14 } })),
        control_frame("subscribe", json!({ "isTTY": false, "extensions": ["rushd-rs.v1"] })),
        control_frame("getStatus", json!({ "watch": false })),
    ];
    let question = question.concat();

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
