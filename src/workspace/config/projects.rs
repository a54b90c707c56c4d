//! The projects of a repository: their scripts, their settings and the edges between them.

use std::collections::{BTreeMap, HashSet};
use std::ops::{Deref, Index};

use std::rc::Rc;

use nodejs_semver::{Range, Version};
use serde::Deserialize;
use serde_json::Value;

use super::json::{self, Dialect};
use super::repository::Repository;
use super::rush_json::{ProjectEntry, ProjectId};
use super::rush_project::ProjectSettings;
use super::rush_project_loader::{LoadedSettings, SettingsLoader};
use crate::base::{Context, Error, Result, bail, error};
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
    /// A fault here fails only the graphs that contain the project.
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
    /// Edges from a consumer to a dependency that hold if the dependency's version turns out to be in the range.
    ranged_edges: Vec<(ProjectId, ProjectId, Rc<str>)>,
    settings: SettingsLoader,
    /// Most projects have the same few scripts.
    texts: HashSet<Rc<str>>,
}

type Dependencies = Option<BTreeMap<String, String>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PackageJson {
    name: String,
    version: String,
    #[serde(default)]
    private: Value,
    /// People keep comments here as arrays.
    scripts: Option<BTreeMap<String, Value>>,
    dependencies: Dependencies,
    dev_dependencies: Dependencies,
    optional_dependencies: Dependencies,
    peer_dependencies: Dependencies,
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
        Ok((self.projects.len() == repository.projects.len()).then(|| std::mem::take(self).link()))
    }

    fn load(&mut self, repository: &Repository, entry: &ProjectEntry, read_set: &mut ReadSet) -> Result<()> {
        let folder = paths::resolve(&repository.root, &entry.folder);
        let path = folder.join("package.json");
        let text = read_set.read(&path)?;
        let text = text.ok_or_else(|| error!("{} is missing, but rush.json lists {:?}", path.display(), entry.name))?;
        let package: PackageJson = json::parse(Dialect::Strict, &path, &text).map_err(Error::from)?;
        let version = package.check(entry).context(|| path.display())?;

        let (id, mut dependencies) = (ProjectId(self.projects.len() as u32), Vec::new());
        for (key, specifier) in package
            .installed()
            .filter(|(key, _)| !entry.decoupled_local_dependencies.contains(key))
        {
            match specifier.strip_prefix("workspace:") {
                Some(target) => dependencies.extend(repository.find(workspace_alias(target).unwrap_or(key))),
                None => {
                    if let Some(dependency) = repository.find(key) {
                        let range = self.share(specifier);
                        self.ranged_edges.push((id, dependency, range));
                    }
                }
            }
        }
        let scripts = package.scripts.iter().flatten();
        let scripts = scripts.filter_map(|(name, body)| Some((self.share(name), self.share(body.as_str()?))));
        let mut scripts: Vec<_> = scripts.collect();
        scripts.shrink_to_fit();
        let project = Project {
            name: package.name,
            folder: entry.folder.clone(),
            subspace: self.share(repository.subspace_of(entry)),
            dependencies,
            consumers: Vec::new(),
            scripts,
            settings: self.settings.load(&folder, read_set),
        };
        self.projects.push(project);
        self.versions.push(version);
        Ok(())
    }

    fn share(&mut self, text: &str) -> Rc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let shared = Rc::<str>::from(text);
            self.texts.insert(shared.clone());
            shared
        })
    }

    fn link(self) -> Projects {
        let mut projects = self.projects;
        for (consumer, dependency, range) in self.ranged_edges {
            if satisfies(&self.versions[dependency.index()], &range) {
                projects[consumer.index()].dependencies.push(dependency);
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

impl PackageJson {
    fn installed(&self) -> impl Iterator<Item = (&String, &String)> {
        [&self.dependencies, &self.dev_dependencies, &self.optional_dependencies]
            .into_iter()
            .flatten()
            .flatten()
    }

    fn check(&self, entry: &ProjectEntry) -> Result<Version> {
        if self.name != entry.name {
            bail!("the name is {:?}, but rush.json says {:?}", self.name, entry.name);
        }
        if entry.should_publish && self.private == true {
            bail!("the package is private, but rush.json says shouldPublish");
        }
        for (section, other) in [
            ("optional", &self.optional_dependencies),
            ("peer", &self.peer_dependencies),
        ] {
            let is_regular = |key: &&String| {
                self.dependencies
                    .as_ref()
                    .is_some_and(|regular| regular.contains_key(*key))
            };
            if let Some(key) = other.iter().flat_map(BTreeMap::keys).find(is_regular) {
                bail!("{key:?} is in both dependencies and {section}Dependencies");
            }
        }
        for (key, specifier) in self.installed() {
            if let Some((protocol @ ("link" | "portal" | "jsr" | "patch"), _)) = specifier.split_once(':') {
                bail!("Rush does not support the \"{protocol}:\" in the version of {key:?}");
            }
        }
        Version::parse(&self.version).map_err(|_| error!("the version {:?} is not a semantic version", self.version))
    }
}

/// The `a` of `workspace:a@*`.
fn workspace_alias(target: &str) -> Option<&str> {
    let (at, _) = target.char_indices().skip(1).find(|&(_, character)| character == '@')?;
    target.get(..at).filter(|name| !name.starts_with(['.', '_', '/']))
}

/// Unlike npm, the parser skips what it does not understand, so it would read a range out of a URL or `01.2.3`.
fn satisfies(version: &Version, range: &str) -> bool {
    let is_number =
        |part: &str| matches!(part, "0" | "x" | "X" | "*") || !part.starts_with('0') && part.parse::<u64>().is_ok();
    let is_comparator = |word: &str| {
        let word = word.trim_start_matches(['<', '>', '=', '~', '^', 'v']);
        matches!(word, "" | "-")
            || word
                .split(['-', '+'])
                .next()
                .is_some_and(|core| core.split('.').all(is_number))
    };
    !range.is_empty()
        && range.split([' ', '|']).all(is_comparator)
        && Range::parse(range).is_ok_and(|range| range.satisfies(version))
}
