//! Measures a case for several tools in turn, and keeps the medians.

use std::collections::BTreeMap;

use crate::chart::Panel;
use crate::report::print_case;
use crate::timing::in_turn;
use crate::tool::Tool;

/// A tool in a workspace of its own.
pub trait Subject {
    fn tool(&self) -> Tool;
}

#[derive(Default)]
pub struct Figures(BTreeMap<&'static str, Vec<(Tool, f64)>>);

impl Figures {
    /// `repetitions` says how many samples a tool gives. With none, it is left out.
    pub fn measure<S: Subject>(
        &mut self,
        case: &'static str,
        subjects: &[S],
        repetitions: impl Fn(Tool) -> usize,
        sample: impl Fn(&S) -> f64,
    ) {
        let subjects: Vec<_> = subjects
            .iter()
            .filter(|subject| repetitions(subject.tool()) > 0)
            .collect();
        let counts: Vec<_> = subjects.iter().map(|subject| repetitions(subject.tool())).collect();
        let samples = in_turn(&counts, |index| sample(subjects[index]));

        let names: Vec<_> = subjects.iter().map(|subject| subject.tool().name()).collect();
        print_case(case, &names, &samples);
        for (subject, samples) in subjects.iter().zip(&samples) {
            self.record(case, subject.tool(), samples.median());
        }
    }

    pub fn record(&mut self, case: &'static str, tool: Tool, figure: f64) {
        self.0.entry(case).or_default().push((tool, figure));
    }

    pub fn get(&self, case: &str, tool: Tool) -> Option<f64> {
        let (_, figure) = self.0.get(case)?.iter().find(|(measured, _)| *measured == tool)?;
        Some(*figure)
    }

    /// The figure of `tool` as a multiple of that of `other`. `None` if either was not measured.
    pub fn ratio(&self, case: &str, tool: Tool, other: Tool) -> Option<f64> {
        Some(self.get(case, tool)? / self.get(case, other)?)
    }

    pub fn panel(&self, case: &str, workload: &str) -> Panel {
        let shown = self.0[case].iter().filter(|(tool, _)| *tool != Tool::RushdUnobserved);
        Panel {
            title: format!("{case} ({workload})"),
            bars: shown.map(|(tool, figure)| (tool.name(), *figure)).collect(),
        }
    }
}
