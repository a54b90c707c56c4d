//! The log from which a cached operation's output is replayed: one JSON object for each line of output.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::{Context, Result};

/// Native Rush logs a line of any length as one chunk. Replay leaves out those beyond this.
const LINE_BYTES_MAX: u64 = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct LogChunk {
    pub is_stderr: bool,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
struct ChunkJson<'a> {
    kind: char,
    text: Cow<'a, str>,
}

pub fn write_chunk(writer: &mut impl Write, is_stderr: bool, text: &str) -> io::Result<()> {
    serde_json::to_writer(
        &mut *writer,
        &ChunkJson {
            kind: if is_stderr { 'E' } else { 'O' },
            text: text.into(),
        },
    )?;
    writer.write_all(b"\n")
}

/// Reads one chunk at a time, and passes over damaged lines.
pub struct ChunkReader {
    reader: BufReader<File>,
    line: Vec<u8>,
}

impl ChunkReader {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            reader: BufReader::new(file),
            line: Vec::new(),
        })
    }
}

impl Iterator for ChunkReader {
    type Item = LogChunk;

    fn next(&mut self) -> Option<LogChunk> {
        loop {
            self.line.clear();
            let mut bounded = self.reader.by_ref().take(LINE_BYTES_MAX);
            bounded
                .read_until(b'\n', &mut self.line)
                .ok()
                .filter(|&length| length > 0)?;
            if let Ok(ChunkJson { kind, text }) = serde_json::from_slice(&self.line) {
                return Some(LogChunk {
                    is_stderr: kind == 'E',
                    text: text.into_owned(),
                });
            }
        }
    }
}
