//! Tests that neither stopped clients nor huge damaged files make the daemon grow or stall.

use std::fs::{self, File};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::support::Workspace;
use crate::support::inspection::status_field;

/// Sparse, so it takes no room.
fn fill_with_zeros(workspace: &Workspace, path: &str) {
    File::create(workspace.path(path)).unwrap().set_len(2 << 30).unwrap();
}

fn spilled_bytes(daemon: Pid) -> u64 {
    let mut total = 0;
    for entry in fs::read_dir(format!("/proc/{daemon}/fd")).unwrap() {
        let path = entry.unwrap().path();
        if path
            .read_link()
            .is_ok_and(|file| file.to_string_lossy().contains("rushd-spill"))
        {
            total += path.metadata().map_or(0, |file| file.len());
        }
    }
    total
}

#[test]
fn nothing_is_kept_for_a_stopped_client_that_it_would_not_print() {
    let script = "gate flood; seq -f %0999.0f 4000; echo a warning >&2";
    let workspace = Workspace::builder("lib").scripts("build", script).create();
    let mut gate = workspace.gate("flood");
    let stopped = workspace.start("build");
    gate.wait_for_arrival();
    stopped.signal(Signal::SIGSTOP);
    gate.release();
    workspace.run("daemon wait-idle");

    assert_eq!(spilled_bytes(workspace.daemon_pid()), 0);
    stopped.signal(Signal::SIGCONT);
    stopped.finish().stderr_has("a warning");
}

#[test]
fn a_records_file_of_zeros_is_replaced() {
    let workspace = Workspace::new("lib");
    workspace.check_build(&["lib"]);
    for is_restarted in [false, true] {
        if is_restarted {
            workspace.run("daemon stop").success();
        }
        fill_with_zeros(&workspace, "common/temp/rushd/records");
        workspace.run("build").success();
        let size = workspace.path("common/temp/rushd/records").metadata().unwrap().len();
        assert!(size < 4096, "{size}");
    }
    workspace.run("daemon stop").success();
    workspace.take_ran();
    workspace.check_build(&[]);
}

#[test]
fn a_skip_file_of_zeros_is_not_read_into_memory() {
    let workspace = Workspace::new("lib");
    workspace.check_build(&["lib"]);
    let path = workspace.path("lib/.rush/temp/package-deps_build.json");
    File::create(path).unwrap().set_len(256 << 20).unwrap();
    workspace.check_build(&["lib"]);

    let peak = status_field(workspace.daemon_pid(), "VmHWM");
    let peak_kib: u64 = peak.split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak_kib < 128 << 10, "{peak}");
}
