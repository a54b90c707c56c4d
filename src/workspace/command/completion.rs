//! What the repository offers for the word that a person is typing.

use std::path::Path;
use std::rc::Rc;

use super::definition::{CommandDefinition, Parameter, ParameterKind};
use super::registry::{BUILT_IN_ACTIONS, Commands};
use crate::workspace::config::projects::unscoped;
use crate::workspace::config::repository::Repository;
use crate::workspace::read_set::ReadSet;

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
        let is_named = |other: &Rc<Parameter>| other.long_name == name || other.short_name.as_deref() == Some(name);
        let parameter = self
            .all_parameters()
            .find(is_named)
            .filter(|found| found.kind != ParameterKind::Flag)?;
        let is_built_in = parameter.associated_commands.is_empty();
        Some(match parameter.argument_name.as_deref().filter(|_| is_built_in) {
            Some("PROJECT") => selectors(repository),
            Some("POLICY") => repository
                .version_policy_names
                .iter()
                .map(|name| CompletionCandidate::new(name, ""))
                .collect(),
            Some("COUNT") => vec![CompletionCandidate::new("max", "One script for each core")],
            _ => parameter
                .choices()
                .map(|choice| CompletionCandidate::new(choice, ""))
                .collect(),
        })
    }

    /// The shortest command line that it accepts, with any value for each required parameter.
    pub fn minimal_argv(&self) -> Vec<String> {
        let words = |parameter: &Rc<Parameter>| match parameter.kind {
            ParameterKind::Flag => parameter.long_name.clone(),
            _ => format!("{}={}", parameter.long_name, parameter.choices().next().unwrap_or("1")),
        };
        let required = self.parameters.iter().filter(|parameter| parameter.required);
        std::iter::once(self.name.clone()).chain(required.map(words)).collect()
    }

    fn all_parameters(&self) -> impl Iterator<Item = Rc<Parameter>> {
        self.built_in_parameters()
            .into_iter()
            .chain(self.added_watch_parameter())
            .chain(self.parameters.clone())
    }
}

fn selectors(repository: &Repository) -> Vec<CompletionCandidate> {
    let projects = || repository.projects.iter();
    let names = projects()
        .flat_map(|entry| [&entry.name, unscoped(&entry.name)].map(|it| CompletionCandidate::new(it, &entry.folder)));
    let tags = projects().flat_map(|entry| &entry.tags).map(|tag| ("tag", tag));
    let policies = repository
        .version_policy_names
        .iter()
        .map(|name| ("version-policy", name));
    let subspaces = repository
        .subspace_names
        .iter()
        .filter(|_| repository.subspaces_enabled)
        .map(|name| ("subspace", name));
    let groups = tags
        .chain(policies)
        .chain(subspaces)
        .map(|(scope, name)| CompletionCandidate::new(format!("{scope}:{name}"), ""));
    names.chain(groups).collect()
}

/// The scripts of the nearest package.json.
pub fn script_candidates(cwd: &Path) -> Vec<CompletionCandidate> {
    let Ok((_, package)) = crate::workspace::script::rushx::nearest_package(None, cwd, &mut ReadSet::default()) else {
        return Vec::new();
    };
    package
        .scripts()
        .map(|(name, body)| CompletionCandidate::new(name, body))
        .collect()
}
