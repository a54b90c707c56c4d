//! Remembers the file list of each input set in one view, and knows which lists a change affects.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use super::declarations::{Declarations, DeclaredLayout, InputSetId, LayoutId, SHRINKWRAP_DEPS};
use super::extra_inputs::ExtraInputs;
use super::file_list::FileList;
use super::list_builder::ListBuilder;
use super::spec::InstalledDependencies;
use crate::base::{Result, bail};
use crate::inputs::hasher::SyncContext;
use crate::inputs::snapshot::SnapshotChange;
use crate::inputs::snapshot::checkout::Checkout;

/// Each list is put together when it is first asked for after a change.
#[derive(Default)]
pub struct FileLists {
    pub extra_inputs: ExtraInputs,
    lists: RefCell<BTreeMap<InputSetId, CachedList>>,
    /// For each layout that has been checked: its first project without a `shrinkwrap-deps.json`, if there is one.
    first_uninstalled: RefCell<BTreeMap<LayoutId, Option<usize>>>,
}

struct CachedList {
    files: Rc<FileList>,
    is_current: bool,
}

impl FileLists {
    /// Takes on the extra inputs that are new, and drops what belonged to released input sets.
    pub fn follow_declarations(&mut self, declarations: &Declarations) {
        self.extra_inputs.follow_declarations(declarations);
        self.lists
            .get_mut()
            .retain(|id, _| declarations.input_sets().contains_key(id));
        self.first_uninstalled.get_mut().clear();
    }

    pub fn note_snapshot_change(&mut self, change: &SnapshotChange, declarations: &Declarations, checkout: &Checkout) {
        match change {
            SnapshotChange::Anything => {
                self.extra_inputs.note_scan(&checkout.hash_settings);
                self.outdate_all();
            }
            SnapshotChange::Paths(paths) => self.outdate_paths(paths, declarations, checkout),
        }
    }

    /// Once the searches are complete, returns whether any extra input has changed.
    pub fn advance_extra_inputs(&mut self, declarations: &Declarations, context: &mut SyncContext) -> Option<bool> {
        let project_folders = self.extra_inputs.advance(context)?;
        if project_folders.is_empty() {
            return Some(false);
        }

        self.first_uninstalled.get_mut().clear();
        for layout in declarations.layouts() {
            for folder in &project_folders {
                if let Some(project) = layout.owner(folder) {
                    self.outdate_project(layout, project);
                }
            }
        }
        Some(true)
    }

    fn outdate_all(&mut self) {
        for list in self.lists.get_mut().values_mut() {
            list.is_current = false;
        }
    }

    fn outdate(&mut self, id: InputSetId) {
        if let Some(list) = self.lists.get_mut().get_mut(&id) {
            list.is_current = false;
        }
    }

    fn outdate_project(&mut self, layout: &DeclaredLayout, project: usize) {
        for &id in &layout.projects[project].input_sets {
            self.outdate(id);
        }
    }

    /// `paths` are relative to the git root.
    fn outdate_paths(&mut self, paths: &[Rc<Path>], declarations: &Declarations, checkout: &Checkout) {
        let mut is_any_outside_projects = false;
        for path in paths {
            let path = checkout.root().join(path);
            for layout in declarations.layouts() {
                if layout.lockfile.as_ref() == Some(&path) {
                    self.outdate_all();
                } else if let Some(project) = layout.owner(&path) {
                    self.outdate_project(layout, project);
                } else {
                    is_any_outside_projects = true;
                }
            }
        }

        // Any project may name such a file in `dependsOnAdditionalFiles`.
        if is_any_outside_projects {
            for (&id, input_set) in declarations.input_sets() {
                if input_set.additional_files.is_some() {
                    self.outdate(id);
                }
            }
        }
    }

    pub fn files(&self, id: InputSetId, declarations: &Declarations, checkout: &Checkout) -> Result<Rc<FileList>> {
        let (input_set, layout) = declarations.input_set_and_layout(id)?;
        let builder = ListBuilder {
            input_set,
            layout,
            checkout,
            extra_inputs: &self.extra_inputs,
        };
        builder.check_snapshot()?;
        self.check_installed(input_set.layout, layout)?;

        let mut lists = self.lists.borrow_mut();
        if let Some(list) = lists.get(&id)
            && list.is_current
        {
            return Ok(list.files.clone());
        }

        let built = builder.build()?;
        let files = match lists.get(&id) {
            // Keeping the old list spares the memory of a second one, and the work of its digest.
            Some(old) if old.files.has_same_entries(&built) => {
                old.files.excluded.swap(&built.excluded);
                old.files.clone()
            }
            _ => Rc::new(built),
        };
        let list = CachedList {
            files: files.clone(),
            is_current: true,
        };
        lists.insert(id, list);
        Ok(files)
    }

    /// Rush has no snapshot at all while any project is known to lack its `shrinkwrap-deps.json`.
    fn check_installed(&self, id: LayoutId, layout: &DeclaredLayout) -> Result<()> {
        if layout.rules.installed_dependencies != InstalledDependencies::ShrinkwrapDeps {
            return Ok(());
        }

        let mut first_uninstalled = self.first_uninstalled.borrow_mut();
        let project = first_uninstalled.entry(id).or_insert_with(|| {
            layout.projects.iter().position(|project| {
                project
                    .shrinkwrap_deps
                    .is_some_and(|id| self.extra_inputs.is_known_to_be_empty(id))
            })
        });
        if let Some(project) = *project {
            let path = layout.projects[project].folder.join(SHRINKWRAP_DEPS);
            bail!("{} is missing; run \"rush install\"", path.display());
        }
        Ok(())
    }
}
