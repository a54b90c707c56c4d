//! Loads the projects of a repository: their scripts, their settings and the edges between them.

use std::collections::HashSet;
use std::ops::{Deref, Index};

use std::rc::Rc;

use nodejs_semver::Version;

use super::json::{self, Dialect};
use super::package_json::{PackageJson, satisfies, workspace_alias};
use super::repository::Repository;
use super::rush_json::{ProjectEntry, ProjectId};
use super::rush_project::{OperationSettings, ProjectSettings};
use super::rush_project_loader::{LoadedSettings, SettingsLoader};
use crate::base::{Context, Result, bail};
use crate::workspace::paths;
use crate::workspace::read_set::ReadSet;

/// Indexed by `ProjectId`.
#[derive(Debug, Default)]
pub struct Projects(Vec<Project>);

#[derive(Debug)]
pub struct Project {
    pub name: String,
    /// Relative to the root.
    pub folder: String,
    pub subspace: Rc<str>,
    /// Direct and local, in ascending order, like `consumers`.
    pub dependencies: Vec<ProjectId>,
    pub consumers: Vec<ProjectId>,
    /// Names and bodies, sorted by name.
    pub scripts: Vec<(Rc<str>, Rc<str>)>,
    /// An error here fails only the graphs that contain the project.
    pub settings: LoadedSettings,
}

impl Project {
    pub fn script(&self, name: &str) -> Option<&str> {
        let index = self.scripts.binary_search_by(|(other, _)| (**other).cmp(name)).ok()?;
        Some(&self.scripts[index].1)
    }

    /// Its `incrementalBuildIgnoredGlobs`.
    pub fn ignored_globs(&self) -> &[String] {
        self.valid_settings().map_or(&[], |settings| &settings.ignored_globs)
    }

    pub fn valid_settings(&self) -> Option<&Rc<ProjectSettings>> {
        self.settings.as_ref().ok()?.as_ref()
    }

    /// The entry of its `operationSettings` with this name.
    pub(in crate::workspace) fn operation_settings(&self, name: &str) -> Option<&Rc<OperationSettings>> {
        self.valid_settings()?.operation(name)
    }
}

pub fn unscoped(name: &str) -> &str {
    name.split_once('/').map_or(name, |(_, rest)| rest)
}

impl Projects {
    pub fn ids(&self) -> impl Iterator<Item = ProjectId> + use<> {
        (0..self.0.len() as u32).map(ProjectId)
    }
}

impl Deref for Projects {
    type Target = [Project];

    fn deref(&self) -> &[Project] {
        &self.0
    }
}

impl Index<ProjectId> for Projects {
    type Output = Project;

    fn index(&self, id: ProjectId) -> &Project {
        &self.0[id.index()]
    }
}

/// Loads projects in slices, so that a large repository does not stall the daemon.
#[derive(Default)]
pub struct ProjectLoader {
    projects: Vec<Project>,
    versions: Vec<Version>,
    ranged_edges: Vec<RangedEdge>,
    settings: SettingsLoader,
    /// Most projects have the same few scripts.
    texts: HashSet<Rc<str>>,
}

/// An edge that holds if the version of the dependency turns out to be in the range.
struct RangedEdge {
    consumer: ProjectId,
    dependency: ProjectId,
    range: Rc<str>,
}

impl ProjectLoader {
    pub fn new(repository: &Repository) -> Self {
        Self {
            projects: Vec::with_capacity(repository.projects.len()),
            ..Self::default()
        }
    }

    /// Loads up to `count` more projects, and gives all of them after the last. Then the loader is spent.
    pub fn advance(
        &mut self,
        repository: &Repository,
        count: usize,
        read_set: &mut ReadSet,
    ) -> Result<Option<Projects>> {
        for entry in repository.projects.iter().skip(self.projects.len()).take(count) {
            self.load(repository, entry, read_set)?;
        }
        if self.projects.len() < repository.projects.len() {
            return Ok(None);
        }
        Ok(Some(std::mem::take(self).into_projects()))
    }

    fn load(&mut self, repository: &Repository, entry: &ProjectEntry, read_set: &mut ReadSet) -> Result<()> {
        let folder = paths::resolve(&repository.root, &entry.folder);
        let path = folder.join("package.json");
        let Some(text) = read_set.read(&path)? else {
            bail!("{} is missing, but rush.json lists {:?}", path.display(), entry.name);
        };
        let package: PackageJson = json::parse(Dialect::Strict, &path, &text)?;
        package.check(entry).context(|| path.display())?;
        let version = package.version().context(|| path.display())?;

        let mut scripts = Vec::new();
        for (name, body) in package.scripts() {
            scripts.push((self.intern(name), self.intern(body)));
        }
        scripts.shrink_to_fit();

        let dependencies = self.find_dependencies(repository, entry, &package);
        let project = Project {
            name: package.name,
            folder: entry.folder.clone(),
            subspace: self.intern(repository.subspace_of(entry)),
            dependencies,
            consumers: Vec::new(),
            scripts,
            settings: self.settings.load(&folder, read_set),
        };
        self.projects.push(project);
        self.versions.push(version);
        Ok(())
    }

    /// Returns the `workspace:` dependencies of the next project, and adds the others to `ranged_edges`.
    fn find_dependencies(
        &mut self,
        repository: &Repository,
        entry: &ProjectEntry,
        package: &PackageJson,
    ) -> Vec<ProjectId> {
        let consumer = ProjectId(self.projects.len() as u32);
        let mut dependencies = Vec::new();
        for (name, specifier) in package.installed_dependencies() {
            if entry.decoupled_local_dependencies.contains(name) {
                continue;
            }
            if let Some(target) = specifier.strip_prefix("workspace:") {
                let name = workspace_alias(target).unwrap_or(name);
                if let Some(dependency) = repository.find(name) {
                    dependencies.push(dependency);
                }
            } else if let Some(dependency) = repository.find(name) {
                let range = self.intern(specifier);
                self.ranged_edges.push(RangedEdge {
                    consumer,
                    dependency,
                    range,
                });
            }
        }
        dependencies
    }

    fn intern(&mut self, text: &str) -> Rc<str> {
        if let Some(known) = self.texts.get(text) {
            return known.clone();
        }
        let text = Rc::<str>::from(text);
        self.texts.insert(text.clone());
        text
    }

    /// Completes the edges, now that every version is known.
    fn into_projects(self) -> Projects {
        let mut projects = self.projects;
        for edge in self.ranged_edges {
            if satisfies(&self.versions[edge.dependency.index()], &edge.range) {
                projects[edge.consumer.index()].dependencies.push(edge.dependency);
            }
        }

        for index in 0..projects.len() {
            let mut dependencies = std::mem::take(&mut projects[index].dependencies);
            dependencies.sort_unstable();
            dependencies.dedup();
            for dependency in &dependencies {
                projects[dependency.index()].consumers.push(ProjectId(index as u32));
            }
            projects[index].dependencies = dependencies;
        }
        Projects(projects)
    }
}
