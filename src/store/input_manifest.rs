//! Stores what each operation was last built from. It only explains a run, so a lost or torn file does no harm.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::versioned_file;
use crate::base::{Digest, Result, Umask};

/// Raise this when the meaning of the content changes.
const VERSION: u32 = 1;

pub fn write(temp_folder: &Path, key: &str, manifest: &impl Serialize, umask: Umask) -> Result<()> {
    versioned_file::write(temp_folder, &path(temp_folder, key), VERSION, manifest, umask)
}

pub fn read<T: DeserializeOwned>(temp_folder: &Path, key: &str) -> Option<T> {
    versioned_file::read(&path(temp_folder, key), VERSION)
}

fn path(temp_folder: &Path, key: &str) -> PathBuf {
    temp_folder.join(format!("rushd/origins/{}", Digest::of(key)))
}
