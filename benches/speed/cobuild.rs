//! Times how three checkouts of one slot each divide a graph of sleeping scripts, through local Redis and nginx.

use crate::report::Bound::AtMost;
use crate::report::{Report, SpeedTarget, print_case};
use crate::support::redis::Cobuild;
use crate::support::{Builder, Workspace};
use crate::timing::{Samples, in_turn, silent, time_together};

const RUNNERS: usize = 3;
const LAYERS: usize = 3;
const LAYER_WIDTH: usize = 6;
const OPERATION_COUNT: usize = LAYERS * LAYER_WIDTH;
const SCRIPT_SECONDS: usize = 1;

pub fn run(report: &mut Report) {
    println!("\n== A cobuild of {RUNNERS} checkouts");
    let builder = workspace_builder();
    let lower_bound = (OPERATION_COUNT * SCRIPT_SECONDS * 1000 / RUNNERS) as f64;

    let mut samples = vec![Samples::new(vec![lower_bound])];
    samples.extend(in_turn(&[3], |_| time_cobuild(&builder)));

    print_case(
        &format!("{OPERATION_COUNT} operations"),
        &["lower bound", "rushd"],
        &samples,
    );
    report.add(SpeedTarget {
        name: "A cobuild: times its lower bound".to_owned(),
        value: Some(samples[1].median() / lower_bound),
        bound: AtMost(1.25),
        is_at_stated_size: true,
    });
}

/// Each project depends on the whole of the next layer.
fn workspace_builder() -> Builder {
    let mut layers = Vec::new();
    for layer in 0..LAYERS {
        let names: Vec<_> = (0..LAYER_WIDTH).map(|index| format!("p{layer}-{index}")).collect();
        layers.push(names.join(" "));
    }

    let script = format!("sleep {SCRIPT_SECONDS} && mkdir dist && echo {{project}} > dist/out && step {{project}}");
    Workspace::builder(&layers.join(" -> "))
        .scripts("build", &script)
        .declare_outputs()
}

fn time_cobuild(builder: &Builder) -> f64 {
    let cobuild = Cobuild::new();
    let mut workspaces = Vec::new();
    let mut builds = Vec::new();
    for _ in 0..RUNNERS {
        let workspace = cobuild.checkout(builder);
        builds.push(silent(cobuild.join(workspace.client("build --parallelism 1"))));
        workspaces.push(workspace);
    }

    let milliseconds = time_together(&mut builds);
    let run_count = workspaces.iter().flat_map(Workspace::take_ran).count();
    assert_eq!(run_count, OPERATION_COUNT);
    milliseconds
}
