//! Guards on files and on output folders.

use std::path::PathBuf;

use super::fixture::{Rig, STANDARD};
use crate::base::FileStamp;
use crate::inputs::{PathWatchId, survey};

const SETUP: &str = "put temp/file 1; put temp/list/entry 1; put temp/real/file 1; ln -s real temp/link; \
                     ln -s real/file temp/file-link; put node_modules/rig/file 1; put ~/outside 1; put a/lib/deep/out 1";

fn new_rig(watches_max: usize) -> Rig {
    let mut rig = Rig::new(STANDARD);
    rig.tracker.watcher.watches_max = watches_max;
    rig
}

fn has_tripped(rig: &mut Rig, guard: PathWatchId) -> bool {
    rig.refresh();
    rig.tracker.take_tripped().contains(&guard)
}

/// A brand new file that must be polled trips its guard, so this tries until one holds.
fn guard_file(rig: &mut Rig, path: &str) -> PathWatchId {
    let path = rig.rush_root.join(path);
    loop {
        let guard = rig.tracker.guard_files(vec![(path.clone(), FileStamp::at(&path))]);
        if !has_tripped(rig, guard) && !has_tripped(rig, guard) {
            return guard;
        }
        rig.tracker.release(guard);
    }
}

#[test]
fn file_guards_trip_on_their_own_paths_only() {
    let cases = [
        ("temp/file", "put temp/file 2", true),
        ("temp/file", "rm temp/file", true),
        ("temp/file", "put temp/other 1; touch temp", false),
        ("temp/file", "mv temp ~/old; put temp/file 1", true),
        ("temp/absent/deep/file", "mkdir -p temp/absent/deep", false),
        ("temp/absent/deep/file", "put temp/absent/deep/file 1", true),
        ("temp/list", "put temp/list/new 1", true),
        ("temp/list", "put temp/list/entry 2", false),
        ("temp/link/file", "put temp/real/file 2", true),
        ("temp/file-link", "put temp/real/file 2", true),
        ("node_modules/rig/file", "put node_modules/rig/file 2", true),
        ("../outside", "put ~/outside 2", true),
    ];
    for watches_max in [usize::MAX, 0] {
        let mut rig = new_rig(watches_max);
        for (path, change, trips) in cases {
            rig.sh(&format!("rm -rf temp ~/old; {SETUP}"));
            let guard = guard_file(&mut rig, path);
            rig.sh(change);
            assert_eq!(has_tripped(&mut rig, guard), trips, "{path}: {change}");
            rig.sh("rm -rf temp; put temp/absent/deep/file 1");
            assert_eq!(
                has_tripped(&mut rig, guard),
                !trips,
                "{path}: {change}, then all is replaced"
            );
            rig.tracker.release(guard);
        }
    }
}

#[test]
fn a_change_before_the_watch_trips() {
    let mut rig = new_rig(usize::MAX);
    let path = rig.rush_root.join("a/package.json");
    let stamp = FileStamp::at(&path);
    rig.sh("put a/package.json edited");
    let guard = rig.tracker.guard_files(vec![(path, stamp)]);
    assert!(has_tripped(&mut rig, guard));
}

#[test]
fn a_write_that_leaves_an_equal_stamp_trips() {
    let mut rig = new_rig(usize::MAX);
    let guard = guard_file(&mut rig, "a/package.json");
    rig.sh(": >> a/package.json");
    assert!(has_tripped(&mut rig, guard));
}

fn guard_outputs(rig: &mut Rig) -> PathWatchId {
    let guard = rig
        .tracker
        .guard_outputs(rig.rush_root.join("a"), ["lib".to_owned(), "temp/dist".to_owned()]);
    rig.run_until(|rig| rig.tracker.survey(guard).is_some());
    guard
}

#[test]
fn output_guards_trip_when_their_survey_changes() {
    let cases = [
        ("put a/src/x edited; put a/library 1; touch a", false),
        ("put a/lib/deep/out 22", true),
        ("chmod +x a/lib/deep/out", true),
        ("mv a/lib/deep/out a/lib/deep/renamed", true),
        ("mkdir a/lib/deep/empty", true),
        ("mv a/lib b/lib", true),
        ("put a/temp/dist/out 1", true),
    ];
    let mut rig = new_rig(usize::MAX);
    rig.settle();
    let watch_count = rig.tracker.watch_count();
    for (change, trips) in cases {
        rig.sh("rm -rf a/lib b/lib; put a/lib/deep/out 1");
        let guard = guard_outputs(&mut rig);
        let blocking = |rig: &Rig| survey(&rig.rush_root.join("a"), &["lib".to_owned(), "temp/dist".to_owned()]);
        let before = blocking(&rig);
        assert_eq!(
            (rig.tracker.survey(guard), before.present.as_slice()),
            (Some(&before), [true, false].as_slice())
        );
        assert!(!has_tripped(&mut rig, guard), "{change}");
        rig.sh(change);
        assert_eq!(
            (has_tripped(&mut rig, guard), blocking(&rig) != before),
            (trips, trips),
            "{change}"
        );
        rig.tracker.release(guard);
        assert_eq!(rig.tracker.watch_count(), watch_count, "{change}");
    }
}

#[test]
fn outputs_that_cannot_be_watched_trip_at_each_refresh() {
    let mut rig = new_rig(2);
    rig.sh("put a/lib/out 1; ln -s out a/lib/z; ln -s out a/lib/link");
    let guard = guard_outputs(&mut rig);
    assert_eq!(
        rig.tracker.survey(guard).unwrap().first_symlink,
        Some(PathBuf::from("lib/link"))
    );
    assert!(has_tripped(&mut rig, guard));
}

#[test]
fn lost_events_trip_every_guard() {
    let mut rig = new_rig(usize::MAX);
    let guards = [guard_file(&mut rig, "a/package.json"), guard_outputs(&mut rig)];
    rig.tracker.watcher.events_per_read_max = 0;
    rig.sh("put b/src/x edited");
    rig.refresh();
    assert_eq!(rig.tracker.take_tripped(), guards);
}
