//! Keeps builds out of each other's way: finds what a step must wait for, and wakes it when that has gone.

use super::Scheduler;
use crate::engine::build::{ActiveBuild, Conflict, StepState};
use crate::engine::events::StepId;
use crate::engine::plan::OperationKey;

impl Scheduler {
    /// What keeps a queued step from starting although a slot is free.
    pub(super) fn start_conflict(&self, build: &ActiveBuild, index: usize) -> Option<Conflict> {
        for (&id, run) in &self.runs {
            if run.conflicts_with(build, index) {
                return Some(Conflict::Run(id));
            }
        }

        let key = build.plan.steps[index].key;
        if self.checks.contains_key(&key) {
            return Some(Conflict::Check(key));
        }

        self.newer_step_conflict(build, index)
    }

    /// Without this, a build would run its consumers on outputs made with somebody else's settings.
    pub(super) fn older_settings_conflict(&self, build: &ActiveBuild, index: usize) -> Option<Conflict> {
        let wanted = &build.plan.steps[index];
        for older in self.builds.values() {
            if older.sequence < build.sequence
                && let Some(their_index) = older.plan.step_of(wanted.key)
                && older.plan.steps[their_index].settings_hash != wanted.settings_hash
                && older.still_needs(their_index)
            {
                return Some(Conflict::OlderStep(older.step_id(their_index)));
            }
        }
        None
    }

    /// Without this, a long build would keep starting consumers of an operation that a newer one must run again.
    fn newer_step_conflict(&self, build: &ActiveBuild, index: usize) -> Option<Conflict> {
        // A newer build that wants the same outputs can share this build's run.
        let expected = build.plan.expected(index).made_from;
        for newer in self.newer_steps_about_to_run(build, build.plan.steps[index].key) {
            if self.builds[&newer.build].plan.expected(newer.index).made_from != expected {
                return Some(Conflict::NewerStep(newer));
            }
        }

        if !build.may_have_dependency_rebuilt {
            return None;
        }
        for dependency in build.plan.transitive_dependencies(index) {
            let key = build.plan.steps[dependency].key;
            if let Some(newer) = self.newer_steps_about_to_run(build, key).next() {
                return Some(Conflict::NewerStep(newer));
            }
        }
        None
    }

    /// The steps for the operation in builds that were planned after `build`.
    fn newer_steps_about_to_run(&self, build: &ActiveBuild, key: OperationKey) -> impl Iterator<Item = StepId> {
        let queued = self.queued.get(&key).into_iter().flatten().copied();
        queued.filter(|&step| self.is_about_to_run(step) && self.builds[&step.build].sequence > build.sequence)
    }

    /// A step that waits for another build does not count, so that two builds never wait for each other.
    fn is_about_to_run(&self, step: StepId) -> bool {
        let Some(build) = self.builds.get(&step.build) else {
            return false;
        };
        matches!(
            build.state(step.index),
            StepState::Queued(_) | StepState::Deferred(Conflict::Run(_))
        )
    }

    /// Makes the steps ready whose conflicts have gone. Returns whether there were any.
    pub(super) fn wake_deferred_steps(&mut self) -> bool {
        let mut woken = Vec::new();
        for build in self.builds.values() {
            for (index, conflict) in build.deferred() {
                if !self.still_conflicts(conflict) {
                    woken.push(build.step_id(index));
                }
            }
        }

        for step in &woken {
            self.build_mut(step.build).examine_again(step.index);
        }
        !woken.is_empty()
    }

    fn still_conflicts(&self, conflict: Conflict) -> bool {
        match conflict {
            Conflict::Run(run) => self.runs.contains_key(&run),
            Conflict::Check(key) => self.checks.contains_key(&key),
            Conflict::NewerStep(step) => self.is_about_to_run(step),
            Conflict::OlderStep(step) => {
                let older = self.builds.get(&step.build);
                older.is_some_and(|older| older.still_needs(step.index))
            }
        }
    }
}
