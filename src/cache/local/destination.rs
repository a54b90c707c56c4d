//! Finds where an output folder really is, when it or a folder above it is a symbolic link.

use std::path::{Path, PathBuf};

use crate::base::{Context, Result, bail};

/// Where a restore puts one folder of an entry.
pub struct Destination {
    /// Named from the project, as in the entry.
    pub folder: PathBuf,
    /// With no link in it, unless its last part is a link that leads to no folder.
    pub path: PathBuf,
    /// What `path` has in common with the project's folder. It is never made anew.
    pub base: PathBuf,
    /// The output folder is a link to `path`. Both stay, and only what is inside is replaced.
    pub is_link_target: bool,
}

impl Destination {
    /// Refuses a link to a place that is plainly not the operation's own.
    pub fn find(project_folder: &Path, folder: &Path) -> Result<Self> {
        let project_folder = real_path(project_folder)?;
        let output = project_folder.join(folder);
        let path = real_path(&output)?;
        let base = path.ancestors().find(|ancestor| project_folder.starts_with(ancestor));
        let destination = Self {
            folder: folder.to_owned(),
            base: base.unwrap_or(&project_folder).to_owned(),
            path,
            is_link_target: output.is_symlink() && output.is_dir(),
        };
        if destination.path != output
            && let Some(owner) = destination.other_owner(&project_folder)
        {
            bail!(
                "a symbolic link takes {folder:?} to {:?}, which {owner}",
                destination.path
            );
        }
        Ok(destination)
    }

    /// git may ignore the files in these places, and then the check before a removal does not protect them.
    fn other_owner(&self, project_folder: &Path) -> Option<&'static str> {
        if project_folder.starts_with(&self.path) {
            return Some("holds the project");
        }
        for ancestor in self.path.ancestors() {
            if project_folder.starts_with(ancestor) {
                break;
            }
            if ancestor.ends_with(".git") {
                return Some("belongs to git");
            }
            if ancestor.ends_with("node_modules") {
                return Some("is among the installed packages");
            }
            // Outputs often have a package.json of their own.
            let is_above_outputs = self.is_link_target && ancestor != self.path;
            if is_above_outputs && ancestor.join("package.json").exists() {
                return Some("is in another package");
            }
        }
        None
    }
}

/// Follows the links in as much of `path` as leads to a folder.
fn real_path(path: &Path) -> Result<PathBuf> {
    if !path.is_dir()
        && let Some(parent) = path.parent()
        && let Some(name) = path.file_name()
    {
        let parent = real_path(parent)?;
        if parent.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
            bail!("{parent:?} is not a folder");
        }
        return Ok(parent.join(name));
    }
    path.canonicalize()
        .context(|| format!("cannot find {}", path.display()))
}
