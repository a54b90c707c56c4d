//! Tests when a watch makes a pass, and what the pass repeats.

use crate::engine::sim::disk::BROKEN;
use crate::engine::sim::graph::GraphChange;
use crate::engine::sim::scenario::{EDITED, FIXED, workspace};
use crate::engine::*;

#[test]
fn a_burst_of_edits_brings_one_pass_after_the_debounce() {
    let mut sim = workspace(2, "lib, app: lib, other");
    let watch = sim.run("build --watch --to=app");
    sim.advance(1000 - sim.now_ms);
    sim.starts.clear();
    sim.save("lib", EDITED);
    sim.advance(40);
    sim.save("lib", FIXED);
    sim.finish();
    assert_eq!(sim.starts(), "lib@1120 app@1130");

    sim.save("other", EDITED);
    sim.finish();
    assert_eq!(sim.client(watch).pass_count, 2);
}

#[test]
fn an_edit_during_a_pass_brings_another_even_if_it_is_undone() {
    for last in [EDITED, 0] {
        let mut sim = workspace(2, "lib, app: lib, slow=100");
        let watch = sim.request("build --watch");
        sim.advance(15);
        sim.save("app", EDITED);
        sim.advance(15);
        sim.save("app", last);
        sim.finish();
        assert_eq!(sim.results(watch), "lib:Skipped app:Success slow:Skipped");
    }
}

#[test]
fn a_failure_is_not_tried_again_until_an_edit() {
    let mut sim = workspace(2, "lib, app: lib");
    sim.save("lib", BROKEN);
    let watch = sim.run("build --watch");
    assert_eq!(sim.starts(), "lib@0");
    sim.save("lib", FIXED);
    sim.finish();
    assert_eq!(sim.results(watch), "lib:Success app:Success");
}

#[test]
fn a_build_that_always_edits_its_input_comes_to_rest() {
    for watch_count in 1..=3 {
        let mut sim = workspace(2, "lib, app: lib");
        sim.operation("lib").edits_sources = true;
        let mut watches = Vec::new();
        for _ in 0..watch_count {
            watches.push(sim.run("build --watch"));
        }
        assert!(watches.iter().all(|&watch| sim.client(watch).pass_count <= 6));

        let before = sim.client(watches[0]).pass_count;
        sim.save("app", EDITED);
        sim.finish();
        assert_eq!(sim.client(watches[0]).pass_count, before + 1);
    }
}

#[test]
fn a_person_who_keeps_saving_is_not_taken_for_the_build() {
    let mut sim = workspace(2, "lib=400");
    let watch = sim.request("build --watch");
    for source in 10..50 {
        sim.advance(310);
        sim.save("lib", source);
    }
    sim.finish();
    assert_eq!(sim.client(watch).sources, [49]);
}

#[test]
fn later_passes_repeat_only_what_changed_where_a_build_would_run_everything() {
    for line in ["rebuild --watch", "build --watch +cache"] {
        let mut sim = workspace(2, "lib, mid: lib, app: mid");
        for operation in &mut sim.disk.graph.operations {
            operation.is_cacheable = false;
        }
        let watch = sim.run(line);
        sim.save("mid", EDITED);
        sim.finish();
        assert_eq!(sim.results(watch), "lib:Skipped mid:Success app:Success", "{line}");
    }
}

#[test]
fn an_incremental_result_serves_a_build_only_through_a_skip_file() {
    for (cache, expected) in [("", "lib:Skipped app:Skipped"), (" +cache", "lib:Success app:Success")] {
        let mut sim = workspace(2, "lib, app: lib");
        sim.operation("lib").has_incremental_script = true;
        let watch = sim.run(&format!("build --watch{cache}"));
        sim.save("lib", EDITED);
        sim.finish();
        sim.save("app", EDITED);
        sim.finish();
        assert_eq!(sim.results(watch), "lib:Skipped app:Success");

        let build = sim.run(&format!("build{cache}"));
        assert_eq!(sim.results(build), expected);
        if !cache.is_empty() {
            assert_eq!(sim.reason(build, "app"), DirtyReason::Record(RecordState::Provisional));
        }
    }
}

#[test]
fn a_step_that_a_pass_left_queued_is_not_looked_up_in_the_smaller_graph_of_the_next() {
    let mut sim = workspace(2, "long=1000, short=100, lib, extra, app: lib");
    sim.run("build --to=lib,extra");
    sim.request("build --to=long");
    sim.request("build --to=short");
    sim.advance(5);

    // `app` is queued behind the two busy slots, until `lib` fails in another build.
    let watch = sim.request("build --watch --to=extra,app");
    sim.advance(5);
    sim.save("lib", BROKEN);
    sim.request("build --to=lib");
    sim.advance(110);
    assert_eq!(sim.results(watch), "lib:Skipped extra:Skipped app:Blocked");

    sim.save("lib", FIXED);
    sim.change_graph(GraphChange::RemoveProject(sim.project("extra")));
    sim.finish();
    assert_eq!(sim.results(watch), "lib:Success app:Success");
}

#[test]
fn a_pass_follows_new_and_removed_edges() {
    let mut sim = workspace(2, "lib, app");
    let watch = sim.run("build --watch");
    let project = sim.project("app");
    let upstream = sim.project("lib");
    for change in [
        GraphChange::AddEdge { project, upstream },
        GraphChange::RemoveEdge { project, upstream },
    ] {
        sim.change_graph(change);
        sim.finish();
        assert_eq!(sim.results(watch), "lib:Skipped app:Success", "{change:?}");
    }
    assert_eq!(sim.client(watch).pass_count, 3);
}
