//! Collects what `daemon doctor` finds, and lays it out as text.

use crate::base::Error;
use crate::protocol::wording::{counted, printable};

const TOPIC_COLUMNS: usize = 14;

#[derive(Default)]
pub struct DoctorReport {
    /// All that comes before the list of problems.
    text: String,
    problems: Vec<Error>,
}

impl DoctorReport {
    pub fn add_line(&mut self, line: &str) {
        self.text.push_str(line);
        self.text.push('\n');
    }

    pub fn add_finding(&mut self, topic: &str, finding: &str) {
        let label = format!("{topic}:");
        self.add_line(&format!("{label:TOPIC_COLUMNS$}{finding}"));
    }

    /// A problem that several checks run into is listed once.
    pub fn add_problem(&mut self, problem: Error) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    pub fn to_text(&self) -> String {
        let mut text = self.text.clone();
        if self.has_problems() {
            text += &format!("\n{}:\n", counted(self.problems.len(), "problem"));
        } else {
            text += "\nNo problem was found.\n";
        }

        for problem in &self.problems {
            let indented = problem.to_string().replace('\n', "\n    ");
            text += &format!("  {indented}\n");
        }
        printable(&text).into_owned()
    }
}
