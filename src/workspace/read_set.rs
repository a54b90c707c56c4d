//! Reads configuration files, notes every path that was looked at, and tells later whether any has changed.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::base::{Context, Digest, FileStamp, Result, bail, regular_file};

/// Some twenty times the size of a rush.json with 10,000 projects.
const FILE_BYTES_MAX: u64 = 16 * 1024 * 1024;

/// Every path that a piece of configuration depends on, with what was there before it was read.
///
/// Loaders take it as a parameter, so that a load that fails has noted its files too.
#[derive(Clone, Debug, Default)]
pub struct ReadSet {
    entries: Vec<(PathBuf, Option<FileStamp>)>,
    /// The entries whose stamps cannot be trusted: they were too fresh when read, or reading them failed.
    unsettled: Vec<UnsettledEntry>,
    resolved_folders: Vec<ResolvedFolder>,
}

/// An entry for a folder of which only the real path matters.
///
/// The files in it do not show that a link on the way leads elsewhere, since pnpm gives equal files one inode. The
/// folder's own stamp does, but it also changes with every file put into it.
#[derive(Clone, Debug)]
struct ResolvedFolder {
    /// Its place in `entries`.
    index: usize,
    /// Of the real path, or `None` if there was none.
    digest: Option<Digest>,
}

#[derive(Clone, Debug)]
struct UnsettledEntry {
    /// Its place in `entries`.
    index: usize,
    kind: ReadKind,
    /// Of what was read, or `None` if reading failed.
    digest: Option<Digest>,
}

#[derive(Clone, Copy, Debug)]
enum ReadKind {
    File,
    FolderListing,
}

impl ReadSet {
    /// The paths to watch, each with its stamp as [`FileStamp::at`] gave it.
    ///
    /// A stamp can change though the configuration has not. If [`Self::is_unchanged`] then says so, it has brought the
    /// stamps up to date, and they can be watched anew.
    pub fn entries(&self) -> &[(PathBuf, Option<FileStamp>)] {
        &self.entries
    }

    /// Whether every later change will show in a stamp. Until then, watching `entries` is not enough.
    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty()
    }

    /// Whether the same load would read the same again. Entries that have become old enough are settled by this.
    pub fn is_unchanged(&mut self) -> bool {
        // Taken first, so that whatever is settled at this time was so before it is compared.
        let now = SystemTime::now();

        for folder in &self.resolved_folders {
            let (path, stamp) = &mut self.entries[folder.index];
            let current_stamp = FileStamp::at(path);
            if path_digest(&path.canonicalize()) != folder.digest {
                return false;
            }
            *stamp = current_stamp;
        }
        for (path, stamp) in &self.entries {
            if FileStamp::at(path) != *stamp {
                return false;
            }
        }
        for entry in &self.unsettled {
            let (path, _) = &self.entries[entry.index];
            if entry.kind.current_digest(path) != entry.digest {
                return false;
            }
        }

        self.unsettled.retain(|entry| {
            let (_, stamp) = self.entries[entry.index];
            entry.digest.is_none() || is_fresh(stamp, now)
        });
        true
    }

    /// The path of a folder with all links resolved.
    pub(super) fn real_folder(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let index = self.entries.len();
        self.entries.push((folder.to_owned(), FileStamp::at(folder)));

        let real_path = folder.canonicalize();
        let digest = path_digest(&real_path);
        self.resolved_folders.push(ResolvedFolder { index, digest });
        real_path
    }

    pub(super) fn exists(&mut self, path: &Path) -> bool {
        self.note(path).is_ok()
    }

    /// Notes only a missing folder, because the stamp of one that exists changes with every file put into it.
    pub(super) fn has_folder(&mut self, path: &Path) -> bool {
        self.has(path, Metadata::is_dir)
    }

    /// Notes only a missing file, because the caller goes on to read one that exists.
    pub(super) fn has_file(&mut self, path: &Path) -> bool {
        self.has(path, Metadata::is_file)
    }

    fn has(&mut self, path: &Path, is_wanted: fn(&Metadata) -> bool) -> bool {
        let metadata = path.metadata().ok();
        if metadata.as_ref().is_some_and(is_wanted) {
            return true;
        }
        self.entries
            .push((path.to_owned(), metadata.as_ref().map(FileStamp::from)));
        false
    }

    /// The text of a file, or `None` if there is no such file.
    pub(super) fn read(&mut self, path: &Path) -> Result<Option<String>> {
        let now = SystemTime::now();
        let metadata = self.note(path);
        let text = read_text(path, metadata);
        match &text {
            Ok(None) => {}
            Ok(Some(text)) => self.note_success(ReadKind::File, now, || Digest::of(text)),
            Err(_) => self.note_unsettled(ReadKind::File, None),
        }
        text
    }

    /// The sorted names of the files and links in a folder. A missing folder has none.
    pub(super) fn list_files(&mut self, folder: &Path) -> Result<Vec<OsString>> {
        let now = SystemTime::now();
        if !self.exists(folder) {
            return Ok(Vec::new());
        }
        let names = file_names(folder);
        match &names {
            Ok(names) => self.note_success(ReadKind::FolderListing, now, || names_digest(names)),
            Err(_) => self.note_unsettled(ReadKind::FolderListing, None),
        }
        names.context(|| format!("Cannot list {}", folder.display()))
    }

    fn note(&mut self, path: &Path) -> io::Result<Metadata> {
        let metadata = path.metadata();
        let stamp = metadata.as_ref().ok().map(FileStamp::from);
        self.entries.push((path.to_owned(), stamp));
        metadata
    }

    /// Keeps a digest of what was read from the last entry, if it was fresh at `read_at`.
    fn note_success(&mut self, kind: ReadKind, read_at: SystemTime, digest: impl FnOnce() -> Digest) {
        if self.entries.last().is_some_and(|(_, stamp)| is_fresh(*stamp, read_at)) {
            self.note_unsettled(kind, Some(digest()));
        }
    }

    /// Marks the last entry. A failure never settles, since its cause can pass with no change to the file.
    fn note_unsettled(&mut self, kind: ReadKind, digest: Option<Digest>) {
        let index = self.entries.len() - 1;
        self.unsettled.push(UnsettledEntry { index, kind, digest });
    }
}

impl ReadKind {
    /// `None` if reading fails.
    fn current_digest(self, path: &Path) -> Option<Digest> {
        match self {
            Self::File => {
                let text = read_text(path, path.metadata()).ok()?;
                Some(text.map(Digest::of).unwrap_or_default())
            }
            Self::FolderListing => Some(names_digest(&file_names(path).ok()?)),
        }
    }
}

/// Whether a further change could leave the stamp as it is.
fn is_fresh(stamp: Option<FileStamp>, time: SystemTime) -> bool {
    stamp.is_some_and(|stamp| !stamp.was_settled(time))
}

fn read_text(path: &Path, metadata: io::Result<Metadata>) -> Result<Option<String>> {
    let attempt = || format!("Cannot read {}", path.display());
    let metadata = match metadata {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        other => other.context(attempt)?,
    };
    // Even a brief opening of a FIFO would take what its writer has for somebody else.
    if !metadata.is_file() {
        bail!("{}: it is not a regular file", attempt());
    }
    if metadata.len() > FILE_BYTES_MAX {
        bail!(
            "{}: it is larger than the limit of {} MiB",
            attempt(),
            FILE_BYTES_MAX >> 20
        );
    }

    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    let file = regular_file::open(path).context(attempt)?;
    file.take(metadata.len()).read_to_end(&mut bytes).context(attempt)?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

fn file_names(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_symlink()) {
            names.push(entry.file_name());
        }
    }
    names.sort_unstable();
    Ok(names)
}

fn names_digest(names: &[OsString]) -> Digest {
    Digest::of_parts(names.iter().map(|name| name.as_bytes()))
}

fn path_digest(path: &io::Result<PathBuf>) -> Option<Digest> {
    let path = path.as_ref().ok()?;
    Some(Digest::of(path.as_os_str().as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// A read set that took `path` to be fresh, whatever the speed of the test.
    fn read_while_fresh(path: &Path, kind: ReadKind) -> ReadSet {
        let mut read_set = ReadSet::default();
        read_set.note(path).unwrap();
        let digest = kind.current_digest(path).unwrap();
        read_set.note_success(kind, SystemTime::UNIX_EPOCH, || digest);
        read_set
    }

    /// Makes a change look like one within a single tick of the file system's clock.
    fn hide_from_stamps(read_set: &mut ReadSet) {
        for (path, stamp) in &mut read_set.entries {
            *stamp = FileStamp::at(path);
        }
    }

    #[test]
    fn a_fresh_file_is_compared_by_content() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "one").unwrap();
        let mut read_set = read_while_fresh(&path, ReadKind::File);
        read_set.exists(&folder.path().join("missing"));
        assert!(!read_set.is_settled());
        assert!(read_set.clone().is_unchanged());

        fs::write(&path, "two").unwrap();
        hide_from_stamps(&mut read_set);
        assert!(!read_set.is_unchanged());
    }

    #[test]
    fn a_fresh_folder_is_compared_by_its_names() {
        let folder = tempfile::tempdir().unwrap();
        let mut read_set = read_while_fresh(folder.path(), ReadKind::FolderListing);
        assert!(read_set.clone().is_unchanged());

        fs::write(folder.path().join("file"), "").unwrap();
        hide_from_stamps(&mut read_set);
        assert!(!read_set.is_unchanged());
    }

    #[test]
    fn a_file_settles_once_it_is_old_enough() {
        let old_file = Path::new(env!("CARGO_MANIFEST_DIR")).join("LICENSE");
        let mut read_set = read_while_fresh(&old_file, ReadKind::File);
        assert!(!read_set.is_settled());
        assert!(read_set.is_unchanged());
        assert!(read_set.is_settled());
    }

    #[test]
    fn a_failure_to_read_is_tried_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::create_dir(&path).unwrap();
        let mut read_set = ReadSet::default();
        assert!(read_set.read(&path).is_err());
        assert!(read_set.is_unchanged());
        assert!(!read_set.is_settled());

        fs::remove_dir(&path).unwrap();
        fs::write(&path, "").unwrap();
        hide_from_stamps(&mut read_set);
        assert!(!read_set.is_unchanged());
    }
}
