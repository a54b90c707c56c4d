//! Makes the input manifest of a planned step.

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::hashed_graph::HashedGraph;
use crate::base::Digest;
use crate::engine::{Plan, StepKind};
use crate::history::{InputManifest, short_hash};

/// Keeps a manifest small above a large graph of no-ops. Those past it go unnamed.
const DEPENDENCIES_MAX: usize = 200;

pub fn input_manifest(hashed: &HashedGraph, step: usize) -> InputManifest {
    let operation = hashed.graph.operation(step);
    let parameters = &hashed.parameters;

    let mut variables = BTreeMap::new();
    for (name, value) in parameters.variables_of(operation) {
        variables.insert(name.to_owned(), short_hash(Digest::of_parts([name, value])));
    }

    let mut files = BTreeMap::new();
    if let Some(list) = hashed.files_of(step) {
        for (path, id) in list.entries() {
            files.insert(path.into_owned(), id.short_digest().map_or(0, short_hash));
        }
    }

    let mut dependencies = BTreeMap::new();
    for dependency in nearest_dependencies(&hashed.plan, step) {
        let own_inputs = hashed.plan.steps[dependency].inputs.0 as u32;
        let transitive_inputs = hashed.plan.transitive_inputs(dependency).0 as u32;
        dependencies.insert(
            hashed.graph.name(dependency).to_string(),
            (own_inputs, transitive_inputs),
        );
    }

    let cache_settings = parameters.strategy.cache_settings();
    InputManifest {
        command: operation.command.clone().unwrap_or_default(),
        variables,
        node_version: parameters.node_version_of(operation),
        output_folders: operation.settings.output_folders().to_vec(),
        cache_settings: cache_settings.map(|text| short_hash(Digest::of(text))),
        files,
        dependencies,
    }
}

/// The direct dependencies, and those behind no-ops, nearest first.
pub(super) fn nearest_dependencies(plan: &Plan, step: usize) -> Vec<usize> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut pending = VecDeque::from([step]);
    while found.len() < DEPENDENCIES_MAX
        && let Some(consumer) = pending.pop_front()
    {
        for &dependency in &plan.steps[consumer].dependencies {
            if seen.insert(dependency) {
                found.push(dependency);
                if plan.steps[dependency].kind == StepKind::NoOp {
                    pending.push_back(dependency);
                }
            }
        }
    }
    found
}
