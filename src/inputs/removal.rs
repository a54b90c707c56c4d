//! Decides whether a path may be removed or overwritten: not if that would lose a file that git tracks or would add.

use std::path::{Path, PathBuf};

use super::folder_watcher::enclosing_checkout;
use super::snapshot::checkout::Checkout;
use crate::base::{Context, Result, bail};

#[derive(Clone, Copy, PartialEq)]
pub enum RemovalKind {
    /// What every run writes under a name of Rush's, such as a log. Only a tracked file is kept, because an untracked
    /// one is from the last run, in a repository that does not ignore it.
    RunState,
    /// A link is removed, not followed.
    File,
    /// A link is followed, and its target is emptied.
    OutputFolder,
}

/// `path` is absolute. The error says what would be lost.
pub(super) fn check_removal(checkout: Result<&Checkout>, path: &Path, kind: RemovalKind) -> Result<()> {
    // A trailing slash would hide a link.
    let path: PathBuf = path.components().collect();
    if !exists(&path) {
        return Ok(());
    }
    let checkout = match checkout {
        Ok(checkout) => checkout,
        Err(_) if kind == RemovalKind::RunState => return Ok(()),
        Err(error) => return Err(error),
    };

    let path = real_path(&path, kind)?;
    if kind != RemovalKind::RunState {
        check_is_covered(checkout, &path)?;
    }
    let name = checkout.relative(&path);
    for entry in checkout.table.indexed_within(name) {
        if exists(&checkout.root().join(&entry.path)) {
            bail!("git tracks {:?}", entry.path);
        }
    }
    if kind != RemovalKind::RunState {
        for file in checkout.table.changed_within(name) {
            if exists(&checkout.root().join(file)) {
                bail!("git does not ignore {file:?}");
            }
        }
    }
    Ok(())
}

/// Fails for a path of which the snapshot does not know all that git does.
fn check_is_covered(checkout: &Checkout, path: &Path) -> Result<()> {
    if let Some(error) = &checkout.unsupported {
        return Err(error.clone());
    }
    if checkout.root().starts_with(path) {
        bail!("{path:?} holds the whole checkout");
    }
    if checkout.relative(path).iter().any(|name| name == ".git") {
        bail!("{path:?} belongs to git");
    }
    if let Some(root) = enclosing_checkout(path)
        && root != checkout.root()
        && checkout.table.indexed(checkout.relative(root)).is_none()
    {
        bail!("{path:?} belongs to another git checkout");
    }
    Ok(())
}

/// git knows a file only by its path without links.
fn real_path(path: &Path, kind: RemovalKind) -> Result<PathBuf> {
    if kind == RemovalKind::OutputFolder
        && let Ok(target) = path.canonicalize()
    {
        return Ok(target);
    }
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        bail!("{path:?} names no file");
    };
    let parent = parent.canonicalize().context(|| format!("cannot resolve {parent:?}"))?;
    Ok(parent.join(name))
}

/// A link exists whether or not its target does.
fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
