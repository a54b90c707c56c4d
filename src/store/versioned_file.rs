//! A small JSON file of ours in Rush's temp folder, with the version of its content. Losing one costs only time.

use std::io::Write;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files;
use crate::base::{Context, Result, Umask, regular_file};

pub fn write(temp_folder: &Path, path: &Path, version: u32, content: &impl Serialize, umask: Umask) -> Result<()> {
    let attempt = || format!("cannot write {}", path.display());
    let text = serde_json::to_vec(&(version, content)).context(attempt)?;
    let mut file = files::create_below(files::base_of(temp_folder), path, umask)?;
    file.write_all(&text).context(attempt)
}

/// `None` if it is missing, damaged or of another version.
pub fn read<T: DeserializeOwned>(path: &Path, version: u32) -> Option<T> {
    let file = regular_file::open(path).ok()?;
    let size = file.metadata().ok()?.len();
    let (found_version, content): (u32, T) = files::parse_json(file, size)?;
    (found_version == version).then_some(content)
}
