//! Prints measurements as they are made, and the targets at the end.

use crate::chart::Panel;
use crate::timing::Samples;

pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Bound {
    fn holds_for(&self, value: f64) -> bool {
        match *self {
            Self::AtLeast(least) => value >= least,
            Self::AtMost(most) => value <= most,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::AtLeast(least) => format!("at least {least}"),
            Self::AtMost(most) => format!("at most {most}"),
        }
    }
}

/// A target, and the figure that was measured for it.
pub struct SpeedTarget {
    pub name: String,
    /// `None` when a peer was left out.
    pub value: Option<f64>,
    pub bound: Bound,
    /// A figure from another number of projects than the target's gets no verdict.
    pub is_at_stated_size: bool,
}

#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
    /// For the chart.
    pub panels: Vec<Panel>,
}

impl Report {
    pub fn add(&mut self, target: SpeedTarget) {
        let verdict = match target.value {
            None => "not measured",
            Some(_) if !target.is_at_stated_size => "other size",
            Some(value) if target.bound.holds_for(value) => "holds",
            Some(_) => "MISSED",
        };
        let value = match target.value {
            Some(value) => format!("{value:.2}"),
            None => "-".to_owned(),
        };
        let bound = target.bound.describe();
        let line = format!("  {verdict:<12} {value:>8}  {bound:<12} {}", target.name);
        self.lines.push(line);
    }

    pub fn print(&self) {
        if !self.lines.is_empty() {
            println!("\nTargets\n{}", self.lines.join("\n"));
        }
    }
}

/// The last column is each median as a multiple of the first row's.
pub fn print_case(title: &str, names: &[&str], samples: &[Samples]) {
    println!("\n{title}");
    for (name, row) in names.iter().zip(samples) {
        println!("  {name:<18}{row}  {:>8.2}x", row.median() / samples[0].median());
    }
}
