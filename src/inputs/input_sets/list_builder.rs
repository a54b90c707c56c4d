//! Puts together the file list of one input set from the snapshot and the extra inputs, as Rush does.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::path::Path;
use std::rc::Rc;

use super::declarations::{DeclaredInputSet, DeclaredLayout, DeclaredProject, ExtraInputId};
use super::extra_inputs::ExtraInputs;
use super::file_list::{FileEntry, FileList};
use crate::base::{Result, bail};
use crate::inputs::git::blob::BlobId;
use crate::inputs::paths::{bytes_of, js_order, path_of};
use crate::inputs::snapshot::checkout::Checkout;

pub struct ListBuilder<'a> {
    pub input_set: &'a DeclaredInputSet,
    pub layout: &'a DeclaredLayout,
    pub checkout: &'a Checkout,
    pub extra_inputs: &'a ExtraInputs,
}

impl ListBuilder<'_> {
    /// Fails where Rush would have no snapshot of the checkout.
    pub fn check_snapshot(&self) -> Result<()> {
        if self.layout.rules.symlinks_are_files && !self.checkout.table.symlinks_are_files {
            bail!("the inputs have not been read yet");
        }
        if let Some(error) = &self.checkout.unsupported {
            return Err(error.clone());
        }
        for (path, error) in self.checkout.table.unreadable() {
            if !self.is_hidden_symlink(path) {
                return Err(error.clone());
            }
        }
        Ok(())
    }

    pub fn build(&self) -> Result<FileList> {
        let project_folder = self.checkout.relative(&self.project().folder);
        let mut entries = self.additional_files()?;
        let additional: HashSet<Rc<Path>> = entries.iter().map(|(path, _)| path.clone()).collect();
        let own_files = self.own_files()?;
        entries.reserve_exact(own_files.len());

        // Rush cuts this many bytes even from the lockfile's path, which does not start with the project's.
        let prefix_length = bytes_of(&project_folder.join("")).len();
        let mut excluded = Vec::new();
        for (path, id) in own_files {
            let name = path_of(bytes_of(&path).get(prefix_length..).unwrap_or_default());
            if additional.contains(&path) || self.input_set.ignored_globs.ignores(name) {
                excluded.push(path);
            } else {
                entries.push((path, id));
            }
        }

        Ok(FileList {
            project_folder: project_folder.into(),
            entries,
            additional_count: additional.len(),
            excluded: RefCell::new(excluded),
            digest: OnceCell::new(),
        })
    }

    fn project(&self) -> &DeclaredProject {
        &self.layout.projects[self.input_set.spec.project]
    }

    /// Whether `path` is a tracked link that the snapshot holds only for the sake of another layout.
    fn is_hidden_symlink(&self, path: &Path) -> bool {
        let table = &self.checkout.table;
        table.symlinks_are_files && !self.layout.rules.symlinks_are_files && table.is_tracked_symlink(path)
    }

    fn id_in_snapshot(&self, path: &Path) -> Option<BlobId> {
        if self.is_hidden_symlink(path) {
            return None;
        }
        self.checkout.table.id(path)
    }

    fn extra_files(&self, id: Option<ExtraInputId>) -> Result<Vec<FileEntry>> {
        match id {
            Some(id) => self.extra_inputs.files(id),
            None => Ok(Vec::new()),
        }
    }

    fn additional_files(&self) -> Result<Vec<FileEntry>> {
        let mut files = self.extra_files(self.input_set.additional_files)?;
        for (path, id) in &mut files {
            let is_in_checkout = path.is_relative() && !path.starts_with("..");
            if is_in_checkout
                && let Some(owner) = self.layout.owner(&self.checkout.root().join(&path))
                && owner != self.input_set.spec.project
            {
                bail!(
                    "dependsOnAdditionalFiles in {} matches {} of another project; depend on that project",
                    self.project().folder.display(),
                    path.display()
                );
            }
            if let Some(known) = self.id_in_snapshot(path) {
                *id = known;
            }
        }
        sort(&mut files);
        Ok(files)
    }

    fn own_files(&self) -> Result<Vec<FileEntry>> {
        let checkout = self.checkout;
        let project = self.project();
        if !project.folder.starts_with(checkout.root()) {
            bail!("{} is outside the git repository", project.folder.display());
        }

        let mut files = checkout.table.files_beneath(checkout.relative(&project.folder));
        files.retain(|(path, _)| !self.is_hidden_symlink(path));
        for (nested_project, _) in self.layout.project_numbers.within(&project.folder).skip(1) {
            let nested_project = checkout.relative(nested_project);
            files.retain(|(path, _)| !path.starts_with(nested_project));
        }
        for (path, id) in self.extra_files(project.shrinkwrap_deps)? {
            files.retain(|(other, _)| other.as_os_str() != path.as_os_str());
            files.push((path, id));
        }
        sort(&mut files);

        if let Some(lockfile) = &self.layout.lockfile {
            let path = checkout.relative(lockfile);
            let Some(id) = self.id_in_snapshot(path) else {
                bail!("{} is missing or ignored by git", path.display());
            };
            files.push((path.into(), id));
        }
        Ok(files)
    }
}

fn sort(files: &mut [FileEntry]) {
    files.sort_by(|(left, _), (right, _)| {
        js_order(&left.to_string_lossy(), &right.to_string_lossy()).then_with(|| bytes_of(left).cmp(bytes_of(right)))
    });
}
