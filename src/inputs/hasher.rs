//! Gives files on disk the ids that `git hash-object` gives them, without git where no conversion can apply.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use super::folder_watcher::FolderWatcher;
use super::git::blob::{BlobId, ObjectFormat};
use super::git::{Git, GitProcess, NextRecord};
use super::large_file_ids::{GitSettings, IdSources, LargeFileIds};
use super::paths::bytes_of;
use crate::base::{Context, Error, FileStamp, Result, regular_file};
use crate::reactor::{ChildInput, Children, TimeBudget};

/// About what can be read and hashed in one slice.
const IN_PROCESS_BYTES_MAX: u64 = 1024 * 1024;

/// What a step of a sync needs to do one slice of its work.
pub struct SyncContext<'a> {
    pub git: &'a mut Git,
    pub children: &'a mut Children,
    pub watcher: &'a mut FolderWatcher,
    pub large_files: &'a mut LargeFileIds,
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
    /// `None` if attributes also come from a place that has no stamp.
    pub git_settings: Option<GitSettings>,
}

impl HashSettings {
    /// Whether git may hash other bytes than these.
    pub fn may_convert(&self, content: &[u8]) -> bool {
        // Converting line endings only ever removes carriage returns.
        self.may_filter || content.contains(&b'\r')
    }

    /// `None` if the id of the absolute `file` must not be remembered.
    pub fn id_sources(&self, file: &Path) -> Option<IdSources> {
        IdSources::of(file, &self.root, self.git_settings.as_ref()?)
    }

    pub fn note_attributes(&mut self, file: &Path) {
        let may_filter = match read_small(file) {
            Ok(Some(text)) => names_a_filter(&String::from_utf8_lossy(&text)),
            // It is too large to be read here, so it may say anything.
            Ok(None) => true,
            Err(_) => false,
        };
        self.may_filter |= may_filter;
    }
}

fn names_a_filter(attributes: &str) -> bool {
    attributes
        .lines()
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_whitespace)
        // No space is needed after a quoted pattern.
        .flat_map(|word| word.split('"'))
        .filter_map(|word| word.split('=').next())
        .any(|name| matches!(name, "filter" | "ident" | "working-tree-encoding"))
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
    for_git: VecDeque<FileForGit>,
    process: Option<GitProcess>,
    pub done: Vec<HashedFile>,
}

struct FileForGit {
    hashed: HashedFile,
    /// From before git looked.
    stamp: Option<FileStamp>,
    /// For a large file, whose id is to be remembered.
    sources: Option<IdSources>,
}

impl FileHasher {
    pub fn push(&mut self, path: Rc<Path>) {
        self.unread.push(path);
    }

    /// Returns whether all files are in `done`. None may be pushed between the first call and then.
    pub fn advance(&mut self, hash_settings: &HashSettings, context: &mut SyncContext) -> bool {
        while !context.budget.is_spent() {
            if let Some(path) = self.unread.pop() {
                self.read(path, hash_settings, context.large_files);
                continue;
            }
            if self.for_git.is_empty() {
                self.process = None;
                return true;
            }
            match self.receive(hash_settings, context) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => self.note_git_failure(hash_settings, error),
            }
        }
        false
    }

    fn read(&mut self, path: Rc<Path>, hash_settings: &HashSettings, large_files: &LargeFileIds) {
        let location = hash_settings.root.join(&path);
        let mut hashed = HashedFile::absent(path);
        let is_link = location.is_symlink();
        if is_link {
            let now = SystemTime::now();
            hashed.recheck = match FileStamp::at(&location) {
                Some(stamp) if stamp.was_settled(now) => Recheck::Unless(stamp),
                _ => Recheck::Always,
            };
        }

        let mut sources = None;
        match read_small(&location) {
            Ok(Some(content)) => {
                let id = BlobId::of(&content, hash_settings.format);
                hashed.unconverted = Some(id.clone());
                hashed.id = Ok(Some(id));
                hashed.was_asked_of_git = hash_settings.may_convert(&content);
            }
            Ok(None) => {
                hashed.was_asked_of_git = true;
                sources = hash_settings.id_sources(&location);
                if let Some(sources) = &sources
                    && let Some(id) = large_files.get(&location, sources)
                {
                    hashed.id = Ok(Some(id.clone()));
                    self.done.push(hashed);
                    return;
                }
            }
            Err(error) => {
                let is_gone = !is_link && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
                if !is_gone {
                    hashed.id = Err(error).context(|| format!("cannot hash {}", hashed.path.display()));
                }
            }
        }

        if hashed.was_asked_of_git {
            let stamp = FileStamp::at(&location);
            self.for_git.push_back(FileForGit { hashed, stamp, sources });
        } else {
            self.done.push(hashed);
        }
    }

    /// Starts git if it is not running. Returns whether it had an answer ready.
    fn receive(&mut self, hash_settings: &HashSettings, context: &mut SyncContext) -> Result<bool> {
        let Some(git) = &self.process else {
            let paths = self.for_git.iter().flat_map(|file| quoted_line(&file.hashed.path));
            let input = ChildInput::Bytes(paths.collect());
            self.process = Some(context.start_git(&hash_settings.root, "hash-object --stdin-paths", input)?);
            return Ok(false);
        };

        let id = match git.next(b'\n')? {
            NextRecord::Record(digits) => BlobId::parse(&digits).ok_or_else(|| git.bad_output())?,
            NextRecord::Waiting => return Ok(false),
            NextRecord::End => return Err(git.bad_output()),
        };
        if let Some(FileForGit {
            mut hashed, sources, ..
        }) = self.for_git.pop_front()
        {
            if let Some(sources) = sources {
                let location = hash_settings.root.join(&hashed.path);
                context.large_files.insert(location, sources, id.clone());
            }
            hashed.id = Ok(Some(id));
            self.done.push(hashed);
        }
        Ok(true)
    }

    /// git stops at the first file that it cannot read. If that one was changed under it, it is worth another run.
    fn note_git_failure(&mut self, hash_settings: &HashSettings, error: Error) {
        self.process = None;
        if let Some(first) = self.for_git.front() {
            let stamp_now = FileStamp::at(&hash_settings.root.join(&first.hashed.path));
            if first.stamp.is_none() || first.stamp != stamp_now {
                self.unread.push(first.hashed.path.clone());
                self.for_git.pop_front();
                return;
            }
        }

        for FileForGit { mut hashed, .. } in self.for_git.drain(..) {
            hashed.id = Err(error.clone());
            self.done.push(hashed);
        }
    }
}

/// The content of a regular file, or `None` if it is too large for one slice.
pub fn read_small(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let file = regular_file::open(path)?;
    let metadata = file.metadata()?;
    if metadata.len() > IN_PROCESS_BYTES_MAX {
        return Ok(None);
    }

    let mut content = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(IN_PROCESS_BYTES_MAX + 1).read_to_end(&mut content)?;
    // It may have grown meanwhile.
    if content.len() as u64 > IN_PROCESS_BYTES_MAX {
        return Ok(None);
    }
    Ok(Some(content))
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
