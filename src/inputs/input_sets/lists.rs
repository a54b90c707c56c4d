//! Which files are the inputs of which operation, by Rush's rules.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::extra_inputs::{ExtraInputId, ExtraInputs};
use super::file_list::FileList;
use super::ignored_globs::IgnoredGlobs;
use crate::base::{Error, Result, bail, error};
use crate::inputs::additional::{self, Pattern};
use crate::inputs::git::blob::BlobId;
use crate::inputs::hasher::SyncContext;
use crate::inputs::path_map::PathMap;
use crate::inputs::paths::{bytes_of, js_order, path_of, resolve};
use crate::inputs::snapshot::checkout::Checkout;

const SHRINKWRAP_DEPS: &str = ".rush/temp/shrinkwrap-deps.json";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputRules {
    pub installed_dependencies: InstalledDependencies,
    /// Rush before 5.164 takes a tracked link for a file.
    pub symlinks_are_files: bool,
}

/// The file that stands for what is installed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum InstalledDependencies {
    /// pnpm: each project's `shrinkwrap-deps.json`. If one is missing, there is no snapshot.
    #[default]
    ShrinkwrapDeps,
    /// pnpm with subspaces, of which only some may be installed.
    ShrinkwrapDepsIfPresent,
    /// npm and Yarn: the committed lockfile, absolute or relative to the Rush root.
    Lockfile(PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct InputSpec {
    pub project: usize,
    pub ignored_globs: Vec<String>,
    pub additional_files: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InputSetId {
    configuration: u32,
    index: u32,
}

/// Why the inputs are not known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoSnapshot(pub Error);

impl Display for NoSnapshot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The lists of one configuration. Each is put together when it is first asked for after a change.
#[derive(Default)]
pub struct FileLists {
    pub extra_inputs: ExtraInputs,
    configuration: u32,
    rush_root: PathBuf,
    installed_dependencies: InstalledDependencies,
    projects: Vec<Project>,
    /// By absolute folder.
    project_numbers: PathMap<usize>,
    /// The projects that are known to have no `shrinkwrap-deps.json`.
    uninstalled: BTreeMap<usize, Error>,
    extra_owners: BTreeMap<ExtraInputId, usize>,
    lists: Vec<List>,
    ids: HashMap<InputSpec, InputSetId>,
    /// Most projects take the same globs from a rig, and compiling them is slow.
    compiled_ignores: HashMap<Vec<String>, Rc<IgnoredGlobs>>,
    compiled_patterns: HashMap<String, Vec<Pattern>>,
}

struct Project {
    folder: PathBuf,
    shrinkwrap_deps: Option<ExtraInputId>,
    lists: Vec<usize>,
}

struct List {
    project: usize,
    ignored_globs: Rc<IgnoredGlobs>,
    additional_files: Option<ExtraInputId>,
    latest: RefCell<Option<Rc<FileList>>>,
    is_current: Cell<bool>,
}

impl FileLists {
    /// The successor of these lists, for a new configuration.
    pub fn next(&self, rush_root: &Path, folders: Vec<PathBuf>, installed_dependencies: InstalledDependencies) -> Self {
        let configuration = self.configuration.wrapping_add(1);
        let mut next = Self {
            configuration,
            rush_root: rush_root.to_owned(),
            installed_dependencies,
            ..Self::default()
        };
        let patterns = match next.installed_dependencies {
            InstalledDependencies::Lockfile(_) => None,
            _ => additional::parse(SHRINKWRAP_DEPS).ok(),
        };
        for (number, folder) in folders.into_iter().enumerate() {
            let folder = resolve(rush_root, folder);
            let shrinkwrap_deps = patterns
                .clone()
                .map(|patterns| next.extra_inputs.add(folder.clone(), patterns));
            next.extra_owners.extend(shrinkwrap_deps.map(|extra| (extra, number)));
            next.project_numbers.insert(folder.clone(), number);
            next.projects.push(Project {
                folder,
                shrinkwrap_deps,
                lists: Vec::new(),
            });
        }
        next
    }

    pub fn declare(&mut self, spec: InputSpec) -> Result<InputSetId> {
        if let Some(id) = self.ids.get(&spec) {
            return Ok(*id);
        }
        let Some(project) = self.projects.get_mut(spec.project) else {
            bail!("there is no project {}", spec.project)
        };
        if !self.compiled_ignores.contains_key(&spec.ignored_globs) {
            self.compiled_ignores.insert(
                spec.ignored_globs.clone(),
                Rc::new(IgnoredGlobs::new(&spec.ignored_globs)?),
            );
        }
        let mut patterns = Vec::new();
        for glob in &spec.additional_files {
            if !self.compiled_patterns.contains_key(glob) {
                self.compiled_patterns.insert(glob.clone(), additional::parse(glob)?);
            }
            patterns.extend_from_slice(&self.compiled_patterns[glob]);
        }
        let additional_files = (!patterns.is_empty()).then(|| self.extra_inputs.add(project.folder.clone(), patterns));
        self.extra_owners
            .extend(additional_files.map(|extra| (extra, spec.project)));

        let id = InputSetId {
            configuration: self.configuration,
            index: self.lists.len() as u32,
        };
        project.lists.push(self.lists.len());
        self.lists.push(List {
            project: spec.project,
            ignored_globs: self.compiled_ignores[&spec.ignored_globs].clone(),
            additional_files,
            latest: RefCell::default(),
            is_current: Cell::new(false),
        });
        self.ids.insert(spec, id);
        Ok(id)
    }

    fn owner(&self, path: &Path) -> Option<usize> {
        path.ancestors()
            .find_map(|folder| self.project_numbers.get(folder))
            .copied()
    }

    fn lockfile(&self) -> Option<PathBuf> {
        let InstalledDependencies::Lockfile(path) = &self.installed_dependencies else {
            return None;
        };
        Some(resolve(&self.rush_root, path))
    }

    pub fn outdate_all(&self) {
        self.lists.iter().for_each(|list| list.is_current.set(false));
    }

    fn outdate_project(&self, project: usize) {
        self.projects[project]
            .lists
            .iter()
            .for_each(|list| self.lists[*list].is_current.set(false));
    }

    /// `paths` are absolute.
    pub fn outdate_paths(&self, paths: impl Iterator<Item = PathBuf>) {
        let lockfile = self.lockfile();
        let mut has_unowned = false;
        for path in paths {
            match self.owner(&path) {
                _ if Some(&path) == lockfile.as_ref() => self.outdate_all(),
                Some(project) => self.outdate_project(project),
                None => has_unowned = true,
            }
        }
        if has_unowned {
            self.lists
                .iter()
                .filter(|list| list.additional_files.is_some())
                .for_each(|list| list.is_current.set(false));
        }
    }

    /// Once the round is complete, returns whether any extra has changed.
    pub fn advance_extra_inputs(&mut self, context: &mut SyncContext) -> Option<bool> {
        let changed = self.extra_inputs.advance(context)?;
        changed.iter().for_each(|&extra| self.outdate_extra(extra));
        Some(!changed.is_empty())
    }

    fn outdate_extra(&mut self, extra: ExtraInputId) {
        let Some(&number) = self.extra_owners.get(&extra) else {
            return;
        };
        self.outdate_project(number);
        let project = &self.projects[number];
        if project.shrinkwrap_deps == Some(extra)
            && self.installed_dependencies == InstalledDependencies::ShrinkwrapDeps
        {
            self.uninstalled.remove(&number);
            if matches!(self.extra_inputs.files(extra), Some(Ok(files)) if files.is_empty()) {
                let path = project.folder.join(SHRINKWRAP_DEPS);
                self.uninstalled
                    .insert(number, error!("{} is missing; run \"rush install\"", path.display()));
            }
        }
    }

    pub fn files(&self, id: InputSetId, checkout: &Checkout) -> Result<Rc<FileList>> {
        let list = self
            .lists
            .get(id.index as usize)
            .filter(|_| id.configuration == self.configuration);
        let list = list.ok_or_else(|| error!("the configuration has changed"))?;
        if let Some(error) = checkout.failure().or(self.uninstalled.values().next()) {
            return Err(error.clone());
        }
        let mut latest = list.latest.borrow_mut();
        if let Some(files) = latest.as_ref().filter(|_| list.is_current.get()) {
            return Ok(files.clone());
        }
        let fresh = self.assemble(list, checkout)?;
        list.is_current.set(true);
        match &*latest {
            Some(files) if files.entries == fresh.entries && files.additional_count == fresh.additional_count => {
                files.set_aside.swap(&fresh.set_aside);
                Ok(files.clone())
            }
            _ => Ok(latest.insert(Rc::new(fresh)).clone()),
        }
    }

    fn assemble(&self, list: &List, checkout: &Checkout) -> Result<FileList> {
        let project_folder = checkout.relative(&self.projects[list.project].folder);
        let mut entries = self.additional_files(list, checkout)?;
        let additional: HashSet<Rc<Path>> = entries.iter().map(|(path, _)| path.clone()).collect();
        let own = self.own_files(list.project, checkout)?;
        entries.reserve_exact(own.len());
        // Rush cuts this many bytes even from the lockfile's path, which does not start with the project's.
        let prefix_length = bytes_of(&project_folder.join("")).len();
        let mut set_aside = Vec::new();
        for (path, id) in own {
            let name = path_of(bytes_of(&path).get(prefix_length..).unwrap_or_default());
            if additional.contains(&path) || list.ignored_globs.ignores(name) {
                set_aside.push(path);
            } else {
                entries.push((path, id));
            }
        }
        Ok(FileList {
            project_folder: project_folder.into(),
            entries,
            additional_count: additional.len(),
            set_aside: RefCell::new(set_aside),
            digest: OnceCell::new(),
        })
    }

    fn extra_files(&self, extra: Option<ExtraInputId>) -> Result<Vec<(Rc<Path>, BlobId)>> {
        let Some(extra) = extra else { return Ok(Vec::new()) };
        self.extra_inputs
            .files(extra)
            .cloned()
            .unwrap_or_else(|| Err(error!("the inputs have not been read yet")))
    }

    fn additional_files(&self, list: &List, checkout: &Checkout) -> Result<Vec<(Rc<Path>, BlobId)>> {
        let mut files = self.extra_files(list.additional_files)?;
        for (path, id) in &mut files {
            let is_inside = path.is_relative() && !path.starts_with("..");
            let owner = self.owner(&checkout.root().join(&path)).filter(|_| is_inside);
            if owner.is_some_and(|owner| owner != list.project) {
                let (project, path) = (self.projects[list.project].folder.display(), path.display());
                bail!(
                    "dependsOnAdditionalFiles in {project} matches {path} of another project; depend on that project"
                );
            }
            if let Some(known) = checkout.table.id(path) {
                *id = known;
            }
        }
        sort(&mut files);
        Ok(files)
    }

    fn own_files(&self, number: usize, checkout: &Checkout) -> Result<Vec<(Rc<Path>, BlobId)>> {
        let project = &self.projects[number];
        if !project.folder.starts_with(checkout.root()) {
            bail!("{} is outside the git repository", project.folder.display());
        }
        let mut files = checkout.table.files_beneath(checkout.relative(&project.folder));
        for (nested, _) in self.project_numbers.within(&project.folder).skip(1) {
            let nested = checkout.relative(nested);
            files.retain(|(path, _)| !path.starts_with(nested));
        }
        for (path, id) in self.extra_files(project.shrinkwrap_deps)? {
            files.retain(|(other, _)| other.as_os_str() != path.as_os_str());
            files.push((path, id));
        }
        sort(&mut files);
        if let Some(lockfile) = self.lockfile() {
            let path = checkout.relative(&lockfile);
            let id = checkout
                .table
                .id(path)
                .ok_or_else(|| error!("{} is missing or ignored by git", path.display()))?;
            files.push((path.into(), id));
        }
        Ok(files)
    }
}

fn sort(files: &mut [(Rc<Path>, BlobId)]) {
    files.sort_by(|(left, _), (right, _)| {
        js_order(&left.to_string_lossy(), &right.to_string_lossy()).then_with(|| bytes_of(left).cmp(bytes_of(right)))
    });
}
