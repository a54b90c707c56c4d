//! Lets an entry of Rush's be found from other worktrees, and by observation. Each is another name for the same file.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{CacheEntry, list_members};
use crate::base::{Digest, Result, bail};
use crate::cache::checkout_path::CheckoutPathSearch;
use crate::cache::observed_key::ObservedKey;
use crate::cache::pending_entry::{PendingEntry, entry_path};
use crate::cache::shared::{SharedArchive, SharedCache};
use crate::store::files;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArchiveSharing {
    pub shared: SharedCache,
    /// A repository with a remote cache has its outputs restored under any path, by Rush too.
    pub has_remote_cache: bool,
    /// For a new entry that is to be found by its observation.
    pub observed_key: Option<ObservedKey>,
}

/// Where a restore takes its archive from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ArchiveSource {
    BuildCache,
    OtherWorktree(SharedArchive),
    /// It was made for other sources, by a run that used the same.
    Observed {
        key: Box<ObservedKey>,
        hash: Digest,
        path: PathBuf,
    },
}

/// An entry that has been stored under the hash of its observation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObservedArchive {
    pub key: ObservedKey,
    pub hash: Digest,
    /// One that has taken the place of an earlier one needs none, unless a script has made it anew.
    pub needs_upload: bool,
    pub list: PathBuf,
}

impl ArchiveSource {
    pub(super) fn path(&self, entry: &CacheEntry) -> Result<PathBuf> {
        match self {
            Self::BuildCache => entry_path(&entry.cache_folder, &entry.id),
            Self::OtherWorktree(SharedArchive { path, .. }) | Self::Observed { path, .. } => Ok(path.clone()),
        }
    }

    /// Fails if what has been `unpacked` is not for this run.
    pub(super) fn check(&self, entry: &CacheEntry, unpacked: &Path) -> Result<()> {
        match self {
            Self::BuildCache => {}
            Self::OtherWorktree(archive) => {
                if let Some(checkout) = &archive.checkout
                    && entry.is_tied_to(checkout, unpacked)?
                {
                    bail!("its outputs hold the path of that worktree");
                }
            }
            Self::Observed { key, hash, .. } => {
                let observation = entry.observation_in(unpacked).read_with_any_id()?;
                let description = observation.and_then(|observation| key.describe(&observation));
                let Some(description) = description.filter(|description| description.hash == *hash) else {
                    bail!("it is the entry of another run");
                };
                // Losing the list costs only time.
                let _ = key.store_list(&description.list, entry.umask);
            }
        }
        Ok(())
    }

    /// Native Rush looks only in this checkout's build cache.
    pub(super) fn note_restored(&self, entry: &CacheEntry) {
        if let Self::OtherWorktree(archive) = self {
            let _ = PendingEntry::link(&entry.cache_folder, &entry.id, &archive.path, entry.umask);
        }
    }
}

impl CacheEntry {
    /// Whether the outputs in `folder` would be wrong anywhere but in `checkout`.
    fn is_tied_to(&self, checkout: &Path, folder: &Path) -> Result<bool> {
        if self.sharing.as_ref().is_some_and(|sharing| sharing.has_remote_cache) {
            return Ok(false);
        }
        let output_folders = self.output_folders.iter().filter_map(|name| files::inner_path(name));
        let outputs = list_members(folder, output_folders.collect())?;
        CheckoutPathSearch::new(checkout)?.finds_in_files(folder, &outputs.files)
    }

    /// Whether the outputs that are being saved can serve other worktrees.
    pub(super) fn is_portable(&self) -> bool {
        let Some(sharing) = &self.sharing else {
            return false;
        };
        self.is_tied_to(&sharing.shared.checkout, &self.project_folder) == Ok(false)
    }

    /// For an entry that has just been saved.
    pub(super) fn share(&self, is_portable: bool) -> Result<Option<ObservedArchive>> {
        let Some(ArchiveSharing {
            shared, observed_key, ..
        }) = &self.sharing
        else {
            return Ok(None);
        };
        shared.share_archive(&self.cache_folder, &self.id, is_portable, self.umask)?;

        let Some(key) = observed_key else {
            return Ok(None);
        };
        let observation = self.observation_in(&self.project_folder).read()?;
        let Some(description) = observation.and_then(|observation| key.describe(&observation)) else {
            return Ok(None);
        };
        let hash = description.hash;
        let mut name = key.name_in_this_checkout(hash);
        if is_portable {
            files::remove_file(&shared.path_of(&name)?)?;
            name = key.entry_name(hash);
        }
        let needs_upload = !shared.contains(&name);
        let archive = entry_path(&self.cache_folder, &self.id)?;
        PendingEntry::link(&shared.folder(), &name, &archive, self.umask)?;
        Ok(Some(ObservedArchive {
            key: key.clone(),
            hash,
            needs_upload,
            list: key.store_list(&description.list, self.umask)?,
        }))
    }
}
