//! Everything besides the graph and the files that goes into a build's hashes.

use std::collections::BTreeMap;

use super::build_graph::BuildGraph;
use crate::base::{Digest, Environment};
use crate::workspace::{BuildArguments, CacheConfiguration, CacheKeyVersion, Operation, RushVersion};

#[derive(PartialEq)]
pub struct HashParameters {
    pub strategy: IncrementalStrategy,
    /// The values of the variables in any `dependsOnEnvVars`.
    variables: BTreeMap<String, String>,
    node_version: Option<String>,
    pub(super) changed_projects_only: bool,
    pub(super) cores: u32,
    pub(super) rush_version: RushVersion,
}

/// How a build avoids running what is up to date.
#[derive(PartialEq)]
pub enum IncrementalStrategy {
    /// The command sets `disableBuildCache`.
    AlwaysRun,
    SkipFiles,
    Cache(Box<CacheConfiguration>, CacheKeyVersion),
}

impl IncrementalStrategy {
    /// The settings that change every cache id, or `None` with the cache off.
    pub(super) fn cache_settings(&self) -> Option<String> {
        match self {
            Self::Cache(cache, key_version) => Some(format!("{key_version:?} {}", cache.hash_salt)),
            Self::AlwaysRun | Self::SkipFiles => None,
        }
    }
}

impl HashParameters {
    pub(super) fn new(
        graph: &BuildGraph,
        arguments: &BuildArguments,
        environment: &Environment,
        cache: Option<CacheConfiguration>,
        node_version: Option<String>,
        cores: u32,
    ) -> Self {
        let mut variables = BTreeMap::new();
        for name in &graph.variable_names {
            if let Some(value) = environment.get(name) {
                variables.insert(name.clone(), value.to_owned());
            }
        }
        let strategy = if arguments.command.disable_build_cache {
            IncrementalStrategy::AlwaysRun
        } else if let Some(cache) = cache {
            let key_version = arguments.rush_version.cache_key_version();
            IncrementalStrategy::Cache(Box::new(cache), key_version)
        } else {
            IncrementalStrategy::SkipFiles
        };
        Self {
            strategy,
            variables,
            node_version,
            changed_projects_only: arguments.changed_projects_only,
            cores,
            rush_version: arguments.rush_version.clone(),
        }
    }

    /// The names in the operation's `dependsOnEnvVars`, with their values.
    pub(super) fn variables_of<'a>(&'a self, operation: &'a Operation) -> Vec<(&'a str, &'a str)> {
        let mut variables = Vec::new();
        for name in &operation.hashed_settings.depends_on_env_vars {
            let value = self.variables.get(name).map_or("", String::as_str);
            variables.push((name.as_str(), value));
        }
        variables
    }

    /// As much of the version as the operation's `dependsOnNodeVersion` asks for.
    pub(super) fn node_version_of(&self, operation: &Operation) -> Option<String> {
        let precision = operation.hashed_settings.depends_on_node_version?;
        Some(precision.of(self.node_version.as_deref().unwrap_or_default()))
    }

    /// Of both the above. `None` if the operation declares neither.
    pub(super) fn variables_digest(&self, operation: &Operation) -> Option<Digest> {
        let variables = self.variables_of(operation);
        let node_version = self.node_version_of(operation);
        if variables.is_empty() && node_version.is_none() {
            return None;
        }
        let words = variables.iter().flat_map(|&(name, value)| [name, value]);
        Some(Digest::of_parts(words.chain(node_version.as_deref())))
    }
}
