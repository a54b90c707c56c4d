//! The project layouts and input sets that are in use, each for as long as there is a handle on it.
//!
//! Nothing here depends on the disk or on git's environment, so all views share it.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use smallvec::SmallVec;

use super::ignored_globs::IgnoredGlobs;
use super::spec::{InputRules, InputSpec, InstalledDependencies};
use crate::base::{Result, bail, error};
use crate::inputs::path_map::PathMap;
use crate::inputs::release::{ReleaseOnDrop, ReleaseQueue};
use crate::workspace::resolve_path;
use crate::workspace::{Glob, GlobPattern};

pub const SHRINKWRAP_DEPS: &str = ".rush/temp/shrinkwrap-deps.json";

/// A handle on the project folders and the input rules of one `rush.json`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProjectLayout(Rc<ReleaseOnDrop<LayoutId>>);

/// A handle on the input files of one operation. It keeps its layout alive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputSet(Rc<ReleaseOnDrop<InputSetId>>);

impl InputSet {
    pub(in crate::inputs) fn id(&self) -> InputSetId {
        self.0.id()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LayoutId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputSetId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExtraInputId(u64);

pub struct Declarations {
    rush_root: PathBuf,
    layouts: BTreeMap<LayoutId, DeclaredLayout>,
    input_sets: BTreeMap<InputSetId, DeclaredInputSet>,
    extra_inputs: DeclaredExtraInputs,
    released_layouts: ReleaseQueue<LayoutId>,
    released_input_sets: ReleaseQueue<InputSetId>,
    /// Grows whenever a layout or an input set comes or goes. A new one takes it for its id.
    version: u64,
}

pub struct DeclaredLayout {
    pub rules: InputRules,
    /// The absolute path of [`InstalledDependencies::Lockfile`].
    pub lockfile: Option<PathBuf>,
    pub projects: Vec<DeclaredProject>,
    /// By absolute folder.
    pub project_numbers: PathMap<usize>,
    /// Most projects take the same globs from a rig, and compiling them is slow.
    compiled_ignores: HashMap<Vec<String>, Rc<IgnoredGlobs>>,
    /// Its handles and its input sets.
    user_count: usize,
}

pub struct DeclaredProject {
    pub folder: Rc<Path>,
    pub shrinkwrap_deps: Option<ExtraInputId>,
    pub input_sets: SmallVec<[InputSetId; 2]>,
}

pub struct DeclaredInputSet {
    pub layout: LayoutId,
    pub spec: InputSpec,
    pub ignored_globs: Rc<IgnoredGlobs>,
    pub additional_files: Option<ExtraInputId>,
    handle_count: usize,
}

/// Globs that are matched against the disk, whatever git lists.
pub struct ExtraInputSpec {
    pub project_folder: Rc<Path>,
    pub patterns: Vec<GlobPattern>,
}

/// Layouts and input sets that name the same globs in the same folder share one search.
#[derive(Default)]
struct DeclaredExtraInputs {
    entries: BTreeMap<ExtraInputId, DeclaredExtraInput>,
    by_project_folder: PathMap<SmallVec<[ExtraInputId; 2]>>,
    created_count: u64,
}

struct DeclaredExtraInput {
    spec: Rc<ExtraInputSpec>,
    user_count: usize,
}

impl Declarations {
    pub fn new(rush_root: PathBuf) -> Self {
        Self {
            rush_root,
            layouts: BTreeMap::new(),
            input_sets: BTreeMap::new(),
            extra_inputs: DeclaredExtraInputs::default(),
            released_layouts: ReleaseQueue::default(),
            released_input_sets: ReleaseQueue::default(),
            version: 0,
        }
    }

    pub fn layout(&mut self, folders: Vec<PathBuf>, rules: InputRules) -> ProjectLayout {
        let folders: Vec<Rc<Path>> = folders
            .into_iter()
            .map(|folder| resolve_path(&self.rush_root, folder).into())
            .collect();

        for (&id, layout) in &mut self.layouts {
            let known_folders = layout.projects.iter().map(|project| &project.folder);
            if layout.rules == rules && known_folders.eq(&folders) {
                layout.user_count += 1;
                return ProjectLayout(Rc::new(self.released_layouts.handle(id)));
            }
        }

        let layout = self.new_layout(folders, rules);
        self.version += 1;
        let id = LayoutId(self.version);
        self.layouts.insert(id, layout);
        ProjectLayout(Rc::new(self.released_layouts.handle(id)))
    }

    fn new_layout(&mut self, folders: Vec<Rc<Path>>, rules: InputRules) -> DeclaredLayout {
        let lockfile = match &rules.installed_dependencies {
            InstalledDependencies::Lockfile(path) => Some(resolve_path(&self.rush_root, path)),
            InstalledDependencies::ShrinkwrapDeps | InstalledDependencies::ShrinkwrapDepsIfPresent => None,
        };
        let patterns = patterns_of(Glob::parse(SHRINKWRAP_DEPS).as_slice());

        let mut projects = Vec::with_capacity(folders.len());
        let mut project_numbers = PathMap::default();
        for (number, folder) in folders.into_iter().enumerate() {
            let shrinkwrap_deps = match lockfile {
                Some(_) => None,
                None => Some(self.extra_inputs.acquire(&folder, patterns.clone())),
            };
            project_numbers.insert(folder.clone(), number);
            projects.push(DeclaredProject {
                folder,
                shrinkwrap_deps,
                input_sets: SmallVec::new(),
            });
        }

        DeclaredLayout {
            rules,
            lockfile,
            projects,
            project_numbers,
            compiled_ignores: HashMap::new(),
            user_count: 1,
        }
    }

    pub fn declare(&mut self, layout: &ProjectLayout, spec: InputSpec) -> Result<InputSet> {
        let layout_id = layout.0.id();
        let Some(layout) = self.layouts.get_mut(&layout_id) else {
            bail!("the configuration has changed");
        };
        let Some(project) = layout.projects.get(spec.project) else {
            bail!("there is no project {}", spec.project);
        };

        for &id in &project.input_sets {
            if let Some(known) = self.input_sets.get_mut(&id)
                && known.spec == spec
            {
                known.handle_count += 1;
                return Ok(InputSet(Rc::new(self.released_input_sets.handle(id))));
            }
        }

        let ignored_globs = layout.compile_ignores(&spec.ignored_globs)?;
        let patterns = patterns_of(&spec.additional_files);
        let project = &mut layout.projects[spec.project];
        let additional_files = if patterns.is_empty() {
            None
        } else {
            Some(self.extra_inputs.acquire(&project.folder, patterns))
        };

        self.version += 1;
        let id = InputSetId(self.version);
        project.input_sets.push(id);
        layout.user_count += 1;
        let input_set = DeclaredInputSet {
            layout: layout_id,
            spec,
            ignored_globs,
            additional_files,
            handle_count: 1,
        };
        self.input_sets.insert(id, input_set);
        Ok(InputSet(Rc::new(self.released_input_sets.handle(id))))
    }

    /// Forgets whatever has lost its last handle.
    pub fn release_dropped_handles(&mut self) {
        for id in self.released_input_sets.take() {
            self.release_input_set(id);
        }
        for id in self.released_layouts.take() {
            self.release_layout(id);
        }
    }

    fn release_input_set(&mut self, id: InputSetId) {
        let Some(input_set) = self.input_sets.get_mut(&id) else {
            return;
        };
        input_set.handle_count -= 1;
        if input_set.handle_count > 0 {
            return;
        }

        if let Some(extra_input) = input_set.additional_files {
            self.extra_inputs.release(extra_input);
        }
        let layout_id = input_set.layout;
        if let Some(layout) = self.layouts.get_mut(&layout_id) {
            let project = &mut layout.projects[input_set.spec.project];
            project.input_sets.retain(|other| *other != id);
        }
        self.input_sets.remove(&id);
        self.version += 1;
        self.release_layout(layout_id);
    }

    fn release_layout(&mut self, id: LayoutId) {
        let Some(layout) = self.layouts.get_mut(&id) else {
            return;
        };
        layout.user_count -= 1;
        if layout.user_count > 0 {
            return;
        }

        for extra_input in layout.projects.iter().filter_map(|project| project.shrinkwrap_deps) {
            self.extra_inputs.release(extra_input);
        }
        self.layouts.remove(&id);
        self.version += 1;
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn layouts(&self) -> impl Iterator<Item = &DeclaredLayout> {
        self.layouts.values()
    }

    pub fn input_sets(&self) -> &BTreeMap<InputSetId, DeclaredInputSet> {
        &self.input_sets
    }

    pub fn input_set_and_layout(&self, id: InputSetId) -> Result<(&DeclaredInputSet, &DeclaredLayout)> {
        let unknown = || error!("the configuration has changed");
        let input_set = self.input_sets.get(&id).ok_or_else(unknown)?;
        let layout = self.layouts.get(&input_set.layout).ok_or_else(unknown)?;
        Ok((input_set, layout))
    }

    pub fn extra_inputs(&self) -> impl Iterator<Item = (ExtraInputId, &Rc<ExtraInputSpec>)> {
        self.extra_inputs.entries.iter().map(|(&id, entry)| (id, &entry.spec))
    }

    pub fn has_extra_input(&self, id: ExtraInputId) -> bool {
        self.extra_inputs.entries.contains_key(&id)
    }

    /// Whether the snapshot must include tracked links. `None` while there is no layout.
    pub fn any_takes_symlinks_for_files(&self) -> Option<bool> {
        if self.layouts.is_empty() {
            return None;
        }
        Some(self.layouts().any(|layout| layout.rules.symlinks_are_files))
    }
}

impl DeclaredLayout {
    /// The number of the innermost project that holds the absolute `path`.
    pub fn owner(&self, path: &Path) -> Option<usize> {
        path.ancestors()
            .find_map(|folder| self.project_numbers.get(folder))
            .copied()
    }

    fn compile_ignores(&mut self, globs: &[String]) -> Result<Rc<IgnoredGlobs>> {
        if let Some(known) = self.compiled_ignores.get(globs) {
            return Ok(known.clone());
        }
        let compiled = Rc::new(IgnoredGlobs::new(globs, "incrementalBuildIgnoredGlobs")?);
        self.compiled_ignores.insert(globs.to_vec(), compiled.clone());
        Ok(compiled)
    }
}

fn patterns_of(globs: &[Glob]) -> Vec<GlobPattern> {
    globs.iter().flat_map(Glob::patterns).cloned().collect()
}

impl DeclaredExtraInputs {
    /// Each call needs one of [`Self::release`].
    fn acquire(&mut self, project_folder: &Rc<Path>, patterns: Vec<GlobPattern>) -> ExtraInputId {
        let in_folder = self.by_project_folder.get_or_default(project_folder.clone());
        for &id in in_folder.iter() {
            if let Some(known) = self.entries.get_mut(&id)
                && known.spec.patterns == patterns
            {
                known.user_count += 1;
                return id;
            }
        }

        self.created_count += 1;
        let id = ExtraInputId(self.created_count);
        in_folder.push(id);
        let spec = Rc::new(ExtraInputSpec {
            project_folder: project_folder.clone(),
            patterns,
        });
        let entry = DeclaredExtraInput { spec, user_count: 1 };
        self.entries.insert(id, entry);
        id
    }

    fn release(&mut self, id: ExtraInputId) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        entry.user_count -= 1;
        if entry.user_count > 0 {
            return;
        }

        let project_folder = &entry.spec.project_folder;
        if let Some(in_folder) = self.by_project_folder.get_mut(project_folder) {
            in_folder.retain(|other| *other != id);
            if in_folder.is_empty() {
                self.by_project_folder.remove(project_folder);
            }
        }
        self.entries.remove(&id);
    }
}
