//! Many clients with overlapping selections, against one that asks for their union.

use std::collections::BTreeSet;

use crate::options::{Options, TARGET_SIZE};
use crate::report::Bound::AtMost;
use crate::report::{Report, print_case};
use crate::support::Random;
use crate::timing::{in_turn, silent, time_success, time_together};
use crate::workload::{self, LAYERS, Workload};

const CLIENTS: usize = 16;

pub fn run(options: &Options, report: &mut Report) {
    let size = options.main_size();
    println!("\n== Overlapping clients among {size} projects");
    let workload = Workload::new(size, |builder| builder);
    time_success(&mut silent(workload.workspace.client("build")));

    let mut random = Random::new(2);
    let selections = [(); CLIENTS].map(|()| [(); 3].map(|()| random.range(workload.layer(LAYERS - 1))).to_vec());
    let union = [selections.concat()];
    let mut expected = BTreeSet::from_iter(union[0].iter().copied());
    for project in (0..size).rev() {
        if expected.contains(&project) {
            expected.extend(&workload.dependencies[project]);
        }
    }

    let samples = in_turn(&[5, 5], |subject| {
        workload.layer(0).for_each(|project| workload.edit(project));
        let clients = [&union[..], &selections[..]][subject].iter().map(|selection| {
            let mut command = silent(workload.workspace.client("build"));
            command.args(
                selection
                    .iter()
                    .map(|&project| format!("--to={}", workload::name(project))),
            );
            command
        });
        let mut clients: Vec<_> = clients.collect();
        let (written, milliseconds) = workload.outputs_written_by(|| time_together(&mut clients));
        assert_eq!(written, expected);
        milliseconds
    });
    print_case(
        &format!("{} operations", expected.len()),
        &["one client", "16 clients"],
        &samples,
    );
    let ratio = samples[1].median() / samples[0].median();
    report.target(
        "16 overlapping clients: times the time of one",
        Some(ratio),
        AtMost(1.2),
        size == TARGET_SIZE,
    );
}
