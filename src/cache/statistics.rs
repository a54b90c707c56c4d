//! Counts how often the caches have spared a script, for `daemon cache`.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::shared::SharedCache;
use crate::base::{Context, Result, Umask, regular_file};
use crate::store::files;

const FILE: &str = "statistics";
/// Room for the largest counts. The file always has this size, so one write replaces it whole.
const FILE_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Statistics {
    pub learned_outputs: HitCounts,
    pub build_cache: HitCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HitCounts {
    pub hits: u64,
    pub misses: u64,
    /// What the scripts of the hits took when they ran.
    pub saved_ms: u64,
}

impl HitCounts {
    fn add(&mut self, other: Self) {
        self.hits = self.hits.saturating_add(other.hits);
        self.misses = self.misses.saturating_add(other.misses);
        self.saved_ms = self.saved_ms.saturating_add(other.saved_ms);
    }
}

impl Statistics {
    /// A file that is missing or damaged has counted nothing.
    pub fn read(shared: &SharedCache) -> Self {
        regular_file::open(&shared.folder().join(FILE)).map_or_else(|_| Self::default(), |file| parse(&file))
    }

    pub fn add(&mut self, other: Self) {
        self.learned_outputs.add(other.learned_outputs);
        self.build_cache.add(other.build_cache);
    }

    /// It never waits. If another worktree is doing the same, that is an error.
    pub fn add_to_file(self, shared: &SharedCache, umask: Umask) -> Result<()> {
        let folder = shared.folder();
        let path = folder.join(FILE);
        let attempt = || format!("cannot write {}", path.display());
        let mut options = File::options();
        options.read(true).write(true).create(true);
        let file = files::open_below(files::base_of(&folder), &path, &options, umask).context(attempt)?;
        file.try_lock().context(attempt)?;

        let mut total = parse(&file);
        total.add(self);
        let json = serde_json::to_string(&total).context(attempt)?;
        let written = file.write_all_at(format!("{json:FILE_BYTES$}").as_bytes(), 0);
        // A child that is being started may hold a copy of the descriptor.
        let _ = file.unlock();
        written.context(attempt)
    }

    pub fn reset(shared: &SharedCache) -> Result<()> {
        files::remove_file(&shared.folder().join(FILE))
    }
}

fn parse(file: &File) -> Statistics {
    let mut bytes = Vec::new();
    let _ = file.take(FILE_BYTES as u64).read_to_end(&mut bytes);
    serde_json::from_slice(&bytes).unwrap_or_default()
}
