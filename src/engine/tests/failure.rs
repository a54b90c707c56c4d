//! Early failure, and the work that continues after it.

use super::daemon::{DYING_MS, Daemon, Holder};
use super::disk::BROKEN;
use super::scenario::{MENDED, workspace};
use crate::engine::*;

/// `bad` fails at 10 ms, which settles the only target while `slow` runs and `next` waits for it.
fn failing(slot_count: u32, line: &str) -> (Daemon, RequestId) {
    let mut daemon = workspace(slot_count, "bad, slow=100, next: slow, app: bad next");
    daemon.save("bad", BROKEN);
    let request = daemon.ask(line);
    daemon.advance(20);
    (daemon, request)
}

#[test]
fn the_client_leaves_when_failure_is_settled_and_the_work_drains_under_the_lease() {
    let (mut daemon, request) = failing(4, "build --fail-early");
    assert_eq!((daemon.answered_at(request), daemon.lock), (10, Some(Holder::Daemon)));
    assert_eq!(
        daemon.engine.running().collect::<Vec<_>>(),
        [OperationKey(daemon.index("slow"))]
    );
    assert_eq!(
        Vec::from_iter(daemon.engine.queued()),
        [OperationKey(daemon.index("next"))]
    );
    daemon.finish();
    assert_eq!(daemon.states(), "Executing@0 Draining@10 Cleanup@110 Idle@110");
    let later = daemon.run("build --to=next");
    assert_eq!(daemon.results(later), "slow:Skipped next:Skipped");
}

#[test]
fn the_client_stays_unless_it_asks_to_leave() {
    let (mut daemon, request) = failing(4, "build");
    daemon.finish();
    assert_eq!(
        (daemon.answered_at(request), daemon.states().as_str()),
        (110, "Executing@0 Cleanup@110 Idle@110")
    );
}

#[test]
fn the_client_stays_while_a_target_is_not_final() {
    let mut daemon = workspace(4, "bad, target=50, slow=100, app: bad slow");
    daemon.save("bad", BROKEN);
    let request = daemon.run("build --fail-early");
    assert_eq!(daemon.answered_at(request), 50);
}

#[test]
fn a_retry_rebuilds_the_mended_project_at_once_and_joins_the_continuing_work() {
    let (mut daemon, _) = failing(4, "build --fail-early");
    daemon.save("bad", MENDED);
    let retry = daemon.ask("build");
    daemon.finish();
    assert_eq!(daemon.starts(), "slow@0 bad@0 bad@20 next@100 app@110");
    assert_eq!(
        daemon.results(retry),
        "bad:Success slow:Success next:Success app:Success"
    );
    assert_eq!(
        daemon.states(),
        "Executing@0 Draining@10 Executing@20 Cleanup@120 Idle@120"
    );
}

#[test]
fn a_failure_that_ended_before_the_request_runs_again_with_no_edit() {
    let (mut daemon, _) = failing(4, "build --fail-early");
    let retry = daemon.ask("build --to=bad");
    daemon.finish();
    assert_eq!(
        (daemon.results(retry).as_str(), daemon.answered_at(retry)),
        ("bad:Failure", 30)
    );
    assert_eq!(
        daemon.states(),
        "Executing@0 Draining@10 Executing@20 Draining@30 Cleanup@110 Idle@110"
    );
}

#[test]
fn a_waiting_client_goes_before_continuing_work() {
    let mut daemon = workspace(1, "bad, a, b, app: bad a b, x, y");
    daemon.save("bad", BROKEN);
    daemon.ask("build --to=app --fail-early");
    daemon.advance(15);
    daemon.ask("build --to=x,y");
    daemon.finish();
    assert_eq!(daemon.starts(), "bad@0 a@10 x@20 y@30 b@40");
}

#[test]
fn an_exclusive_request_waits_for_the_drain() {
    let (mut daemon, _) = failing(4, "build --fail-early");
    let install = daemon.ask("install");
    daemon.finish();
    assert_eq!(daemon.answered_at(install), 120);
}

#[test]
fn cancelled_continuing_work_is_cleanup_until_its_child_is_dead() {
    let (mut daemon, request) = failing(4, "build --fail-early");
    daemon.cancel(request);
    daemon.advance(DYING_MS - 1);
    assert_eq!((daemon.engine.running().count(), daemon.engine.queued().len()), (0, 0));
    assert_eq!(daemon.lock, Some(Holder::Daemon));
    daemon.finish();
    assert_eq!(
        daemon.states(),
        format!("Executing@0 Draining@10 Cleanup@20 Idle@{}", 20 + DYING_MS)
    );
}
