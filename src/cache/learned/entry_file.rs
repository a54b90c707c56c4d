//! The header of an entry of learned outputs, and the copying of the bytes that follow it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha1::{Digest as _, Sha1};

use crate::base::{Context, Digest, Result, bail};
use crate::store::Observation;

/// The checksum of the header follows it.
const FIRST_LINE_START: &str = "rushd learned outputs 1 ";
const FIRST_LINE_BYTES_MAX: u64 = 256;
const HEADER_BYTES_MAX: u64 = 64 << 20;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    /// Where the run was, which its log may mention.
    pub(super) checkout: PathBuf,
    pub(super) duration_ms: u32,
    pub(super) observation: Observation,
    /// In the order of their bytes. Those of a link are its target.
    pub(super) members: Vec<Member>,
    /// Of the folders that the run has made.
    pub(super) folder_modes: BTreeMap<String, u32>,
    pub(super) log_size: u64,
    pub(super) log_content: Digest,
}

/// An output of the observation.
#[derive(Serialize, Deserialize)]
pub(super) struct Member {
    pub name: String,
    pub size: u64,
    pub mode: u32,
}

impl Header {
    /// `None` if it is past the limit.
    pub(super) fn to_bytes(&self) -> Option<Vec<u8>> {
        let mut json = serde_json::to_vec(self).ok()?;
        json.push(b'\n');
        if json.len() as u64 > HEADER_BYTES_MAX {
            return None;
        }
        Some([first_line(&json).into_bytes(), json].concat())
    }
}

pub fn read_header(entry: &mut impl BufRead) -> Result<Header> {
    let first = read_line(entry, FIRST_LINE_BYTES_MAX)?;
    if !first.starts_with(FIRST_LINE_START.as_bytes()) {
        bail!("it is damaged");
    }
    let json = read_line(entry, HEADER_BYTES_MAX)?;
    if first != first_line(&json).as_bytes() {
        bail!("it is damaged");
    }
    serde_json::from_slice(&json).context(|| "it is damaged")
}

fn first_line(json: &[u8]) -> String {
    format!("{FIRST_LINE_START}{}\n", Digest::of(json))
}

fn read_line(entry: &mut impl BufRead, bytes_max: u64) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    let read = entry.take(bytes_max).read_until(b'\n', &mut line);
    read.context(|| "it cannot be read")?;
    Ok(line)
}

/// Copies at most `size` bytes to each of the `writers`, and returns their digest.
pub(super) fn copy_and_hash(reader: impl Read, size: u64, writers: &mut [&mut dyn Write]) -> io::Result<Digest> {
    let mut reader = reader.take(size);
    let mut hasher = Sha1::new();
    let mut buffer = vec![0; size.min(BUFFER_BYTES as u64) as usize];
    loop {
        let length = reader.read(&mut buffer)?;
        if length == 0 {
            return Ok(hasher.into());
        }
        hasher.update(&buffer[..length]);
        for writer in &mut *writers {
            writer.write_all(&buffer[..length])?;
        }
    }
}
