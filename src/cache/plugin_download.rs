//! Takes an entry from a plugin's provider into the local cache. This blocks, so a helper runs it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::archive;
use super::pending_entry::PendingEntry;
use crate::base::{Context, Environment, Result, Umask};

#[derive(Serialize, Deserialize)]
pub struct PluginDownload {
    pub id: String,
    pub cache_folder: PathBuf,
    pub environment: Environment,
    pub umask: Umask,
}

impl PluginDownload {
    /// `fetch` has the provider write the entry to a path. It enters the cache once it has proved to be a whole archive.
    ///
    /// `false` is a miss.
    pub fn receive(&self, fetch: impl FnOnce(&Path) -> Result<bool>) -> Result<bool> {
        let pending = PendingEntry::create(&self.cache_folder, &self.id, self.umask)?;
        if !fetch(&pending.path)? {
            return Ok(false);
        }
        let attempt = || format!("what the provider gave for {} is not a usable cache entry", self.id);
        archive::verify(&pending.path, &self.cache_folder, &self.environment).context(attempt)?;
        pending.commit()?;
        Ok(true)
    }
}
