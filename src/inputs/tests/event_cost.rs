//! Many events for one folder must cost no more than one.

use super::fixture::{Fixture, STANDARD};
use crate::inputs::folder_watcher::FileEvent;
use crate::inputs::path_watches::PathWatches;
use crate::platform::EntryChange;

#[test]
fn events_for_a_folder_queue_each_path_beneath_it_once() {
    let mut fixture = Fixture::new(STANDARD);
    let folder = fixture.rush_root.join("a");
    let mut watches = PathWatches::default();
    let watch = watches.watch_files(Vec::new());
    for name in ["package.json", "src/x"] {
        watches.add_and_stat(watch, &folder.join(name), &mut fixture.tracker.watcher);
    }

    watches.note_event(&FileEvent::FolderTouched(folder.clone()));
    assert_eq!(watches.poll(), 0);

    for _ in 0..1000 {
        watches.note_event(&FileEvent::Changed {
            path: folder.clone(),
            change: EntryChange::FolderAttributes,
            is_among_sources: true,
        });
    }
    assert_eq!(watches.poll(), 2);
}
