//! Path watches on files and on output folders.

use std::path::PathBuf;

use super::fixture::{Fixture, STANDARD};
use crate::base::FileStamp;
use crate::inputs::{PathWatchId, stat_outputs};

const SETUP: &str = "put temp/file 1; put temp/list/entry 1; put temp/real/file 1; ln -s real temp/link; \
                     ln -s real/file temp/file-link; put node_modules/rig/file 1; put ~/outside 1; put a/lib/deep/out 1";

fn new_fixture(watches_max: usize) -> Fixture {
    let mut fixture = Fixture::new(STANDARD);
    fixture.tracker.watcher.watches_max = watches_max;
    fixture
}

/// Whether the watch is newly listed as invalidated after a sync.
fn sync_invalidates(fixture: &mut Fixture, watch: PathWatchId) -> bool {
    fixture.sync();
    fixture.tracker.take_invalidated().contains(&watch)
}

/// A brand new file that must be polled invalidates its watch, so this tries until one holds.
fn watch_file(fixture: &mut Fixture, path: &str) -> PathWatchId {
    let path = fixture.rush_root.join(path);
    loop {
        let watch = fixture.tracker.watch_files(vec![(path.clone(), FileStamp::at(&path))]);
        // The first sync starts to poll the file, and only the second finds it too new.
        if !sync_invalidates(fixture, watch) && !sync_invalidates(fixture, watch) {
            return watch;
        }
        fixture.tracker.close_watch(watch);
    }
}

#[test]
fn only_its_own_paths_invalidate_a_watch_on_files() {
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
        let mut fixture = new_fixture(watches_max);
        for (path, change, invalidates) in cases {
            fixture.sh(&format!("rm -rf temp ~/old; {SETUP}"));
            let watch = watch_file(&mut fixture, path);
            fixture.sh(change);
            assert_eq!(sync_invalidates(&mut fixture, watch), invalidates, "{path}: {change}");
            fixture.sh("rm -rf temp; put temp/absent/deep/file 1");
            assert_eq!(
                sync_invalidates(&mut fixture, watch),
                !invalidates,
                "{path}: {change}, then all is replaced"
            );
            fixture.tracker.close_watch(watch);
        }
    }
}

#[test]
fn a_change_before_the_watch_invalidates_it() {
    let mut fixture = new_fixture(usize::MAX);
    let path = fixture.rush_root.join("a/package.json");
    let stamp = FileStamp::at(&path);
    fixture.sh("put a/package.json edited");
    let watch = fixture.tracker.watch_files(vec![(path, stamp)]);
    assert!(sync_invalidates(&mut fixture, watch));
}

#[test]
fn a_write_that_leaves_an_equal_stamp_invalidates_the_watch() {
    let mut fixture = new_fixture(usize::MAX);
    let watch = watch_file(&mut fixture, "a/package.json");
    fixture.sh(": >> a/package.json");
    assert!(sync_invalidates(&mut fixture, watch));
}

#[test]
fn a_watch_is_listed_once_and_stays_invalidated_until_it_is_closed() {
    let mut fixture = new_fixture(usize::MAX);
    let watch = watch_file(&mut fixture, "a/package.json");
    assert!(!fixture.tracker.is_invalidated(watch));

    fixture.sh("put a/package.json edited");
    fixture.sync();
    assert!(fixture.tracker.is_invalidated(watch));
    assert_eq!(fixture.tracker.take_invalidated(), [watch]);
    assert_eq!(fixture.tracker.take_invalidated(), []);
    assert!(fixture.tracker.is_invalidated(watch));

    fixture.tracker.close_watch(watch);
    assert!(!fixture.tracker.is_invalidated(watch));
}

fn watch_outputs(fixture: &mut Fixture) -> PathWatchId {
    let watch = fixture
        .tracker
        .watch_outputs(fixture.rush_root.join("a"), ["lib".to_owned(), "temp/dist".to_owned()]);
    fixture.run_until(|fixture| fixture.tracker.output_stat(watch).is_some());
    watch
}

#[test]
fn a_watch_on_outputs_is_invalidated_when_their_stat_changes() {
    let cases = [
        ("put a/src/x edited; put a/library 1; touch a", false),
        ("put a/lib/deep/out 22", true),
        ("chmod +x a/lib/deep/out", true),
        ("mv a/lib/deep/out a/lib/deep/renamed", true),
        ("mkdir a/lib/deep/empty", true),
        ("mv a/lib b/lib", true),
        ("put a/temp/dist/out 1", true),
    ];
    let mut fixture = new_fixture(usize::MAX);
    fixture.settle();
    let watch_count = fixture.tracker.watch_count();
    for (change, invalidates) in cases {
        fixture.sh("rm -rf a/lib b/lib; put a/lib/deep/out 1");
        let watch = watch_outputs(&mut fixture);
        let stat_now = |fixture: &Fixture| {
            stat_outputs(
                &fixture.rush_root.join("a"),
                &["lib".to_owned(), "temp/dist".to_owned()],
            )
        };
        let before = stat_now(&fixture);
        assert_eq!(fixture.tracker.output_stat(watch), Some(&before));
        assert_eq!(before.present, [true, false]);
        assert!(!sync_invalidates(&mut fixture, watch), "{change}");
        fixture.sh(change);
        assert_eq!(sync_invalidates(&mut fixture, watch), invalidates, "{change}");
        assert_eq!(stat_now(&fixture) != before, invalidates, "{change}");
        fixture.tracker.close_watch(watch);
        assert_eq!(fixture.tracker.watch_count(), watch_count, "{change}");
    }
}

#[test]
fn outputs_that_cannot_be_watched_are_invalidated_at_each_sync() {
    let mut fixture = new_fixture(2);
    fixture.sh("put a/lib/out 1; ln -s out a/lib/z; ln -s out a/lib/link");
    let watch = watch_outputs(&mut fixture);
    assert_eq!(
        fixture.tracker.output_stat(watch).unwrap().first_symlink,
        Some(PathBuf::from("lib/link"))
    );
    assert!(sync_invalidates(&mut fixture, watch));
}

#[test]
fn lost_events_invalidate_every_watch() {
    let mut fixture = new_fixture(usize::MAX);
    let path_watches = [watch_file(&mut fixture, "a/package.json"), watch_outputs(&mut fixture)];
    fixture.tracker.watcher.events_per_read_max = 0;
    fixture.sh("put b/src/x edited");
    fixture.sync();
    assert_eq!(fixture.tracker.take_invalidated(), path_watches);
}
