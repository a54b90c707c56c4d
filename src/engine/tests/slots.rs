//! Tests which operation gets the next slot.

use crate::engine::sim::scenario::workspace;

/// The requests arrive together, at a daemon with three slots.
#[track_caller]
fn check(projects: &str, weights: &[(&str, u32)], requests: &[&str], starts: &str) {
    let mut sim = workspace(3, projects);
    for &(name, weight) in weights {
        sim.operation(name).weight = weight;
    }
    for line in requests {
        sim.request(line);
    }
    sim.finish();
    assert_eq!(sim.starts(), starts);
}

#[test]
fn the_daemons_limit_and_a_requests_own_both_hold() {
    check("a, b, c, d", &[], &["build"], "a@0 b@0 c@0 d@10");
    check(
        "a, b, c, d",
        &[],
        &["build --to=a,b --parallelism=1", "build --to=c,d"],
        "a@0 c@0 d@0 b@10",
    );
}

#[test]
fn a_build_that_asks_for_more_slots_adds_them_for_as_long_as_it_lasts() {
    check("a, b, c, d, e", &[], &["build --parallelism=4"], "a@0 b@0 c@0 d@0 e@10");
    check(
        "a, b, u=20, v=20, w=20, x=20, y=20, z=20",
        &[],
        &["build --to=a,b --parallelism=4", "build --to=u,v,w", "build --to=x,y,z"],
        "a@0 u@0 x@0 b@0 v@10 y@10 w@20 z@30",
    );
}

#[test]
fn clients_take_turns() {
    let projects = "a, b, c, d, w, x, y, z";
    check(
        projects,
        &[],
        &["build --to=a,b,c,d", "build --to=w,x,y,z"],
        "a@0 w@0 b@0 x@10 c@10 y@10 d@20 z@20",
    );
}

#[test]
fn a_heavy_operation_oversubscribes_only_if_allowed() {
    check("a, b, c", &[("b", 3)], &["build"], "a@0 b@0 c@10");
    check("a, b, c", &[("b", 3)], &["build +no-oversubscription"], "a@0 b@10 c@20");
}

#[test]
fn a_weight_above_the_limit_runs_alone() {
    check("a, b", &[("a", 100)], &["build +no-oversubscription"], "a@0 b@10");
}

#[test]
fn a_late_arrival_gets_the_next_free_slot() {
    let mut sim = workspace(2, "a, b=20, c, d, small");
    sim.request("build --to=a,b,c,d");
    sim.advance(5);
    let small = sim.request("build --to=small");
    sim.advance(1);
    assert_eq!(sim.engine.stalled().collect::<Vec<_>>(), [small]);
    sim.finish();
    assert_eq!(sim.starts(), "a@0 b@0 small@10 c@20 d@20");
}

#[test]
fn the_longest_remaining_path_goes_first_by_count_and_then_by_recorded_durations() {
    let mut sim = workspace(1, "slow=50, lib, app: lib");
    sim.run("build");
    assert_eq!(sim.starts(), "lib@0 slow@10 app@60");
    sim.restart();
    sim.run("rebuild");
    assert_eq!(sim.starts(), "slow@0 lib@50 app@60");
}

#[test]
fn a_slot_stays_empty_for_the_critical_path_while_files_are_checked() {
    let mut sim = workspace(2, "lib=100, app=300: lib, top: app, a=200, b=200");
    sim.file_check_ms = 1;
    sim.run("build");
    assert_eq!(sim.starts(), "lib@1 a@1 app@103 b@201 top@405");
    sim.run("rebuild");
    assert_eq!(sim.starts(), "lib@0 a@0 app@101 b@200 top@402");
}

#[test]
fn a_paused_run_lends_its_slot_and_gets_the_next_free_one() {
    let mut sim = workspace(1, "a, b, c, app: a");
    sim.pauses_ms.insert(sim.index("a"), 5);
    sim.run("build");
    assert_eq!(sim.starts(), "b@0 a@10 c@20 app@30");
}

#[test]
fn a_run_that_is_stopped_while_it_wants_a_slot_gets_none() {
    let mut sim = workspace(1, "a, b");
    sim.pauses_ms.insert(sim.index("a"), 5);
    let first = sim.request("build --to=a");
    let second = sim.request("build --to=b");
    sim.advance(9);
    sim.cancel(first);
    sim.finish();
    assert_eq!(sim.starts(), "b@0");
    assert_eq!([sim.results(first), sim.results(second)], ["a:Aborted", "b:Success"]);
}
