//! File operations that open a file at once in the usual case, and never bring a deleted workspace back.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::base::{Context, Result, Umask, regular_file};
use crate::platform::umask::with_umask;

/// Parsing from memory is faster, but a larger file may be gigabytes of junk that its first byte gives away.
const WHOLE_READ_BYTES_MAX: u64 = 4 << 20;

/// `None` if the file, which has `size` bytes, is damaged.
pub fn parse_json<T: DeserializeOwned>(file: File, size: u64) -> Option<T> {
    let mut reader = file.take(size);
    if size > WHOLE_READ_BYTES_MAX {
        return serde_json::from_reader(BufReader::new(reader)).ok();
    }
    let mut text = Vec::with_capacity(size as usize);
    reader.read_to_end(&mut text).ok()?;
    serde_json::from_slice(&text).ok()
}

/// Opens `path`, making the folders that are missing between `base` and it.
pub fn open_below(base: &Path, path: &Path, options: &OpenOptions, umask: Umask) -> io::Result<File> {
    let open = || with_umask(umask, || regular_file::open_with(path, options));
    match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound => {
            create_folder_below(base, folder, umask)?;
            open()
        }
        (opened, _) => opened,
    }
}

/// Makes `folder` and its parents, but never `base` itself.
pub fn create_folder_below(base: &Path, folder: &Path, umask: Umask) -> io::Result<()> {
    let Some(parent) = folder.parent() else {
        return Ok(());
    };
    if !parent.starts_with(base) {
        return Ok(());
    }

    let create = || ignore_error(ErrorKind::AlreadyExists, with_umask(umask, || fs::create_dir(folder)));
    match create() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            create_folder_below(base, parent, umask)?;
            create()
        }
        created => created,
    }
}

/// Makes the folders that are missing between `base` and the file or folder `path`.
pub fn create_parent_below(base: &Path, path: &Path, umask: Umask) -> io::Result<()> {
    match path.parent() {
        Some(parent) => create_folder_below(base, parent, umask),
        None => Ok(()),
    }
}

/// Creates an empty file in place of any old one. Truncating would follow links, and make ext4 flush on close.
pub fn create_below(base: &Path, path: &Path, umask: Umask) -> Result<File> {
    let attempt = || format!("cannot create {}", path.display());
    let create = || {
        open_below(
            base,
            path,
            File::options().read(true).append(true).create_new(true),
            umask,
        )
    };
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            fs::remove_file(path).context(attempt)?;
            create().context(attempt)
        }
        created => created.context(attempt),
    }
}

/// Makes the file appear whole at `path`, whose folder must exist and be within Rush's `temp_folder`.
pub fn write_by_rename(temp_folder: &Path, path: &Path, content: &[u8], umask: Umask) -> Result<()> {
    let unfinished = temp_folder.join(format!("rushd/unfinished.{}", std::process::id()));
    let mut file = create_below(base_of(temp_folder), &unfinished, umask)?;
    let written = file.write_all(content).and_then(|()| fs::rename(&unfinished, path));
    if written.is_err() {
        let _ = fs::remove_file(&unfinished);
    }
    written.context(|| format!("cannot write {}", path.display()))
}

/// A file that is missing already is no error.
pub fn remove_file(path: &Path) -> Result<()> {
    ignore_error(ErrorKind::NotFound, fs::remove_file(path)).context(|| format!("cannot delete {}", path.display()))
}

/// Removes whatever is at `path`. A link is removed, not followed.
pub fn remove_tree(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => remove_file(path),
        removed => ignore_error(ErrorKind::NotFound, removed).context(|| format!("cannot delete {}", path.display())),
    }
}

/// The folder that must already exist for something to be made in `folder`.
///
/// That is the Rush root for `common/temp` and the folders directly in it, and otherwise the parent.
pub fn base_of(folder: &Path) -> &Path {
    let temp_folder = folder
        .ancestors()
        .take(2)
        .find(|ancestor| ancestor.ends_with("common/temp"));
    let base = match temp_folder {
        Some(temp_folder) => temp_folder.parent().and_then(Path::parent),
        None => folder.parent(),
    };
    base.unwrap_or(folder)
}

/// `name` without `.` parts, if it names something strictly inside the folder that it starts from.
pub fn inner_path(name: &str) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    for component in Path::new(name).components() {
        match component {
            Component::Normal(part) => path.push(part),
            Component::CurDir => {}
            Component::ParentDir | Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    if path.as_os_str().is_empty() {
        return None;
    }
    Some(path)
}

fn ignore_error(harmless: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == harmless => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_file_and_its_folders_follow_the_given_umask() {
        let base = tempfile::tempdir().unwrap();
        let mode = |name| base.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
        create_below(base.path(), &base.path().join("a/b/private"), Umask::from_bits(0o077)).unwrap();
        create_below(base.path(), &base.path().join("a/c/shared"), Umask::from_bits(0o002)).unwrap();

        assert_eq!(["a", "a/b", "a/b/private"].map(mode), [0o700, 0o700, 0o600]);
        assert_eq!(["a/c", "a/c/shared"].map(mode), [0o775, 0o664]);
    }
}
