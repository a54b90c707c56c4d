//! Finds the clusters of a cobuild: operations that one runner takes together, as no cache carries outputs between them.

use std::collections::HashMap;

use crate::base::Digest;
use crate::engine::ReuseStrategy;
use crate::inputs::js_order;
use crate::plan::BuildContext;
use crate::workspace::CacheConfiguration;

/// The id of each step's cluster, as Rush computes it.
pub fn cluster_ids(context: &BuildContext, cache: &CacheConfiguration) -> Vec<Digest> {
    let graph = context.graph();
    let steps = &context.plan().steps;
    let mut clusters = DisjointSets::new(steps.len());
    for (consumer, step) in steps.iter().enumerate() {
        for &dependency in &step.dependencies {
            if must_run_with_consumers(context, cache, dependency) {
                clusters.join(dependency, consumer);
            }
        }
    }

    let mut by_name: Vec<_> = (0..steps.len()).collect();
    by_name.sort_by(|&left, &right| js_order(graph.name(left), graph.name(right)));
    let mut member_lists = HashMap::<usize, String>::new();
    for step in by_name {
        let list = member_lists.entry(clusters.root_of(step)).or_default();
        *list += &format!("{}|{}|", graph.project(step).folder, graph.name(step));
    }

    let mut ids = HashMap::new();
    for (root, list) in member_lists {
        ids.insert(root, Digest::of(list));
    }
    (0..steps.len()).map(|step| ids[&clusters.root_of(step)]).collect()
}

fn must_run_with_consumers(context: &BuildContext, cache: &CacheConfiguration, step: usize) -> bool {
    let operation = context.graph().operation(step);
    let project = context.graph().project(step);
    let is_cacheable = if operation.command.is_some() {
        context.plan().steps[step].reuse == ReuseStrategy::Cache
    } else {
        project.valid_settings().is_some() && !cache.is_hotlinked(&project.subspace)
    };
    !is_cacheable && operation.settings.allow_cobuild_without_cache != Some(true)
}

/// Union-find over the steps.
struct DisjointSets {
    parents: Vec<usize>,
}

impl DisjointSets {
    fn new(count: usize) -> Self {
        Self {
            parents: (0..count).collect(),
        }
    }

    fn join(&mut self, left: usize, right: usize) {
        let root = self.root_of(left);
        self.parents[root] = self.root_of(right);
    }

    fn root_of(&mut self, mut member: usize) -> usize {
        while self.parents[member] != member {
            self.parents[member] = self.parents[self.parents[member]];
            member = self.parents[member];
        }
        member
    }
}
