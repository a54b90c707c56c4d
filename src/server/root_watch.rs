//! Notices when the workspace's folder is deleted, moved or replaced, so that the daemon does not outlive it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::base::{FileStamp, Result, bail};
use crate::inputs::{PathWatchId, Tracker};

/// A branch switch removes rush.json for a moment, and `rm -r` takes a while to reach the root itself.
const MISSING_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const MISSING_TIME_MAX: Duration = Duration::from_secs(3);

pub struct RootWatch {
    root: PathBuf,
    identity: Option<FolderIdentity>,
    /// On rush.json, which changes whenever the folder does.
    watch: Option<PathWatchId>,
    rush_json_missing_since: Option<Instant>,
    check_at: Option<Instant>,
}

#[derive(PartialEq)]
struct FolderIdentity {
    device: u64,
    inode: u64,
    /// A deleted folder's inode is soon used again.
    created: Option<SystemTime>,
}

impl RootWatch {
    pub fn new(root: PathBuf) -> Self {
        Self {
            identity: FolderIdentity::of(&root),
            root,
            watch: None,
            rush_json_missing_since: None,
            check_at: Some(Instant::now()),
        }
    }

    /// Where folders cannot be watched no event tells of a move, so each request asks too.
    pub fn check(&self, now: Instant) -> Result<()> {
        let is_overdue = self
            .rush_json_missing_since
            .is_some_and(|since| since + MISSING_TIME_MAX < now);
        if is_overdue || FolderIdentity::of(&self.root) != self.identity {
            bail!("The workspace {} was deleted, moved or replaced.", self.root.display());
        }
        Ok(())
    }

    /// Checks, if there is a reason to. The error says why the daemon must stop.
    pub fn advance(&mut self, tracker: &mut Tracker, now: Instant) -> Result<()> {
        if self.deadline(tracker, now).is_none_or(|time| now < time) {
            return Ok(());
        }
        let rush_json = self.root.join("rush.json");
        let stamp = FileStamp::at(&rush_json);
        if stamp.is_some() {
            self.rush_json_missing_since = None;
            self.check_at = None;
        } else {
            self.rush_json_missing_since.get_or_insert(now);
            self.check_at = Some(now + MISSING_CHECK_INTERVAL);
        }
        if let Some(watch) = self.watch {
            tracker.close_watch(watch);
        }
        self.watch = Some(tracker.watch_files(vec![(rush_json, stamp)]));
        self.check(now)
    }

    pub fn deadline(&self, tracker: &Tracker, now: Instant) -> Option<Instant> {
        if self.watch.is_some_and(|watch| tracker.is_invalidated(watch)) {
            Some(now)
        } else {
            self.check_at
        }
    }
}

impl FolderIdentity {
    fn of(folder: &Path) -> Option<Self> {
        let metadata = folder.metadata().ok()?;
        Some(Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            created: metadata.created().ok(),
        })
    }
}
