//! A queue of bytes that moves to disk instead of growing in memory.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::rc::Rc;

use crate::base::regular_file;

/// Above what a script may queue before it is paused, so that only builds ever spill.
const MEMORY_BYTES_MAX: usize = 1024 * 1024;

/// Small segments are joined up to this size, so that a write moves many.
const SEGMENT_BYTES: usize = 64 * 1024;

pub struct SpillBuffer {
    spill_folder: Rc<Path>,
    segments: VecDeque<SpillSegment>,
    /// How much of the first segment is already written.
    written_bytes: usize,
    memory_bytes: usize,
    spill: Option<SpillFile>,
}

/// The unlinked file that takes what memory may not.
struct SpillFile {
    /// Shared with the segments that are in it, some of which may belong to copies of the buffer.
    file: Rc<File>,
    length: u64,
}

enum SpillSegment {
    Memory(Vec<u8>),
    Disk(Rc<File>, Range<u64>),
}

impl SpillBuffer {
    pub fn new(spill_folder: Rc<Path>) -> Self {
        Self {
            spill_folder,
            segments: VecDeque::new(),
            written_bytes: 0,
            memory_bytes: 0,
            spill: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// Whether so much is queued that a producer which can wait should.
    pub fn is_congested(&self) -> bool {
        self.memory_bytes > MEMORY_BYTES_MAX / 4 || self.spill.is_some()
    }

    pub fn push(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        if self.memory_bytes > MEMORY_BYTES_MAX {
            match self.spill(&bytes) {
                // Past `ulimit -f`, only memory is left.
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {}
                spilled => return spilled,
            }
        }
        if bytes.is_empty() {
            return Ok(());
        }

        self.memory_bytes += bytes.len();
        match self.segments.back_mut() {
            Some(SpillSegment::Memory(last)) if last.len() + bytes.len() <= SEGMENT_BYTES => last.extend(bytes),
            _ => self.segments.push_back(SpillSegment::Memory(bytes)),
        }
        Ok(())
    }

    /// Queues a copy of `other`, from which nothing has been written. What is on disk is shared, not copied.
    pub fn push_copy(&mut self, other: &Self) -> io::Result<()> {
        for segment in &other.segments {
            match segment {
                SpillSegment::Memory(bytes) => self.push(bytes.clone())?,
                SpillSegment::Disk(file, range) => {
                    self.segments.push_back(SpillSegment::Disk(file.clone(), range.clone()))
                }
            }
        }
        Ok(())
    }

    fn spill(&mut self, bytes: &[u8]) -> io::Result<()> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            None => {
                let file = Rc::new(unlinked_file(&self.spill_folder)?);
                self.spill.insert(SpillFile { file, length: 0 })
            }
        };
        let start = spill.length;
        spill.file.write_all_at(bytes, start)?;
        spill.length += bytes.len() as u64;

        match self.segments.back_mut() {
            // After `push_copy`, the last segment can be in another buffer's file.
            Some(SpillSegment::Disk(file, range)) if file.as_raw_fd() == spill.file.as_raw_fd() => {
                range.end = spill.length;
            }
            _ => self
                .segments
                .push_back(SpillSegment::Disk(spill.file.clone(), start..spill.length)),
        }
        Ok(())
    }

    /// Makes one write from the front of the queue, and returns its size.
    pub fn write_to(&mut self, sink: &mut impl Write) -> io::Result<usize> {
        let (count, is_segment_written) = match self.segments.front_mut() {
            None => return Ok(0),
            Some(SpillSegment::Memory(bytes)) => {
                let count = sink.write(&bytes[self.written_bytes..])?;
                self.written_bytes += count;
                self.memory_bytes -= count;
                (count, self.written_bytes == bytes.len())
            }
            Some(SpillSegment::Disk(file, range)) => {
                let mut bytes = vec![0; (range.end - range.start).min(SEGMENT_BYTES as u64) as usize];
                file.read_exact_at(&mut bytes, range.start)?;
                let count = sink.write(&bytes)?;
                range.start += count as u64;
                (count, range.is_empty())
            }
        };

        if is_segment_written {
            self.segments.pop_front();
            self.written_bytes = 0;
        }
        if self.segments.is_empty() {
            self.spill = None;
        }
        Ok(count)
    }
}

fn unlinked_file(folder: &Path) -> io::Result<File> {
    // Only the last level is made, so that a deleted workspace stays deleted.
    let _ = fs::create_dir(folder);
    let path = folder.join(format!("rushd-spill-{}", nix::unistd::gettid()));
    let mut options = File::options();
    options.read(true).write(true).create_new(true).mode(0o600);
    let file = regular_file::open_with(&path, &options)?;
    fs::remove_file(path)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(mut buffer: SpillBuffer) -> Vec<u8> {
        let mut all = Vec::new();
        while !buffer.is_empty() {
            // A short sink makes most writes partial.
            let mut sink = [0; 50_001];
            let count = buffer.write_to(&mut sink.as_mut_slice()).unwrap();
            all.extend(&sink[..count]);
        }
        all
    }

    #[test]
    fn a_long_queue_keeps_its_order_in_bounded_memory_and_can_be_copied() {
        let folder = tempfile::tempdir().unwrap();
        let mut original = SpillBuffer::new(folder.path().into());
        let mut expected = Vec::new();
        for byte in 0..=255 {
            expected.extend([byte; 20_000]);
            original.push(vec![byte; 20_000]).unwrap();
        }
        let mut copy = SpillBuffer::new(folder.path().into());
        copy.push_copy(&original).unwrap();
        copy.push(b"only the copy".to_vec()).unwrap();
        original.push(b"only the original".to_vec()).unwrap();

        assert!(original.memory_bytes <= MEMORY_BYTES_MAX + 20_000);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        assert!(drain(original) == [&expected[..], b"only the original"].concat());
        assert!(drain(copy) == [&expected[..], b"only the copy"].concat());
    }
}
