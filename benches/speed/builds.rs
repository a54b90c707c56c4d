//! Builds of the workload at each size, and how their cost grows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::chart;
use crate::contender::{Contender, Tool};
use crate::options::{LARGE_SIZE, Options, TARGET_SIZE};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, print_case};
use crate::timing::in_turn;
use crate::workload;

const FIRST: &str = "First build";
const WARM: &str = "Nothing to do, warm";
const ONE_PROJECT: &str = "Nothing to do, --to a bottom-layer project";
const EDIT: &str = "One file edited, in the top layer";
const COLD: &str = "Nothing to do, no daemon yet";
const MEMORY: &str = "Resident memory";

const RUSHD: Tool = Tool::Rushd { cache: false };
const RUSHD_CACHE: Tool = Tool::Rushd { cache: true };

/// The medians at one size, by case.
#[derive(Default)]
struct Figures(BTreeMap<&'static str, Vec<(Tool, f64)>>);

pub fn run(options: &Options, report: &mut Report) {
    let sizes: BTreeMap<_, _> = options
        .sizes
        .iter()
        .map(|&size| (size, measure(options, size)))
        .collect();
    let size = options.main_size();
    judge(&sizes[&size], size == TARGET_SIZE, report);
    if let (Some(small), Some(large)) = (sizes.get(&TARGET_SIZE), sizes.get(&LARGE_SIZE)) {
        judge_growth(small, large, report);
    }
    if let Some(path) = &options.chart {
        let bars = |case| {
            sizes[&size].0[case]
                .iter()
                .map(|(tool, median)| (tool.name(), *median))
                .collect()
        };
        fs::write(
            path,
            chart::draw(size, &[WARM, EDIT, COLD].map(|case| (case, bars(case)))),
        )
        .unwrap();
    }
}

fn measure(options: &Options, size: usize) -> Figures {
    println!("\n== Builds of {size} projects");
    let prepare = |tool: Tool| Some(Contender::new(tool, tool.program(options, size)?, size));
    let contenders: Vec<_> = Tool::ALL.into_iter().filter_map(prepare).collect();
    for contender in &contenders {
        println!("  {}: {}", contender.tool.name(), contender.version());
    }
    let (nothing, everything, top) = (BTreeSet::new(), (0..size).collect(), size - 1);
    let mut figures = Figures::default();

    let (timed, untimed) = contenders.split_at(contenders.partition_point(|it| it.tool != Tool::Turborepo));
    untimed.iter().for_each(Contender::build_without_npm);
    // Past the stated size, one first build takes minutes and evens out its own noise.
    figures.measure(FIRST, timed, [if size > TARGET_SIZE { 1 } else { 5 }, 1], |contender| {
        contender.stop_daemon();
        contender.workload.clean();
        contender.time_build(&[], &everything)
    });
    for contender in &contenders {
        contender.time_build(&[], &nothing);
    }
    figures.measure(WARM, &contenders, [51, 3], |contender| {
        contender.time_build(&[], &nothing)
    });
    let ours = &contenders[..2];
    figures.measure(ONE_PROJECT, ours, [51, 0], |ours| {
        ours.time_build(&["--to", &workload::name(0)], &nothing)
    });
    figures.measure(EDIT, &contenders, [21, 3], |contender| {
        contender.workload.edit(top);
        contender.time_build(&[], &BTreeSet::from([top]))
    });

    println!("\n{MEMORY}");
    for contender in &contenders {
        let mebibytes = contender.resident_mebibytes();
        println!("  {:<16}{mebibytes:>10.1} MiB", contender.tool.name());
        figures.0.entry(MEMORY).or_default().push((contender.tool, mebibytes));
    }

    figures.measure(COLD, &contenders, [9, 3], |contender| {
        contender.stop_daemon();
        contender.time_build(&[], &nothing)
    });
    figures
}

impl Figures {
    fn measure(
        &mut self,
        case: &'static str,
        contenders: &[Contender],
        [repetitions, slow_repetitions]: [usize; 2],
        sample: impl Fn(&Contender) -> f64,
    ) {
        let tools = || contenders.iter().map(|contender| contender.tool);
        let counts: Vec<_> = tools()
            .map(|tool| if tool.is_slow() { slow_repetitions } else { repetitions })
            .collect();
        let samples = in_turn(&counts, |index| sample(&contenders[index]));
        print_case(case, &tools().map(Tool::name).collect::<Vec<_>>(), &samples);
        self.0.insert(
            case,
            tools().zip(samples.iter().map(|samples| samples.median())).collect(),
        );
    }

    fn get(&self, case: &str, tool: Tool) -> Option<f64> {
        self.0[case]
            .iter()
            .find(|(measured, _)| *measured == tool)
            .map(|(_, figure)| *figure)
    }

    fn ratio(&self, case: &str, above: Tool, below: Tool) -> Option<f64> {
        Some(self.get(case, above)? / self.get(case, below)?)
    }
}

fn judge(figures: &Figures, at_stated_size: bool, report: &mut Report) {
    for (case, ours, peer, factor) in [
        (WARM, RUSHD, Tool::Ninja, 10.0),
        (WARM, RUSHD_CACHE, Tool::Ninja, 10.0),
        (WARM, RUSHD, Tool::Rush { cache: false }, 100.0),
        (EDIT, RUSHD, Tool::Ninja, 3.0),
        (EDIT, RUSHD_CACHE, Tool::Ninja, 2.0),
        (COLD, RUSHD, Tool::Turborepo, 2.0),
    ] {
        let name = format!("{case} ({}): times the speed of {}", ours.name(), peer.name());
        report.target(&name, figures.ratio(case, peer, ours), AtLeast(factor), at_stated_size);
    }
    let first = figures.ratio(FIRST, RUSHD, Tool::Ninja);
    report.target(
        &format!("{FIRST} (rushd): times the time of Ninja"),
        first,
        AtMost(1.3),
        at_stated_size,
    );
    for ours in [RUSHD, RUSHD_CACHE] {
        let name = format!("{MEMORY} ({}): MiB", ours.name());
        report.target(&name, figures.get(MEMORY, ours), AtMost(20.0), at_stated_size);
    }
}

fn judge_growth(small: &Figures, large: &Figures, report: &mut Report) {
    for case in [FIRST, WARM, ONE_PROJECT, EDIT, COLD, MEMORY] {
        for ours in [RUSHD, RUSHD_CACHE] {
            let growth = large
                .get(case, ours)
                .zip(small.get(case, ours))
                .map(|(large, small)| large / small);
            let name = format!(
                "{case} ({}): growth from {TARGET_SIZE} to {LARGE_SIZE} projects",
                ours.name()
            );
            report.target(
                &name,
                growth,
                AtMost(if case == ONE_PROJECT { 1.5 } else { 12.0 }),
                true,
            );
        }
    }
}
