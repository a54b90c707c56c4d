//! RecordState requests: when a pass comes, and what it repeats.

use super::disk::BROKEN;
use super::scenario::{EDITED, MENDED, workspace};
use crate::engine::*;

#[test]
fn a_burst_of_edits_brings_one_pass_after_the_debounce() {
    let mut daemon = workspace(2, "lib, app: lib, other");
    let watch = daemon.run("build --watch --to=app");
    daemon.advance(1000 - daemon.now_ms);
    daemon.starts.clear();
    daemon.save("lib", EDITED);
    daemon.advance(40);
    daemon.save("lib", MENDED);
    daemon.finish();
    assert_eq!(daemon.starts(), "lib@1120 app@1130");

    daemon.save("other", EDITED);
    daemon.finish();
    assert_eq!(daemon.client(watch).pass_count, 2);
}

#[test]
fn an_edit_during_a_pass_brings_another_even_if_it_is_undone() {
    for last in [EDITED, 0] {
        let mut daemon = workspace(2, "lib, app: lib, slow=100");
        let watch = daemon.ask("build --watch");
        daemon.advance(15);
        daemon.save("app", EDITED);
        daemon.advance(15);
        daemon.save("app", last);
        daemon.finish();
        assert_eq!(daemon.results(watch), "lib:Skipped app:Success slow:Skipped");
    }
}

#[test]
fn a_failure_is_not_tried_again_until_an_edit() {
    let mut daemon = workspace(2, "lib, app: lib");
    daemon.save("lib", BROKEN);
    let watch = daemon.run("build --watch");
    assert_eq!(daemon.starts(), "lib@0");
    daemon.save("lib", MENDED);
    daemon.finish();
    assert_eq!(daemon.results(watch), "lib:Success app:Success");
}

#[test]
fn a_build_that_always_edits_its_input_comes_to_rest() {
    for watch_count in 1..=3 {
        let mut daemon = workspace(2, "lib, app: lib");
        daemon.operation("lib").edits_sources = true;
        let watches: Vec<_> = (0..watch_count).map(|_| daemon.run("build --watch")).collect();
        assert!(watches.iter().all(|&watch| daemon.client(watch).pass_count <= 6));

        let before = daemon.client(watches[0]).pass_count;
        daemon.save("app", EDITED);
        daemon.finish();
        assert_eq!(daemon.client(watches[0]).pass_count, before + 1);
    }
}

#[test]
fn a_person_who_keeps_saving_is_not_taken_for_the_build() {
    let mut daemon = workspace(2, "lib=400");
    let watch = daemon.ask("build --watch");
    for source in 10..50 {
        daemon.advance(310);
        daemon.save("lib", source);
    }
    daemon.finish();
    assert_eq!(daemon.client(watch).sources, [49]);
}

#[test]
fn later_passes_repeat_only_what_changed_where_a_build_would_run_everything() {
    for line in ["rebuild --watch", "build --watch +cache"] {
        let mut daemon = workspace(2, "lib, mid: lib, app: mid");
        daemon
            .disk
            .operations
            .iter_mut()
            .for_each(|operation| operation.is_cacheable = false);
        let watch = daemon.run(line);
        daemon.save("mid", EDITED);
        daemon.finish();
        assert_eq!(daemon.results(watch), "lib:Skipped mid:Success app:Success", "{line}");
    }
}

#[test]
fn an_incremental_result_serves_a_build_only_through_a_skip_file() {
    for (cache, expected) in [("", "lib:Skipped app:Skipped"), (" +cache", "lib:Success app:Success")] {
        let mut daemon = workspace(2, "lib, app: lib");
        daemon.operation("lib").has_incremental_script = true;
        let watch = daemon.run(&format!("build --watch{cache}"));
        daemon.save("lib", EDITED);
        daemon.finish();
        daemon.save("app", EDITED);
        daemon.finish();
        assert_eq!(daemon.results(watch), "lib:Skipped app:Success");

        let build = daemon.run(&format!("build{cache}"));
        assert_eq!(daemon.results(build), expected);
        assert!(cache.is_empty() || daemon.cause(build, "app") == DirtyReason::Record(RecordState::Provisional));
    }
}
