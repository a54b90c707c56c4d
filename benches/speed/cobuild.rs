//! Three checkouts with one slot each divide a graph of sleeping scripts, through Redis and nginx on loopback.

use crate::report::Bound::AtMost;
use crate::report::{Report, print_case};
use crate::support::Workspace;
use crate::support::redis::Cobuild;
use crate::timing::{Samples, in_turn, silent, time_together};

const RUNNERS: usize = 3;
const LAYERS: usize = 3;
const LAYER_WIDTH: usize = 6;
const SCRIPT_SECONDS: usize = 1;

pub fn run(report: &mut Report) {
    println!("\n== A cobuild of {RUNNERS} checkouts");
    let layer = |layer| {
        (0..LAYER_WIDTH)
            .map(|index| format!("p{layer}-{index} "))
            .collect::<String>()
    };
    let builder = Workspace::builder(&(0..LAYERS).map(layer).collect::<Vec<_>>().join("->"))
        .scripts(
            "build",
            &format!("sleep {SCRIPT_SECONDS} && mkdir dist && echo {{project}} > dist/out && step {{project}}"),
        )
        .declare_outputs();
    let lower_bound = (LAYERS * LAYER_WIDTH * SCRIPT_SECONDS * 1000 / RUNNERS) as f64;

    let mut samples = vec![Samples::new(vec![lower_bound])];
    samples.extend(in_turn(&[3], |_| {
        let cobuild = Cobuild::new();
        let workspaces = [(); RUNNERS].map(|()| cobuild.checkout(&builder));
        let mut builds = workspaces
            .each_ref()
            .map(|it| silent(cobuild.join(it.client("build --parallelism 1"))));
        let milliseconds = time_together(&mut builds);
        assert_eq!(
            workspaces.iter().flat_map(Workspace::take_ran).count(),
            LAYERS * LAYER_WIDTH
        );
        milliseconds
    }));
    print_case(
        &format!("{} operations", LAYERS * LAYER_WIDTH),
        &["lower bound", "rushd"],
        &samples,
    );
    report.target(
        "A cobuild: times its lower bound",
        Some(samples[1].median() / lower_bound),
        AtMost(1.25),
        true,
    );
}
