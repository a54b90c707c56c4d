//! Watches folders on behalf of the snapshots and the path watches, which share each folder's watch.
//!
//! A folder is watched only while all its ancestors up to the root are. So whatever happens to a watched path is
//! reported for that path or for one of its ancestors, and a watch never outlives the name that it was made under.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Instant;

use nix::unistd::{AccessFlags, access};

use super::path_map::PathMap;
use crate::platform::{EntryChange, FileEvents, FolderEvent, FolderWatchError, FolderWatchId};

/// Twice the kernel's default queue. A writer that keeps ahead of us for so long must not hold up the turn.
const EVENTS_PER_READ_MAX: usize = 32 * 1024;

pub struct FolderWatcher {
    /// `None` if the system gives us no file events.
    table: Option<Rc<WatchTable>>,
    rush_root: PathBuf,
    /// No content outside it is watched: folders such as `/tmp` would keep an idle daemon awake.
    root: WatchRoot,
    notices: Vec<String>,
    has_given_notice: bool,
    pub events_per_read_max: usize,
    /// A limit below the kernel's, if there is one.
    pub watches_max: usize,
    /// Whether no later build will come, so that a folder is watched only once this one has a use for that.
    pub is_for_one_build: bool,
}

#[derive(PartialEq)]
struct WatchRoot {
    path: PathBuf,
    device_and_inode: Option<(u64, u64)>,
}

/// The watches that are in place.
struct WatchTable {
    events: FileEvents,
    by_path: RefCell<PathMap<FolderWatchId>>,
    by_id: RefCell<HashMap<FolderWatchId, Weak<FolderWatch>>>,
}

/// A watched folder. The watch ends when its last holder drops it, or with an event that renames or removes it.
pub struct FolderWatch {
    pub path: Rc<Path>,
    /// Since when its events have been passed on to the snapshots, if they are.
    pub holds_sources_since: Cell<Option<Instant>>,
    /// As of the last event for its attributes.
    is_accessible: Cell<bool>,
    id: FolderWatchId,
    table: Rc<WatchTable>,
    _parent: Option<Rc<FolderWatch>>,
}

pub enum WatchAttempt {
    Watched(Rc<FolderWatch>),
    /// There is no such folder. This watch on an ancestor will report its arrival.
    Missing(Rc<FolderWatch>),
    /// Changes there will not be reported.
    Unwatchable,
}

pub enum FileEvent {
    Changed {
        path: PathBuf,
        change: EntryChange,
        is_among_sources: bool,
    },
    /// A folder has other attributes, and can be read as before. So nothing has changed for what is in it.
    FolderTouched(PathBuf),
    /// Anything may have happened, and all watches have ended.
    Lost,
}

impl FolderWatcher {
    pub fn new(rush_root: &Path) -> Self {
        let mut watcher = Self {
            table: None,
            rush_root: rush_root.to_owned(),
            root: WatchRoot::find(rush_root),
            notices: Vec::new(),
            has_given_notice: false,
            events_per_read_max: EVENTS_PER_READ_MAX,
            watches_max: usize::MAX,
            is_for_one_build: false,
        };
        match FileEvents::new() {
            Ok(events) => watcher.table = Some(Rc::new(WatchTable::new(events))),
            Err(error) => watcher.give_notice(&error.to_string()),
        }
        watcher
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.table.as_ref().map(|table| table.events.as_fd())
    }

    pub fn count(&self) -> usize {
        self.table.as_ref().map_or(0, |table| table.by_path.borrow().len())
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    fn give_notice(&mut self, cause: &str) {
        if self.has_given_notice {
            return;
        }
        self.has_given_notice = true;
        let notice = format!("{cause}, so files are checked on every request, which is slower.");
        self.notices.push(notice);
    }

    /// Watches `folder`, spelled as a [`PathMap`] needs it, and its ancestors. Links are not followed.
    pub fn watch(&mut self, folder: &Path) -> WatchAttempt {
        let Some(table) = self.table.clone() else {
            return WatchAttempt::Unwatchable;
        };

        // Go up to the nearest folder that is watched already, or to the root.
        let mut nearest = None;
        let mut unwatched = Vec::new();
        for ancestor in folder.ancestors() {
            nearest = table.find_by_path(ancestor);
            if nearest.is_some() {
                break;
            }
            unwatched.push(ancestor);
            if ancestor.as_os_str() == self.root.path.as_os_str() {
                break;
            }
            // It ends in `..`, or the search has come to the top without meeting the root.
            if ancestor.file_name().is_none() {
                return WatchAttempt::Unwatchable;
            }
        }

        // Add the watches on the way back down.
        for path in unwatched.into_iter().rev() {
            match self.add(&table, path, nearest.clone()) {
                Ok(watch) => nearest = Some(watch),
                Err(FolderWatchError::NotAFolder) if path.is_symlink() => return WatchAttempt::Unwatchable,
                Err(FolderWatchError::Missing | FolderWatchError::NotAFolder) => {
                    return nearest.map_or(WatchAttempt::Unwatchable, WatchAttempt::Missing);
                }
                Err(FolderWatchError::LimitReached) => {
                    self.give_notice(FileEvents::LIMIT_REACHED);
                    return WatchAttempt::Unwatchable;
                }
                Err(FolderWatchError::Other) => return WatchAttempt::Unwatchable,
            }
        }
        nearest.map_or(WatchAttempt::Unwatchable, WatchAttempt::Watched)
    }

    /// Only the root has no `parent`.
    fn add(
        &mut self,
        table: &Rc<WatchTable>,
        path: &Path,
        parent: Option<Rc<FolderWatch>>,
    ) -> Result<Rc<FolderWatch>, FolderWatchError> {
        if self.count() >= self.watches_max {
            return Err(FolderWatchError::LimitReached);
        }
        let is_root = parent.is_none();
        let id = if is_root {
            table.events.watch_root(path)?
        } else {
            table.events.watch_folder(path)?
        };
        if table.by_id.borrow().contains_key(&id) {
            // Its events go to another name: it is a bind mount, or was renamed a moment ago.
            return Err(FolderWatchError::Other);
        }

        let watch = Rc::new(FolderWatch {
            path: path.into(),
            holds_sources_since: Cell::new(None),
            is_accessible: Cell::new(is_accessible(path)),
            id,
            table: table.clone(),
            _parent: parent,
        });
        table.by_path.borrow_mut().insert(watch.path.clone(), id);
        table.by_id.borrow_mut().insert(id, Rc::downgrade(&watch));

        if !FileEvents::are_reliable_in(path)? {
            self.give_notice(&format!("The file system of {} may not report changes", path.display()));
            return Err(FolderWatchError::Other);
        }
        if is_root {
            table.watch_for_moves_above(path);
        }
        Ok(watch)
    }

    /// Whether the root is another folder by now, which a watch may not report. If so, all watches have ended.
    pub fn check_for_new_root(&mut self) -> bool {
        let root = WatchRoot::find(&self.rush_root);
        if root == self.root {
            return false;
        }
        if let Some(table) = &self.table {
            table.end_within(&self.root.path);
        }
        self.root = root;
        true
    }

    /// Empties the kernel's queue.
    pub fn read(&self, mut report: impl FnMut(FileEvent)) {
        let Some(table) = &self.table else {
            return;
        };
        let mut count = 0;
        while let Some(events) = table.events.read() {
            for event in events {
                let Some(mut event) = self.translate(table, event) else {
                    continue;
                };
                count += 1;
                if count > self.events_per_read_max {
                    event = FileEvent::Lost;
                }

                match &event {
                    FileEvent::Lost => table.end_within(&self.root.path),
                    FileEvent::Changed { path, change, .. } if change.is_structural() => table.end_within(path),
                    FileEvent::Changed { .. } | FileEvent::FolderTouched(_) => {}
                }
                report(event);
            }
        }
    }

    fn translate(&self, table: &WatchTable, event: FolderEvent) -> Option<FileEvent> {
        match event {
            FolderEvent::EntryChanged { watch, name, change } => {
                let folder = table.find_by_id(watch)?;
                let path = folder.path.join(name);
                if change == EntryChange::FolderAttributes
                    && let Some(changed) = table.find_by_path(&path)
                {
                    let was_accessible = changed.is_accessible.replace(is_accessible(&path));
                    if was_accessible && changed.is_accessible.get() {
                        return Some(FileEvent::FolderTouched(path));
                    }
                }
                Some(FileEvent::Changed {
                    path,
                    change,
                    is_among_sources: folder.holds_sources_since.get().is_some(),
                })
            }
            FolderEvent::WatchEnded(watch) => {
                // The end of any other folder is reported by its parent's watch.
                let is_root = *table.find_by_id(watch)?.path == self.root.path;
                if is_root { Some(FileEvent::Lost) } else { None }
            }
            FolderEvent::Lost => Some(FileEvent::Lost),
        }
    }
}

impl WatchRoot {
    fn find(rush_root: &Path) -> Self {
        let path = enclosing_checkout(rush_root).unwrap_or(rush_root).to_owned();
        Self {
            device_and_inode: path.metadata().ok().map(|folder| (folder.dev(), folder.ino())),
            path,
        }
    }
}

impl WatchTable {
    fn new(events: FileEvents) -> Self {
        Self {
            events,
            by_path: RefCell::default(),
            by_id: RefCell::default(),
        }
    }

    /// The root moves with each of its ancestors.
    fn watch_for_moves_above(&self, root: &Path) {
        for ancestor in root.ancestors().skip(1) {
            if ancestor.parent().is_some() {
                // Where it fails, the next request finds the move.
                let _ = self.events.watch_for_move(ancestor);
            }
        }
    }

    fn find_by_id(&self, id: FolderWatchId) -> Option<Rc<FolderWatch>> {
        self.by_id.borrow().get(&id)?.upgrade()
    }

    fn find_by_path(&self, folder: &Path) -> Option<Rc<FolderWatch>> {
        let id = *self.by_path.borrow().get(folder)?;
        self.find_by_id(id)
    }

    fn end_within(&self, folder: &Path) {
        for id in self.by_path.borrow_mut().remove_within(folder) {
            self.by_id.borrow_mut().remove(&id);
            self.events.unwatch(id);
        }
    }
}

impl Drop for FolderWatch {
    fn drop(&mut self) {
        // If an event has ended this watch, its path may belong to a newer one by now.
        let was_in_place = self.table.by_id.borrow_mut().remove(&self.id).is_some();
        if was_in_place {
            self.table.by_path.borrow_mut().remove(&self.path);
            self.table.events.unwatch(self.id);
        }
    }
}

fn is_accessible(folder: &Path) -> bool {
    access(folder, AccessFlags::R_OK | AccessFlags::X_OK).is_ok()
}

/// The nearest folder that has a `.git`.
pub fn enclosing_checkout(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|ancestor| ancestor.join(".git").exists())
}
