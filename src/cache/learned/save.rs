//! Makes an entry of the outputs that an observation names.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use super::LearnedEntry;
use super::disk_state::{MODE_BITS, has_content};
use super::entry_file::{Header, Member, copy_and_hash};
use crate::base::{Context, Digest, Result, regular_file};
use crate::cache::checkout_path::CheckoutPathSearch;
use crate::cache::pending_entry::PendingEntry;
use crate::store::{LogPaths, Observation, ObservationFile, PathState, files};

/// Stores nothing, and that is no error, if the result cannot have an entry or an output has changed since the run.
pub fn save(entry: &LearnedEntry, observation: &ObservationFile, duration_ms: u32, bytes_max: u64) -> Result<()> {
    let Ok(Some(observation)) = observation.read() else {
        return Ok(());
    };
    let key = &entry.key;
    let Some(description) = key.describe(&observation) else {
        return Ok(());
    };
    let Some((members, states)) = list_members(entry, &observation) else {
        return Ok(());
    };

    let log_path = LogPaths::new(&entry.project_folder, &entry.log_base).chunks;
    let log = DiskLog::read(&log_path).context(|| format!("cannot read {}", log_path.display()))?;
    // It would push all others out, and then go itself.
    if members.iter().map(|member| member.size).sum::<u64>() + log.size > bytes_max {
        return Ok(());
    }
    let header = Header {
        checkout: entry.checkout().to_owned(),
        duration_ms,
        folder_modes: read_folder_modes(entry, &observation),
        observation: observation.for_cache_entry(),
        members,
        log_size: log.size,
        log_content: log.content,
    };
    let Some(header_bytes) = header.to_bytes() else {
        return Ok(());
    };

    let portable_name = key.entry_name(description.hash);
    let pending = PendingEntry::create(&key.shared.folder(), &portable_name, entry.umask)?;
    let attempt = || format!("cannot write {}", pending.path.display());
    // Others may read the entry only if they may read all that is in it.
    let modes = header
        .members
        .iter()
        .map(|member| member.mode)
        .chain(header.folder_modes.values().copied());
    let mode = modes.fold(0o666 & !entry.umask.bits(), |mode, member| mode & (member | 0o622));
    let permissions = Permissions::from_mode(mode);
    pending.file.set_permissions(permissions).context(attempt)?;
    let mut writer = BufWriter::new(&pending.file);
    writer.write_all(&header_bytes).context(attempt)?;
    let mut search = CheckoutPathSearch::new(entry.checkout())?;
    for name in header
        .members
        .iter()
        .map(|member| &member.name)
        .chain(header.folder_modes.keys())
    {
        search.search_name(name.as_ref());
    }
    for (member, state) in header.members.iter().zip(states) {
        let copied = copy_member(entry, member, &mut [&mut writer, &mut search]).context(attempt)?;
        if copied != state {
            return Ok(());
        }
    }
    let log_content = copy_and_hash(log.file, log.size, &mut [&mut writer]).context(attempt)?;
    writer.into_inner().context(attempt)?;
    if log_content != log.content {
        return Ok(());
    }

    let own_name = key.name_in_this_checkout(description.hash);
    if search.has_found {
        pending.commit_as(&own_name)?;
    } else {
        files::remove_file(&key.shared.path_of(&own_name)?)?;
        pending.commit()?;
    }
    key.store_list(&description.list, entry.umask)?;
    Ok(())
}

/// With the state that the run has left each in. `None` if one is missing, or is of a kind that no entry can hold.
fn list_members(entry: &LearnedEntry, observation: &Observation) -> Option<(Vec<Member>, Vec<PathState>)> {
    let mut members = Vec::new();
    let mut states = Vec::new();
    for output in &observation.paths {
        if !output.role.is_output() || !entry.is_in_project(&output.path) {
            continue;
        }
        let path = entry.path_of(&output.path);
        let metadata = path.symlink_metadata().ok()?;
        let leads_out = path
            .read_link()
            .is_ok_and(|target| !entry.is_link_inside(&output.path, &target));
        if leads_out || !has_content(output.state) {
            return None;
        }
        members.push(Member {
            name: output.path.clone(),
            size: metadata.len(),
            mode: metadata.mode() & MODE_BITS,
        });
        states.push(output.state);
    }
    Some((members, states))
}

fn read_folder_modes(entry: &LearnedEntry, observation: &Observation) -> BTreeMap<String, u32> {
    let mut modes = BTreeMap::new();
    for written in observation.paths.iter().filter(|observed| observed.role.is_write()) {
        if written.state == PathState::Folder
            && entry.is_in_project(&written.path)
            && let Ok(metadata) = entry.path_of(&written.path).symlink_metadata()
        {
            modes.insert(written.path.clone(), metadata.mode() & MODE_BITS);
        }
    }
    modes
}

/// Returns the state of what it has copied.
fn copy_member(entry: &LearnedEntry, member: &Member, writers: &mut [&mut dyn Write]) -> io::Result<PathState> {
    let path = entry.path_of(&member.name);
    if let Ok(target) = path.read_link() {
        let bytes = target.as_os_str().as_encoded_bytes();
        return Ok(PathState::Link(copy_and_hash(bytes, member.size, writers)?));
    }
    let Ok(file) = regular_file::open(&path) else {
        return Ok(PathState::Other);
    };
    let content = copy_and_hash(file, member.size, writers)?;
    Ok(PathState::of_file(content, member.mode))
}

struct DiskLog {
    file: File,
    size: u64,
    content: Digest,
}

impl DiskLog {
    fn read(path: &Path) -> io::Result<Self> {
        let file = regular_file::open(path)?;
        let size = file.metadata()?.len();
        let content = copy_and_hash(regular_file::open(path)?, size, &mut [])?;
        Ok(Self { file, size, content })
    }
}
