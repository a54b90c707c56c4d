//! The selection flags, and the projects that they stand for.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::flags::Flags;
use crate::base::{Context, Result, bail};
use crate::workspace::config::projects::{Project, Projects, unscoped};
use crate::workspace::config::repository::Repository;
use crate::workspace::config::rush_json::{ProjectEntry, ProjectId};
use crate::workspace::paths;
use crate::workspace::suggestion::suggestion;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Expansion {
    To,
    ToExcept,
    From,
    Only,
    ImpactedBy,
    ImpactedByExcept,
}

const SCOPES: [&str; 6] = ["git", "name", "path", "subspace", "tag", "version-policy"];

impl Selection {
    pub fn of(flags: &Flags) -> Self {
        let selectors = flags.iter().filter_map(|(parameter, text)| {
            let is_path = matches!(text.split('/').next(), Some("." | "..")) || text.starts_with('/');
            let scope_and_value = text
                .split_once(':')
                .unwrap_or((if is_path { "path" } else { "name" }, text));
            let (expansion, (scope, value)) = match parameter.long_name.as_str() {
                "--to" => (Expansion::To, scope_and_value),
                "--to-except" => (Expansion::ToExcept, scope_and_value),
                "--from" => (Expansion::From, scope_and_value),
                "--only" => (Expansion::Only, scope_and_value),
                "--impacted-by" => (Expansion::ImpactedBy, scope_and_value),
                "--impacted-by-except" => (Expansion::ImpactedByExcept, scope_and_value),
                "--to-version-policy" => (Expansion::To, ("version-policy", text)),
                "--from-version-policy" => (Expansion::From, ("version-policy", text)),
                _ => return None,
            };
            Some(Selector {
                expansion,
                scope: scope.to_owned(),
                value: value.to_owned(),
            })
        });
        Self(selectors.collect())
    }

    pub fn git_references(&self) -> Vec<&str> {
        let references = self
            .0
            .iter()
            .filter(|selector| selector.scope == "git")
            .map(|selector| selector.value.as_str());
        references.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn depends_on_cwd(&self) -> bool {
        self.0.iter().any(|selector| selector.scope == "path")
    }

    pub fn resolve(
        &self,
        repository: &Repository,
        projects: &Projects,
        cwd: &Path,
        changed: &HashMap<String, Vec<ProjectId>>,
    ) -> Result<BTreeSet<ProjectId>> {
        if self.0.is_empty() {
            return Ok(projects.ids().collect());
        }
        // Each closure is taken once, over all the selectors that need it.
        let (mut only, mut to, mut from, mut impacted) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for selector in &self.0 {
            let named = selector.projects(repository, cwd, changed)?;
            match selector.expansion {
                Expansion::Only => only.extend(named),
                Expansion::To => to.extend(named),
                Expansion::ToExcept => to.extend(named.iter().flat_map(|&id| &projects[id].dependencies)),
                Expansion::From => from.extend(named),
                Expansion::ImpactedBy => impacted.extend(named),
                Expansion::ImpactedByExcept => impacted.extend(named.iter().flat_map(|&id| &projects[id].consumers)),
            }
        }
        to.extend(closure(projects, from, |project| &project.consumers));
        let mut selected = closure(projects, to, |project| &project.dependencies);
        selected.extend(closure(projects, impacted, |project| &project.consumers));
        selected.extend(only);
        Ok(selected)
    }
}

fn closure(
    projects: &Projects,
    mut pending: Vec<ProjectId>,
    next: fn(&Project) -> &[ProjectId],
) -> BTreeSet<ProjectId> {
    let mut reached = BTreeSet::new();
    while let Some(id) = pending.pop() {
        if reached.insert(id) {
            pending.extend(next(&projects[id]));
        }
    }
    reached
}

impl Selector {
    fn projects(
        &self,
        repository: &Repository,
        cwd: &Path,
        changed: &HashMap<String, Vec<ProjectId>>,
    ) -> Result<Vec<ProjectId>> {
        let value = &self.value;
        let matching = |test: &dyn Fn(&ProjectEntry) -> bool| -> Vec<ProjectId> {
            (0..)
                .map(ProjectId)
                .zip(&repository.projects)
                .filter(|(_, entry)| test(entry))
                .map(|(id, _)| id)
                .collect()
        };
        let check_defined = |what: &str, names: &[String]| -> Result<()> {
            if !names.contains(value) {
                bail!(
                    "There is no {what} named {value:?}.{}",
                    suggestion(value, names.iter().map(String::as_str))
                );
            }
            Ok(())
        };
        let entries = repository.projects.iter();
        match self.scope.as_str() {
            "name" => match repository
                .find(value)
                .map_or_else(|| matching(&|entry| unscoped(&entry.name) == value), |id| vec![id])[..]
            {
                [id] => Ok(vec![id]),
                [] => {
                    let names = entries.flat_map(|entry| [&entry.name, unscoped(&entry.name)]);
                    bail!(
                        "The project {value:?} does not exist in rush.json.{}",
                        suggestion(value, names)
                    )
                }
                [first, second, ..] => {
                    let [first, second] = [first, second].map(|id| &repository.projects[id.index()].name);
                    bail!("The project name {value:?} is ambiguous: it could be {first:?} or {second:?}.")
                }
            },
            "path" => {
                let path = paths::resolve(cwd, value);
                let below = || matching(&|entry| paths::resolve(&repository.root, &entry.folder).starts_with(&path));
                let found = repository.owner_of(&path).map_or_else(below, |id| vec![id]);
                if found.is_empty() {
                    bail!("There is no project at or below {}.", path.display());
                }
                Ok(found)
            }
            "tag" => {
                let found = matching(&|entry| entry.tags.contains(value));
                if found.is_empty() {
                    let tags = entries.flat_map(|entry| &entry.tags).map(String::as_str);
                    bail!("No project has the tag {value:?}.{}", suggestion(value, tags));
                }
                Ok(found)
            }
            "version-policy" => {
                check_defined("version policy", &repository.version_policy_names)?;
                Ok(matching(&|entry| entry.version_policy_name.as_ref() == Some(value)))
            }
            "subspace" => {
                check_defined("subspace", &repository.subspace_names)?;
                Ok(matching(&|entry| repository.subspace_of(entry) == value))
            }
            "git" => changed
                .get(value)
                .cloned()
                .ok_or("git was not asked")
                .context(|| format!("Cannot select git:{value}")),
            scope => bail!(
                "Unknown selector prefix {scope:?}. The prefixes are {}.",
                SCOPES.join(", ")
            ),
        }
    }
}
