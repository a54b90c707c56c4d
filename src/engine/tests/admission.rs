//! Who gets the workspace when, the lease, and the workspace's state.

use super::daemon::Holder;
use super::scenario::workspace;
use crate::engine::*;

#[test]
fn requests_of_one_turn_are_one_batch_under_one_lease() {
    let mut daemon = workspace(4, "lib, app: lib, tool: lib");
    daemon.ask("build --to=app");
    daemon.ask("build --to=tool");
    daemon.finish();
    assert_eq!(daemon.starts(), "lib@0 tool@10 app@10");
    assert_eq!((daemon.count("Admit"), daemon.count("TakeLease")), (1, 1));
}

#[test]
fn an_exclusive_request_waits_for_the_batch_and_holds_back_later_builds() {
    let mut daemon = workspace(4, "a, b, c");
    daemon.ask("build --to=a");
    daemon.advance(1);
    let queue = ["rebuild --to=b", "rebuild --to=a", "build --to=c"].map(|line| daemon.ask(line));
    daemon.advance(1);
    assert_eq!(daemon.engine.waiting().collect::<Vec<_>>(), queue);
    daemon.finish();
    assert_eq!(daemon.starts(), "a@0 b@10 a@20 c@30");
}

#[test]
fn a_native_command_waits_for_the_drain_and_gets_the_workspace_without_the_lease() {
    let mut daemon = workspace(4, "a, b");
    daemon.ask("build --to=a");
    let install = daemon.ask("install");
    daemon.ask("build --to=b");
    daemon.advance(15);
    assert_eq!(
        (daemon.engine.admitted(), daemon.lock),
        (&[install][..], Some(Holder::NativeRush))
    );
    daemon.finish();
    assert_eq!(daemon.starts(), "a@0 b@20");
}

#[test]
fn patience_runs_out_on_time_and_only_for_those_who_must_wait() {
    let mut daemon = workspace(4, "a=100");
    let lines = [
        "rebuild --no-wait",
        "build --no-wait",
        "build --wait-timeout=30",
        "build --wait-timeout=101",
        "build",
    ];
    let requests = lines.map(|line| daemon.ask(line));
    daemon.finish();
    let late = |at_ms| Some((RejectReason::TimedOut, at_ms));
    assert_eq!(
        requests.map(|request| daemon.refusal(request)),
        [None, late(0), late(30), None, None]
    );
}

#[test]
fn no_wait_joins_a_running_build() {
    let mut daemon = workspace(4, "a");
    daemon.ask("build");
    daemon.advance(5);
    let second = daemon.ask("build --no-wait");
    daemon.finish();
    assert_eq!(daemon.results(second), "a:Success");
}

#[test]
fn builds_go_ahead_when_the_exclusive_request_before_them_leaves() {
    let mut daemon = workspace(4, "a=100, b, c");
    daemon.ask("build --to=a");
    let [impatient, _, cancelled, _] =
        ["rebuild --wait-timeout=20", "build --to=b", "rebuild", "build --to=c"].map(|line| daemon.ask(line));
    daemon.advance(40);
    daemon.cancel(cancelled);
    daemon.finish();
    assert_eq!(daemon.starts(), "a@0 b@20 c@40");
    assert_eq!(daemon.refusal(impatient), Some((RejectReason::TimedOut, 20)));
    assert_eq!(daemon.refusal(cancelled), Some((RejectReason::Cancelled, 40)));
}

#[test]
fn a_foreign_lock_is_waited_for_without_polling() {
    let mut daemon = workspace(4, "a, b");
    daemon.start_native_rush(daemon.parse("build --to=a"), 50);
    let (impatient, patient) = (daemon.ask("build --no-wait"), daemon.ask("build"));
    daemon.finish();
    assert_eq!(daemon.refusal(impatient), Some((RejectReason::TimedOut, 0)));
    assert_eq!(daemon.results(patient), "a:Skipped b:Success");
    assert_eq!((daemon.starts().as_str(), daemon.count("TakeLease")), ("b@50", 2));
}

#[test]
fn a_native_command_waits_for_a_foreign_lock_too() {
    let mut daemon = workspace(4, "a");
    daemon.start_native_rush(daemon.parse("build"), 50);
    daemon.run("install");
    assert_eq!(
        (daemon.states().as_str(), daemon.count("TakeLease")),
        ("Executing@50 Idle@60", 0)
    );
}

#[test]
fn the_last_result_follows_cleanup_and_the_release() {
    let mut daemon = workspace(4, "a");
    daemon.run("build");
    assert_eq!(daemon.states(), "Executing@0 Cleanup@10 Idle@10");
    let position = |text| {
        daemon
            .trace
            .iter()
            .flatten()
            .position(|line| line.contains(text))
            .unwrap()
    };
    assert!(
        ["RunClosed", "BuildFinished", "Cleanup", "ReleaseLease", "Idle", "Reply"]
            .map(position)
            .is_sorted()
    );
}
