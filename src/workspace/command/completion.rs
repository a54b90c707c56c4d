//! Lists what the repository offers for the word that a person is typing.

use std::path::Path;
use std::rc::Rc;

use super::definition::{CommandDefinition, Parameter, ParameterKind};
use super::registry::{BUILT_IN_ACTIONS, Commands};
use crate::workspace::config::projects::unscoped;
use crate::workspace::config::repository::Repository;
use crate::workspace::read_set::ReadSet;
use crate::workspace::script::package_scripts::nearest_package;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CompletionCandidate {
    pub word: String,
    pub description: String,
}

impl CompletionCandidate {
    pub fn new(word: impl Into<String>, description: impl Into<String>) -> Self {
        Self {
            word: word.into(),
            description: description.into(),
        }
    }
}

impl Commands {
    pub fn candidates(&self) -> Vec<CompletionCandidate> {
        let built_in = BUILT_IN_ACTIONS.map(|name| CompletionCandidate::new(name, "Handed over to native Rush"));
        self.iter()
            .map(|command| CompletionCandidate::new(&command.name, &command.summary))
            .chain(built_in)
            .collect()
    }
}

impl CommandDefinition {
    pub fn parameter_candidates(&self) -> Vec<CompletionCandidate> {
        self.all_parameters()
            .map(|parameter| CompletionCandidate::new(&parameter.long_name, &parameter.description))
            .collect()
    }

    /// `None` unless `name` is a parameter that takes a value. A value may be anything if there is no candidate.
    pub fn value_candidates(&self, repository: &Repository, name: &str) -> Option<Vec<CompletionCandidate>> {
        let parameter = self.all_parameters().find(|parameter| parameter.is_named(name))?;
        if parameter.kind == ParameterKind::Flag {
            return None;
        }
        if !parameter.is_built_in() {
            return Some(plain_candidates(parameter.choices()));
        }
        Some(match parameter.argument_name.as_deref() {
            Some("PROJECT") => selector_candidates(repository),
            Some("POLICY") => plain_candidates(&repository.version_policy_names),
            Some("COUNT") => vec![CompletionCandidate::new("max", "One script for each core")],
            _ => Vec::new(),
        })
    }

    /// The shortest command line that it accepts, with any value for each required parameter.
    pub fn minimal_argv(&self) -> Vec<String> {
        let mut argv = vec![self.name.clone()];
        for parameter in self.parameters.iter().filter(|parameter| parameter.required) {
            argv.push(match parameter.kind {
                ParameterKind::Flag => parameter.long_name.clone(),
                _ => format!("{}={}", parameter.long_name, parameter.choices().next().unwrap_or("1")),
            });
        }
        argv
    }

    fn all_parameters(&self) -> impl Iterator<Item = Rc<Parameter>> {
        self.built_in_parameters()
            .into_iter()
            .chain(self.added_watch_parameter())
            .chain(self.parameters.clone())
    }
}

fn plain_candidates(words: impl IntoIterator<Item = impl Into<String>>) -> Vec<CompletionCandidate> {
    words
        .into_iter()
        .map(|word| CompletionCandidate::new(word, ""))
        .collect()
}

fn selector_candidates(repository: &Repository) -> Vec<CompletionCandidate> {
    let mut candidates = Vec::new();
    for entry in &repository.projects {
        candidates.push(CompletionCandidate::new(&entry.name, &entry.folder));
        candidates.push(CompletionCandidate::new(unscoped(&entry.name), &entry.folder));
    }

    let mut add_group = |scope: &str, names: &[String]| {
        candidates.extend(plain_candidates(names.iter().map(|name| format!("{scope}:{name}"))));
    };
    for entry in &repository.projects {
        add_group("tag", &entry.tags);
    }
    add_group("version-policy", &repository.version_policy_names);
    if repository.subspaces_enabled {
        add_group("subspace", &repository.subspace_names);
    }
    candidates
}

/// The scripts of the nearest package.json.
pub fn script_candidates(cwd: &Path) -> Vec<CompletionCandidate> {
    let Ok((_, package)) = nearest_package(None, cwd, &mut ReadSet::default()) else {
        return Vec::new();
    };
    package
        .scripts()
        .map(|(name, body)| CompletionCandidate::new(name, body))
        .collect()
}
