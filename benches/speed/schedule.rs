//! Times a graph on which the order of starts decides the total time.
//!
//! It has many chains of short scripts, and one long script that nothing depends on.

use std::process::Command;

use crate::options::Options;
use crate::report::print_case;
use crate::support::{Builder, Random, Workspace};
use crate::timing::{Samples, cores, in_turn, time_with_output};
use crate::tool::Tool;

/// A project whose script only sleeps.
struct SleepingProject {
    name: String,
    milliseconds: usize,
}

/// Each project depends on the next.
type Chain = Vec<SleepingProject>;

pub fn run(options: &Options) {
    println!("\n== Uneven durations");
    let chains = random_chains();
    let project_count = chains.iter().map(Vec::len).sum();
    let longest_chain = chains.iter().map(chain_milliseconds).max().unwrap();
    let lower_bound = longest_chain.max(total_milliseconds(&chains) / cores());

    let builder = workspace_builder(&chains);
    let ours = builder.clone().create();
    let native = builder.create();
    let time_rushd = || time_rebuild(&ours, ours.client("rebuild"), project_count);
    let time_rush = || time_rebuild(&native, native.native_rush("rebuild"), project_count);

    // The first run records the durations that the later ones are scheduled by.
    let mut samples = vec![Samples::new(vec![lower_bound as f64]), Samples::new(vec![time_rushd()])];

    let has_native = Tool::Rush { cache: false }.program(options, project_count).is_some();
    let repetitions: &[usize] = if has_native { &[3, 3] } else { &[3] };
    samples.extend(in_turn(repetitions, |subject| match subject {
        0 => time_rushd(),
        _ => time_rush(),
    }));

    let names = ["lower bound", "rushd, first run", "rushd", "Rush"];
    print_case(&format!("Rebuild of {project_count} projects"), &names, &samples);
}

fn random_chains() -> Vec<Chain> {
    let mut random = Random::new(3);
    let mut chains = Vec::new();
    for chain_index in 0..6 * cores() {
        let mut chain = Vec::new();
        for position in 0..random.range(2..5) {
            chain.push(SleepingProject {
                name: format!("p{chain_index}-{position}"),
                milliseconds: random.range(20..200),
            });
        }
        chains.push(chain);
    }

    let long_project = SleepingProject {
        name: "long".to_owned(),
        milliseconds: total_milliseconds(&chains) / cores(),
    };
    chains.push(vec![long_project]);
    chains
}

fn chain_milliseconds(chain: &Chain) -> usize {
    chain.iter().map(|project| project.milliseconds).sum()
}

fn total_milliseconds(chains: &[Chain]) -> usize {
    chains.iter().map(chain_milliseconds).sum()
}

fn workspace_builder(chains: &[Chain]) -> Builder {
    let mut graph = Vec::new();
    for chain in chains {
        let names: Vec<_> = chain.iter().map(|project| project.name.as_str()).collect();
        graph.push(names.join("->"));
    }

    let mut builder = Workspace::builder(&graph.join(","));
    for project in chains.iter().flatten() {
        let script = format!("sleep {} && echo >> ../../ran", project.milliseconds as f64 / 1e3);
        builder = builder.script(&project.name, "build", &script);
    }
    builder
}

fn time_rebuild(workspace: &Workspace, mut rebuild: Command, project_count: usize) -> f64 {
    workspace.write("../ran", "");
    let (milliseconds, _) = time_with_output(&mut rebuild, &workspace.base().join("output"));
    // Each script has added one byte.
    assert_eq!(workspace.read("../ran").len(), project_count);
    milliseconds
}
