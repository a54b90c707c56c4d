//! File operations that take one system call in the usual case, and never bring a deleted workspace back.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use crate::base::{Context, Result};

/// Opens `path`, making the folders that are missing between `base` and it.
pub fn open_below(base: &Path, path: &Path, options: &OpenOptions) -> io::Result<File> {
    match options.open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            create_folder_below(base, path.parent().ok_or(error)?)?;
            options.open(path)
        }
        opened => opened,
    }
}

/// Makes `folder` and its parents, but never `base` itself.
pub fn create_folder_below(base: &Path, folder: &Path) -> io::Result<()> {
    let create = || fs::create_dir(folder).or_else(|error| except(ErrorKind::AlreadyExists, error));
    match folder.parent() {
        Some(parent) if parent.starts_with(base) => match create() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create_folder_below(base, parent).and_then(|()| create())
            }
            created => created,
        },
        _ => Ok(()),
    }
}

/// Creates an empty file in place of any old one. Truncating would follow links, and make ext4 flush on close.
pub fn create_below(base: &Path, path: &Path) -> Result<File> {
    let create = || open_below(base, path, File::options().read(true).append(true).create_new(true));
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => fs::remove_file(path).and_then(|()| create()),
        created => created,
    }
    .context(|| format!("cannot create {}", path.display()))
}

pub fn remove_file(path: &Path) -> Result<()> {
    let removed = fs::remove_file(path).or_else(|error| except(ErrorKind::NotFound, error));
    removed.context(|| format!("cannot delete {}", path.display()))
}

/// Removes whatever is at `path`. A link is removed, not followed.
pub fn remove_tree(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => remove_file(path),
        Err(error) => except(ErrorKind::NotFound, error).context(|| format!("cannot delete {}", path.display())),
        Ok(()) => Ok(()),
    }
}

/// The folder that must already exist for something to be made in `folder`: the Rush root, where that can be told.
pub fn base_of(folder: &Path) -> &Path {
    let temp_folder = folder
        .ancestors()
        .take(2)
        .find(|ancestor| ancestor.ends_with("common/temp"));
    temp_folder
        .map_or(folder.parent(), |temp_folder| temp_folder.ancestors().nth(2))
        .unwrap_or(folder)
}

/// `name` without `.` parts, if it names something strictly inside the folder that it starts from.
pub fn inner_path(name: &str) -> Option<PathBuf> {
    let parts = Path::new(name).components().filter(|part| *part != Component::CurDir);
    let path: PathBuf = parts
        .map(|part| matches!(part, Component::Normal(_)).then_some(part))
        .collect::<Option<_>>()?;
    path.file_name().is_some().then_some(path)
}

fn except(harmless: ErrorKind, error: io::Error) -> io::Result<()> {
    if error.kind() == harmless { Ok(()) } else { Err(error) }
}
