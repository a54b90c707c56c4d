//! Unpacks an entry of learned outputs beside the project's files, checks it there, and then puts it in their place.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{BufReader, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::libc::PATH_MAX;
use serde::{Deserialize, Serialize};

use super::LearnedEntry;
use super::disk_state::MODE_BITS;
use super::entry_file::{Header, Member, copy_and_hash, read_header};
use super::replacement::{PreviousOutputs, Replacement};
use crate::base::{Context, Digest, Result, bail, regular_file};
use crate::cache::local::{RestoreResult, staging_folder};
use crate::cache::shared::mark_used;
use crate::cache::tree;
use crate::store::{ChunkReader, LogPaths, ObservationFile, OperationLog, PathState, files};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LearnedRestore {
    pub entry: LearnedEntry,
    /// The entry's file, and the hash by which it was found.
    pub path: PathBuf,
    pub hash: Digest,
    pub previous: PreviousOutputs,
}

/// Changes nothing unless `check_removal` succeeds. That is called at the last moment.
pub fn restore(job: &LearnedRestore, check_removal: impl FnOnce() -> Result<()>) -> RestoreResult {
    let restored = match regular_file::open(&job.path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return RestoreResult::Miss,
        opened => opened
            .context(|| job.path.display())
            .and_then(|file| job.restore_from(file, check_removal)),
    };
    let _ = tree::remove(&job.staging_folder());
    restored.unwrap_or_else(RestoreResult::Failed)
}

impl LearnedRestore {
    fn staging_folder(&self) -> PathBuf {
        staging_folder(&self.entry.project_folder, &self.entry.log_id)
    }

    /// Where the entry's observation is while the restore waits for its check.
    pub fn unpacked_observation(&self) -> ObservationFile {
        ObservationFile {
            path: self.staging_folder().join("observation"),
            id: self.hash,
        }
    }

    fn restore_from(&self, file: File, check_removal: impl FnOnce() -> Result<()>) -> Result<RestoreResult> {
        let entry = &self.entry;
        mark_used(&file);
        let mut reader = BufReader::new(file);
        let header = read_header(&mut reader).context(|| self.path.display())?;
        let description = entry.key.describe(&header.observation);
        let Some(description) = description.filter(|description| description.hash == self.hash) else {
            bail!("{} is the entry of another run", self.path.display());
        };

        let mut replacement = Replacement::new(entry, &header.observation, &self.previous)?;
        let names: HashSet<_> = header.members.iter().map(|member| &member.name).collect();
        if names.len() != header.members.len() || names.len() != replacement.output_count() {
            bail!("{} lacks an output", self.path.display());
        }

        let staging = self.staging_folder();
        tree::remove(&staging)?;
        self.unpacked_observation()
            .write(&header.observation, &entry.project_folder, entry.umask)?;
        for (index, member) in header.members.iter().enumerate() {
            let staged = staging.join(index.to_string());
            match replacement.plan_member(member, &staged)? {
                Some(wanted) => self.unpack_member(&mut reader, member, wanted, &staged)?,
                None => {
                    let size = member.size.try_into().unwrap_or(i64::MAX);
                    reader.seek_relative(size).context(|| self.path.display())?;
                }
            }
        }
        let staged_log = staging.join("log");
        let log = self.unpack_file(&mut reader, header.log_size, 0o600, &staged_log)?;
        self.check_is_whole(log, PathState::File(header.log_content))?;

        check_removal()?;
        replacement.apply(&header.folder_modes)?;
        self.write_logs(&header, &staged_log)?;
        // Losing the list costs only time.
        let _ = entry.key.store_list(&description.list, entry.umask);
        Ok(RestoreResult::Hit {
            non_cached_duration_ms: Some(header.duration_ms.into()),
            chunk_log: Some(LogPaths::new(&entry.project_folder, &entry.log_base).chunks),
        })
    }

    fn unpack_member(&self, reader: &mut BufReader<File>, member: &Member, wanted: PathState, to: &Path) -> Result<()> {
        if !matches!(wanted, PathState::Link(_)) {
            let unpacked = self.unpack_file(reader, member.size, member.mode & MODE_BITS, to)?;
            return self.check_is_whole(unpacked, wanted);
        }

        let mut bytes = Vec::new();
        let size = member.size.min(PATH_MAX as u64);
        let digest = copy_and_hash(reader, size, &mut [&mut bytes]).context(|| self.path.display())?;
        self.check_is_whole(PathState::Link(digest), wanted)?;
        let target = Path::new(OsStr::from_bytes(&bytes));
        if !self.entry.is_link_inside(&member.name, target) {
            bail!("its link {:?} leads out of the checkout", member.name);
        }
        symlink(target, to).context(|| format!("cannot create {}", to.display()))
    }

    fn unpack_file(&self, reader: &mut BufReader<File>, size: u64, mode: u32, to: &Path) -> Result<PathState> {
        let attempt = || format!("cannot write {}", to.display());
        let mut file = files::create_below(&self.entry.project_folder, to, self.entry.umask)?;
        file.set_permissions(Permissions::from_mode(mode)).context(attempt)?;
        let content = copy_and_hash(reader, size, &mut [&mut file]).context(attempt)?;
        Ok(PathState::of_file(content, mode))
    }

    fn check_is_whole(&self, unpacked: PathState, wanted: PathState) -> Result<()> {
        if unpacked != wanted {
            bail!("{} is damaged", self.path.display());
        }
        Ok(())
    }

    /// A path in a message must lead to this checkout's file.
    fn write_logs(&self, header: &Header, chunk_log: &Path) -> Result<()> {
        let entry = &self.entry;
        let [then, now] = [&header.checkout, entry.checkout()].map(|checkout| format!("{}/", checkout.display()));
        let mut log = OperationLog::create(&entry.project_folder, &entry.log_base, entry.umask)?;
        for chunk in ChunkReader::open(chunk_log)? {
            log.write(chunk.stream, chunk.text.replace(&then, &now).as_bytes());
        }
        log.finish()?;
        Ok(())
    }
}
