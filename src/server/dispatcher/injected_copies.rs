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
                self.steps_in_pnpm_sync.insert(key, step);
            }
            _ => self.answer_pnpm_sync(key, true),
        }
    }

    pub(super) fn poll_pnpm_syncs(&mut self) {
        for (key, step) in self.steps_in_pnpm_sync.clone() {
            if let Poll::Ready(result) = self.executor.pnpm_syncs.poll(key) {
                if let Err(error) = &result {
                    self.report_failed_pnpm_sync(step, error);
                }
                self.answer_pnpm_sync(key, result.is_ok());
            }
        }
    }

    fn report_failed_pnpm_sync(&mut self, step: StepId, error: &Error) {
        if let Some(build) = self.builds.get_mut(&step.build) {
            let mut details = RunDetails::default();
            details.add_error(error);
            build
                .report
                .run_started(step.index, "its injected copies had to be synced".to_owned());
            build.report.run_ended(step.index, details);
        }
    }

    /// A cancelled build may leave some, and the lease is held until they are answered.
    pub(super) fn cancel_pnpm_syncs(&mut self, build: BuildId) {
        for (key, step) in self.steps_in_pnpm_sync.clone() {
            if step.build == build {
                self.executor.pnpm_syncs.cancel(key, &mut self.helpers);
                self.answer_pnpm_sync(key, false);
            }
        }
    }

    fn answer_pnpm_sync(&mut self, key: OperationKey, has_succeeded: bool) {
        self.steps_in_pnpm_sync.remove(&key);
        self.tell_engine(EngineEvent::CopiesSynced { key, has_succeeded });
    }

    /// In words.
    pub(super) fn awaited_pnpm_sync(&self, build: BuildId) -> Option<String> {
        let step = self.steps_in_pnpm_sync.values().find(|step| step.build == build)?;
        let name = self.builds.get(&build)?.context.graph().name(step.index);
        Some(format!("pnpm-sync of {name}"))
    }
}
