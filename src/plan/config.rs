//! One version of the repository's configuration, with all that is worked out from it.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::graph_cache::GraphCache;
use crate::base::Result;
use crate::inputs::{InputRules, InstalledDependencies, ProjectLayout, Tracker};
use crate::workspace::{Commands, PackageManager, ProjectLoader, Projects, ReadSet, Refusal, Repository, RushChange};

/// About two milliseconds' worth.
const PROJECTS_PER_TURN: usize = 100;

/// What it says never changes. When one of its files does, the loader makes a new one, and a running build keeps this.
///
/// Only builds need the projects, the layout and the graphs, so those are filled in on first use.
pub struct Config {
    /// Counts up with each load.
    pub generation: u64,
    pub repository: Rc<Repository>,
    /// An error here does not keep `rushx` from working.
    pub commands: Result<Commands>,
    projects: OnceCell<Rc<Projects>>,
    project_load: RefCell<Option<ProjectLoad>>,
    layout: OnceCell<ProjectLayout>,
    pub(super) graphs: RefCell<GraphCache>,
    /// How many graphs have been made from it.
    pub(super) graph_count: Cell<u64>,
}

struct ProjectLoad {
    loader: ProjectLoader,
    read_set: ReadSet,
}

impl Config {
    /// Notes each file that it looks at in `read_set`.
    pub(super) fn load(root: &Path, generation: u64, read_set: &mut ReadSet) -> Result<Self, Refusal> {
        let repository = Repository::load(root, read_set)?;
        Ok(Self {
            generation,
            commands: Commands::load(&repository, read_set),
            repository: Rc::new(repository),
            projects: OnceCell::new(),
            project_load: RefCell::default(),
            layout: OnceCell::new(),
            graphs: RefCell::default(),
            graph_count: Cell::new(0),
        })
    }

    pub(super) fn projects(&self) -> Option<&Rc<Projects>> {
        self.projects.get()
    }

    /// Whether it holds anything that was read from a project's files.
    pub(super) fn has_read_projects(&self) -> bool {
        self.projects.get().is_some() || self.project_load.borrow().is_some()
    }

    /// Reads the next few projects. After the last, it returns the files of them all. An error starts the load anew.
    pub(super) fn read_more_projects(&self) -> Result<Option<ReadSet>> {
        let mut load = self.project_load.take().unwrap_or_else(|| ProjectLoad {
            loader: ProjectLoader::new(&self.repository),
            read_set: ReadSet::default(),
        });
        let loaded = load
            .loader
            .advance(&self.repository, PROJECTS_PER_TURN, &mut load.read_set)?;
        let Some(projects) = loaded else {
            self.project_load.replace(Some(load));
            return Ok(None);
        };
        log::info!("loaded {} projects", projects.len());
        self.projects.get_or_init(|| Rc::new(projects));
        Ok(Some(load.read_set))
    }

    /// Tells the tracker where the projects are, if it does not know yet.
    pub(super) fn layout(&self, tracker: &mut Tracker) -> &ProjectLayout {
        self.layout.get_or_init(|| {
            let projects = self.repository.projects.iter();
            let folders = projects.map(|project| PathBuf::from(&project.folder)).collect();
            tracker.layout(folders, input_rules(&self.repository))
        })
    }
}

fn input_rules(repository: &Repository) -> InputRules {
    let installed_dependencies = match repository.package_manager {
        PackageManager::Pnpm if repository.subspaces_enabled => InstalledDependencies::ShrinkwrapDepsIfPresent,
        PackageManager::Pnpm => InstalledDependencies::ShrinkwrapDeps,
        other => InstalledDependencies::Lockfile(Path::new("common/config/rush").join(other.lockfile_name())),
    };
    InputRules {
        installed_dependencies,
        symlinks_are_files: !repository.pinned_version.has(RushChange::SymlinksAreNoInputs),
    }
}
