//! Tells from `stat` alone whether a file is still the one that was seen.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize, Serializer};

/// File times come from a clock that ticks at least every 10 ms.
const TIME_RESOLUTION: Duration = Duration::from_millis(20);

/// The resolution of file systems that keep no fractions of a second.
const TIME_RESOLUTION_COARSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileStamp {
    pub inode: u64,
    pub size: u64,
    pub modified_ns: i64,
    /// The inode's change time, which unlike the modification time cannot be set back.
    pub changed_ns: i64,
}

impl FileStamp {
    /// Follows links. `None` stands for a file that is missing or out of reach.
    pub fn at(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self::from(&metadata))
    }

    /// For lists of thousands, where the names of the fields would take most of the time. Either form can be read.
    pub fn serialize_without_names<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.inode, self.size, self.modified_ns, self.changed_ns).serialize(serializer)
    }

    /// Whether the file last changed clearly before `time`. Only then is its next change sure to give it another stamp.
    pub fn was_settled(self, time: SystemTime) -> bool {
        let changed = Duration::from_nanos(self.changed_ns.try_into().unwrap_or_default());
        let resolution = if changed.subsec_nanos() == 0 {
            TIME_RESOLUTION_COARSE
        } else {
            TIME_RESOLUTION
        };
        UNIX_EPOCH + changed + resolution < time
    }
}

/// Some paths, each with what was there at one moment.
#[derive(Serialize, Deserialize)]
pub struct PathStamps(Vec<(PathBuf, Option<FileStamp>)>);

impl PathStamps {
    pub fn take(paths: Vec<PathBuf>) -> Self {
        let stamped = paths.into_iter().map(|path| {
            let stamp = FileStamp::at(&path);
            (path, stamp)
        });
        Self(stamped.collect())
    }

    /// As [`FileStamp::was_settled`], for all that exist.
    pub fn were_settled(&self, time: SystemTime) -> bool {
        let mut stamps = self.0.iter().filter_map(|(_, stamp)| *stamp);
        stamps.all(|stamp| stamp.was_settled(time))
    }

    pub fn are_unchanged(&self) -> bool {
        self.0.iter().all(|(path, stamp)| FileStamp::at(path) == *stamp)
    }
}

impl From<&Metadata> for FileStamp {
    fn from(file: &Metadata) -> Self {
        let nanoseconds = |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            inode: file.ino(),
            size: file.size(),
            modified_ns: nanoseconds(file.mtime(), file.mtime_nsec()),
            changed_ns: nanoseconds(file.ctime(), file.ctime_nsec()),
        }
    }
}
