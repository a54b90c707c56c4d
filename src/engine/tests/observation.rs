//! Tests what observations add to Rush's rule and take from it, above all where builds overlap.

use crate::engine::sim::disk::{OTHER_BODY, OTHER_README};
use crate::engine::sim::scenario::{EDITED, workspace};
use crate::engine::sim::simulator::Simulator;
use crate::engine::*;

const BUILD: &str = "build +observe";
const ONLY_LIB_RAN: &str = "lib:Success mid:Skipped app:Skipped";

/// `lib` reads the shared file, and the others read only interfaces.
fn chain() -> Simulator {
    let mut sim = workspace(4, "lib, mid: lib, app: mid");
    sim.operation("lib").reads_shared_file = true;
    sim.operation("mid").reads_interfaces = true;
    sim.operation("app").reads_interfaces = true;
    sim
}

#[track_caller]
fn check(sim: &mut Simulator, line: &str, results: &str) -> RequestId {
    let request = sim.run(line);
    assert_eq!(sim.results(request), results);
    request
}

#[test]
fn unaffected_consumers_get_their_skip_files_and_cache_entries() {
    let mut sim = chain();
    sim.run(BUILD);
    sim.save("mid", OTHER_README);
    check(&mut sim, BUILD, "lib:Skipped mid:Skipped app:Skipped");
    let output = sim.disk.files[sim.index("mid")].output.clone().unwrap();
    sim.run_native_rush("build");
    let after = sim.disk.files[sim.index("mid")].output.as_ref().unwrap();
    assert!(std::rc::Rc::ptr_eq(&output, after), "native Rush has run it again");

    let mut sim = chain();
    sim.run("build +observe +cache");
    sim.save("lib", OTHER_BODY);
    check(&mut sim, "build +observe +cache", ONLY_LIB_RAN);
    assert_eq!(sim.cached(), "lib lib mid mid app app");
}

#[test]
fn merged_builds_both_leave_the_consumers_alone() {
    let mut sim = chain();
    sim.run(BUILD);
    sim.save("lib", OTHER_BODY);
    let first = sim.request(BUILD);
    sim.advance(5);
    check(&mut sim, BUILD, ONLY_LIB_RAN);
    assert_eq!(sim.results(first), ONLY_LIB_RAN);
}

#[test]
fn a_build_does_not_look_again_for_a_change_that_another_has_queued() {
    let mut sim = workspace(1, "first, second");
    sim.run(BUILD);
    sim.save("first", EDITED);
    sim.save("second", EDITED);
    let earlier = sim.request(BUILD);
    sim.advance(5);
    check(&mut sim, BUILD, "first:Success second:Success");
    assert_eq!(sim.results(earlier), "first:Success second:Success");
    assert_eq!(sim.count("ProveUnaffected"), 2);
}

#[test]
fn an_opaque_run_is_repeated_and_one_with_unknown_writes_repeats_its_consumers() {
    for (coverage, results) in [
        (Some(Coverage::AllWrites), "lib:Success mid:Success app:Skipped"),
        (Some(Coverage::Incomplete), "lib:Success mid:Success app:Success"),
        (None, "lib:Success mid:Success app:Success"),
    ] {
        let mut sim = chain();
        sim.operation("mid").coverage = coverage;
        sim.run(BUILD);
        sim.save("lib", OTHER_BODY);
        check(&mut sim, BUILD, results);
    }
}

#[test]
fn a_dry_run_tells_what_will_run_from_what_may() {
    let mut sim = chain();
    sim.run(BUILD);
    sim.save("lib", EDITED);
    let request = sim.run("build +observe --dry-run");
    let reasons: Vec<_> = sim.client(request).predicted.values().copied().collect();
    let after = |step| DirtyReason::MayBeAffected(Some(step));
    assert_eq!(reasons[..2], [DirtyReason::Inputs, after(0)]);
}

#[test]
fn a_watch_runs_the_readers_of_an_edited_shared_file() {
    let mut sim = chain();
    let watch = sim.run("build +observe --watch");
    sim.edit_shared_file(EDITED);
    sim.finish();
    assert_eq!(sim.results(watch), ONLY_LIB_RAN);
    assert_eq!(sim.reason(watch, "lib"), DirtyReason::Observation);
}

#[test]
fn a_build_does_not_take_the_result_of_a_run_that_read_an_older_shared_file() {
    // While the script runs, and while its result is checked.
    for delay_ms in [10, 17] {
        let mut sim = chain();
        sim.file_check_ms = 5;
        sim.request("build +observe --only=lib");
        sim.advance(delay_ms);
        sim.edit_shared_file(EDITED);
        let second = check(&mut sim, "build +observe --only=lib", "lib:Success");
        assert_eq!(sim.reason(second, "lib"), DirtyReason::Observation);
    }
}

#[test]
fn a_changed_dependency_output_counts_although_another_build_is_replacing_it() {
    let mut sim = workspace(4, "lib, app: lib");
    sim.operation("lib").reads_shared_file = true;
    // The second build then starts it with no check.
    sim.operation("lib").coverage = Some(Coverage::AllWrites);
    sim.run("build +observe +cache");
    sim.file_check_ms = 5;
    sim.edit_shared_file(EDITED);
    let first = sim.request("build +observe +cache");
    sim.advance(21);
    assert_eq!(sim.results(first), "lib:Success");

    sim.save("lib", EDITED);
    check(&mut sim, "build +observe +cache --only=lib", "lib:Success");
    assert_eq!(sim.results(first), "lib:Success app:Success");
}

#[test]
fn a_consumer_does_not_run_for_outputs_that_another_build_is_writing_again() {
    let mut sim = chain();
    sim.operation("lib").is_cacheable = false;
    sim.run("build +observe +cache");
    sim.file_check_ms = 5;
    let first = sim.request("build +observe +cache");
    sim.advance(16);
    assert_eq!(sim.results(first), "lib:Success");

    check(&mut sim, "build +observe +cache --only=lib", "lib:Success");
    assert_eq!(sim.results(first), ONLY_LIB_RAN);
}
