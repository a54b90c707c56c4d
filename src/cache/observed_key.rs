//! The keys by which an entry is found from what its run has used.
//!
//! What the operation is leads to lists of paths. The present state of a list's paths gives the hash of an entry.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha1::{Digest as _, Sha1};

use super::path_list::{ListedPath, PathList};
use super::pending_entry::PendingEntry;
use super::shared::{ARCHIVES, LEARNED, LISTS, SharedCache, mark_used};
use crate::base::{Context, Digest, Result, Umask, regular_file};
use crate::store::{Observation, PathState};

/// For one operation on this machine. A list changes when a file or an import comes or goes, and not with each edit.
const LOCAL_LISTS_MAX: usize = 16;
/// For one operation with one set of sources, in a remote cache. That cannot be listed, and may refuse to overwrite.
const REMOTE_SLOT_COUNT: u8 = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObservedKey {
    pub shared: SharedCache,
    /// Of its project's folder and its phase.
    pub operation: Digest,
    /// Of all that counts for it and that no path stands for, such as its command.
    pub unobserved_inputs: Digest,
    /// Of its own sources and settings.
    pub own_inputs: Digest,
    pub format: EntryFormat,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EntryFormat {
    Learned,
    /// Rush's format.
    Archive {
        /// An id, with [`ObservedKey::HASH_TOKEN`] in place of its hash.
        id_pattern: String,
        /// Relative to the checkout. A restore empties them.
        output_folders: Vec<PathBuf>,
    },
}

/// Where an observation leads.
pub(super) struct Description {
    pub list: Vec<u8>,
    pub hash: Digest,
}

/// One of the places for a list in the remote cache.
pub struct ListSlot {
    pub id: String,
    /// Of its copy in the shared cache.
    pub(super) name: String,
}

impl ObservedKey {
    pub const HASH_TOKEN: &str = "[hash]";

    /// `states` has one for each path of `list`.
    pub fn entry_hash(&self, list: &PathList, states: &[PathState]) -> Digest {
        let mut hasher = Sha1::new();
        hasher.update(Digest::of_parts([self.operation, self.unobserved_inputs]));
        for pair in list.0.iter().map(|path| &path.name).zip(states) {
            hasher.update(serde_json::to_vec(&pair).unwrap_or_default());
        }
        hasher.into()
    }

    /// `None` if no entry can be found by it.
    pub(super) fn describe(&self, observation: &Observation) -> Option<Description> {
        if !observation.identifies_result() {
            return None;
        }
        let mut inputs = BTreeMap::new();
        for input in observation.paths.iter().filter(|observed| !observed.role.is_write()) {
            if input.state == PathState::Absent && self.is_emptied(&input.path) {
                continue;
            }
            // Such as the home folder, which counts as written by a dependency that keeps a log below it.
            if input.state == PathState::Folder && Path::new(&input.path).is_absolute() {
                continue;
            }
            let path = ListedPath {
                is_listing: input.state.is_listing(),
                name: input.path.clone(),
            };
            if inputs
                .insert(path, input.state)
                .is_some_and(|other| other != input.state)
            {
                return None;
            }
        }

        let (paths, states): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
        let list = PathList(paths);
        Some(Description {
            hash: self.entry_hash(&list, &states),
            list: list.to_bytes().ok()?,
        })
    }

    fn is_emptied(&self, name: &str) -> bool {
        match &self.format {
            EntryFormat::Learned => false,
            EntryFormat::Archive { output_folders, .. } => {
                output_folders.iter().any(|folder| Path::new(name).starts_with(folder))
            }
        }
    }

    /// The entry for this hash that is in the shared cache, if any.
    pub fn find_entry(&self, hash: Digest) -> Option<PathBuf> {
        let names = [self.name_in_this_checkout(hash), self.entry_name(hash)];
        let name = names.iter().find(|name| self.shared.contains(name))?;
        self.shared.path_of(name).ok()
    }

    pub(super) fn remote_id(&self, hash: Digest) -> String {
        match &self.format {
            EntryFormat::Learned => hash.to_string(),
            EntryFormat::Archive { id_pattern, .. } => id_pattern.replace(Self::HASH_TOKEN, &hash.to_string()),
        }
    }

    /// In the shared cache.
    pub(super) fn entry_name(&self, hash: Digest) -> String {
        match self.format {
            EntryFormat::Learned => format!("{LEARNED}/{hash}"),
            EntryFormat::Archive { .. } => format!("{ARCHIVES}/{hash}"),
        }
    }

    /// The same for an entry whose outputs hold the checkout's path. No other checkout looks for this name.
    pub(super) fn name_in_this_checkout(&self, hash: Digest) -> String {
        let checkout = self.shared.checkout.as_os_str().as_encoded_bytes();
        self.entry_name(Digest::of_parts([hash.as_ref(), checkout]))
    }

    fn list_name(&self, id: Digest) -> String {
        format!("{LISTS}/{}/{id}", self.operation)
    }

    /// The files of the operation's lists on this machine, the most recently used first.
    pub fn local_lists(&self) -> Vec<PathBuf> {
        let folder = self.shared.folder().join(format!("{LISTS}/{}", self.operation));
        let mut lists = Vec::new();
        for file in fs::read_dir(folder).into_iter().flatten().flatten() {
            if let Ok(used) = file.metadata().and_then(|metadata| metadata.modified()) {
                lists.push((Reverse(used), file.path()));
            }
        }
        lists.sort_unstable();
        lists.into_iter().map(|(_, path)| path).collect()
    }

    /// Stores the list, or notes that it has been used again. Returns its file.
    pub(super) fn store_list(&self, list: &[u8], umask: Umask) -> Result<PathBuf> {
        let name = self.list_name(Digest::of(list));
        let path = self.shared.path_of(&name)?;
        if regular_file::read(&path).is_ok_and(|stored| stored == list)
            && let Ok(file) = regular_file::open(&path)
        {
            mark_used(&file);
            return Ok(path);
        }

        let mut pending = PendingEntry::create(&self.shared.folder(), &name, umask)?;
        let written = pending.file.write_all(list);
        written.context(|| format!("cannot write {}", path.display()))?;
        pending.commit()?;
        self.remove_old_lists();
        Ok(path)
    }

    pub(super) fn remove_old_lists(&self) {
        for path in self.local_lists().iter().skip(LOCAL_LISTS_MAX) {
            let _ = fs::remove_file(path);
        }
    }

    pub(super) fn remote_slots(&self) -> Vec<ListSlot> {
        let slot = |number: u8| {
            let hash = Digest::of_parts([self.operation.as_ref(), self.own_inputs.as_ref(), &[number]]);
            ListSlot {
                id: self.remote_id(hash),
                name: self.list_name(hash),
            }
        };
        (0..REMOTE_SLOT_COUNT).map(slot).collect()
    }

    /// The files of the lists that have been downloaded from those slots.
    pub fn downloaded_lists(&self) -> Vec<PathBuf> {
        let slots = self.remote_slots();
        let paths = slots.iter().filter_map(|slot| self.shared.path_of(&slot.name).ok());
        paths.filter(|path| path.is_file()).collect()
    }
}
