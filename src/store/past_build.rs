//! The recent builds, one file each, for `daemon history`. Nothing is ever decided by them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files;
use crate::base::{Context, Result, Umask, regular_file};

pub const VERSION: u32 = 1;
const FOLDER: &str = "rushd/history";

const BUILDS_MAX: usize = 50;
/// Counted apart, so that they push out no build that has something to tell.
const EMPTY_BUILDS_MAX: usize = 10;
const BYTES_MAX: u64 = 20 << 20;

const EXTENSION: &str = ".json";
const EXTENSION_IF_EMPTY: &str = ".empty.json";

/// `daemon history --json` prints this, so the format is stable. Times count from the Unix epoch.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastBuild {
    pub version: u32,
    /// Counts up. [`Self::add_to`] chooses it.
    pub id: u64,
    pub command: Vec<String>,
    pub start_us: u64,
    pub duration_ms: u64,
    /// How long it waited for the workspace before that.
    pub waited_ms: u64,
    pub exit_code: u8,
    /// As the last line of a short report has it.
    pub totals: String,
    /// How many operations ended with each status.
    pub counts: BTreeMap<String, usize>,
    /// Those that ran or were restored, in the order of their starts.
    pub operations: Vec<PastOperation>,
    /// The chain of dependencies whose runs took longest together, in the order in which they ran.
    pub critical_path: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastOperation {
    pub operation: String,
    pub status: String,
    pub cause: String,
    pub start_us: u64,
    pub duration_us: u64,
}

struct StoredBuild {
    id: u64,
    is_empty: bool,
    path: PathBuf,
}

impl PastBuild {
    /// Returns its id. It removes the oldest builds that are then too many.
    ///
    /// `earlier_id` is that of an entry which this build has got before it was finished.
    pub fn add_to(mut self, temp_folder: &Path, earlier_id: Option<u64>, umask: Umask) -> Result<u64> {
        let attempt = || format!("cannot write to {}", temp_folder.join(FOLDER).display());
        let mut stored = stored_builds(temp_folder);
        self.id = earlier_id.unwrap_or(stored.first().map_or(1, |newest| newest.id.wrapping_add(1)));
        for earlier in stored.extract_if(.., |build| Some(build.id) == earlier_id) {
            files::remove_file(&earlier.path)?;
        }
        let is_empty = self.operations.is_empty();
        let extension = if is_empty { EXTENSION_IF_EMPTY } else { EXTENSION };

        let mut file = loop {
            let path = temp_folder.join(format!("{FOLDER}/{}{extension}", self.id));
            match files::open_below(temp_folder, &path, File::options().write(true).create_new(true), umask) {
                // A command that takes no lock has just ended too.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => self.id = self.id.wrapping_add(1),
                opened => break opened.context(attempt)?,
            }
        };
        let json = serde_json::to_vec(&self).context(attempt)?;
        file.write_all(&json).context(attempt)?;

        let count_max = if is_empty { EMPTY_BUILDS_MAX } else { BUILDS_MAX };
        let mut bytes = json.len() as u64;
        for (index, older) in stored.iter().filter(|older| older.is_empty == is_empty).enumerate() {
            if !is_empty {
                bytes += older.path.metadata().map_or(0, |metadata| metadata.len());
            }
            if index + 1 >= count_max || bytes > BYTES_MAX {
                files::remove_file(&older.path)?;
            }
        }
        Ok(self.id)
    }

    /// The newest first. A file that is damaged, or is being written, is left out.
    pub fn read_all(temp_folder: &Path) -> impl Iterator<Item = Self> {
        stored_builds(temp_folder).into_iter().filter_map(|stored| {
            let file = regular_file::open(&stored.path).ok()?;
            let size = file.metadata().ok()?.len().min(BYTES_MAX);
            files::parse_json::<Self>(file, size).filter(|build| build.version == VERSION)
        })
    }
}

/// The newest first.
fn stored_builds(temp_folder: &Path) -> Vec<StoredBuild> {
    let mut builds = Vec::new();
    for file in fs::read_dir(temp_folder.join(FOLDER)).into_iter().flatten().flatten() {
        let name = file.file_name();
        let name = name.to_string_lossy();
        let id_if_empty = name.strip_suffix(EXTENSION_IF_EMPTY);
        if let Some(Ok(id)) = id_if_empty.or(name.strip_suffix(EXTENSION)).map(str::parse) {
            builds.push(StoredBuild {
                id,
                is_empty: id_if_empty.is_some(),
                path: file.path(),
            });
        }
    }
    builds.sort_unstable_by_key(|build| Reverse(build.id));
    builds
}
