//! Writes and reads the log from which a cached operation's output is replayed. Each line is a JSON object.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::{Context, Result, Stream, regular_file};

/// Native Rush logs a line of any length as one chunk. Replay leaves out those beyond this.
const LINE_BYTES_MAX: u64 = 16 << 20;

/// Past this, the rest is not read. The daemon does that within a turn.
const DAMAGED_BYTES_MAX: u64 = 4 * LINE_BYTES_MAX;

#[derive(Debug, PartialEq, Eq)]
pub struct LogChunk {
    pub stream: Stream,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
struct ChunkJson<'a> {
    kind: char,
    text: Cow<'a, str>,
}

pub fn write_chunk(writer: &mut impl Write, stream: Stream, text: &str) -> io::Result<()> {
    let kind = match stream {
        Stream::Stdout => 'O',
        Stream::Stderr => 'E',
    };
    serde_json::to_writer(
        &mut *writer,
        &ChunkJson {
            kind,
            text: text.into(),
        },
    )?;
    writer.write_all(b"\n")
}

/// Reads one chunk at a time, and passes over damaged lines.
pub struct ChunkReader {
    reader: BufReader<File>,
    line: Vec<u8>,
    damaged_bytes: u64,
}

impl ChunkReader {
    pub fn open(path: &Path) -> Result<Self> {
        let file = regular_file::open(path).context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            reader: BufReader::new(file),
            line: Vec::new(),
            damaged_bytes: 0,
        })
    }
}

impl Iterator for ChunkReader {
    type Item = LogChunk;

    fn next(&mut self) -> Option<LogChunk> {
        while self.damaged_bytes <= DAMAGED_BYTES_MAX {
            self.line.clear();
            let mut bounded = self.reader.by_ref().take(LINE_BYTES_MAX);
            let length = bounded.read_until(b'\n', &mut self.line).ok()?;
            if length == 0 {
                return None;
            }

            if let Ok(ChunkJson { kind, text }) = serde_json::from_slice(&self.line) {
                let stream = if kind == 'E' { Stream::Stderr } else { Stream::Stdout };
                return Some(LogChunk {
                    stream,
                    text: text.into_owned(),
                });
            }
            self.damaged_bytes += length as u64;
        }
        None
    }
}
