//! Tests when builds share a run, when they keep out of each other's way, and what a cancel ends.

use crate::engine::sim::STOP_DELAY_MS;
use crate::engine::sim::disk::BROKEN;
use crate::engine::sim::scenario::{EDITED, workspace};

/// `second` arrives 5 ms after `first`.
#[track_caller]
fn check(projects: &str, first: &str, second: &str, starts: &str, second_results: &str) {
    let mut sim = workspace(4, projects);
    sim.request(first);
    sim.advance(5);
    let second = sim.request(second);
    sim.finish();
    assert_eq!(sim.starts(), starts);
    assert_eq!(sim.results(second), second_results);
}

#[test]
fn a_late_arrival_joins_running_and_queued_operations() {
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
fn a_run_is_not_joined_while_its_dependency_must_still_run() {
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
    let mut sim = workspace(4, "a");
    sim.request("build");
    sim.advance(5);
    sim.save("a", EDITED);
    let second = sim.request("build");
    sim.finish();
    assert_eq!(sim.starts(), "a@0 a@10");
    assert_eq!(sim.answered_at(second), 20);
}

#[test]
fn a_run_that_began_on_an_edit_is_not_joined_once_that_is_undone() {
    let mut sim = workspace(4, "lib, app: lib");
    sim.request("build");
    sim.advance(5);
    sim.save("app", EDITED);
    sim.advance(10);
    sim.save("app", 0);
    sim.request("build");
    sim.finish();
    assert_eq!(sim.starts(), "lib@0 app@10 app@20");
}

#[test]
fn a_long_build_makes_way_for_a_newer_run_of_a_dependency_and_shares_what_follows() {
    let mut sim = workspace(2, "lib, a=20: lib, b: lib, c: lib");
    sim.request("build --parallelism=1");
    sim.advance(15);
    sim.save("lib", EDITED);
    let second = sim.request("build --to=lib");
    sim.finish();
    assert_eq!(sim.starts(), "lib@0 a@10 lib@30 b@40 c@50");
    assert_eq!(sim.answered_at(second), 40);
}

#[test]
fn each_client_gets_the_result_of_its_own_subset_as_soon_as_that_ends() {
    let mut sim = workspace(4, "lib, good: lib, bad=30: lib, top: bad");
    sim.save("bad", BROKEN);
    let good = sim.request("build --to=good");
    let top = sim.request("build --to=top");
    sim.finish();
    assert_eq!(sim.results(good), "lib:Success good:Success");
    assert_eq!(sim.answered_at(good), 20);
    assert_eq!(sim.results(top), "lib:Success bad:Failure top:Blocked");
    assert_eq!(sim.answered_at(top), 40);
}

#[test]
fn shared_work_outlives_a_cancelled_client_and_the_rest_never_starts() {
    let mut sim = workspace(4, "lib, app: lib");
    let first = sim.request("build");
    let second = sim.request("build --to=lib");
    sim.advance(5);
    sim.cancel(first);
    sim.finish();
    assert_eq!(sim.results(first), "lib:Aborted app:Aborted");
    assert_eq!(sim.answered_at(first), 5);
    assert_eq!(sim.results(second), "lib:Success");
    assert_eq!(sim.starts(), "lib@0");
}

#[test]
fn the_last_client_to_cancel_stops_the_run_and_stays_until_it_is_dead() {
    let mut sim = workspace(4, "a");
    let first = sim.request("build");
    let second = sim.request("build");
    sim.advance(2);
    sim.cancel(first);
    sim.advance(2);
    assert_eq!(sim.count("StopRun {"), 0);
    sim.cancel(second);
    sim.advance(1);
    sim.cancel(second);
    sim.finish();
    assert_eq!(sim.count("StopRun {"), 2);
    assert_eq!(sim.count("KeepResult {"), 1);
    assert_eq!(sim.answered_at(first), 2);
    assert_eq!(sim.answered_at(second), 4 + STOP_DELAY_MS);
}

#[test]
fn the_build_after_a_cancel_keeps_finished_work_and_does_not_join_the_dying_run() {
    let mut sim = workspace(4, "lib, app: lib");
    let first = sim.request("build");
    sim.advance(12);
    sim.cancel(first);
    let second = sim.request("build");
    sim.finish();
    assert_eq!(sim.results(first), "lib:Success app:Aborted");
    assert_eq!(sim.results(second), "lib:Skipped app:Success");
    assert_eq!(sim.starts(), format!("lib@0 app@10 app@{}", 12 + STOP_DELAY_MS));
}

#[test]
fn a_cancel_does_not_leave_half_written_outputs_to_a_build_that_is_past_them() {
    let mut sim = workspace(4, "lib, slow=50, app: lib slow");
    let first = sim.request("build");
    sim.advance(15);
    sim.save("lib", EDITED);
    let second = sim.request("build --to=lib");
    sim.advance(5);
    sim.cancel(second);
    sim.finish();
    assert_eq!(sim.count("StopRun {"), 0);
    assert_eq!(sim.answered_at(second), 20);
    assert_eq!(sim.results(first), "lib:Success slow:Success app:Success");
}

#[test]
fn a_build_does_not_go_on_from_outputs_that_a_newer_run_has_ruined() {
    let mut sim = workspace(4, "lib, slow=50, app: lib slow");
    let first = sim.request("build");
    sim.advance(15);
    sim.save("lib", BROKEN);
    sim.request("build --to=lib");
    sim.finish();
    assert_eq!(sim.results(first), "lib:Success slow:Success app:Blocked");
}
