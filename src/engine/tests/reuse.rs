//! Tests what is up to date: records, skip files, the cache, and dry runs.

use crate::engine::sim::disk::{BROKEN, WARNING};
use crate::engine::sim::scenario::{EDITED, workspace};
use crate::engine::sim::simulator::Simulator;
use crate::engine::*;

const CHAIN: &str = "lib, mid: lib, app: mid";
const ALL_SKIPPED: &str = "lib:Skipped mid:Skipped app:Skipped";
const ALL_RAN: &str = "lib:Success mid:Success app:Success";
const CONSUMERS_RAN: &str = "lib:Skipped mid:Success app:Success";

fn after(line: &str) -> Simulator {
    let mut sim = workspace(4, CHAIN);
    sim.run(line);
    sim
}

#[track_caller]
fn check(sim: &mut Simulator, line: &str, results: &str) -> RequestId {
    let request = sim.run(line);
    assert_eq!(sim.results(request), results);
    request
}

#[test]
fn a_warm_build_with_nothing_to_do_does_not_look_at_the_disk() {
    for line in ["build", "build +cache"] {
        let mut sim = after(line);
        let disk_check_count = sim.count("CheckDisk {");
        check(&mut sim, line, ALL_SKIPPED);
        assert_eq!(sim.count("CheckDisk {"), disk_check_count);
        sim.restart();
        check(&mut sim, line, ALL_SKIPPED);
    }
}

#[test]
fn an_edit_runs_its_project_and_all_consumers_and_says_why() {
    let mut sim = after("build");
    sim.save("mid", EDITED);
    let request = check(&mut sim, "build", CONSUMERS_RAN);
    assert_eq!(
        ["mid", "app"].map(|name| sim.reason(request, name)),
        [DirtyReason::Inputs, DirtyReason::Dependency(Some(1))]
    );
    check(&mut sim, "rebuild", ALL_RAN);
}

#[test]
fn changes_pass_through_a_no_op() {
    let mut sim = workspace(4, CHAIN);
    sim.operation("mid").is_no_op = true;
    sim.run("build");
    sim.save("lib", EDITED);
    check(&mut sim, "build", "lib:Success mid:NoOp app:Success");
    sim.save("mid", EDITED);
    check(&mut sim, "build", "lib:Skipped mid:NoOp app:Success");
}

#[test]
fn consumers_that_only_left_out_run_in_the_next_build() {
    let mut sim = after("build");
    sim.save("lib", EDITED);
    check(&mut sim, "build --only=lib", "lib:Success");
    check(&mut sim, "build", CONSUMERS_RAN);
}

#[test]
fn only_removes_the_skip_file_of_a_changed_dependency() {
    let mut sim = after("build");
    sim.save("lib", EDITED);
    check(&mut sim, "build --only=app", "app:Skipped");
    assert_eq!(sim.disk.files[sim.index("lib")].skip_file, None);
    check(&mut sim, "build", ALL_RAN);
}

#[test]
fn changed_projects_only_waives_dependencies_for_that_request_alone() {
    let mut sim = after("build");
    sim.save("lib", EDITED);
    check(
        &mut sim,
        "build --changed-projects-only",
        "lib:Success mid:Skipped app:Skipped",
    );
    check(&mut sim, "build", CONSUMERS_RAN);
}

#[test]
fn nothing_is_recorded_of_a_run_whose_inputs_changed_under_it() {
    let mut sim = workspace(4, CHAIN);
    sim.request("build +cache");
    sim.advance(15);
    sim.save("mid", EDITED);
    sim.finish();
    assert_eq!(sim.cached(), "lib");
    sim.save("mid", 0);
    check(&mut sim, "build +cache", CONSUMERS_RAN);
}

#[test]
fn nothing_is_recorded_of_a_run_under_which_a_plan_saw_an_edit_that_was_then_undone() {
    let mut sim = workspace(4, "a");
    sim.request("build +cache");
    sim.advance(2);
    sim.save("a", EDITED);
    sim.request("build --dry-run +cache");
    sim.advance(2);
    sim.save("a", 0);
    sim.finish();
    assert_eq!(sim.cached(), "");
}

#[test]
fn nothing_is_recorded_of_a_run_on_outputs_that_another_build_has_replaced() {
    let mut sim = workspace(4, "lib, slow=50, app: lib slow");
    sim.request("build +cache");
    sim.advance(15);
    sim.save("lib", EDITED);
    sim.request("build --to=lib +cache");
    sim.advance(15);
    sim.save("lib", 0);
    sim.finish();
    assert_eq!(sim.cached(), "lib lib slow");
}

#[test]
fn a_failure_is_not_forgotten_when_the_inputs_return_to_a_good_state() {
    let mut sim = after("build");
    sim.save("app", BROKEN);
    sim.run("build");
    sim.save("app", 0);
    let request = check(&mut sim, "build", "lib:Skipped mid:Skipped app:Success");
    assert_eq!(sim.reason(request, "app"), DirtyReason::Record(RecordState::Unfinished));
}

#[test]
fn an_operation_that_warned_runs_again() {
    let mut sim = workspace(4, CHAIN);
    sim.save("mid", WARNING);
    sim.run("build");
    let request = check(&mut sim, "build", "lib:Skipped mid:SuccessWithWarnings app:Success");
    assert_eq!(sim.reason(request, "mid"), DirtyReason::Record(RecordState::Warned));
}

#[test]
fn damaged_outputs_are_made_again_or_restored() {
    for (line, results) in [
        ("build", CONSUMERS_RAN),
        ("build +cache", "lib:Skipped mid:FromCache app:Skipped"),
    ] {
        let mut sim = after(line);
        sim.damage(sim.index("mid"));
        let request = check(&mut sim, line, results);
        assert_eq!(
            sim.reason(request, "mid"),
            DirtyReason::Record(RecordState::OutputsDamaged)
        );
    }
}

#[test]
fn skip_files_are_adopted_unless_older_than_a_dependency() {
    let mut sim = workspace(4, CHAIN);
    sim.run_native_rush("build");
    check(&mut sim, "build", ALL_SKIPPED);
    sim.save("lib", EDITED);
    sim.run_native_rush("build --only=lib");
    sim.run_native_rush("build");
    check(&mut sim, "build", CONSUMERS_RAN);
}

#[test]
fn a_skip_file_that_we_wrote_or_adopted_is_no_newer_for_being_touched() {
    for is_native in [false, true] {
        let mut sim = workspace(4, CHAIN);
        if is_native {
            sim.run_native_rush("build");
        }
        sim.run("build");
        sim.disk.touch_skip_file(sim.index("lib"));
        sim.restart();
        check(&mut sim, "build", ALL_SKIPPED);

        sim.save("lib", EDITED);
        sim.run("build --only=lib");
        sim.disk.touch_skip_file(sim.index("mid"));
        sim.restart();
        check(&mut sim, "build", CONSUMERS_RAN);
    }
}

#[test]
fn lost_records_cost_nothing_with_skip_files_and_a_restore_with_the_cache() {
    for (line, results) in [
        ("build", ALL_SKIPPED),
        ("build +cache", "lib:FromCache mid:FromCache app:FromCache"),
    ] {
        let mut sim = after(line);
        for files in &mut sim.disk.files {
            files.record = None;
        }
        sim.restart();
        check(&mut sim, line, results);
    }
}

#[test]
fn an_undone_edit_is_restored_and_a_rebuild_never_is() {
    let mut sim = after("build +cache");
    sim.save("mid", EDITED);
    check(&mut sim, "build +cache", CONSUMERS_RAN);
    sim.save("mid", 0);
    check(&mut sim, "build +cache", "lib:Skipped mid:FromCache app:FromCache");
    check(&mut sim, "rebuild +cache", ALL_RAN);
}

#[test]
fn a_result_on_outdated_dependencies_stays_out_of_the_cache() {
    let mut sim = after("build +cache");
    sim.save("lib", EDITED);
    check(&mut sim, "build --only=app +cache", "app:Success");
    assert_eq!(sim.cached(), "lib mid app");
    check(&mut sim, "build +cache", ALL_RAN);
}

#[test]
fn a_result_that_could_not_be_stored_is_stored_once_by_a_build_that_may_write() {
    let mut sim = after("build +cache +read-only");
    for line in [
        "build +cache +read-only",
        "build +cache --dry-run",
        "build +cache --only=app",
    ] {
        sim.run(line);
        assert_eq!(sim.cached(), "", "{line}");
    }
    sim.restart();
    for _ in 0..2 {
        check(&mut sim, "build +cache", ALL_SKIPPED);
        assert_eq!(sim.cached(), "lib mid app");
        assert_eq!(sim.count("SaveEntry {"), 3);
    }
}

#[test]
fn an_old_plan_does_not_restore_over_the_result_of_a_newer_one() {
    let mut sim = workspace(4, "slow=50, app");
    sim.run("build +cache");
    sim.save("app", EDITED);
    sim.run("build +cache");
    sim.save("app", 0);
    sim.save("slow", EDITED);
    sim.request("build +cache --parallelism=1");
    sim.advance(5);
    sim.save("app", EDITED);
    sim.run("build --to=app +cache");
    let app = sim.index("app");
    assert_eq!(
        sim.disk.files[app].output,
        Some(sim.disk.clean_build(app, &sim.disk.sources, 0))
    );
}

#[test]
fn a_dry_run_predicts_the_build_and_changes_nothing() {
    let mut sim = after("build");
    sim.save("mid", EDITED);
    let request = sim.run("build --dry-run");
    let predicted = [
        (sim.index("mid"), DirtyReason::Inputs),
        (sim.index("app"), DirtyReason::Dependency(Some(1))),
    ];
    assert_eq!(sim.client(request).predicted, predicted.into());
    sim.run("build --only=app --dry-run");
    sim.save("mid", 0);
    check(&mut sim, "build", ALL_SKIPPED);
}
