//! How fast the daemon answers while it is busy.

use std::thread;
use std::time::Duration;

use crate::options::{LARGE_SIZE, Options, TARGET_SIZE};
use crate::report::Bound::AtMost;
use crate::report::Report;
use crate::timing::{Samples, silent, time, time_success};
use crate::workload::Workload;

/// Between two questions, so that asking does not take a core from the build.
const PAUSE: Duration = Duration::from_millis(5);

pub fn run(options: &Options, report: &mut Report) {
    println!("\n== daemon status");
    let mut judge = |title: String, values, limit, at_stated_size| {
        let samples = Samples::new(values);
        let p99 = samples.percentile(99);
        println!("\n{title}\n  {samples}  p99 {p99:.2} ms");
        report.target(&format!("{title}: p99 in ms"), Some(p99), AtMost(limit), at_stated_size);
    };

    let size = options.main_size();
    let workload = built(size);
    let values = (0..3).flat_map(|_| latencies_during(&workload, "rebuild", size)).collect();
    judge(format!("Status during a full build of {size} projects"), values, 5.0, size == TARGET_SIZE);

    let largest = *options.sizes.iter().max().unwrap();
    let workload = if largest == size { workload } else { built(largest) };
    let cold_load = |_| {
        time_success(&mut silent(workload.workspace.client("daemon stop")));
        latencies_during(&workload, "build", 0)
    };
    let values = (0..5).flat_map(cold_load).collect();
    judge(format!("Status during a cold load of {largest} projects"), values, 100.0, largest == LARGE_SIZE);
}

fn built(size: usize) -> Workload {
    let workload = Workload::new(size, |builder| builder);
    time_success(&mut silent(workload.workspace.client("build")));
    workload
}

fn latencies_during(workload: &Workload, command: &str, script_count: usize) -> Vec<f64> {
    let (written, latencies) = workload.outputs_written_by(|| {
        let mut build = silent(workload.workspace.client(command)).spawn().unwrap();
        let mut question = silent(workload.workspace.client("daemon status --json"));
        let mut latencies = Vec::new();
        while build.try_wait().unwrap().is_none() {
            let (milliseconds, status) = time(&mut question);
            // It fails until the daemon listens.
            assert!(status.success() || latencies.is_empty(), "the daemon stopped answering");
            latencies.extend(status.success().then_some(milliseconds));
            thread::sleep(PAUSE);
        }
        assert!(build.wait().unwrap().success());
        latencies
    });
    assert_eq!(written.len(), script_count);
    latencies
}
