//! Finds out whether the outputs that a script has read are still those that its build had accepted.

use std::task::Poll;

use super::reading::Reading;
use super::records::{Records, describes_outputs};
use super::services::Services;
use crate::base::Digest;
use crate::engine::{RecordState, StepKind};
use crate::inputs::PathWatchId;

/// A guard also trips when events are lost or a folder cannot be watched, so each suspect is surveyed again.
pub struct DependencyCheck {
    suspects: Vec<Suspect>,
}

struct Suspect {
    step: usize,
    recorded: Digest,
    survey: PathWatchId,
}

impl DependencyCheck {
    /// The tracker must be fresh as of the script's end.
    pub fn start(services: &mut Services, records: &Records, reading: &Reading, consumer: usize) -> Self {
        let (steps, blueprint) = (&reading.plan.steps, &reading.blueprint);
        let suspect = |step: usize| {
            let planned = &steps[step];
            // A later phase may write among the outputs of an earlier one, and would then never be recorded.
            if services.engine.is_verified(planned.key) || planned.project == steps[consumer].project {
                return None;
            }
            let was_accepted = match (planned.kind, services.engine.record(planned.key).state) {
                (StepKind::NoOp, _) | (_, RecordState::Unfinished) => false,
                (StepKind::Script, _) => true,
                (StepKind::Unselected, state) => describes_outputs(state),
            };
            let folders = blueprint.operation(step).settings.output_folders();
            let recorded = records
                .outputs_digest(planned.key)
                .filter(|_| was_accepted && !folders.is_empty())?;
            let survey = services.tracker.watch_outputs(blueprint.project_folder(step), folders);
            Some(Suspect { step, recorded, survey })
        };
        let suspects: Vec<_> = reading
            .plan
            .transitive_dependencies(consumer)
            .filter_map(suspect)
            .collect();
        services.wants_another_turn |= !suspects.is_empty();
        Self { suspects }
    }

    /// A step whose outputs were changed, if there is one.
    pub fn poll(&mut self, services: &mut Services) -> Poll<Option<usize>> {
        let mut damaged = None;
        for suspect in &self.suspects {
            let Some(survey) = services.tracker.output_stat(suspect.survey) else {
                return Poll::Pending;
            };
            damaged = damaged.or((survey.digest != suspect.recorded).then_some(suspect.step));
        }
        self.suspects
            .drain(..)
            .for_each(|suspect| services.release_guard(suspect.survey));
        Poll::Ready(damaged)
    }
}
