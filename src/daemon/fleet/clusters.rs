//! The clusters of a cobuild: operations that one runner takes together, because no cache can carry outputs between them.

use std::collections::HashMap;

use crate::base::Digest;
use crate::daemon::reading::Reading;
use crate::engine::ReuseStrategy;
use crate::inputs::js_order;
use crate::workspace::CacheConfiguration;

/// The id of each step's cluster.
pub fn cluster_ids(reading: &Reading, cache: &CacheConfiguration) -> Vec<Digest> {
    let (blueprint, steps) = (&reading.blueprint, &reading.plan.steps);
    let binds_consumers = |step: usize| {
        let (operation, project) = (blueprint.operation(step), blueprint.project(step));
        let is_cacheable = match operation.command {
            Some(_) => steps[step].reuse == ReuseStrategy::Cache,
            None => project.valid_settings().is_some() && !cache.is_hotlinked(&project.subspace),
        };
        !is_cacheable && operation.settings.allow_cobuild_without_cache != Some(true)
    };
    let mut leaders: Vec<_> = (0..steps.len()).collect();
    for (consumer, step) in steps.iter().enumerate() {
        for &dependency in step
            .dependencies
            .iter()
            .filter(|&&dependency| binds_consumers(dependency))
        {
            let leader = leader_of(&mut leaders, dependency);
            leaders[leader] = leader_of(&mut leaders, consumer);
        }
    }
    let name = |step: usize| &blueprint.operation(step).name;
    let mut by_name: Vec<_> = (0..steps.len()).collect();
    by_name.sort_by(|&left, &right| js_order(name(left), name(right)));
    let mut members = HashMap::<usize, String>::new();
    for step in by_name {
        *members.entry(leader_of(&mut leaders, step)).or_default() +=
            &format!("{}|{}|", blueprint.project(step).folder, name(step));
    }
    let ids: HashMap<_, _> = members
        .into_iter()
        .map(|(leader, text)| (leader, Digest::of(text)))
        .collect();
    (0..steps.len())
        .map(|step| ids[&leader_of(&mut leaders, step)])
        .collect()
}

fn leader_of(leaders: &mut [usize], mut step: usize) -> usize {
    while leaders[step] != step {
        leaders[step] = leaders[leaders[step]];
        step = leaders[step];
    }
    step
}
