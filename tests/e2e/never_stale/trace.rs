//! Keeps what a random test has done lately, and prints it if the test fails.

use std::collections::VecDeque;
use std::thread;

const LINES_MAX: usize = 40;

#[derive(Default)]
pub struct Trace(VecDeque<String>);

impl Trace {
    pub fn push(&mut self, line: impl Into<String>) {
        if self.0.len() == LINES_MAX {
            self.0.pop_front();
        }
        self.0.push_back(line.into());
    }

    pub fn begin_step(&mut self, step: u64) {
        self.push(format!("step {step} of RUSHD_TEST_SEED={}", super::seed()));
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if thread::panicking() {
            for line in &self.0 {
                eprintln!("{line}");
            }
        }
    }
}
