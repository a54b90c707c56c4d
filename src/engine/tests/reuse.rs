//! What is up to date: records, skip files, the cache, and dry runs.

use super::daemon::Daemon;
use super::disk::{BROKEN, WARNING};
use super::scenario::{EDITED, workspace};
use crate::engine::*;

const CHAIN: &str = "lib, mid: lib, app: mid";
const ALL_SKIPPED: &str = "lib:Skipped mid:Skipped app:Skipped";
const ALL_RAN: &str = "lib:Success mid:Success app:Success";
const CONSUMERS_RAN: &str = "lib:Skipped mid:Success app:Success";

fn after(line: &str) -> Daemon {
    let mut daemon = workspace(4, CHAIN);
    daemon.run(line);
    daemon
}

#[track_caller]
fn check(daemon: &mut Daemon, line: &str, results: &str) -> RequestId {
    let request = daemon.run(line);
    assert_eq!(daemon.results(request), results);
    request
}

#[test]
fn a_warm_build_with_nothing_to_do_does_not_look_at_the_disk() {
    for line in ["build", "build +cache"] {
        let mut daemon = after(line);
        let inspection_count = daemon.count("CheckDisk {");
        check(&mut daemon, line, ALL_SKIPPED);
        assert_eq!(daemon.count("CheckDisk {"), inspection_count);
        daemon.restart();
        check(&mut daemon, line, ALL_SKIPPED);
    }
}

#[test]
fn an_edit_runs_its_project_and_all_consumers_and_says_why() {
    let mut daemon = after("build");
    daemon.save("mid", EDITED);
    let request = check(&mut daemon, "build", CONSUMERS_RAN);
    assert_eq!(
        ["mid", "app"].map(|name| daemon.cause(request, name)),
        [DirtyReason::Inputs, DirtyReason::Dependency(Some(1))]
    );
    check(&mut daemon, "rebuild", ALL_RAN);
}

#[test]
fn changes_pass_through_a_no_op() {
    let mut daemon = workspace(4, CHAIN);
    daemon.operation("mid").is_no_op = true;
    daemon.run("build");
    daemon.save("lib", EDITED);
    check(&mut daemon, "build", "lib:Success mid:NoOp app:Success");
    daemon.save("mid", EDITED);
    check(&mut daemon, "build", "lib:Skipped mid:NoOp app:Success");
}

#[test]
fn consumers_that_only_left_out_run_in_the_next_build() {
    let mut daemon = after("build");
    daemon.save("lib", EDITED);
    check(&mut daemon, "build --only=lib", "lib:Success");
    check(&mut daemon, "build", CONSUMERS_RAN);
}

#[test]
fn only_revokes_the_skip_file_of_a_changed_dependency() {
    let mut daemon = after("build");
    daemon.save("lib", EDITED);
    check(&mut daemon, "build --only=app", "app:Skipped");
    assert_eq!(daemon.disk.files[daemon.index("lib")].skip_file, None);
    check(&mut daemon, "build", ALL_RAN);
}

#[test]
fn changed_projects_only_waives_dependencies_for_that_request_alone() {
    let mut daemon = after("build");
    daemon.save("lib", EDITED);
    check(
        &mut daemon,
        "build --changed-projects-only",
        "lib:Success mid:Skipped app:Skipped",
    );
    check(&mut daemon, "build", CONSUMERS_RAN);
}

#[test]
fn nothing_is_recorded_of_a_run_whose_inputs_changed_under_it() {
    let mut daemon = workspace(4, CHAIN);
    daemon.ask("build +cache");
    daemon.advance(15);
    daemon.save("mid", EDITED);
    daemon.finish();
    assert_eq!(daemon.cached(), "lib");
    daemon.save("mid", 0);
    check(&mut daemon, "build +cache", CONSUMERS_RAN);
}

#[test]
fn nothing_is_recorded_of_a_run_under_which_a_plan_saw_an_edit_that_was_then_undone() {
    let mut daemon = workspace(4, "a");
    daemon.ask("build +cache");
    daemon.advance(2);
    daemon.save("a", EDITED);
    daemon.ask("build --dry-run +cache");
    daemon.advance(2);
    daemon.save("a", 0);
    daemon.finish();
    assert_eq!(daemon.cached(), "");
}

#[test]
fn nothing_is_recorded_of_a_run_on_outputs_that_another_build_has_replaced() {
    let mut daemon = workspace(4, "lib, slow=50, app: lib slow");
    daemon.ask("build +cache");
    daemon.advance(15);
    daemon.save("lib", EDITED);
    daemon.ask("build --to=lib +cache");
    daemon.advance(15);
    daemon.save("lib", 0);
    daemon.finish();
    assert_eq!(daemon.cached(), "lib lib slow");
}

#[test]
fn a_failure_is_not_forgotten_when_the_inputs_return_to_a_good_state() {
    let mut daemon = after("build");
    daemon.save("app", BROKEN);
    daemon.run("build");
    daemon.save("app", 0);
    let request = check(&mut daemon, "build", "lib:Skipped mid:Skipped app:Success");
    assert_eq!(
        daemon.cause(request, "app"),
        DirtyReason::Record(RecordState::Unfinished)
    );
}

#[test]
fn an_operation_that_warned_runs_again() {
    let mut daemon = workspace(4, CHAIN);
    daemon.save("mid", WARNING);
    daemon.run("build");
    let request = check(&mut daemon, "build", "lib:Skipped mid:SuccessWithWarnings app:Success");
    assert_eq!(daemon.cause(request, "mid"), DirtyReason::Record(RecordState::Warned));
}

#[test]
fn damaged_outputs_are_made_again_or_restored() {
    for (line, results) in [
        ("build", CONSUMERS_RAN),
        ("build +cache", "lib:Skipped mid:FromCache app:Skipped"),
    ] {
        let mut daemon = after(line);
        daemon.damage(daemon.index("mid"));
        let request = check(&mut daemon, line, results);
        assert_eq!(
            daemon.cause(request, "mid"),
            DirtyReason::Record(RecordState::OutputsDamaged)
        );
    }
}

#[test]
fn skip_files_are_adopted_unless_older_than_a_dependency() {
    let mut daemon = workspace(4, CHAIN);
    daemon.run_native_rush("build");
    check(&mut daemon, "build", ALL_SKIPPED);
    daemon.save("lib", EDITED);
    daemon.run_native_rush("build --only=lib");
    daemon.run_native_rush("build");
    check(&mut daemon, "build", CONSUMERS_RAN);
}

#[test]
fn lost_records_cost_nothing_with_skip_files_and_a_restore_with_the_cache() {
    for (line, results) in [
        ("build", ALL_SKIPPED),
        ("build +cache", "lib:FromCache mid:FromCache app:FromCache"),
    ] {
        let mut daemon = after(line);
        daemon.disk.files.iter_mut().for_each(|files| files.record = None);
        daemon.restart();
        check(&mut daemon, line, results);
    }
}

#[test]
fn an_undone_edit_is_restored_and_a_rebuild_never_is() {
    let mut daemon = after("build +cache");
    daemon.save("mid", EDITED);
    check(&mut daemon, "build +cache", CONSUMERS_RAN);
    daemon.save("mid", 0);
    check(&mut daemon, "build +cache", "lib:Skipped mid:FromCache app:FromCache");
    check(&mut daemon, "rebuild +cache", ALL_RAN);
}

#[test]
fn a_result_on_outdated_dependencies_stays_out_of_the_cache() {
    let mut daemon = after("build +cache");
    daemon.save("lib", EDITED);
    check(&mut daemon, "build --only=app +cache", "app:Success");
    assert_eq!(daemon.cached(), "lib mid app");
    check(&mut daemon, "build +cache", ALL_RAN);
}

#[test]
fn an_old_plan_does_not_restore_over_the_result_of_a_newer_one() {
    let mut daemon = workspace(4, "slow=50, app");
    daemon.run("build +cache");
    daemon.save("app", EDITED);
    daemon.run("build +cache");
    daemon.save("app", 0);
    daemon.save("slow", EDITED);
    daemon.ask("build +cache --parallelism=1");
    daemon.advance(5);
    daemon.save("app", EDITED);
    daemon.run("build --to=app +cache");
    let app = daemon.index("app");
    assert_eq!(
        daemon.disk.files[app].output,
        daemon.disk.clean_build(app, &daemon.disk.sources, 0)
    );
}

#[test]
fn a_dry_run_predicts_the_build_and_changes_nothing() {
    let mut daemon = after("build");
    daemon.save("mid", EDITED);
    let request = daemon.run("build --dry-run");
    let predicted = [
        (daemon.index("mid"), DirtyReason::Inputs),
        (daemon.index("app"), DirtyReason::Dependency(Some(1))),
    ];
    assert_eq!(daemon.client(request).predicted, predicted.into());
    daemon.run("build --only=app --dry-run");
    daemon.save("mid", 0);
    check(&mut daemon, "build", ALL_SKIPPED);
}
