//! Tests early failure, and the work that continues after it.

use crate::engine::sim::STOP_DELAY_MS;
use crate::engine::sim::disk::BROKEN;
use crate::engine::sim::scenario::{FIXED, workspace};
use crate::engine::sim::simulator::{SimLockHolder, Simulator};
use crate::engine::*;

/// `bad` fails at 10 ms, which blocks the only target while `slow` runs and `next` waits for it.
fn failing(slot_count: u32, line: &str) -> (Simulator, RequestId) {
    let mut sim = workspace(slot_count, "bad, slow=100, next: slow, app: bad next");
    sim.save("bad", BROKEN);
    let request = sim.request(line);
    sim.advance(20);
    (sim, request)
}

#[test]
fn the_client_leaves_when_failure_is_certain_and_the_work_drains_under_the_lease() {
    let (mut sim, request) = failing(4, "build --fail-early");
    assert_eq!(sim.answered_at(request), 10);
    assert_eq!(sim.lock, Some(SimLockHolder::Daemon));
    assert_eq!(
        sim.engine.running().collect::<Vec<_>>(),
        [OperationKey(sim.index("slow"))]
    );
    assert_eq!(Vec::from_iter(sim.engine.queued()), [OperationKey(sim.index("next"))]);
    sim.finish();
    assert_eq!(sim.states(), "Executing@0 Draining@10 Cleanup@110 Idle@110");
    let later = sim.run("build --to=next");
    assert_eq!(sim.results(later), "slow:Skipped next:Skipped");
}

#[test]
fn the_client_stays_unless_it_asks_to_leave() {
    let (mut sim, request) = failing(4, "build");
    sim.finish();
    assert_eq!(sim.answered_at(request), 110);
    assert_eq!(sim.states(), "Executing@0 Cleanup@110 Idle@110");
}

#[test]
fn the_client_stays_while_a_target_is_not_final() {
    let mut sim = workspace(4, "bad, target=50, slow=100, app: bad slow");
    sim.save("bad", BROKEN);
    let request = sim.run("build --fail-early");
    assert_eq!(sim.answered_at(request), 50);
}

#[test]
fn a_retry_rebuilds_the_mended_project_at_once_and_joins_the_continuing_work() {
    let (mut sim, _) = failing(4, "build --fail-early");
    sim.save("bad", FIXED);
    let retry = sim.request("build");
    sim.finish();
    assert_eq!(sim.starts(), "slow@0 bad@0 bad@20 next@100 app@110");
    assert_eq!(sim.results(retry), "bad:Success slow:Success next:Success app:Success");
    assert_eq!(
        sim.states(),
        "Executing@0 Draining@10 Executing@20 Cleanup@120 Idle@120"
    );
}

#[test]
fn a_failure_that_ended_before_the_request_runs_again_with_no_edit() {
    let (mut sim, _) = failing(4, "build --fail-early");
    let retry = sim.request("build --to=bad");
    sim.finish();
    assert_eq!(sim.results(retry), "bad:Failure");
    assert_eq!(sim.answered_at(retry), 30);
    assert_eq!(
        sim.states(),
        "Executing@0 Draining@10 Executing@20 Draining@30 Cleanup@110 Idle@110"
    );
}

#[test]
fn a_waiting_client_goes_before_continuing_work() {
    let mut sim = workspace(1, "bad, a, b, app: bad a b, x, y");
    sim.save("bad", BROKEN);
    sim.request("build --to=app --fail-early");
    sim.advance(15);
    sim.request("build --to=x,y");
    sim.finish();
    assert_eq!(sim.starts(), "bad@0 a@10 x@20 y@30 b@40");
}

#[test]
fn an_exclusive_request_waits_for_the_drain() {
    let (mut sim, _) = failing(4, "build --fail-early");
    let install = sim.request("install");
    sim.finish();
    assert_eq!(sim.answered_at(install), 120);
}

#[test]
fn cancelled_continuing_work_is_cleanup_until_its_child_is_dead() {
    let (mut sim, request) = failing(4, "build --fail-early");
    sim.cancel(request);
    sim.advance(STOP_DELAY_MS - 1);
    assert_eq!(sim.engine.running().count(), 0);
    assert_eq!(sim.engine.queued().len(), 0);
    assert_eq!(sim.lock, Some(SimLockHolder::Daemon));
    sim.finish();
    assert_eq!(
        sim.states(),
        format!("Executing@0 Draining@10 Cleanup@20 Idle@{}", 20 + STOP_DELAY_MS)
    );
}
