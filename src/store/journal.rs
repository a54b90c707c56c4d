//! The build log's file: a list of changes to our records, which outlives the daemon and which other daemons can follow.
//!
//! Each line is `[version, key, record]`. Only the holder of the lease writes.

use std::borrow::Borrow;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files;
use crate::base::{Context, Result, Umask, regular_file};

/// Raise this when the meaning of a record changes.
const VERSION: u32 = 1;
/// A longer line is read in pieces, none of which parses.
const LINE_BYTES_MAX: u64 = 8 << 20;
/// Torn lines never add up to this. A file with more damage is not read on, but replaced.
const DAMAGED_BYTES_MAX: usize = 1 << 20;
/// Keeps a call short even if the lines are long.
const BYTES_PER_READ_MAX: u64 = 1 << 20;
/// Below this many dead lines a rewrite costs more than reading them.
const DEAD_LINES_MIN: usize = 1000;
/// A line can hold the hashes of thousands of outputs, and the next daemon parses them all.
const LARGE_FILE_BYTES: u64 = 8 << 20;
const BUFFER_BYTES: usize = 64 << 10;

pub struct Journal<T> {
    temp_folder: PathBuf,
    path: PathBuf,
    opened: Option<JournalFile>,
    replaced: bool,
    record: PhantomData<T>,
}

/// Holding the file open keeps its inode number from being reused, so the number identifies it.
struct JournalFile {
    file: File,
    inode: u64,
    /// The end of the last whole line that was read or written here.
    offset: u64,
    /// How much of the file was looked at. It is past `offset` when the last line is torn.
    seen_bytes: u64,
    has_more: bool,
    line_count: usize,
    /// Of the lines that had not even a key.
    damaged_bytes: usize,
}

impl<T: Serialize + DeserializeOwned> Journal<T> {
    /// Touches no file.
    pub fn new(temp_folder: &Path) -> Self {
        let path = temp_folder.join("rushd/records");
        Self {
            temp_folder: temp_folder.to_owned(),
            path,
            opened: None,
            replaced: false,
            record: PhantomData,
        }
    }

    /// Up to `count` changes that this value has neither read nor written, oldest first. `None` is a lost record.
    pub fn catch_up(&mut self, count: usize) -> Vec<(String, Option<T>)> {
        let on_disk = self.path.metadata().ok();
        self.close_if_replaced(on_disk.as_ref());
        let Some(on_disk) = on_disk else { return Vec::new() };
        if !on_disk.is_file() {
            self.replaced = true;
            return Vec::new();
        }
        if self.opened.is_none() {
            let file = regular_file::open_with(&self.path, File::options().read(true).append(true));
            self.opened = file.and_then(JournalFile::new).ok();
        }

        let mut changes = Vec::new();
        if let Some(opened) = &mut self.opened
            && opened.seen_bytes != on_disk.len()
        {
            // After an error, the next call goes on from the last whole line.
            let _ = opened.read_changes(count, &mut changes);
        }
        changes
    }

    /// Whether the last `catch_up` stopped before the end.
    pub fn has_more(&self) -> bool {
        self.opened.as_ref().is_some_and(|opened| opened.has_more)
    }

    /// Whether the file was wiped or replaced since the last call, so that it may lack records that the caller has.
    pub fn take_replaced(&mut self) -> bool {
        mem::take(&mut self.replaced)
    }

    pub fn wants_compaction(&self, live_count: usize) -> bool {
        let Some(opened) = &self.opened else {
            return false;
        };
        let dead_count = opened.line_count.saturating_sub(live_count);
        let dead_lines_min = if opened.offset > LARGE_FILE_BYTES {
            0
        } else {
            DEAD_LINES_MIN
        };
        opened.is_ruined() || dead_count > live_count.max(dead_lines_min)
    }

    /// Replaces the whole file at once.
    pub fn rewrite(
        &mut self,
        entries: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<T>)>,
        umask: Umask,
    ) -> Result<()> {
        let attempt = || format!("cannot write {}", self.path.display());
        let temporary = self.path.with_extension("temp");
        let file = files::create_below(files::base_of(&self.temp_folder), &temporary, umask)?;
        let opened = JournalFile::with_entries(file, entries).context(attempt)?;
        fs::rename(&temporary, &self.path).context(attempt)?;

        self.opened = Some(opened);
        self.replaced = false;
        Ok(())
    }

    /// `umask` counts only if the file must be created.
    pub fn put(&mut self, key: &str, record: &T, umask: Umask) -> Result<()> {
        let appended = self.append(key, record, umask);
        if appended.is_err() {
            // The file may hold the record that this line was to overrule.
            let _ = fs::remove_file(&self.path);
        }
        appended.context(|| format!("cannot write {}", self.path.display()))
    }

    fn append(&mut self, key: &str, record: &T, umask: Umask) -> io::Result<()> {
        let on_disk = self.path.metadata().ok();
        self.close_if_replaced(on_disk.as_ref());
        let opened = match &mut self.opened {
            Some(opened) => opened,
            None => {
                let mut options = File::options();
                options.read(true).append(true).create(true);
                let file = files::open_below(files::base_of(&self.temp_folder), &self.path, &options, umask)?;
                self.opened.insert(JournalFile::new(file)?)
            }
        };

        if opened.is_ruined() {
            return Err(io::Error::other("it is damaged"));
        }

        // What we have not read may end in a torn line. Ours then starts afresh, and is read back in its turn.
        let is_caught_up = opened.offset == on_disk.map_or(0, |file| file.len());
        let mut line = if is_caught_up { Vec::new() } else { vec![b'\n'] };
        write_line(&mut line, key, record)?;
        opened.file.write_all(&line)?;
        if is_caught_up {
            opened.advance(line.len());
        }
        Ok(())
    }

    /// Lets go of the open file unless it is still the one on disk, with all that was read.
    fn close_if_replaced(&mut self, on_disk: Option<&Metadata>) {
        let Some(opened) = &self.opened else {
            return;
        };
        let is_current = on_disk.is_some_and(|file| file.ino() == opened.inode && file.len() >= opened.offset);
        if !is_current {
            self.opened = None;
            self.replaced = true;
        }
    }
}

impl JournalFile {
    fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            inode: file.metadata()?.ino(),
            file,
            offset: 0,
            seen_bytes: 0,
            has_more: false,
            line_count: 0,
            damaged_bytes: 0,
        })
    }

    /// Writes `entries` to the empty `file`.
    fn with_entries<T: Serialize>(
        file: File,
        entries: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<T>)>,
    ) -> io::Result<Self> {
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file);
        let mut line_count = 0;
        for (key, record) in entries {
            write_line(&mut writer, key.as_ref(), record.borrow())?;
            line_count += 1;
        }

        let mut file = writer.into_inner()?;
        let offset = file.stream_position()?;
        Ok(Self {
            offset,
            seen_bytes: offset,
            line_count,
            ..Self::new(file)?
        })
    }

    fn advance(&mut self, line_bytes: usize) {
        self.offset += line_bytes as u64;
        self.seen_bytes = self.offset;
        self.line_count += 1;
    }

    fn is_ruined(&self) -> bool {
        self.damaged_bytes > DAMAGED_BYTES_MAX
    }

    /// Reads up to `count` lines, and sets `has_more`.
    fn read_changes<T: DeserializeOwned>(
        &mut self,
        count: usize,
        changes: &mut Vec<(String, Option<T>)>,
    ) -> io::Result<()> {
        self.has_more = false;
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, self.file.try_clone()?);
        reader.seek(SeekFrom::Start(self.offset))?;
        let mut line = Vec::new();
        let stop_offset = self.offset + BYTES_PER_READ_MAX;
        for _ in 0..count {
            if self.is_ruined() || self.offset >= stop_offset {
                break;
            }
            line.clear();
            let length = reader.by_ref().take(LINE_BYTES_MAX).read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") && (length as u64) < LINE_BYTES_MAX {
                // Its writer may not have finished, so this line is read again when the file grows.
                self.seen_bytes = self.offset + length as u64;
                return Ok(());
            }
            self.advance(length);
            match parse(&line) {
                Some(change) => changes.push(change),
                None => self.damaged_bytes += length,
            }
        }

        self.has_more = !self.is_ruined() && !reader.fill_buf()?.is_empty();
        Ok(())
    }
}

fn write_line<T: Serialize>(writer: &mut impl Write, key: &str, record: &T) -> io::Result<()> {
    serde_json::to_writer(&mut *writer, &(VERSION, key, record))?;
    writer.write_all(b"\n")
}

/// A record that cannot be used still overrules the older ones of its key.
fn parse<T: DeserializeOwned>(line: &[u8]) -> Option<(String, Option<T>)> {
    if let Ok((VERSION, key, record)) = serde_json::from_slice(line) {
        return Some((key, Some(record)));
    }

    // The rest of the line may be torn, so only the key after the version is parsed.
    let after_bracket = line.strip_prefix(b"[")?;
    let comma = after_bracket.iter().position(|&byte| byte == b',')?;
    let mut values = serde_json::Deserializer::from_slice(&after_bracket[comma + 1..]).into_iter();
    let key = values.next()?.ok()?;
    Some((key, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(journal: &mut Journal<u32>, expected: &[(&str, Option<u32>)]) {
        let mut changes = journal.catch_up(2);
        while journal.has_more() {
            changes.extend(journal.catch_up(2));
        }
        assert_eq!(
            changes
                .iter()
                .map(|(key, record)| (key.as_str(), *record))
                .collect::<Vec<_>>(),
            expected
        );
    }

    #[test]
    fn each_side_reads_what_the_other_wrote() {
        let temp = tempfile::tempdir().unwrap();
        let mut first = Journal::new(temp.path());
        let mut second = Journal::new(temp.path());
        check(&mut second, &[]);
        first.put("a\n", &1, Umask::DEFAULT).unwrap();
        first.put("b", &2, Umask::DEFAULT).unwrap();
        first.put("a\n", &5, Umask::DEFAULT).unwrap();
        check(&mut first, &[]);
        check(&mut second, &[("a\n", Some(1)), ("b", Some(2)), ("a\n", Some(5))]);
        second.put("c", &3, Umask::DEFAULT).unwrap();
        first.put("c", &4, Umask::DEFAULT).unwrap();
        check(&mut first, &[("c", Some(3)), ("c", Some(4))]);
        check(&mut second, &[("c", Some(4))]);
        assert!(!first.take_replaced() && !second.take_replaced());
    }

    #[test]
    fn damage_costs_only_its_own_records() {
        let temp = tempfile::tempdir().unwrap();
        let mut journal = Journal::new(temp.path());
        fs::create_dir(temp.path().join("rushd")).unwrap();
        fs::write(
            &journal.path,
            b"[1,\"a\",1]\n\xff\0\n[2,\"b\",2]\n[1,\"c\",{}]\n[1,\"d\",4]\n[1,\"a\",5",
        )
        .unwrap();
        check(
            &mut journal,
            &[("a", Some(1)), ("b", None), ("c", None), ("d", Some(4))],
        );
        check(&mut journal, &[]);
        journal.put("e", &6, Umask::DEFAULT).unwrap();
        check(&mut journal, &[("a", None), ("e", Some(6))]);
    }

    #[test]
    fn says_when_the_file_is_another() {
        let temp = tempfile::tempdir().unwrap();
        let mut first = Journal::new(temp.path());
        let mut second = Journal::new(temp.path());
        for record in 0..2000 {
            first.put("a", &record, Umask::DEFAULT).unwrap();
        }
        assert_eq!(second.catch_up(usize::MAX).len(), 2000);
        assert!(first.wants_compaction(1) && !first.wants_compaction(1500));
        first.rewrite([("a", 7)], Umask::DEFAULT).unwrap();
        first.put("b", &8, Umask::DEFAULT).unwrap();
        check(&mut first, &[]);
        check(&mut second, &[("a", Some(7)), ("b", Some(8))]);
        assert!(second.take_replaced() && !first.take_replaced() && !first.wants_compaction(2));

        fs::remove_dir_all(temp.path().join("rushd")).unwrap();
        first.put("c", &9, Umask::DEFAULT).unwrap();
        check(&mut second, &[("c", Some(9))]);
        assert!(first.take_replaced() && second.take_replaced());
    }
}
