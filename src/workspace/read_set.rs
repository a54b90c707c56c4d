//! Reading configuration files while remembering which ones were looked at.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::base::{Context, FileStamp, Result, bail};

/// Some twenty times the size of a rush.json with 10,000 projects.
const FILE_BYTES_MAX: u64 = 16 * 1024 * 1024;

/// Every path that a piece of configuration depends on, with what was there before it was read.
#[derive(Clone, Debug, Default)]
pub struct ReadSet(Vec<(PathBuf, Option<FileStamp>)>);

impl ReadSet {
    pub fn entries(&self) -> &[(PathBuf, Option<FileStamp>)] {
        &self.0
    }

    pub fn take(&mut self) -> Vec<(PathBuf, Option<FileStamp>)> {
        std::mem::take(&mut self.0)
    }

    pub fn unchanged(&self) -> bool {
        self.0.iter().all(|(path, stamp)| FileStamp::at(path) == *stamp)
    }

    pub(super) fn exists(&mut self, path: &Path) -> bool {
        self.record(path).is_ok()
    }

    /// Records only a missing folder, because the stamp of one that exists changes with every file put into it.
    pub(super) fn has_folder(&mut self, path: &Path) -> bool {
        let stamp = path.metadata().ok();
        let found = stamp.as_ref().is_some_and(Metadata::is_dir);
        if !found {
            self.0.push((path.to_owned(), stamp.as_ref().map(FileStamp::from)));
        }
        found
    }

    /// The text of a file, or `None` if there is no such file.
    pub(super) fn read(&mut self, path: &Path) -> Result<Option<String>> {
        let attempt = || format!("Cannot read {}", path.display());
        let file = match self.record(path) {
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
            file => file.context(attempt)?,
        };
        // Opening a named pipe would block the daemon.
        if !file.is_file() {
            bail!("{}: it is not a regular file", attempt());
        }
        if file.len() > FILE_BYTES_MAX {
            bail!(
                "{}: it is larger than the limit of {} MiB",
                attempt(),
                FILE_BYTES_MAX >> 20
            );
        }
        let mut bytes = Vec::with_capacity(file.len() as usize);
        File::open(path)
            .and_then(|opened| opened.take(file.len()).read_to_end(&mut bytes))
            .context(attempt)?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn record(&mut self, path: &Path) -> io::Result<Metadata> {
        let file = path.metadata();
        self.0.push((path.to_owned(), file.as_ref().ok().map(FileStamp::from)));
        file
    }
}
