//! Answers the engine's `SyncCopies`. Rush would have run or restored many a step that we skip, and then synced it.

use std::task::Poll;

use super::Dispatcher;
use crate::base::Error;
use crate::engine::{BuildId, EngineEvent, OperationKey, StepId};
use crate::exec::RunDetails;

impl Dispatcher {
    pub(super) fn sync_copies(&mut self, step: StepId, is_unaffected: bool) {
        let Some(build) = self.builds.get(&step.build) else {
            return;
        };
        let key = build.context.graph().key(step.index);
        match build.context.injected_copies(step.index) {
            Some(copies) if is_unaffected || !copies.are_as_synced() => {
                self.executor.pnpm_syncs.push(build.context.clone(), step.index, copies);
                self.syncing_steps.insert(key, step);
            }
            _ => self.answer_sync(key, true),
        }
    }

    pub(super) fn poll_syncs_of_skipped_steps(&mut self) {
        for (key, step) in self.syncing_steps.clone() {
            if let Poll::Ready(result) = self.executor.pnpm_syncs.poll(key) {
                if let Err(error) = &result {
                    self.report_failed_sync(step, error);
                }
                self.answer_sync(key, result.is_ok());
            }
        }
    }

    fn report_failed_sync(&mut self, step: StepId, error: &Error) {
        if let Some(build) = self.builds.get_mut(&step.build) {
            let mut details = RunDetails::default();
            details.add_error(error);
            build.report.run_started(step.index, None);
            build.report.run_ended(step.index, details);
        }
    }

    /// A cancelled build may leave some, and the lease is held until they are answered.
    pub(super) fn cancel_syncs_of_skipped_steps(&mut self, build: BuildId) {
        for (key, step) in self.syncing_steps.clone() {
            if step.build == build {
                self.executor.pnpm_syncs.cancel(key, &mut self.helpers);
                self.answer_sync(key, false);
            }
        }
    }

    fn answer_sync(&mut self, key: OperationKey, has_succeeded: bool) {
        self.syncing_steps.remove(&key);
        self.tell_engine(EngineEvent::CopiesSynced { key, has_succeeded });
    }

    /// In words.
    pub(super) fn awaited_sync(&self, build: BuildId) -> Option<String> {
        let step = self.syncing_steps.values().find(|step| step.build == build)?;
        let name = self.builds.get(&build)?.context.graph().name(step.index);
        Some(format!("pnpm-sync of {name}"))
    }
}
