//! The one inotify instance, whose watches are shared by all who hold them.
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

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use nix::sys::statfs::statfs;

use super::path_map::PathMap;

/// Twice the kernel's default queue. A writer that keeps ahead of us for so long must not hold up the turn.
const EVENTS_PER_READ_MAX: usize = 32 * 1024;

const STRUCTURAL: Flags = Flags::IN_CREATE.union(Flags::IN_DELETE).union(Flags::IN_MOVE);

/// Closing is the only sign of a write through a memory mapping.
const CONTENT: Flags = Flags::IN_MODIFY.union(Flags::IN_CLOSE_WRITE).union(Flags::IN_ATTRIB);

/// File systems that only this kernel writes to. On any other, such as NFS, 9p or FUSE, changes can go unreported.
const REPORTING_FILE_SYSTEMS: [u32; 14] = [
    0x0000_ef53, // ext2 to ext4
    0x9123_683e, // Btrfs
    0x5846_5342, // XFS
    0x2fc1_2fc1, // ZFS
    0xf2f5_2010, // F2FS
    0xca45_1a4e, // bcachefs
    0x3153_464a, // JFS
    0x0102_1994, // tmpfs
    0x8584_58f6, // ramfs
    0x794c_7630, // overlayfs
    0x0000_f15f, // eCryptfs
    0x0000_4d44, // FAT
    0x2011_bab0, // exFAT
    0x7366_746e, // NTFS3
];

pub struct FolderWatcher {
    instance: Option<Rc<WatchTable>>,
    rush_root: PathBuf,
    /// No content outside it is watched: folders such as `/tmp` would keep an idle daemon awake.
    root: WatchRoot,
    notices: Vec<String>,
    has_given_notice: bool,
    pub events_per_read_max: usize,
    /// A limit below the kernel's, if there is one.
    pub watches_max: usize,
}

#[derive(PartialEq)]
struct WatchRoot {
    path: PathBuf,
    device_and_inode: Option<(u64, u64)>,
}

struct WatchTable {
    inotify: Inotify,
    by_path: RefCell<PathMap<WatchDescriptor>>,
    by_descriptor: RefCell<HashMap<WatchDescriptor, Weak<FolderWatch>>>,
}

/// A watched folder. The watch ends when its last holder drops it, or with an event that renames or removes it.
pub struct FolderWatch {
    pub path: Rc<Path>,
    /// Since when its events have been passed on to the snapshots, if they are.
    pub holds_sources_since: Cell<Option<Instant>>,
    descriptor: WatchDescriptor,
    instance: Rc<WatchTable>,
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
        /// The name was created, removed or renamed.
        is_structural: bool,
        is_among_sources: bool,
    },
    /// Anything may have happened, and all watches have ended.
    Lost,
}

impl FolderWatcher {
    pub fn new(rush_root: &Path) -> Self {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK);
        let failure = inotify.as_ref().err().copied();
        let instance = |inotify| WatchTable {
            inotify,
            by_path: RefCell::default(),
            by_descriptor: RefCell::default(),
        };
        let mut watcher = Self {
            instance: inotify.ok().map(instance).map(Rc::new),
            rush_root: rush_root.to_owned(),
            root: WatchRoot::find(rush_root),
            notices: Vec::new(),
            has_given_notice: false,
            events_per_read_max: EVENTS_PER_READ_MAX,
            watches_max: usize::MAX,
        };
        if let Some(errno) = failure {
            watcher.give_notice(format!(
                "inotify is not available ({}; see fs.inotify.max_user_instances)",
                errno.desc()
            ));
        }
        watcher
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.instance.as_ref().map(|instance| instance.inotify.as_fd())
    }

    pub fn count(&self) -> usize {
        self.instance
            .as_ref()
            .map_or(0, |instance| instance.by_path.borrow().len())
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    fn give_notice(&mut self, cause: String) {
        if !std::mem::replace(&mut self.has_given_notice, true) {
            self.notices.push(format!(
                "{cause}, so files are checked on every request, which is slower."
            ));
        }
    }

    /// Watches `folder`, spelled as a [`PathMap`] needs it, and its ancestors. Links are not followed.
    pub fn watch(&mut self, folder: &Path) -> WatchAttempt {
        let Some(instance) = self.instance.clone() else {
            return WatchAttempt::Unwatchable;
        };
        let (mut nearest, mut unwatched) = (None, Vec::new());
        for ancestor in folder.ancestors() {
            nearest = instance.find(ancestor);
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
        for path in unwatched.into_iter().rev() {
            match self.add(&instance, path, nearest.clone()) {
                Ok(watch) => nearest = Some(watch),
                Err(Errno::ENOTDIR) if path.is_symlink() => return WatchAttempt::Unwatchable,
                Err(Errno::ENOENT | Errno::ENOTDIR) => {
                    return nearest.map_or(WatchAttempt::Unwatchable, WatchAttempt::Missing);
                }
                Err(Errno::ENOSPC) => {
                    self.give_notice("The limit on inotify watches (fs.inotify.max_user_watches) is reached".into());
                    return WatchAttempt::Unwatchable;
                }
                Err(_) => return WatchAttempt::Unwatchable,
            }
        }
        nearest.map_or(WatchAttempt::Unwatchable, WatchAttempt::Watched)
    }

    fn add(
        &mut self,
        instance: &Rc<WatchTable>,
        path: &Path,
        parent: Option<Rc<FolderWatch>>,
    ) -> nix::Result<Rc<FolderWatch>> {
        if self.count() >= self.watches_max {
            return Err(Errno::ENOSPC);
        }
        let is_root = parent.is_none();
        let mut flags = STRUCTURAL | CONTENT | Flags::IN_ONLYDIR | Flags::IN_DONT_FOLLOW;
        flags.set(Flags::IN_MOVE_SELF, is_root);
        let descriptor = instance.inotify.add_watch(path, flags)?;
        if instance.by_descriptor.borrow().contains_key(&descriptor) {
            // Its events go to another name: it is a bind mount, or was renamed a moment ago.
            return Err(Errno::EEXIST);
        }
        let (path, instance) = (Rc::from(path), instance.clone());
        let watch = Rc::new(FolderWatch {
            path,
            holds_sources_since: Cell::new(None),
            descriptor,
            instance,
            _parent: parent,
        });
        watch
            .instance
            .by_path
            .borrow_mut()
            .insert(watch.path.clone(), descriptor);
        watch
            .instance
            .by_descriptor
            .borrow_mut()
            .insert(descriptor, Rc::downgrade(&watch));
        if !REPORTING_FILE_SYSTEMS.contains(&(statfs(&*watch.path)?.filesystem_type().0 as u32)) {
            self.give_notice(format!(
                "The file system of {} may not report changes",
                watch.path.display()
            ));
            return Err(Errno::EOPNOTSUPP);
        }
        if is_root {
            watch.instance.report_moves_above(&watch.path);
        }
        Ok(watch)
    }

    /// Whether the root is another folder by now, which a watch may not report. If so, all watches have ended.
    pub fn check_for_new_root(&mut self) -> bool {
        let before = std::mem::replace(&mut self.root, WatchRoot::find(&self.rush_root));
        if let Some(instance) = self.instance.as_ref().filter(|_| before != self.root) {
            instance.end_within(&before.path);
        }
        before != self.root
    }

    /// Empties the kernel's queue.
    pub fn read(&self, mut report: impl FnMut(FileEvent)) {
        let Some(instance) = &self.instance else { return };
        let mut count = 0;
        while let Ok(mut events) = instance.inotify.read_events() {
            // One save makes several events in a row, and all of them are over before anybody looks at the file.
            events.dedup_by(|next, first| {
                CONTENT.contains(next.mask) && next.name.is_some() && (next.wd, &next.name) == (first.wd, &first.name)
            });
            for event in events.into_iter().filter_map(|event| self.translate(instance, event)) {
                count += 1;
                let event = if count > self.events_per_read_max {
                    FileEvent::Lost
                } else {
                    event
                };
                match &event {
                    FileEvent::Lost => instance.end_within(&self.root.path),
                    FileEvent::Changed {
                        path,
                        is_structural: true,
                        ..
                    } => instance.end_within(path),
                    FileEvent::Changed { .. } => {}
                }
                report(event);
            }
        }
    }

    fn translate(&self, instance: &WatchTable, event: InotifyEvent) -> Option<FileEvent> {
        if event
            .mask
            .intersects(Flags::IN_Q_OVERFLOW | Flags::IN_UNMOUNT | Flags::IN_MOVE_SELF)
        {
            return Some(FileEvent::Lost);
        }
        let watch = instance.by_descriptor.borrow().get(&event.wd)?.upgrade()?;
        // An event without a name is about the folder itself, and its parent's watch reports that too.
        let Some(name) = event.name else {
            return (event.mask.contains(Flags::IN_IGNORED) && *watch.path == self.root.path)
                .then_some(FileEvent::Lost);
        };
        let is_structural = event.mask.intersects(STRUCTURAL);
        Some(FileEvent::Changed {
            path: watch.path.join(name),
            is_structural,
            is_among_sources: watch.holds_sources_since.get().is_some(),
        })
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
    /// The root moves with each of its ancestors. These watches tell nothing of what happens inside those folders.
    fn report_moves_above(&self, root: &Path) {
        for ancestor in root.ancestors().skip(1).filter(|ancestor| ancestor.parent().is_some()) {
            // Where it fails, the next request finds the move.
            let _ = self
                .inotify
                .add_watch(ancestor, Flags::IN_MOVE_SELF | Flags::IN_DONT_FOLLOW);
        }
    }

    fn find(&self, folder: &Path) -> Option<Rc<FolderWatch>> {
        self.by_descriptor
            .borrow()
            .get(self.by_path.borrow().get(folder)?)?
            .upgrade()
    }

    fn end_within(&self, folder: &Path) {
        for descriptor in self.by_path.borrow_mut().remove_within(folder) {
            self.end(descriptor);
        }
    }

    /// Returns whether the watch was still in place.
    fn end(&self, descriptor: WatchDescriptor) -> bool {
        let was_in_place = self.by_descriptor.borrow_mut().remove(&descriptor).is_some();
        if was_in_place {
            // It fails when the folder was deleted, which has ended the watch already.
            let _ = self.inotify.rm_watch(descriptor);
        }
        was_in_place
    }
}

impl Drop for FolderWatch {
    fn drop(&mut self) {
        if self.instance.end(self.descriptor) {
            self.instance.by_path.borrow_mut().remove(&self.path);
        }
    }
}

/// The nearest folder that has a `.git`.
pub fn enclosing_checkout(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|ancestor| ancestor.join(".git").exists())
}

/// How many watches all of this user's processes may have together.
pub fn watch_limit() -> Option<usize> {
    std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")
        .ok()?
        .trim()
        .parse()
        .ok()
}
