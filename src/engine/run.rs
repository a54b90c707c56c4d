//! The engine's view of one run: its state, the steps that wait for it, and which other steps may join it.

use std::rc::Rc;

use super::build::{ActiveBuild, StepState};
use super::cache_policy::RunConditions;
use super::events::{BuildId, RunOptions, StepId};
use super::plan::{ExpectedHashes, Fingerprint, Plan, Step};

/// A run between its `StartRun` and its `RunClosed`.
pub(super) struct ActiveRun {
    /// The plan of the build that started it, which may have finished since.
    pub plan: Rc<Plan>,
    /// Its step in that plan.
    pub index: usize,
    /// That build's sequence number.
    pub sequence: u64,
    pub environment_hash: Fingerprint,
    /// Stands for the outputs of its dependencies when it started.
    pub dependencies_hash: Fingerprint,
    pub options: RunOptions,
    pub weight: u32,
    /// The steps that wait for its result, or that passed before it began and took it over from a cancelled build.
    pub subscribers: Vec<StepId>,
    pub state: RunState,
    pub is_stopping: bool,
    /// Whether it is known to have seen other inputs than its plan's, so that it must not be recorded.
    pub inputs_changed: bool,
    /// Whether it executes the `:incremental` script, or reads provisional outputs.
    pub is_provisional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RunState {
    /// It holds a slot.
    Active,
    /// It waits for another machine, and holds no slot.
    Paused,
    /// It was paused, and goes before the steps of its build that have not started.
    WantsSlot,
    /// Its inputs and outputs are being checked.
    Exited,
    /// Its outputs are final, and are being archived.
    Ended,
}

impl ActiveRun {
    pub fn step(&self) -> &Step {
        &self.plan.steps[self.index]
    }

    pub fn expected(&self) -> ExpectedHashes {
        self.plan.expected(self.index)
    }

    pub fn conditions(&self) -> RunConditions {
        RunConditions {
            reuse: self.step().reuse,
            inputs_changed: self.inputs_changed,
            is_provisional: self.is_provisional,
            had_expected_dependencies: self.dependencies_hash == self.expected().dependencies_hash,
        }
    }

    pub fn serves(&self, build: BuildId) -> bool {
        self.subscribers.iter().any(|subscriber| subscriber.build == build)
    }

    /// A newer plan may have seen an edit that is undone before the run ends.
    pub fn note_edits(&mut self, newer: &Plan) {
        let is_edited = |index: usize| newer.has_edited(&self.plan.steps[index]);
        if is_edited(self.index) || self.plan.transitive_dependencies(self.index).any(is_edited) {
            self.inputs_changed = true;
        }
    }

    /// Whether the run gives the build what it asked for at this step, or the same from newer inputs.
    pub fn can_be_joined_by(&self, build: &ActiveBuild, index: usize) -> bool {
        if self.is_stopping || self.state == RunState::Ended {
            return false;
        }
        // It stands on a check that may be older than this build.
        if self.options.repeats_warnings {
            return false;
        }
        if build.options.resets_state && !self.options.resets_state {
            return false;
        }
        if self.is_provisional && !build.is_later_watch_pass() {
            return false;
        }
        if self.environment_hash != build.options.environment_hash {
            return false;
        }
        // A newer build cannot have other settings here, or it would still be waiting for this one.
        if self.sequence > build.sequence {
            return true;
        }
        // Its observation is being made, and may not show an edit that came before this build's plan.
        if self.state == RunState::Exited && build.options.uses_observations {
            return false;
        }
        !self.inputs_changed
            && self.expected().made_from == build.plan.expected(index).made_from
            && self.dependencies_hash == build.dependency_summary(index).made_from
    }

    /// Whether the step must not start while this run goes on.
    pub fn conflicts_with(&self, build: &ActiveBuild, index: usize) -> bool {
        let running = self.step();
        let wanted = &build.plan.steps[index];
        if running.key == wanted.key {
            return true;
        }
        if self.state == RunState::Ended {
            return false;
        }
        match build.state_of(running.key) {
            // The build's own plan has ordered the two.
            Some(StepState::Attached(_)) => false,
            Some(StepState::Finished) if build.plan.depends_on(index, running.key) => true,
            // No graph orders two different commands, and in one project they may well write the same files.
            None if running.project == wanted.project => true,
            _ => self.plan.depends_on(self.index, wanted.key),
        }
    }
}
