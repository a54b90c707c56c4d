//! What each operation was last built from. It is read only to explain a run, so a lost or torn one does no harm.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files;
use crate::base::{Context, Digest, Result};

/// Raise this when the meaning of the content changes.
const VERSION: u32 = 1;

pub fn write(temp_folder: &Path, key: &str, origin: &impl Serialize) -> Result<()> {
    let path = path(temp_folder, key);
    let attempt = || format!("cannot write {}", path.display());
    let text = serde_json::to_vec(&(VERSION, origin)).context(attempt)?;
    files::create_below(files::base_of(temp_folder), &path)?
        .write_all(&text)
        .context(attempt)
}

pub fn read<T: DeserializeOwned>(temp_folder: &Path, key: &str) -> Option<T> {
    let text = std::fs::read(Some(path(temp_folder, key)).filter(|path| path.is_file())?).ok()?;
    let (version, origin): (u32, T) = serde_json::from_slice(&text).ok()?;
    (version == VERSION).then_some(origin)
}

fn path(temp_folder: &Path, key: &str) -> PathBuf {
    temp_folder.join(format!("rushd/origins/{}", Digest::of(key)))
}
