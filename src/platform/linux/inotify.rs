//! Reports changes to the entries of folders, through inotify.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use nix::sys::statfs::statfs;

use crate::base::{Result, error};

const STRUCTURAL: Flags = Flags::IN_CREATE.union(Flags::IN_DELETE).union(Flags::IN_MOVE);

/// Closing is the only sign of a write through a memory mapping.
const CONTENT: Flags = Flags::IN_MODIFY.union(Flags::IN_CLOSE_WRITE).union(Flags::IN_ATTRIB);

const FOLDER: Flags = STRUCTURAL
    .union(CONTENT)
    .union(Flags::IN_ONLYDIR)
    .union(Flags::IN_DONT_FOLLOW);

const LOST: Flags = Flags::IN_Q_OVERFLOW.union(Flags::IN_UNMOUNT).union(Flags::IN_MOVE_SELF);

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

/// One queue of events, and the watches that feed it. Its descriptor is readable while the queue is not empty.
pub struct FileEvents(Inotify);

/// Watching a folder again, under any name, gives the same id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FolderWatchId(WatchDescriptor);

pub enum FolderEvent {
    EntryChanged {
        watch: FolderWatchId,
        name: OsString,
        change: EntryChange,
    },
    /// The folder is gone, or its watch was removed.
    WatchEnded(FolderWatchId),
    /// The queue has overflowed, a file system was unmounted, or a root or one of its ancestors was moved.
    Lost,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EntryChange {
    /// A file was created or written to.
    Written {
        is_new: bool,
        is_closed: bool,
    },
    /// A file that was open for writing was closed.
    Closed,
    /// The mode, owner or times of a file.
    FileAttributes,
    FolderAttributes,
    FolderCreated,
    MovedHere,
    MovedAway,
    Removed,
}

impl EntryChange {
    fn of(mask: Flags) -> Self {
        let is_new = mask.contains(Flags::IN_CREATE);
        let is_closed = mask.contains(Flags::IN_CLOSE_WRITE);
        if mask.contains(Flags::IN_DELETE) {
            Self::Removed
        } else if mask.contains(Flags::IN_MOVED_FROM) {
            Self::MovedAway
        } else if mask.contains(Flags::IN_MOVED_TO) {
            Self::MovedHere
        } else if mask.contains(Flags::IN_ISDIR) && is_new {
            Self::FolderCreated
        } else if mask.contains(Flags::IN_ISDIR) {
            Self::FolderAttributes
        } else if is_new || mask.contains(Flags::IN_MODIFY) {
            Self::Written { is_new, is_closed }
        } else if is_closed {
            Self::Closed
        } else {
            Self::FileAttributes
        }
    }

    /// Whether the name was created, removed or renamed.
    pub fn is_structural(self) -> bool {
        match self {
            Self::Written { is_new, .. } => is_new,
            Self::Closed | Self::FileAttributes | Self::FolderAttributes => false,
            Self::FolderCreated | Self::MovedHere | Self::MovedAway | Self::Removed => true,
        }
    }
}

#[derive(Clone, Copy)]
pub enum FolderWatchError {
    Missing,
    /// The path, or one of its ancestors, is a file or a link.
    NotAFolder,
    LimitReached,
    Other,
}

impl From<Errno> for FolderWatchError {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::ENOENT => Self::Missing,
            Errno::ENOTDIR => Self::NotAFolder,
            Errno::ENOSPC => Self::LimitReached,
            _ => Self::Other,
        }
    }
}

impl FileEvents {
    /// What to tell the user of [`FolderWatchError::LimitReached`].
    pub const LIMIT_REACHED: &str = "The limit on inotify watches (fs.inotify.max_user_watches) is reached";

    pub fn new() -> Result<Self> {
        match Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK) {
            Ok(inotify) => Ok(Self(inotify)),
            Err(errno) => Err(error!(
                "inotify is not available ({}; see fs.inotify.max_user_instances)",
                errno.desc()
            )),
        }
    }

    /// Reports changes to the folder's own entries. A link is not followed.
    pub fn watch_folder(&self, folder: &Path) -> Result<FolderWatchId, FolderWatchError> {
        Ok(FolderWatchId(self.0.add_watch(folder, FOLDER)?))
    }

    /// For a folder whose parent is not watched: its move is reported too, as [`FolderEvent::Lost`].
    pub fn watch_root(&self, folder: &Path) -> Result<FolderWatchId, FolderWatchError> {
        Ok(FolderWatchId(self.0.add_watch(folder, FOLDER | Flags::IN_MOVE_SELF)?))
    }

    /// Reports the folder's move as [`FolderEvent::Lost`], and nothing of what happens inside it.
    pub fn watch_for_move(&self, folder: &Path) -> Result<FolderWatchId, FolderWatchError> {
        let flags = Flags::IN_MOVE_SELF | Flags::IN_DONT_FOLLOW;
        Ok(FolderWatchId(self.0.add_watch(folder, flags)?))
    }

    pub fn unwatch(&self, watch: FolderWatchId) {
        // It fails when the folder was deleted, which has ended the watch already.
        let _ = self.0.rm_watch(watch.0);
    }

    /// The next few events, or `None` once the queue is empty.
    pub fn read(&self) -> Option<impl Iterator<Item = FolderEvent>> {
        let mut events: Vec<InotifyEvent> = Vec::new();
        for event in self.0.read_events().ok()? {
            match events.last_mut() {
                Some(last) if is_same_save(last, &event) => last.mask |= event.mask,
                _ => events.push(event),
            }
        }
        Some(events.into_iter().filter_map(translate))
    }

    /// Whether the file system of `folder` is one that reports every change.
    pub fn are_reliable_in(folder: &Path) -> Result<bool, FolderWatchError> {
        let file_system = statfs(folder)?.filesystem_type().0 as u32;
        Ok(REPORTING_FILE_SYSTEMS.contains(&file_system))
    }

    /// How many watches all of this user's processes may have together.
    pub fn watch_limit() -> Option<usize> {
        read_limit("/proc/sys/fs/inotify/max_user_watches")
    }

    /// How many events the queue holds before it overflows.
    #[cfg(test)]
    pub fn queue_limit() -> Option<usize> {
        read_limit("/proc/sys/fs/inotify/max_queued_events")
    }
}

impl AsFd for FileEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// One save makes several events in a row, and all of them are over before anybody looks at the file.
fn is_same_save(first: &InotifyEvent, next: &InotifyEvent) -> bool {
    let is_under_way = (Flags::IN_CREATE | Flags::IN_MODIFY | Flags::IN_ATTRIB).contains(first.mask);
    is_under_way && CONTENT.contains(next.mask) && next.name.is_some() && next.wd == first.wd && next.name == first.name
}

fn translate(event: InotifyEvent) -> Option<FolderEvent> {
    if event.mask.intersects(LOST) {
        return Some(FolderEvent::Lost);
    }
    let watch = FolderWatchId(event.wd);
    match event.name {
        Some(name) => Some(FolderEvent::EntryChanged {
            watch,
            name,
            change: EntryChange::of(event.mask),
        }),
        None if event.mask.contains(Flags::IN_IGNORED) => Some(FolderEvent::WatchEnded(watch)),
        // It is about the folder itself, and a watch on the parent reports that too.
        None => None,
    }
}

fn read_limit(path: &str) -> Option<usize> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}
