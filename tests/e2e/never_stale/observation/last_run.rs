//! Remembers what each project's last run used, to tell whether another run was needed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::script::{CleanRun, Use};

#[derive(Default)]
pub struct LastRun {
    /// With their states at that time.
    uses: BTreeMap<Use, String>,
    /// Whether it has succeeded, and nobody has touched its outputs since.
    pub is_intact: bool,
    /// Whether its state is there for the next run.
    pub has_state: bool,
    /// Whether that state may go back to a run that was not observed.
    pub is_partial: bool,
    /// Whether a dependency has since had a run that was partial, or that followed one. Then Rush's rule applies.
    pub has_unknown_dependency: bool,
    /// What the cache entries may carry, by the log in them.
    entries: HashMap<String, Entry>,
}

#[derive(Default)]
struct Entry {
    uses: BTreeSet<Use>,
    is_partial: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Executed,
    Restored,
}

impl LastRun {
    pub fn has_reason_to_run(&self) -> bool {
        !self.is_intact
            || self.is_partial
            || self.has_unknown_dependency
            || self.uses.iter().any(|(used, then)| used.present_state() != *then)
    }

    pub fn note(&mut self, run: CleanRun, work: Work) {
        let mut uses = run.uses;
        if work == Work::Restored {
            // A run without state has used just what a clean one does.
            self.is_partial = false;
            if run.is_incremental
                && let Some(entry) = self.entries.get(&run.log)
            {
                uses.extend(entry.uses.iter().cloned());
                self.is_partial = entry.is_partial;
            }
        } else if run.fails || (run.is_incremental && self.has_state) {
            uses.extend(self.uses.keys().cloned());
        } else {
            self.is_partial = false;
        }

        // The state that it leaves could hide a missing output, which a failed run may not have come to make.
        if run.fails && run.is_incremental && !self.has_state {
            self.is_partial = true;
        }

        if run.is_incremental {
            let entry = self.entries.entry(run.log).or_default();
            entry.uses.extend(uses.iter().cloned());
            entry.is_partial |= self.is_partial;
        }
        self.uses.clear();
        for used in uses {
            let state = used.present_state();
            self.uses.insert(used, state);
        }
        self.has_unknown_dependency = false;
        self.is_intact = !run.fails;
        self.has_state = run.is_incremental;
    }
}
