//! Moves path lists, and the entries that they lead to, between the shared cache and the remote one.
//!
//! Each download asks for all that it needs at once, and so costs one round trip.

use std::path::Path;
use std::thread;

use super::{IfPresent, RemoteCache};
use crate::base::{Context, Digest, Result, Umask, error, regular_file};
use crate::cache::local::ObservedArchive;
use crate::cache::observed_key::{ListSlot, ObservedKey};
use crate::cache::path_list::PathList;
use crate::cache::pending_entry::PendingEntry;
use crate::store::files;

impl RemoteCache {
    /// Afterwards [`ObservedKey::downloaded_lists`] has those that the remote cache holds, and that are sound.
    pub fn download_lists(&self, key: &ObservedKey, umask: Umask) -> Result<()> {
        let slots = key.remote_slots();
        for slot in &slots {
            files::remove_file(&key.shared.path_of(&slot.name)?)?;
        }
        let downloaded = in_parallel(&slots, |slot| {
            let pending = self.download_list(key, slot, umask)?;
            match pending {
                Some(pending) => PathList::read(&pending.path).and_then(|_| pending.commit()),
                None => Ok(()),
            }
        });
        key.remove_old_lists();
        downloaded
    }

    /// `None` if the slot is free.
    fn download_list(&self, key: &ObservedKey, slot: &ListSlot, umask: Umask) -> Result<Option<PendingEntry>> {
        let pending = PendingEntry::create(&key.shared.folder(), &slot.name, umask)?;
        let has_arrived = self.get(&slot.id, &pending.file).context(|| "a path list")?;
        Ok(if has_arrived { Some(pending) } else { None })
    }

    /// Afterwards [`ObservedKey::find_entry`] finds those that the remote cache holds.
    pub fn download_observed(&self, key: &ObservedKey, hashes: &[Digest], umask: Umask) -> Result<()> {
        let folder = key.shared.folder();
        in_parallel(hashes, |&hash| {
            let pending = PendingEntry::create(&folder, &key.entry_name(hash), umask)?;
            let downloaded = self.download_archive(&key.remote_id(hash), &pending, &folder);
            if downloaded.context(|| "an entry by observation")? {
                pending.commit()?;
            }
            Ok(())
        })
    }

    /// A store that has the entry may refuse it, and the list is of use all the same.
    pub fn upload_observed(&self, archive: &ObservedArchive, umask: Umask) -> Result<()> {
        let key = &archive.key;
        let mut uploaded = Ok(());
        if archive.needs_upload {
            let path = key.shared.path_of(&key.entry_name(archive.hash))?;
            uploaded = self.put(&key.remote_id(archive.hash), &path, IfPresent::AsInRush);
        }
        self.upload_list(key, &archive.list, umask)?;
        uploaded.context(|| "an entry by observation")
    }

    /// Takes the first free slot. With none free, it replaces one if the store allows that.
    fn upload_list(&self, key: &ObservedKey, path: &Path, umask: Umask) -> Result<()> {
        let attempt = || "a path list";
        let list = PathList::read(path)?;
        let slots = key.remote_slots();
        let mut was_refused = false;
        for slot in &slots {
            match self.download_list(key, slot, umask) {
                Ok(Some(taken)) if PathList::read(&taken.path).is_ok_and(|taken| taken == list) => return Ok(()),
                Ok(Some(_)) => {}
                // S3 may refuse to say that a slot is free, and another machine may take one just now.
                Ok(None) | Err(_) => match self.put(&slot.id, path, IfPresent::AsInRush) {
                    Ok(()) => return Ok(()),
                    Err(error) if was_refused => return Err(error).context(attempt),
                    Err(_) => was_refused = true,
                },
            }
        }
        let Digest(bytes) = Digest::of(regular_file::read(path).context(attempt)?);
        let slot = &slots[usize::from(bytes[0]) % slots.len()];
        self.put(&slot.id, path, IfPresent::Replace).context(attempt)
    }
}

/// Returns the first error, once all have ended.
fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for item in items {
            let started = thread::Builder::new().spawn_scoped(scope, || work(item));
            threads.push(started.context(|| "cannot start a thread")?);
        }
        for thread in threads {
            thread.join().map_err(|_| error!("a thread has failed"))??;
        }
        Ok(())
    })
}
