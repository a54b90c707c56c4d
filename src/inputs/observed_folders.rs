//! Watches the folders that hold each operation's observed paths, so that those are compared again only after an event.
//!
//! It keeps no file names, so any event in such a folder counts.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use smallvec::SmallVec;

use super::folder_watcher::{FileEvent, FolderWatch, FolderWatcher, WatchAttempt};
use super::path_map::PathMap;
use crate::engine::OperationKey;

#[derive(Default)]
pub struct ObservedFolders {
    operations: HashMap<OperationKey, OperationFolders>,
    /// Sorted. Most folders have one operation, for which a set would take several times the room.
    by_folder: PathMap<SmallVec<[OperationKey; 2]>>,
    newly_changed: BTreeSet<OperationKey>,
}

#[derive(Default)]
struct OperationFolders {
    /// They stay after a change, so that a watch command still hears of the next one.
    watches: Vec<Rc<FolderWatch>>,
    has_changed: bool,
}

impl ObservedFolders {
    /// Forgets the operation's folders and their changes.
    pub fn start(&mut self, key: OperationKey) {
        self.newly_changed.remove(&key);
        let old = self.operations.insert(key, OperationFolders::default());
        for watch in old.map(|old| old.watches).unwrap_or_default() {
            if let Some(keys) = self.by_folder.get_mut(&watch.path) {
                if let Ok(index) = keys.binary_search(&key) {
                    keys.remove(index);
                }
                if keys.is_empty() {
                    self.by_folder.remove(&watch.path);
                }
            }
        }
    }

    /// A folder that cannot be watched counts as changed.
    pub fn add(&mut self, key: OperationKey, folder: &Path, watcher: &mut FolderWatcher) {
        // Three paths in four lie in the folder of the one before.
        let latest = self.operations.get(&key).and_then(|folders| folders.watches.last());
        if latest.is_some_and(|watch| watch.path.as_os_str() == folder.as_os_str()) {
            return;
        }

        let (WatchAttempt::Watched(watch) | WatchAttempt::Missing(watch)) = watcher.watch(folder) else {
            self.note_changed(key);
            return;
        };
        let keys = self.by_folder.get_or_default(watch.path.clone());
        if let Err(index) = keys.binary_search(&key) {
            keys.insert(index, key);
            self.operations.entry(key).or_default().watches.push(watch);
        }
    }

    pub fn note_changed(&mut self, key: OperationKey) {
        let folders = self.operations.entry(key).or_default();
        if !folders.has_changed {
            folders.has_changed = true;
            self.newly_changed.insert(key);
        }
    }

    pub fn note_event(&mut self, event: &FileEvent) {
        let mut keys: Vec<OperationKey> = Vec::new();
        match event {
            FileEvent::Changed { path, .. } => {
                if let Some(in_parent) = path.parent().and_then(|parent| self.by_folder.get(parent)) {
                    keys.extend(in_parent);
                }
                for (_, beneath) in self.by_folder.within(path) {
                    keys.extend(beneath);
                }
            }
            FileEvent::FolderTouched(_) => {}
            FileEvent::Lost => keys.extend(self.operations.keys()),
        }
        for key in keys {
            self.note_changed(key);
        }
    }

    /// Whether its folders are watched, and have had no event.
    pub fn is_unchanged(&self, key: OperationKey) -> bool {
        self.operations.get(&key).is_some_and(|folders| !folders.has_changed)
    }

    pub fn take_changed(&mut self) -> BTreeSet<OperationKey> {
        std::mem::take(&mut self.newly_changed)
    }
}
