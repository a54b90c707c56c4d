//! The warm copy of Rush's configuration. Nothing is used without a check that its files are unchanged.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::task::Poll;

use super::services::Services;
use crate::base::Result;
use crate::inputs::{InputRules, InstalledDependencies, PathWatchId, ProjectLayout};
use crate::workspace::{Commands, PackageManager, ProjectLoader, Projects, ReadSet, Repository};

/// About two milliseconds' worth.
const PROJECTS_PER_TURN: usize = 100;

#[derive(Default)]
pub struct Configuration {
    repository: Option<Checked<Repository>>,
    commands: Option<Checked<Commands>>,
    projects: Option<(Rc<Repository>, ProjectsState)>,
    /// What the tracker was last told.
    laid_out: Option<(Rc<Repository>, ProjectLayout)>,
}

/// A value made from a few files, which are looked at again on every use.
struct Checked<T> {
    value: Rc<T>,
    sources: ReadSet,
}

/// Projects have too many files for that, so a guard watches them.
enum ProjectsState {
    Loading(Box<ProjectLoader>, ReadSet),
    Loaded(Rc<Projects>, PathWatchId),
}

impl<T> Checked<T> {
    /// Returns the value, and whether it was loaded anew.
    fn current(slot: &mut Option<Self>, load: impl FnOnce(&mut ReadSet) -> Result<T>) -> Result<(Rc<T>, bool)> {
        if let Some(mut known) = slot.take()
            && known.sources.is_unchanged()
        {
            return Ok((slot.insert(known).value.clone(), false));
        }

        let mut sources = ReadSet::default();
        let value = Rc::new(load(&mut sources)?);

        Ok((slot.insert(Self { value, sources }).value.clone(), true))
    }
}

impl Configuration {
    pub fn repository(&mut self, root: &Path) -> Result<Rc<Repository>> {
        let (repository, is_new) = Checked::current(&mut self.repository, |sources| Repository::load(root, sources))?;
        self.commands.take_if(|_| is_new);
        Ok(repository)
    }

    pub fn last_repository(&self) -> Option<&Repository> {
        self.repository.as_ref().map(|known| &*known.value)
    }

    pub fn commands(&mut self, repository: &Repository) -> Result<Rc<Commands>> {
        Ok(Checked::current(&mut self.commands, |sources| Commands::load(repository, sources))?.0)
    }

    /// The result is current as of the tracker's last fresh refresh.
    pub fn poll_projects(
        &mut self,
        services: &mut Services,
        repository: &Rc<Repository>,
    ) -> Poll<Result<Rc<Projects>>> {
        let (mut loader, mut sources) = match self.projects.take() {
            Some((of, ProjectsState::Loading(loader, sources))) if Rc::ptr_eq(&of, repository) => (loader, sources),
            Some((of, ProjectsState::Loaded(projects, guard))) => {
                if Rc::ptr_eq(&of, repository) && !services.has_tripped(guard) {
                    self.projects = Some((of, ProjectsState::Loaded(projects.clone(), guard)));
                    return Poll::Ready(Ok(projects));
                }
                services.release_guard(guard);
                (Box::new(ProjectLoader::new(repository)), ReadSet::default())
            }
            _ => (Box::new(ProjectLoader::new(repository)), ReadSet::default()),
        };
        let Some(projects) = loader
            .advance(repository, PROJECTS_PER_TURN, &mut sources)?
            .map(Rc::new)
        else {
            self.projects = Some((repository.clone(), ProjectsState::Loading(loader, sources)));
            services.wants_another_turn = true;
            return Poll::Pending;
        };
        log::info!("loaded {} projects", projects.len());
        let guard = services.tracker.watch_files(sources.entries().to_vec());
        self.projects = Some((repository.clone(), ProjectsState::Loaded(projects, guard)));
        // Making a graph of them is a turn's work too.
        services.wants_another_turn = true;
        Poll::Pending
    }

    pub fn is_loading_projects(&self) -> bool {
        matches!(self.projects, Some((_, ProjectsState::Loading(..))))
    }

    /// Tells the tracker where the projects are.
    pub fn declare_layout(&mut self, services: &mut Services, repository: &Rc<Repository>) -> ProjectLayout {
        if let Some((known, layout)) = &self.laid_out
            && Rc::ptr_eq(known, repository)
        {
            return layout.clone();
        }
        let folders = repository.projects.iter().map(|project| PathBuf::from(&project.folder));
        let layout = services.tracker.layout(folders.collect(), input_rules(repository));
        self.laid_out = Some((repository.clone(), layout.clone()));
        layout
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
        symlinks_are_files: repository.pinned_version.hashes_symlinks_as_files(),
    }
}
