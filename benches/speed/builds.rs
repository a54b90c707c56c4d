//! Times builds of the workload at each size, and how their cost grows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::chart;
use crate::contender::Contender;
use crate::options::{LARGE_SIZE, Options, TARGET_SIZE};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, SpeedTarget, print_case};
use crate::timing::in_turn;
use crate::tool::Tool;
use crate::workload;

const FIRST: &str = "First build";
const WARM: &str = "Nothing to do, warm";
const ONE_PROJECT: &str = "Nothing to do, --to a bottom-layer project";
const EDIT: &str = "One file edited, in the top layer";
const COLD: &str = "Nothing to do, no daemon yet";
const MEMORY: &str = "Resident memory";

const RUSHD: Tool = Tool::Rushd { cache: false };
const RUSHD_CACHE: Tool = Tool::Rushd { cache: true };

/// The medians at one size.
struct Figures {
    size: usize,
    by_case: BTreeMap<&'static str, Vec<(Tool, f64)>>,
}

/// How many samples a case takes of each tool.
struct Repetitions {
    fast_tools: usize,
    slow_tools: usize,
}

pub fn run(options: &Options, report: &mut Report) {
    let mut figures_by_size = BTreeMap::new();
    for &size in &options.sizes {
        figures_by_size.insert(size, measure(options, size));
    }

    let main_figures = &figures_by_size[&options.main_size()];
    add_targets(main_figures, report);
    if let Some(small) = figures_by_size.get(&TARGET_SIZE)
        && let Some(large) = figures_by_size.get(&LARGE_SIZE)
    {
        add_growth_targets(small, large, report);
    }

    if let Some(path) = &options.chart {
        let panels = [WARM, EDIT, COLD].map(|case| (case, main_figures.bars(case)));
        fs::write(path, chart::draw(main_figures.size, &panels)).unwrap();
    }
}

fn measure(options: &Options, size: usize) -> Figures {
    println!("\n== Builds of {size} projects");
    let mut contenders = Vec::new();
    for tool in Tool::ALL {
        if let Some(program) = tool.program(options, size) {
            contenders.push(Contender::new(tool, program, size));
        }
    }
    for contender in &contenders {
        println!("  {}: {}", contender.tool.name(), contender.version());
    }

    // Each case starts from the state that the one before it leaves.
    let mut figures = Figures {
        size,
        by_case: BTreeMap::new(),
    };
    figures.measure_first_build(&contenders);
    figures.measure_warm(&contenders);
    figures.measure_edit(&contenders);
    figures.measure_memory(&contenders);
    figures.measure_cold(&contenders);
    figures
}

impl Figures {
    fn measure_first_build(&mut self, contenders: &[Contender]) {
        // Turborepo comes last, and its first build is not timed.
        let timed_count = contenders.partition_point(|contender| contender.tool != Tool::Turborepo);
        let (timed, untimed) = contenders.split_at(timed_count);
        for contender in untimed {
            contender.build_without_npm();
        }

        let repetitions = Repetitions {
            // Past the stated size, one first build takes minutes and evens out its own noise.
            fast_tools: if self.size > TARGET_SIZE { 1 } else { 5 },
            slow_tools: 1,
        };
        let every_project = (0..self.size).collect();
        self.measure_case(FIRST, timed, repetitions, |contender| {
            contender.stop_daemon();
            contender.workload.clean();
            contender.time_build(&[], &every_project)
        });
    }

    fn measure_warm(&mut self, contenders: &[Contender]) {
        let no_project = BTreeSet::new();
        for contender in contenders {
            contender.time_build(&[], &no_project);
        }

        let repetitions = Repetitions {
            fast_tools: 51,
            slow_tools: 3,
        };
        self.measure_case(WARM, contenders, repetitions, |contender| {
            contender.time_build(&[], &no_project)
        });

        let only_rushd = &contenders[..2];
        let repetitions = Repetitions {
            fast_tools: 51,
            slow_tools: 0,
        };
        self.measure_case(ONE_PROJECT, only_rushd, repetitions, |contender| {
            contender.time_build(&["--to", &workload::name(0)], &no_project)
        });
    }

    fn measure_edit(&mut self, contenders: &[Contender]) {
        let top_project = self.size - 1;
        let repetitions = Repetitions {
            fast_tools: 21,
            slow_tools: 3,
        };
        self.measure_case(EDIT, contenders, repetitions, |contender| {
            contender.workload.edit(top_project);
            contender.time_build(&[], &BTreeSet::from([top_project]))
        });
    }

    fn measure_memory(&mut self, contenders: &[Contender]) {
        println!("\n{MEMORY}");
        for contender in contenders {
            let mebibytes = contender.resident_mebibytes();
            println!("  {:<16}{mebibytes:>10.1} MiB", contender.tool.name());
            self.record(MEMORY, contender.tool, mebibytes);
        }
    }

    fn measure_cold(&mut self, contenders: &[Contender]) {
        let repetitions = Repetitions {
            fast_tools: 9,
            slow_tools: 3,
        };
        self.measure_case(COLD, contenders, repetitions, |contender| {
            contender.stop_daemon();
            contender.time_build(&[], &BTreeSet::new())
        });
    }

    fn measure_case(
        &mut self,
        case: &'static str,
        contenders: &[Contender],
        repetitions: Repetitions,
        sample: impl Fn(&Contender) -> f64,
    ) {
        let mut counts = Vec::new();
        for contender in contenders {
            if contender.tool.is_slow() {
                counts.push(repetitions.slow_tools);
            } else {
                counts.push(repetitions.fast_tools);
            }
        }
        let samples = in_turn(&counts, |index| sample(&contenders[index]));

        let names: Vec<_> = contenders.iter().map(|contender| contender.tool.name()).collect();
        print_case(case, &names, &samples);
        for (contender, samples) in contenders.iter().zip(&samples) {
            self.record(case, contender.tool, samples.median());
        }
    }

    fn record(&mut self, case: &'static str, tool: Tool, figure: f64) {
        self.by_case.entry(case).or_default().push((tool, figure));
    }

    fn get(&self, case: &str, tool: Tool) -> Option<f64> {
        let (_, figure) = self.by_case[case].iter().find(|(measured, _)| *measured == tool)?;
        Some(*figure)
    }

    /// Each tool's name with its figure.
    fn bars(&self, case: &str) -> Vec<(&'static str, f64)> {
        self.by_case[case]
            .iter()
            .map(|(tool, figure)| (tool.name(), *figure))
            .collect()
    }
}

/// `None` if either was not measured.
fn ratio(numerator: Option<f64>, denominator: Option<f64>) -> Option<f64> {
    Some(numerator? / denominator?)
}

fn add_targets(figures: &Figures, report: &mut Report) {
    let is_at_stated_size = figures.size == TARGET_SIZE;
    for (case, ours, peer, factor) in [
        (WARM, RUSHD, Tool::Ninja, 10.0),
        (WARM, RUSHD_CACHE, Tool::Ninja, 10.0),
        (WARM, RUSHD, Tool::Rush { cache: false }, 100.0),
        (EDIT, RUSHD, Tool::Ninja, 3.0),
        (EDIT, RUSHD_CACHE, Tool::Ninja, 2.0),
        (COLD, RUSHD, Tool::Turborepo, 2.0),
    ] {
        report.add(SpeedTarget {
            name: format!("{case} ({}): times the speed of {}", ours.name(), peer.name()),
            value: ratio(figures.get(case, peer), figures.get(case, ours)),
            bound: AtLeast(factor),
            is_at_stated_size,
        });
    }
    report.add(SpeedTarget {
        name: format!("{FIRST} (rushd): times the time of Ninja"),
        value: ratio(figures.get(FIRST, RUSHD), figures.get(FIRST, Tool::Ninja)),
        bound: AtMost(1.3),
        is_at_stated_size,
    });
    for ours in [RUSHD, RUSHD_CACHE] {
        report.add(SpeedTarget {
            name: format!("{MEMORY} ({}): MiB", ours.name()),
            value: figures.get(MEMORY, ours),
            bound: AtMost(20.0),
            is_at_stated_size,
        });
    }
}

fn add_growth_targets(small: &Figures, large: &Figures, report: &mut Report) {
    for case in [FIRST, WARM, ONE_PROJECT, EDIT, COLD, MEMORY] {
        let growth_max = if case == ONE_PROJECT { 1.5 } else { 12.0 };
        for ours in [RUSHD, RUSHD_CACHE] {
            let tool_name = ours.name();
            report.add(SpeedTarget {
                name: format!("{case} ({tool_name}): growth from {TARGET_SIZE} to {LARGE_SIZE} projects"),
                value: ratio(large.get(case, ours), small.get(case, ours)),
                bound: AtMost(growth_max),
                is_at_stated_size: true,
            });
        }
    }
}
