//! Stores what each operation was last built from. It only explains a run, so a lost or torn file does no harm.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files;
use crate::base::{Context, Digest, Result, Umask, regular_file};

/// Raise this when the meaning of the content changes.
const VERSION: u32 = 1;

pub fn write(temp_folder: &Path, key: &str, manifest: &impl Serialize, umask: Umask) -> Result<()> {
    let path = path(temp_folder, key);
    let attempt = || format!("cannot write {}", path.display());
    let text = serde_json::to_vec(&(VERSION, manifest)).context(attempt)?;
    let mut file = files::create_below(files::base_of(temp_folder), &path, umask)?;
    file.write_all(&text).context(attempt)
}

pub fn read<T: DeserializeOwned>(temp_folder: &Path, key: &str) -> Option<T> {
    let file = regular_file::open(&path(temp_folder, key)).ok()?;
    let size = file.metadata().ok()?.len();
    match files::parse_json(file, size) {
        Some((VERSION, manifest)) => Some(manifest),
        _ => None,
    }
}

fn path(temp_folder: &Path, key: &str) -> PathBuf {
    temp_folder.join(format!("rushd/origins/{}", Digest::of(key)))
}
