//! Turns the selection flags of a build into the projects that they stand for.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::flags::Flags;
use crate::base::{Error, Result, bail, error};
use crate::workspace::config::projects::{Project, Projects, unscoped};
use crate::workspace::config::repository::Repository;
use crate::workspace::config::rush_json::{ProjectEntry, ProjectId};
use crate::workspace::paths;
use crate::workspace::rush_version::{RushChange, RushVersion};
use crate::workspace::suggestion::suggestion;

const SCOPES: [&str; 6] = ["git", "name", "path", "subspace", "tag", "version-policy"];

/// The union of its selectors, or every project if it has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection(BTreeSet<Selector>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Selector {
    expansion: Expansion,
    /// What stands before the colon, such as `tag`.
    scope: String,
    value: String,
}

/// Which other projects a flag selects along with those that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Expansion {
    To,
    ToExcept,
    From,
    Only,
    ImpactedBy,
    ImpactedByExcept,
}

impl Selection {
    pub fn of(flags: &Flags) -> Self {
        let selectors = flags
            .iter()
            .filter_map(|(parameter, text)| Selector::parse(&parameter.long_name, text));
        Self(selectors.collect())
    }

    pub fn git_references(&self) -> Vec<&str> {
        let selectors = self.0.iter().filter(|selector| selector.scope == "git");
        let mut references: Vec<&str> = selectors.map(|selector| selector.value.as_str()).collect();
        references.sort_unstable();
        references.dedup();
        references
    }

    pub fn check_prefixes(&self) -> Result<()> {
        match self
            .0
            .iter()
            .find(|selector| !SCOPES.contains(&selector.scope.as_str()))
        {
            Some(selector) => Err(unknown_prefix(&selector.scope)),
            None => Ok(()),
        }
    }

    pub fn depends_on_cwd(&self) -> bool {
        self.0.iter().any(|selector| selector.scope == "path")
    }

    pub fn resolve(
        &self,
        repository: &Repository,
        version: &RushVersion,
        projects: &Projects,
        cwd: &Path,
        changed: &HashMap<String, Vec<ProjectId>>,
    ) -> Result<BTreeSet<ProjectId>> {
        if self.0.is_empty() {
            return Ok(projects.ids().collect());
        }

        // Each closure is taken once, over all the selectors that need it.
        let mut only = Vec::new();
        let mut to = Vec::new();
        let mut from = Vec::new();
        let mut impacted_by = Vec::new();
        for selector in &self.0 {
            let named = selector.named_projects(repository, version, cwd, changed)?;
            match selector.expansion {
                Expansion::Only => only.extend(named),
                Expansion::To => to.extend(named),
                Expansion::ToExcept => to.extend(named.iter().flat_map(|&id| &projects[id].dependencies)),
                Expansion::From => from.extend(named),
                Expansion::ImpactedBy => impacted_by.extend(named),
                Expansion::ImpactedByExcept => impacted_by.extend(named.iter().flat_map(|&id| &projects[id].consumers)),
            }
        }

        to.extend(closure(projects, from, |project| &project.consumers));
        let mut selected = closure(projects, to, |project| &project.dependencies);
        selected.extend(closure(projects, impacted_by, |project| &project.consumers));
        selected.extend(only);
        Ok(selected)
    }
}

/// The `pending` projects, and all that can be reached from them along `edges`.
fn closure(
    projects: &Projects,
    mut pending: Vec<ProjectId>,
    edges: fn(&Project) -> &[ProjectId],
) -> BTreeSet<ProjectId> {
    let mut reached = BTreeSet::new();
    while let Some(id) = pending.pop() {
        if reached.insert(id) {
            pending.extend(edges(&projects[id]));
        }
    }
    reached
}

impl Selector {
    /// `None` for a flag that selects nothing.
    fn parse(flag: &str, text: &str) -> Option<Self> {
        let expansion = match flag {
            "--to" | "--to-version-policy" => Expansion::To,
            "--to-except" => Expansion::ToExcept,
            "--from" | "--from-version-policy" => Expansion::From,
            "--only" => Expansion::Only,
            "--impacted-by" => Expansion::ImpactedBy,
            "--impacted-by-except" => Expansion::ImpactedByExcept,
            _ => return None,
        };

        let is_path = text.starts_with('/') || matches!(text.split('/').next(), Some("." | ".."));
        let (scope, value) = if flag.ends_with("-version-policy") {
            ("version-policy", text)
        } else if let Some(scope_and_value) = text.split_once(':') {
            scope_and_value
        } else if is_path {
            ("path", text)
        } else {
            ("name", text)
        };
        Some(Self {
            expansion,
            scope: scope.to_owned(),
            value: value.to_owned(),
        })
    }

    fn named_projects(
        &self,
        repository: &Repository,
        version: &RushVersion,
        cwd: &Path,
        changed: &HashMap<String, Vec<ProjectId>>,
    ) -> Result<Vec<ProjectId>> {
        let value = &self.value;
        match self.scope.as_str() {
            "name" => Ok(vec![project_by_name(repository, value)?]),
            "path" if version.has(RushChange::PathSelectors) => {
                projects_by_path(repository, &paths::resolve(cwd, value))
            }
            "path" => match repository.owner_of(cwd) {
                Some(project) if value == "." => Ok(vec![project]),
                _ => bail!("Rush {version} selects by no other path than \".\", and by that only within a project."),
            },
            "tag" => projects_by_tag(repository, value),
            "version-policy" => {
                check_defined("version policy", value, &repository.version_policy_names)?;
                Ok(projects_where(repository, |entry| {
                    entry.version_policy_name.as_ref() == Some(value)
                }))
            }
            "subspace" => {
                check_defined("subspace", value, &repository.subspace_names)?;
                Ok(projects_where(repository, |entry| {
                    repository.subspace_of(entry) == value
                }))
            }
            "git" => match changed.get(value) {
                Some(projects) => Ok(projects.clone()),
                None => bail!("Cannot select git:{value}: git was not asked"),
            },
            scope => Err(unknown_prefix(scope)),
        }
    }
}

fn unknown_prefix(scope: &str) -> Error {
    error!(
        "Unknown selector prefix {scope:?}. The prefixes are {}.",
        SCOPES.join(", ")
    )
}

/// The scope of a package may be left out, as long as that leaves one project.
fn project_by_name(repository: &Repository, name: &str) -> Result<ProjectId> {
    if let Some(id) = repository.find(name) {
        return Ok(id);
    }
    match projects_where(repository, |entry| unscoped(&entry.name) == name)[..] {
        [id] => Ok(id),
        [] => {
            let names = repository
                .projects
                .iter()
                .flat_map(|entry| [&entry.name, unscoped(&entry.name)]);
            bail!(
                "The project {name:?} does not exist in rush.json.{}",
                suggestion(name, names)
            )
        }
        [first, second, ..] => {
            let first = &repository.projects[first.index()].name;
            let second = &repository.projects[second.index()].name;
            bail!("The project name {name:?} is ambiguous: it could be {first:?} or {second:?}.")
        }
    }
}

/// The project that contains the path, or else those below it.
fn projects_by_path(repository: &Repository, path: &Path) -> Result<Vec<ProjectId>> {
    if let Some(id) = repository.owner_of(path) {
        return Ok(vec![id]);
    }
    let below = projects_where(repository, |entry| {
        paths::resolve(&repository.root, &entry.folder).starts_with(path)
    });
    if below.is_empty() {
        bail!("There is no project at or below {}.", path.display());
    }
    Ok(below)
}

fn projects_by_tag(repository: &Repository, tag: &String) -> Result<Vec<ProjectId>> {
    let tagged = projects_where(repository, |entry| entry.tags.contains(tag));
    if tagged.is_empty() {
        let tags = repository
            .projects
            .iter()
            .flat_map(|entry| &entry.tags)
            .map(String::as_str);
        bail!("No project has the tag {tag:?}.{}", suggestion(tag, tags));
    }
    Ok(tagged)
}

fn projects_where(repository: &Repository, is_wanted: impl Fn(&ProjectEntry) -> bool) -> Vec<ProjectId> {
    let mut ids = Vec::new();
    for (index, entry) in repository.projects.iter().enumerate() {
        if is_wanted(entry) {
            ids.push(ProjectId(index as u32));
        }
    }
    ids
}

fn check_defined(what: &str, name: &String, defined: &[String]) -> Result<()> {
    if !defined.contains(name) {
        let suggestion = suggestion(name, defined.iter().map(String::as_str));
        bail!("There is no {what} named {name:?}.{suggestion}");
    }
    Ok(())
}
