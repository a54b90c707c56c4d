//! Follows `daemon status --json --watch`.

use serde_json::Value;

use super::process::Process;

pub struct StatusWatch {
    process: Process,
    history: Vec<Value>,
}

impl StatusWatch {
    /// Returns once the first status has arrived, so that no later change can be missed.
    #[track_caller]
    pub(super) fn new(process: Process) -> Self {
        let mut watch = Self {
            process,
            history: Vec::new(),
        };
        watch.wait_for_change();
        watch
    }

    #[track_caller]
    pub fn wait_for_change(&mut self) -> Value {
        let line = self.process.next_line();
        let status: Value = serde_json::from_str(&line).unwrap_or_else(|error| panic!("{line:?}: {error}"));
        self.history.push(status.clone());
        status
    }

    /// Returns the first status that fits, starting with the one that was read last.
    #[track_caller]
    pub fn wait_until(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        let mut status = self.history.last().unwrap().clone();
        while !fits(&status) {
            status = self.wait_for_change();
        }
        status
    }

    /// Waits until `workspace.state` is `state`.
    #[track_caller]
    pub fn wait_for_state(&mut self, state: &str) -> Value {
        self.wait_until(|status| status["workspace"]["state"] == state)
    }

    /// The workspace states read so far, without repeats.
    pub fn states(&self) -> Vec<&str> {
        let mut states: Vec<_> = self
            .history
            .iter()
            .filter_map(|status| status["workspace"]["state"].as_str())
            .collect();
        states.dedup();
        states
    }
}
