//! Tests admission, the lease and the workspace's state.

use crate::engine::sim::scenario::workspace;
use crate::engine::sim::simulator::SimLockHolder;
use crate::engine::*;

#[test]
fn requests_of_one_turn_are_one_batch_under_one_lease() {
    let mut sim = workspace(4, "lib, app: lib, tool: lib");
    sim.request("build --to=app");
    sim.request("build --to=tool");
    sim.finish();
    assert_eq!(sim.starts(), "lib@0 tool@10 app@10");
    assert_eq!(sim.count("Admit"), 1);
    assert_eq!(sim.count("TakeLease"), 1);
}

#[test]
fn an_exclusive_request_waits_for_the_batch_and_holds_back_later_builds() {
    let mut sim = workspace(4, "a, b, c");
    sim.request("build --to=a");
    sim.advance(1);
    let queue = ["rebuild --to=b", "rebuild --to=a", "build --to=c"].map(|line| sim.request(line));
    sim.advance(1);
    assert_eq!(sim.engine.waiting().collect::<Vec<_>>(), queue);
    sim.finish();
    assert_eq!(sim.starts(), "a@0 b@10 a@20 c@30");
}

#[test]
fn a_native_command_waits_for_the_drain_and_gets_the_workspace_without_the_lease() {
    let mut sim = workspace(4, "a, b");
    sim.request("build --to=a");
    let install = sim.request("install");
    sim.request("build --to=b");
    sim.advance(15);
    assert_eq!(sim.engine.admitted(), [install]);
    assert_eq!(sim.lock, Some(SimLockHolder::NativeRush));
    sim.finish();
    assert_eq!(sim.starts(), "a@0 b@20");
}

#[test]
fn a_wait_timeout_ends_on_time_and_only_for_those_who_must_wait() {
    let mut sim = workspace(4, "a=100");
    let lines = [
        "rebuild --no-wait",
        "build --no-wait",
        "build --wait-timeout=30",
        "build --wait-timeout=101",
        "build",
    ];
    let requests = lines.map(|line| sim.request(line));
    sim.finish();
    let late = |at_ms| Some((DropReason::TimedOut, at_ms));
    assert_eq!(
        requests.map(|request| sim.rejection(request)),
        [None, late(0), late(30), None, None]
    );
}

#[test]
fn no_wait_joins_a_running_build() {
    let mut sim = workspace(4, "a");
    sim.request("build");
    sim.advance(5);
    let second = sim.request("build --no-wait");
    sim.finish();
    assert_eq!(sim.results(second), "a:Success");
}

#[test]
fn builds_go_ahead_when_the_exclusive_request_before_them_leaves() {
    let mut sim = workspace(4, "a=100, b, c");
    sim.request("build --to=a");
    let impatient = sim.request("rebuild --wait-timeout=20");
    sim.request("build --to=b");
    let cancelled = sim.request("rebuild");
    sim.request("build --to=c");
    sim.advance(40);
    sim.cancel(cancelled);
    sim.finish();
    assert_eq!(sim.starts(), "a@0 b@20 c@40");
    assert_eq!(sim.rejection(impatient), Some((DropReason::TimedOut, 20)));
    assert_eq!(sim.rejection(cancelled), Some((DropReason::Cancelled, 40)));
}

#[test]
fn a_foreign_lock_is_waited_for_without_polling() {
    let mut sim = workspace(4, "a, b");
    sim.start_native_rush(sim.parse("build --to=a"), 50);
    let impatient = sim.request("build --no-wait");
    let patient = sim.request("build");
    sim.finish();
    assert_eq!(sim.rejection(impatient), Some((DropReason::TimedOut, 0)));
    assert_eq!(sim.results(patient), "a:Skipped b:Success");
    assert_eq!(sim.starts(), "b@50");
    assert_eq!(sim.count("TakeLease"), 2);
}

#[test]
fn a_native_command_waits_for_a_foreign_lock_too() {
    let mut sim = workspace(4, "a");
    sim.start_native_rush(sim.parse("build"), 50);
    sim.run("install");
    assert_eq!(sim.states(), "Executing@50 Idle@60");
    assert_eq!(sim.count("TakeLease"), 0);
}

#[test]
fn the_last_result_follows_cleanup_and_the_release() {
    let mut sim = workspace(4, "a");
    sim.run("build");
    assert_eq!(sim.states(), "Executing@0 Cleanup@10 Idle@10");
    let position = |text| sim.trace.iter().flatten().position(|line| line.contains(text)).unwrap();
    let order = ["RunClosed", "BuildFinished", "Cleanup", "ReleaseLease", "Idle", "Reply"];
    assert!(order.map(position).is_sorted());
}
