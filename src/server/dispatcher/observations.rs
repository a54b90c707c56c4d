//! Passes the engine's checks of observations to the executor, and keeps what an unaffected operation gets.

use super::Dispatcher;
use crate::engine::{BuildId, CachePolicy, CheckPurpose, EngineEvent, Fingerprint, ObservationCheck, StepId};
use crate::exec::{CheckedObservation, RemovalCheck};
use crate::observation::Change;
use crate::plan::{ObservedCause, input_manifest};

impl Dispatcher {
    pub(super) fn check_observation(&mut self, step: StepId, purpose: CheckPurpose) {
        if let Some(build) = self.builds.get(&step.build) {
            let checks = &mut self.executor.observation_checks;
            checks.push(build.context.clone(), step, purpose, &self.turn);
        }
    }

    /// A cancelled build may leave some, which would keep git running and the lease held.
    pub(super) fn cancel_observation_checks(&mut self, build: BuildId) {
        for key in self.executor.observation_checks.cancel(build) {
            let result = ObservationCheck::Doubtful;
            self.tell_engine(EngineEvent::ObservationChecked { key, result });
            // The next check may have stood behind it.
            self.turn.request_another();
        }
    }

    pub(super) fn advance_observation_checks(&mut self) {
        let lease = self.lock.lease.as_ref();
        let checks = &mut self.executor.observation_checks;
        for checked in checks.advance(&self.history, &mut self.tracker, lease, &self.turn) {
            let CheckedObservation {
                step,
                key,
                result,
                changes,
            } = checked;
            if let Some(build) = self.builds.get_mut(&step.build) {
                build.explainer.note_observed_causes(step.index, causes_of(changes));
            }
            self.tell_engine(EngineEvent::ObservationChecked { key, result });
        }
    }

    pub(super) fn skip_unaffected(&mut self, step: StepId, policy: CachePolicy, dependencies_hash: Fingerprint) {
        let Some(build) = self.builds.get_mut(&step.build) else {
            return;
        };
        let context = &build.context;
        let paths = context.operation_paths(step.index);
        build
            .report
            .operation_unaffected(step.index, self.engine.record(paths.key).duration_ms);
        // Without the lease, somebody else may have removed the skip file for a run.
        if self.lock.lease.is_none() {
            return;
        }

        if policy.input_manifest {
            let manifest = input_manifest(&context.hashed, step.index);
            self.history.write_manifest(paths.key, &manifest, context.umask());
        }
        let removal_check = RemovalCheck::new(context.clone(), step.index);
        if policy.skip_file
            && removal_check.check_skip_file(&self.tracker).is_ok()
            && let Some(content) = context.skip_file_content(step.index)
        {
            self.history.stage_recorded_stamp(&paths);
            let written =
                self.history
                    .rewrite_skip_file(&paths, &content, dependencies_hash, context.umask(), &mut self.tracker);
            if let Err(error) = written {
                log::warn!("{error}");
            }
        }
    }
}

fn causes_of(changes: Option<Vec<Change>>) -> Vec<ObservedCause> {
    let Some(changes) = changes else {
        return vec![ObservedCause {
            words: "its observation is missing or damaged".to_owned(),
            names_a_file: true,
        }];
    };
    let mut causes: Vec<ObservedCause> = Vec::new();
    for change in &changes {
        causes.push(ObservedCause {
            words: change.to_string(),
            names_a_file: !change.is_of_listing(),
        });
    }
    causes
}
