//! When builds share a run, when they keep out of each other's way, and what a cancel ends.

use super::daemon::DYING_MS;
use super::disk::BROKEN;
use super::scenario::{EDITED, workspace};

/// `second` arrives 5 ms after `first`.
#[track_caller]
fn check(projects: &str, first: &str, second: &str, starts: &str, second_results: &str) {
    let mut daemon = workspace(4, projects);
    daemon.ask(first);
    daemon.advance(5);
    let second = daemon.ask(second);
    daemon.finish();
    assert_eq!(
        (daemon.starts().as_str(), daemon.results(second).as_str()),
        (starts, second_results)
    );
}

#[test]
fn a_late_arrival_adopts_running_and_queued_operations() {
    check(
        "lib, app: lib",
        "build",
        "build",
        "lib@0 app@10",
        "lib:Success app:Success",
    );
}

#[test]
fn commands_share_their_common_phases() {
    check(
        "lib",
        "build",
        "test",
        "lib@0 lib.test@10",
        "lib:Success lib.test:Success",
    );
}

#[test]
fn a_small_build_does_not_wait_for_an_unrelated_long_one() {
    check(
        "long=100, small",
        "build --to=long",
        "build --to=small",
        "long@0 small@5",
        "small:Success",
    );
}

#[test]
fn another_environment_waits_for_that_one_run_and_decides_afresh() {
    check(
        "a, b",
        "build --to=a",
        "build +other-environment",
        "a@0 b@5",
        "a:Skipped b:Success",
    );
}

#[test]
fn other_parameters_wait_until_the_older_build_has_used_its_outputs() {
    check(
        "lib, app: lib",
        "build",
        "build --production",
        "lib@0 app@10 lib@20 app@30",
        "lib:Success app:Success",
    );
}

#[test]
fn an_operation_never_runs_beside_its_consumer_or_dependency() {
    check(
        "lib, app: lib",
        "build --only=app",
        "build --to=lib",
        "app@0 lib@10",
        "lib:Success",
    );
    check(
        "lib, app: lib",
        "build --to=lib",
        "build --only=app",
        "lib@0 app@10",
        "app:Success",
    );
}

#[test]
fn unrelated_commands_take_turns_in_a_project() {
    check(
        "a, b",
        "build --to=a",
        "lint",
        "a@0 b.lint@5 a.lint@10",
        "a.lint:Success b.lint:Success",
    );
}

#[test]
fn a_run_is_not_adopted_while_its_dependency_must_still_run() {
    check(
        "lib, app: lib",
        "build --only=app",
        "build",
        "app@0 lib@10 app@20",
        "lib:Success app:Success",
    );
}

#[test]
fn a_request_after_an_edit_gets_a_run_after_the_edit() {
    let mut daemon = workspace(4, "a");
    daemon.ask("build");
    daemon.advance(5);
    daemon.save("a", EDITED);
    let second = daemon.ask("build");
    daemon.finish();
    assert_eq!((daemon.starts().as_str(), daemon.answered_at(second)), ("a@0 a@10", 20));
}

#[test]
fn a_run_that_began_on_an_edit_is_not_adopted_once_that_is_undone() {
    let mut daemon = workspace(4, "lib, app: lib");
    daemon.ask("build");
    daemon.advance(5);
    daemon.save("app", EDITED);
    daemon.advance(10);
    daemon.save("app", 0);
    daemon.ask("build");
    daemon.finish();
    assert_eq!(daemon.starts(), "lib@0 app@10 app@20");
}

#[test]
fn a_long_build_makes_way_for_a_newer_run_of_a_dependency_and_shares_what_follows() {
    let mut daemon = workspace(2, "lib, a=20: lib, b: lib, c: lib");
    daemon.ask("build --parallelism=1");
    daemon.advance(15);
    daemon.save("lib", EDITED);
    let second = daemon.ask("build --to=lib");
    daemon.finish();
    assert_eq!(
        (daemon.starts().as_str(), daemon.answered_at(second)),
        ("lib@0 a@10 lib@30 b@40 c@50", 40)
    );
}

#[test]
fn each_client_gets_the_result_of_its_own_subset_as_soon_as_that_ends() {
    let mut daemon = workspace(4, "lib, good: lib, bad=30: lib, top: bad");
    daemon.save("bad", BROKEN);
    let (good, top) = (daemon.ask("build --to=good"), daemon.ask("build --to=top"));
    daemon.finish();
    assert_eq!(
        (daemon.results(good).as_str(), daemon.answered_at(good)),
        ("lib:Success good:Success", 20)
    );
    assert_eq!(
        (daemon.results(top).as_str(), daemon.answered_at(top)),
        ("lib:Success bad:Failure top:Blocked", 40)
    );
}

#[test]
fn shared_work_outlives_a_cancelled_client_and_the_rest_never_starts() {
    let mut daemon = workspace(4, "lib, app: lib");
    let (first, second) = (daemon.ask("build"), daemon.ask("build --to=lib"));
    daemon.advance(5);
    daemon.cancel(first);
    daemon.finish();
    assert_eq!(
        (daemon.results(first).as_str(), daemon.answered_at(first)),
        ("lib:Aborted app:Aborted", 5)
    );
    assert_eq!(
        (daemon.results(second).as_str(), daemon.starts().as_str()),
        ("lib:Success", "lib@0")
    );
}

#[test]
fn the_last_client_to_cancel_stops_the_run_and_stays_until_it_is_dead() {
    let mut daemon = workspace(4, "a");
    let (first, second) = (daemon.ask("build"), daemon.ask("build"));
    daemon.advance(2);
    daemon.cancel(first);
    daemon.advance(2);
    assert_eq!(daemon.count("StopRun {"), 0);
    daemon.cancel(second);
    daemon.advance(1);
    daemon.cancel(second);
    daemon.finish();
    assert_eq!((daemon.count("StopRun {"), daemon.count("CloseRun {")), (2, 1));
    assert_eq!(
        (daemon.answered_at(first), daemon.answered_at(second)),
        (2, 4 + DYING_MS)
    );
}

#[test]
fn the_build_after_a_cancel_keeps_finished_work_and_does_not_adopt_the_dying_run() {
    let mut daemon = workspace(4, "lib, app: lib");
    let first = daemon.ask("build");
    daemon.advance(12);
    daemon.cancel(first);
    let second = daemon.ask("build");
    daemon.finish();
    assert_eq!(daemon.results(first), "lib:Success app:Aborted");
    assert_eq!(daemon.results(second), "lib:Skipped app:Success");
    assert_eq!(daemon.starts(), format!("lib@0 app@10 app@{}", 12 + DYING_MS));
}

#[test]
fn a_cancel_does_not_leave_half_written_outputs_to_a_build_that_is_past_them() {
    let mut daemon = workspace(4, "lib, slow=50, app: lib slow");
    let first = daemon.ask("build");
    daemon.advance(15);
    daemon.save("lib", EDITED);
    let second = daemon.ask("build --to=lib");
    daemon.advance(5);
    daemon.cancel(second);
    daemon.finish();
    assert_eq!((daemon.count("StopRun {"), daemon.answered_at(second)), (0, 20));
    assert_eq!(daemon.results(first), "lib:Success slow:Success app:Success");
}

#[test]
fn a_build_does_not_go_on_from_outputs_that_a_newer_run_has_ruined() {
    let mut daemon = workspace(4, "lib, slow=50, app: lib slow");
    let first = daemon.ask("build");
    daemon.advance(15);
    daemon.save("lib", BROKEN);
    daemon.ask("build --to=lib");
    daemon.finish();
    assert_eq!(daemon.results(first), "lib:Success slow:Success app:Blocked");
}
