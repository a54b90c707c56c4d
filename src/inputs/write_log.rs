//! Notes the writes to source files during builds, to find an edit that was undone before its run ended.
//!
//! One write that leaves a file as it was is harmless, and formatters make many. An edit that is undone takes two.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::folder_watcher::{FileEvent, FolderWatch, FolderWatcher, WatchAttempt};
use super::hasher::read_small;
use crate::base::Digest;
use crate::platform::EntryChange;
use crate::reactor::TimeBudget;

/// For a daemon that is never idle.
const WRITES_MAX: usize = 100_000;

/// Counts all writes that were ever noted.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteNumber(usize);

/// Paths are absolute.
#[derive(Default)]
pub struct WriteLog {
    writes: VecDeque<Write>,
    /// The number of the first of `writes`.
    first: WriteNumber,
    latest_by_path: HashMap<Rc<Path>, WriteNumber>,
    unread: Vec<WriteNumber>,
    /// Inputs that may lie outside the folders of the sources.
    additional_files: HashSet<PathBuf>,
    /// On their folders. Any other watch there ends with the first write.
    additional_watches: HashMap<Rc<Path>, Rc<FolderWatch>>,
}

struct Write {
    path: Rc<Path>,
    content: Content,
    /// What the write before it had left at that path.
    earlier_content: Option<Content>,
}

/// What a write has left.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    /// The writer has not closed the file.
    Unfinished,
    /// It is still to be read, or was replaced first, or is too large, or was moved away.
    Unknown,
    Known(Digest),
    Removed,
}

/// What was read of some files. It counts only if no event has named them meanwhile.
pub struct ReadContents(Vec<(WriteNumber, Digest)>);

impl WriteLog {
    pub fn next_number(&self) -> WriteNumber {
        WriteNumber(self.first.0 + self.writes.len())
    }

    pub fn add_additional_file(&mut self, path: PathBuf, watcher: &mut FolderWatcher) {
        if let Some(folder) = path.parent()
            && let WatchAttempt::Watched(watch) = watcher.watch(folder)
        {
            self.additional_watches.insert(watch.path.clone(), watch);
        }
        self.additional_files.insert(path);
    }

    pub fn clear(&mut self) {
        *self = Self {
            first: self.next_number(),
            ..Self::default()
        };
    }

    pub fn note_event(&mut self, event: &FileEvent) {
        let FileEvent::Changed {
            path,
            change,
            is_among_sources,
        } = event
        else {
            return;
        };
        if !is_among_sources && !self.additional_files.contains(path) {
            return;
        }

        let latest = self.latest_by_path.get(path.as_path()).copied();
        let earlier_content = latest.and_then(|number| Some(self.write(number)?.content));
        let unfinished = match earlier_content {
            Some(Content::Unfinished) => latest,
            _ => None,
        };
        match (change, unfinished) {
            (EntryChange::Closed | EntryChange::Written { is_closed: true, .. }, Some(number)) => self.finish(number),
            (EntryChange::Written { is_closed: true, .. } | EntryChange::MovedHere, _) => {
                let number = self.push(path, Content::Unfinished, earlier_content);
                self.finish(number);
            }
            (EntryChange::Written { .. }, None) => {
                self.push(path, Content::Unfinished, earlier_content);
            }
            (EntryChange::MovedAway, _) => {
                self.push(path, Content::Unknown, earlier_content);
            }
            (EntryChange::Removed, _) => {
                self.push(path, Content::Removed, earlier_content);
            }
            _ => {}
        }
    }

    fn write(&mut self, number: WriteNumber) -> Option<&mut Write> {
        self.writes.get_mut(number.0.checked_sub(self.first.0)?)
    }

    fn push(&mut self, path: &Path, content: Content, earlier_content: Option<Content>) -> WriteNumber {
        if self.writes.len() >= WRITES_MAX
            && let Some(oldest) = self.writes.pop_front()
        {
            if self.is_latest(&oldest.path, self.first) {
                self.latest_by_path.remove(&oldest.path);
            }
            self.first.0 += 1;
        }

        let number = self.next_number();
        let path: Rc<Path> = path.into();
        self.latest_by_path.insert(path.clone(), number);
        self.writes.push_back(Write {
            path,
            content,
            earlier_content,
        });
        number
    }

    fn finish(&mut self, number: WriteNumber) {
        if let Some(write) = self.write(number) {
            write.content = Content::Unknown;
            self.unread.push(number);
        }
    }

    fn is_latest(&self, path: &Path, number: WriteNumber) -> bool {
        self.latest_by_path.get(path) == Some(&number)
    }

    /// The path of a write that no other has followed.
    fn path_if_latest(&mut self, number: WriteNumber) -> Option<Rc<Path>> {
        let path = self.write(number)?.path.clone();
        if self.is_latest(&path, number) {
            Some(path)
        } else {
            None
        }
    }

    pub fn has_unread_files(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Read the events after this, and then call [`Self::accept`].
    pub fn read_files(&mut self, budget: TimeBudget) -> ReadContents {
        let mut contents = Vec::new();
        while !budget.is_spent()
            && let Some(number) = self.unread.pop()
        {
            if let Some(path) = self.path_if_latest(number)
                && let Ok(Some(bytes)) = read_small(&path)
            {
                contents.push((number, Digest::of(bytes)));
            }
        }
        ReadContents(contents)
    }

    pub fn accept(&mut self, contents: ReadContents) {
        for (number, digest) in contents.0 {
            if self.path_if_latest(number).is_some()
                && let Some(write) = self.write(number)
            {
                write.content = Content::Known(digest);
            }
        }
    }

    /// Each path that was written or removed from `start` on, and whether it may have had two contents in that time.
    ///
    /// `None` if the log does not reach back so far.
    pub fn paths_since(&self, start: WriteNumber) -> Option<Vec<(&Path, bool)>> {
        let mut contents_by_path: BTreeMap<&Path, Vec<Content>> = BTreeMap::new();
        for write in self.writes.iter().skip(start.0.checked_sub(self.first.0)?) {
            // An edit that came just before `start` may be what this write undoes.
            let contents = contents_by_path
                .entry(&write.path)
                .or_insert_with(|| Vec::from_iter(write.earlier_content));
            // Many programs remove a file before they write it.
            if write.content != Content::Removed {
                contents.push(write.content);
            }
        }
        let paths = contents_by_path.into_iter();
        Some(paths.map(|(path, contents)| (path, may_differ(&contents))).collect())
    }
}

fn may_differ(contents: &[Content]) -> bool {
    match contents {
        [] | [_] => false,
        [first @ Content::Known(_), rest @ ..] => rest.iter().any(|content| content != first),
        _ => true,
    }
}
