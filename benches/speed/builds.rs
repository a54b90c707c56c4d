//! Times builds of the workload of short scripts at each size, and how their cost grows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::contender::Contender;
use crate::figures::{Figures, Subject};
use crate::options::{LARGE_SIZE, Options, TARGET_SIZE};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, SpeedTarget};
use crate::tool::Tool;
use crate::tool_driver::ToolDriver;
use crate::workload;

const FIRST: &str = "First build";
const WARM: &str = "Nothing to do, warm";
const ONE_PROJECT: &str = "Nothing to do, --to a bottom-layer project";
const EDIT: &str = "One file edited, in the top layer";
const COLD: &str = "Nothing to do, no daemon yet";
const ONE_SHOT: &str = "Nothing to do, --no-daemon";
const MEMORY: &str = "Resident memory";

const WATCHES_PER_PROJECT_MAX: usize = 11;

const TOOLS: [Tool; 8] = [
    Tool::RUSHD,
    Tool::RUSHD_CACHE,
    Tool::RushdUnobserved,
    Tool::Ninja,
    Tool::Nx,
    Tool::RUSH,
    Tool::RUSH_CACHE,
    Tool::Turborepo,
];

pub fn run(options: &Options, report: &mut Report) {
    let mut figures_by_size = BTreeMap::new();
    for &size in &options.sizes {
        figures_by_size.insert(size, measure(options, size));
    }

    let size = options.main_size();
    add_targets(&figures_by_size[&size], size, report);
    if let Some(small) = figures_by_size.get(&TARGET_SIZE)
        && let Some(large) = figures_by_size.get(&LARGE_SIZE)
    {
        add_growth_targets(small, large, report);
    }
    let workload = format!("{size} projects");
    report.panels.push(figures_by_size[&size].panel(WARM, &workload));
}

/// Each case starts from the state that the one before it leaves.
fn measure(options: &Options, size: usize) -> Figures {
    println!("\n== Builds of {size} projects");
    let drivers = ToolDriver::find_all(&TOOLS, options, size);
    check_watch_limit(size * drivers.iter().filter(|driver| driver.tool.is_rushd()).count());
    let contenders: Vec<_> = drivers.into_iter().map(|driver| Contender::new(driver, size)).collect();
    let mut figures = Figures::default();
    measure_first_build(&mut figures, &contenders, size);

    let no_project = BTreeSet::new();
    let build_nothing = |contender: &Contender| contender.time_build(&[], &no_project);
    for contender in &contenders {
        build_nothing(contender);
    }
    figures.measure(WARM, &contenders, repetitions(51), build_nothing);

    let only_rushd = |tool: Tool| if tool.is_rushd() { 51 } else { 0 };
    figures.measure(ONE_PROJECT, &contenders, only_rushd, |contender| {
        contender.time_build(&["--to", &workload::name(0)], &no_project)
    });

    let top_project = size - 1;
    figures.measure(EDIT, &contenders, repetitions(21), |contender| {
        contender.workload.edit(top_project);
        contender.time_build(&[], &BTreeSet::from([top_project]))
    });

    println!("\n{MEMORY}");
    for contender in &contenders {
        let mebibytes = contender.resident_mebibytes();
        println!("  {:<18}{mebibytes:>10.1} MiB", contender.tool().name());
        figures.record(MEMORY, contender.tool(), mebibytes);
    }

    figures.measure(COLD, &contenders, repetitions(9), |contender| {
        contender.stop_daemon();
        build_nothing(contender)
    });
    let only_rushd = |tool: Tool| if tool.is_rushd() { 9 } else { 0 };
    figures.measure(ONE_SHOT, &contenders, only_rushd, |contender| {
        contender.stop_daemon();
        contender.time_build(&["--no-daemon"], &no_project)
    });
    figures
}

/// A daemon past the limit scans the checkout after every script, which is not what is to be measured.
fn check_watch_limit(project_count: usize) {
    let needed = project_count * WATCHES_PER_PROJECT_MAX;
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap();
    assert!(
        limit.trim().parse::<usize>().unwrap() >= needed,
        "this size needs fs.inotify.max_user_watches of at least {needed}"
    );
}

fn repetitions(of_fast_tools: usize) -> impl Fn(Tool) -> usize {
    move |tool| if tool.is_slow() { 3 } else { of_fast_tools }
}

fn measure_first_build(figures: &mut Figures, contenders: &[Contender], size: usize) {
    if let Some(turborepo) = contenders.iter().find(|contender| contender.tool() == Tool::Turborepo) {
        turborepo.build_without_npm();
    }
    let repetitions = |tool: Tool| match tool {
        Tool::Turborepo => 0,
        // Past the stated size, one first build takes minutes and evens out its own noise.
        _ if tool.is_slow() || size > TARGET_SIZE => 1,
        _ => 5,
    };
    let every_project = (0..size).collect();
    figures.measure(FIRST, contenders, repetitions, |contender| {
        contender.stop_daemon();
        contender.workload.clean();
        contender.time_build(&[], &every_project)
    });
}

fn add_targets(figures: &Figures, size: usize, report: &mut Report) {
    let is_at_stated_size = size == TARGET_SIZE;
    for (case, ours, peer, factor) in [
        (WARM, Tool::RUSHD, Tool::Ninja, 20.0),
        (WARM, Tool::RUSHD_CACHE, Tool::Ninja, 20.0),
        (EDIT, Tool::RUSHD, Tool::Ninja, 8.0),
        (EDIT, Tool::RUSHD_CACHE, Tool::Ninja, 4.0),
        (COLD, Tool::RUSHD, Tool::Turborepo, 4.0),
    ] {
        report.add(SpeedTarget {
            name: format!("{case} ({}): times the speed of {}", ours.name(), peer.name()),
            value: figures.ratio(case, peer, ours),
            bound: AtLeast(factor),
            is_at_stated_size,
        });
    }
    for (ours, factor) in [(Tool::RUSHD, 2.5), (Tool::RushdUnobserved, 1.3)] {
        report.add(SpeedTarget {
            name: format!("{FIRST} ({}): times the time of Ninja", ours.name()),
            value: figures.ratio(FIRST, ours, Tool::Ninja),
            bound: AtMost(factor),
            is_at_stated_size,
        });
    }
    add_memory_targets(figures, size, 20.0, is_at_stated_size, report);
}

fn add_memory_targets(figures: &Figures, size: usize, mebibytes: f64, is_at_stated_size: bool, report: &mut Report) {
    for ours in [Tool::RUSHD, Tool::RUSHD_CACHE] {
        report.add(SpeedTarget {
            name: format!("{MEMORY} ({}): MiB at {size} projects", ours.name()),
            value: figures.get(MEMORY, ours),
            bound: AtMost(mebibytes),
            is_at_stated_size,
        });
    }
}

fn add_growth_targets(small: &Figures, large: &Figures, report: &mut Report) {
    add_memory_targets(large, LARGE_SIZE, 100.0, true, report);
    let growth = |case, tool| Some(large.get(case, tool)? / small.get(case, tool)?);
    for case in [FIRST, WARM, ONE_PROJECT, EDIT, COLD] {
        let growth_max = match case {
            ONE_PROJECT => 1.5,
            _ => growth(case, Tool::Ninja).unwrap_or_default().max(12.0),
        };
        for ours in [Tool::RUSHD, Tool::RUSHD_CACHE] {
            let tool_name = ours.name();
            report.add(SpeedTarget {
                name: format!("{case} ({tool_name}): growth from {TARGET_SIZE} to {LARGE_SIZE} projects"),
                value: growth(case, ours),
                bound: AtMost((growth_max * 10.0).round() / 10.0),
                is_at_stated_size: true,
            });
        }
    }
}
