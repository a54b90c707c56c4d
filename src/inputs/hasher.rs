//! Giving files on disk the ids that `git hash-object` gives them, without git where no conversion can apply.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use nix::fcntl::OFlag;

use super::folder_watcher::FolderWatcher;
use super::git::blob::{BlobId, ObjectFormat};
use super::git::{Git, GitProcess, NextRecord};
use super::paths::bytes_of;
use crate::base::{Context, Error, FileStamp, Result};
use crate::reactor::TimeBudget;
use crate::reactor::{ChildInput, Children};

/// About what can be read and hashed in one slice.
const IN_PROCESS_BYTES_MAX: u64 = 1024 * 1024;

/// What a stage needs to do one slice of its work.
pub struct SyncContext<'a> {
    pub git: &'a mut Git,
    pub children: &'a mut Children,
    pub watcher: &'a mut FolderWatcher,
    pub budget: TimeBudget,
}

impl SyncContext<'_> {
    pub fn start_git(&mut self, folder: &Path, arguments: &'static str, input: ChildInput) -> Result<GitProcess> {
        self.git.start(self.children, folder, arguments, input)
    }
}

/// How one repository makes ids.
#[derive(Clone, Default, PartialEq)]
pub struct HashSettings {
    pub root: PathBuf,
    pub format: ObjectFormat,
    /// Some attribute may name a conversion other than that of line endings.
    pub may_filter: bool,
}

impl HashSettings {
    pub fn note_attributes(&mut self, file: &Path) {
        self.may_filter |= match read_small(file) {
            Ok(Some(text)) => {
                let text = String::from_utf8_lossy(&text);
                let rules = text.lines().filter(|line| !line.starts_with('#'));
                let mut words = rules.flat_map(str::split_whitespace);
                words.any(|word| {
                    matches!(
                        word.split('=').next(),
                        Some("filter" | "ident" | "working-tree-encoding")
                    )
                })
            }
            Ok(None) => true,
            Err(_) => false,
        };
    }
}

pub struct HashedFile {
    /// Relative to the root, or absolute.
    pub path: Rc<Path>,
    /// `None` if there is no such file.
    pub id: Result<Option<BlobId>>,
    /// The id of the bytes as they are on disk, if we read them.
    pub unconverted: Option<BlobId>,
    pub was_asked_of_git: bool,
    pub recheck: Recheck,
}

/// When to hash a file again although no event names it.
#[derive(Clone, Copy, PartialEq)]
pub enum Recheck {
    Never,
    /// It is a link, and this was its target.
    Unless(FileStamp),
    Always,
}

impl HashedFile {
    pub fn absent(path: Rc<Path>) -> Self {
        Self {
            path,
            id: Ok(None),
            unconverted: None,
            was_asked_of_git: false,
            recheck: Recheck::Never,
        }
    }
}

#[derive(Default)]
pub struct FileHasher {
    unread: Vec<Rc<Path>>,
    /// With the stamp that each had before git looked.
    for_git: VecDeque<(HashedFile, Option<FileStamp>)>,
    job: Option<GitProcess>,
    pub done: Vec<HashedFile>,
}

impl FileHasher {
    pub fn push(&mut self, path: Rc<Path>) {
        self.unread.push(path);
    }

    /// Returns whether all files are in `done`. None may be pushed between the first call and then.
    pub fn advance(&mut self, hash_settings: &HashSettings, context: &mut SyncContext) -> bool {
        while !context.budget.is_spent() {
            if let Some(path) = self.unread.pop() {
                self.read(path, hash_settings);
                continue;
            }
            if self.for_git.is_empty() {
                self.job = None;
                return true;
            }
            match self.receive(hash_settings, context) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => self.fail(hash_settings, error),
            }
        }
        false
    }

    fn read(&mut self, path: Rc<Path>, hash_settings: &HashSettings) {
        let location = hash_settings.root.join(&path);
        let mut hashed = HashedFile::absent(path);
        let is_link = location.is_symlink();
        if is_link {
            let now = SystemTime::now();
            let stamp = FileStamp::at(&location).filter(|stamp| stamp.was_settled(now));
            hashed.recheck = stamp.map_or(Recheck::Always, Recheck::Unless);
        }
        match read_small(&location) {
            Err(error) if !is_link && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => hashed.id = Err(error).context(|| format!("cannot hash {}", hashed.path.display())),
            Ok(content) => {
                hashed.unconverted = content
                    .as_ref()
                    .map(|content| BlobId::of(content, hash_settings.format));
                // Converting line endings only ever removes carriage returns.
                hashed.was_asked_of_git =
                    hash_settings.may_filter || content.is_none_or(|content| content.contains(&b'\r'));
                hashed.id = Ok(hashed.unconverted.clone());
            }
        }
        if hashed.was_asked_of_git {
            self.for_git.push_back((hashed, FileStamp::at(&location)))
        } else {
            self.done.push(hashed)
        }
    }

    /// Returns whether git had an answer ready.
    fn receive(&mut self, hash_settings: &HashSettings, context: &mut SyncContext) -> Result<bool> {
        let Some(job) = &self.job else {
            let paths = self
                .for_git
                .iter()
                .flat_map(|(hashed, _)| quoted_line(&hashed.path))
                .collect();
            self.job = Some(context.start_git(
                &hash_settings.root,
                "hash-object --stdin-paths",
                ChildInput::Bytes(paths),
            )?);
            return Ok(false);
        };
        let id = match job.next(b'\n')? {
            NextRecord::Record(digits) => BlobId::parse(&digits).ok_or_else(|| job.bad_output())?,
            NextRecord::Waiting => return Ok(false),
            NextRecord::End => return Err(job.bad_output()),
        };
        self.done.extend(self.for_git.pop_front().map(|(hashed, _)| HashedFile {
            id: Ok(Some(id)),
            ..hashed
        }));
        Ok(true)
    }

    /// git stops at the first file that it cannot read. If that one was changed under it, it is worth another run.
    fn fail(&mut self, hash_settings: &HashSettings, error: Error) {
        self.job = None;
        let has_changed = |(hashed, stamp): &mut (HashedFile, Option<FileStamp>)| {
            stamp.is_none() || FileStamp::at(&hash_settings.root.join(&hashed.path)) != *stamp
        };
        match self.for_git.pop_front_if(has_changed) {
            Some((hashed, _)) => self.unread.push(hashed.path),
            None => {
                let failed = self.for_git.drain(..).map(|(hashed, _)| HashedFile {
                    id: Err(error.clone()),
                    ..hashed
                });
                self.done.extend(failed);
            }
        }
    }
}

/// The content of a regular file, or `None` if it is too large for one slice.
fn read_small(path: &Path) -> io::Result<Option<Vec<u8>>> {
    // Opening a named pipe would otherwise wait for a writer.
    let file = File::options()
        .read(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > IN_PROCESS_BYTES_MAX {
        return Ok(None);
    }
    let mut content = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(IN_PROCESS_BYTES_MAX + 1).read_to_end(&mut content)?;
    Ok((content.len() as u64 <= IN_PROCESS_BYTES_MAX).then_some(content))
}

/// git's C-style quoting, in which a name may hold any byte.
fn quoted_line(path: &Path) -> Vec<u8> {
    let mut line = vec![b'"'];
    for &byte in bytes_of(path) {
        match byte {
            b'"' | b'\\' | ..b' ' => line.extend(format!("\\{byte:03o}").bytes()),
            _ => line.push(byte),
        }
    }
    line.extend(b"\"\n");
    line
}
