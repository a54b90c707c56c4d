//! Printing measurements as they are made, and the targets at the end.

use crate::timing::Samples;

pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
}

impl Report {
    /// `value` is `None` when a peer was left out. A figure from another size than the target's gets no verdict.
    pub fn target(&mut self, name: &str, value: Option<f64>, bound: Bound, at_stated_size: bool) {
        let (holds, bound) = match bound {
            Bound::AtLeast(least) => (value.map(|value| value >= least), format!("at least {least}")),
            Bound::AtMost(most) => (value.map(|value| value <= most), format!("at most {most}")),
        };
        let verdict = match holds {
            None => "not measured",
            Some(_) if !at_stated_size => "other size",
            Some(true) => "holds",
            Some(false) => "MISSED",
        };
        let value = value.map_or("-".to_owned(), |value| format!("{value:.2}"));
        self.lines
            .push(format!("  {verdict:<12} {value:>8}  {bound:<12} {name}"));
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
        println!("  {name:<16}{row}  {:>8.2}x", row.median() / samples[0].median());
    }
}
