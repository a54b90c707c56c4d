//! Times many clients with overlapping selections, against one that asks for their union.

use std::collections::BTreeSet;

use crate::options::{Options, TARGET_SIZE};
use crate::report::Bound::AtMost;
use crate::report::{Report, SpeedTarget, print_case};
use crate::support::Random;
use crate::timing::{in_turn, silent, time_success, time_together};
use crate::workload::{self, LAYERS, Workload};

const CLIENTS: usize = 16;
const PROJECTS_PER_CLIENT: usize = 3;

pub fn run(options: &Options, report: &mut Report) {
    let size = options.main_size();
    println!("\n== Overlapping clients among {size} projects");
    let workload = Workload::new(size, |builder| builder);
    time_success(&mut silent(workload.workspace.client("build")));

    let selections = random_selections(&workload);
    let union = [selections.concat()];
    let expected = with_dependencies(&workload, &union[0]);
    let samples = in_turn(&[5, 5], |subject| match subject {
        0 => time_builds(&workload, &union, &expected),
        _ => time_builds(&workload, &selections, &expected),
    });

    print_case(
        &format!("{} operations", expected.len()),
        &["one client", "16 clients"],
        &samples,
    );
    report.add(SpeedTarget {
        name: "16 overlapping clients: times the time of one".to_owned(),
        value: Some(samples[1].median() / samples[0].median()),
        bound: AtMost(1.2),
        is_at_stated_size: size == TARGET_SIZE,
    });
}

/// For each client, some projects of the top layer.
fn random_selections(workload: &Workload) -> Vec<Vec<usize>> {
    let mut random = Random::new(2);
    let mut selections = vec![Vec::new(); CLIENTS];
    for selection in &mut selections {
        for _ in 0..PROJECTS_PER_CLIENT {
            selection.push(random.range(workload.layer(LAYERS - 1)));
        }
    }
    selections
}

fn with_dependencies(workload: &Workload, selection: &[usize]) -> BTreeSet<usize> {
    let mut projects = BTreeSet::from_iter(selection.iter().copied());
    // A dependency has a lower number than its consumer, so one pass downwards finds them all.
    for project in (0..workload.size()).rev() {
        if projects.contains(&project) {
            projects.extend(&workload.dependencies[project]);
        }
    }
    projects
}

/// Edits each expected project, and then starts one client for each selection.
fn time_builds(workload: &Workload, selections: &[Vec<usize>], expected: &BTreeSet<usize>) -> f64 {
    for &project in expected {
        workload.edit(project);
    }

    let mut clients = Vec::new();
    for selection in selections {
        let mut client = silent(workload.workspace.client("build"));
        for &project in selection {
            client.arg(format!("--to={}", workload::name(project)));
        }
        clients.push(client);
    }

    let (written, milliseconds) = workload.outputs_written_by(|| time_together(&mut clients));
    assert_eq!(written, *expected);
    milliseconds
}
