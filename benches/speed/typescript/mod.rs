//! Times what a developer does in a day, in projects that the real `tsc` builds.

mod checkout;
mod reference;
mod sources;

use std::cell::RefCell;

use self::checkout::Checkout;
use self::reference::Reference;
use self::sources::PROJECT_COUNT;
use crate::figures::{Figures, Subject};
use crate::options::Options;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, SpeedTarget, print_case};
use crate::timing::Samples;
use crate::tool::Tool;
use crate::tool_driver::ToolDriver;

const FIRST: &str = "First build";
const NOTHING: &str = "Nothing to do";
const README: &str = "A README edited";
const BODY: &str = "A function's body edited in the base project";
const SCRIPT: &str = "The base project's script alone";
const EXPORT: &str = "An export added to the base project";
const BRANCH: &str = "Back to a branch that was built before";
const WORKTREE: &str = "A new worktree";

const TOOLS: [Tool; 8] = [
    Tool::RUSHD,
    Tool::RUSHD_CACHE,
    Tool::RushdUnobserved,
    Tool::TscBuild,
    Tool::Nx,
    Tool::Turborepo,
    Tool::RUSH,
    Tool::RUSH_CACHE,
];

pub fn run(options: &Options, report: &mut Report) {
    println!("\n== {PROJECT_COUNT} TypeScript projects");
    let reference = Reference::new();
    let drivers = ToolDriver::find_all(&TOOLS, options, PROJECT_COUNT);
    let checkouts: Vec<_> = drivers
        .into_iter()
        .map(|driver| Checkout::new(driver, &reference))
        .collect();
    let figures = measure(&checkouts);
    add_targets(&figures, report);
    let workload = format!("{PROJECT_COUNT} TypeScript projects");
    report
        .panels
        .extend([BODY, BRANCH].map(|case| figures.panel(case, &workload)));
}

/// Each case starts from the state that the one before it leaves.
fn measure(checkouts: &[Checkout<'_>]) -> Figures {
    let mut figures = Figures::default();
    let all_ran = format!("{PROJECT_COUNT} ran");
    let all_restored = format!("{PROJECT_COUNT} restored");

    let compared = |tool| {
        if matches!(tool, Tool::RUSHD | Tool::RushdUnobserved) {
            3
        } else {
            1
        }
    };
    figures.measure(FIRST, checkouts, compared, |checkout| {
        checkout.clean();
        checkout.time_build(&all_ran)
    });
    figures.measure(NOTHING, checkouts, repetitions(21, 3), |checkout| {
        checkout.time_build("nothing to do")
    });
    figures.measure(README, checkouts, repetitions(21, 1), |checkout| {
        checkout.edit_readme();
        checkout.time_build(&format!("{PROJECT_COUNT} up to date"))
    });

    // The checkout that does not observe has no other use from here on.
    let spare = checkouts
        .iter()
        .find(|checkout| checkout.tool() == Tool::RushdUnobserved)
        .unwrap();
    let script_times = RefCell::new(Vec::new());
    let with_tsc = |tool| {
        if tool == Tool::TscBuild {
            9
        } else {
            repetitions(9, 3)(tool)
        }
    };
    figures.measure(BODY, checkouts, with_tsc, |checkout| {
        if checkout.tool() == Tool::RUSHD {
            script_times.borrow_mut().push(spare.time_script());
        }
        checkout.edit_body();
        checkout.time_build(&format!("1 ran, {} up to date", PROJECT_COUNT - 1))
    });
    let script_samples = Samples::new(script_times.into_inner());
    figures.record(SCRIPT, Tool::RUSHD, script_samples.median());
    print_case(SCRIPT, &["tsc"], &[script_samples]);

    figures.measure(EXPORT, checkouts, repetitions(1, 1), |checkout| {
        checkout.start_branch();
        checkout.time_build(&all_ran)
    });
    figures.measure(BRANCH, checkouts, repetitions(9, 1), |checkout| {
        checkout.switch_branch();
        checkout.time_build(&all_restored)
    });
    figures.measure(WORKTREE, checkouts, repetitions(5, 1), |checkout| {
        checkout.time_new_worktree(&all_restored)
    });
    figures
}

fn repetitions(of_rushd: usize, of_peers: usize) -> impl Fn(Tool) -> usize {
    move |tool| match tool {
        Tool::RushdUnobserved => 0,
        Tool::Rushd { .. } => of_rushd,
        _ => of_peers,
    }
}

fn add_targets(figures: &Figures, report: &mut Report) {
    let mut add = |name: String, value, bound| {
        report.add(SpeedTarget {
            name,
            value,
            bound,
            is_at_stated_size: true,
        });
    };
    for (case, other_case, factor) in [(BODY, SCRIPT, 1.15), (README, NOTHING, 2.0)] {
        let times = figures.get(case, Tool::RUSHD).zip(figures.get(other_case, Tool::RUSHD));
        let value = times.map(|(time, other_time)| time / other_time);
        add(
            format!("{case}: times the time of \"{other_case}\""),
            value,
            AtMost(factor),
        );
    }
    for (case, peer, factor) in [
        (BODY, Tool::RUSH, 15.0),
        (BODY, Tool::Turborepo, 15.0),
        (BODY, Tool::Nx, 15.0),
        (BODY, Tool::TscBuild, 1.0),
        (BRANCH, Tool::RUSH, 20.0),
        (BRANCH, Tool::RUSH_CACHE, 3.0),
        (WORKTREE, Tool::RUSH, 20.0),
        (WORKTREE, Tool::RUSH_CACHE, 3.0),
    ] {
        let value = figures.ratio(case, peer, Tool::RUSHD);
        add(
            format!("{case}: times the speed of {}", peer.name()),
            value,
            AtLeast(factor),
        );
    }
    let value = figures.ratio(FIRST, Tool::RUSHD, Tool::RushdUnobserved);
    add(
        format!("{FIRST}, TypeScript: times the time unobserved"),
        value,
        AtMost(1.08),
    );
}
