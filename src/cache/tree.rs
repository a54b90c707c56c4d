//! Removes and moves trees of outputs, which may hold read-only folders and lie on several file systems.

use std::collections::HashMap;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::base::{Context, Result, regular_file};
use crate::store::files;

const OWNER_RIGHTS: u32 = 0o700;

/// Removes whatever is at `path`, and follows no link. A mount point is emptied, and stays with the folders above it.
pub fn remove(path: &Path) -> Result<()> {
    remove_around_mounts(path)?;
    Ok(())
}

pub fn remove_children(folder: &Path) -> Result<()> {
    remove_children_around_mounts(folder)?;
    Ok(())
}

/// Returns whether a mount point remains.
fn remove_around_mounts(path: &Path) -> Result<bool> {
    let Err(error) = files::remove_tree(path) else {
        return Ok(false);
    };
    if !is_folder(path) {
        return Err(error);
    }

    // Something in it is read-only or a mount point.
    let holds_mount = remove_children_around_mounts(path)?;
    if holds_mount {
        return Ok(true);
    }
    match fs::remove_dir(path) {
        Ok(()) => Ok(false),
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(true),
        Err(error) => Err(error).context(|| format!("cannot delete {}", path.display())),
    }
}

/// Returns whether a mount point remains.
fn remove_children_around_mounts(folder: &Path) -> Result<bool> {
    let children = open_for_changes(folder).context(|| format!("cannot empty {}", folder.display()))?;
    let mut holds_mount = false;
    for child in children {
        holds_mount |= remove_around_mounts(&child)?;
    }
    Ok(holds_mount)
}

/// Moves `from` to `to`, whose parent exists. If `to` is a folder already, it is filled and keeps its mode.
pub fn move_to(from: &Path, to: &Path) -> Result<()> {
    move_recursively(from, to, &mut HashMap::new()).context(|| format!("cannot create {}", to.display()))
}

/// The same for a file or a link, where nothing is at `to`. No kill leaves half of it there.
pub fn move_file_to(from: &Path, to: &Path) -> Result<()> {
    let moved = fs::rename(from, to).or_else(|_| {
        let mut beside = to.as_os_str().to_owned();
        beside.push(".rushd-restore");
        match from.read_link() {
            Ok(target) => symlink(target, to),
            Err(_) => regular_file::copy(from, beside.as_ref())
                .and_then(|()| fs::rename(&beside, to))
                .inspect_err(|_| drop(fs::remove_file(&beside))),
        }
    });
    moved.context(|| format!("cannot create {}", to.display()))
}

/// `copies` says, by inode, where each file with several names was copied to.
fn move_recursively(from: &Path, to: &Path, copies: &mut HashMap<u64, PathBuf>) -> io::Result<()> {
    let is_existing_folder = is_folder(to);
    if !is_existing_folder && fs::rename(from, to).is_ok() {
        return Ok(());
    }

    // A rename cannot cross file systems, nor move a read-only folder.
    let metadata = from.symlink_metadata()?;
    if !metadata.is_dir() {
        return copy_file(from, to, &metadata, copies);
    }
    if !is_existing_folder {
        fs::create_dir(to)?;
    }
    for child in open_for_changes(from)? {
        let name = child.file_name().unwrap_or_default();
        move_recursively(&child, &to.join(name), copies)?;
    }
    if !is_existing_folder {
        fs::set_permissions(to, metadata.permissions())?;
    }
    Ok(())
}

fn copy_file(from: &Path, to: &Path, metadata: &Metadata, copies: &mut HashMap<u64, PathBuf>) -> io::Result<()> {
    // Two output folders can lead to one place, and a copy would write through whatever is there.
    if to.symlink_metadata().is_ok() {
        fs::remove_file(to)?;
    }
    if let Some(copy) = copies.get(&metadata.ino())
        && fs::hard_link(copy, to).is_ok()
    {
        return Ok(());
    }
    regular_file::copy(from, to)?;
    if metadata.nlink() > 1 {
        copies.insert(metadata.ino(), to.to_owned());
    }
    Ok(())
}

/// Lets the folder's owner change it, and returns the paths of its children.
fn open_for_changes(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mode = folder.metadata()?.mode();
    if mode & OWNER_RIGHTS != OWNER_RIGHTS {
        fs::set_permissions(folder, Permissions::from_mode(mode | OWNER_RIGHTS))?;
    }
    let mut children = Vec::new();
    for child in fs::read_dir(folder)? {
        children.push(child?.path());
    }
    Ok(children)
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}
