//! Answers the engine's `CheckObservation`: is all that an operation used and wrote still as it was?

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Poll, ready};

use super::events::RunEvents;
use super::input_check::InputCheck;
use crate::base::now_ns;
use crate::engine::{BuildId, CheckPurpose, ObservationCheck, OperationKey, StepId};
use crate::history::History;
use crate::inputs::{SyncToken, Tracker};
use crate::observation::{Change, ChangeKind, Comparison, ComparisonMode, ContentCache, Disk, Scope};
use crate::plan::BuildContext;
use crate::reactor::{TimeBudget, Turn};
use crate::store::Lease;

#[derive(Default)]
pub struct ObservationChecks {
    /// Only the first is under way.
    comparing: VecDeque<Check>,
    /// Their observations hold, which proves something only if the sources on disk are still those of the plan.
    confirming: Vec<(Check, SyncToken)>,
    contents: ContentCache,
}

struct Check {
    context: Rc<BuildContext>,
    step: StepId,
    purpose: CheckPurpose,
    input_check: InputCheck,
    comparison: Option<Box<Comparison>>,
    has_new_dependency_output: bool,
}

pub struct CheckedObservation {
    pub step: StepId,
    pub key: OperationKey,
    pub result: ObservationCheck,
    /// `None` if the observation is lost.
    pub changes: Option<Vec<Change>>,
}

impl ObservationChecks {
    pub fn push(&mut self, context: Rc<BuildContext>, step: StepId, purpose: CheckPurpose, turn: &Turn) {
        self.comparing.push_back(Check {
            input_check: InputCheck::new(context.clone(), step.index),
            context,
            step,
            purpose,
            comparison: None,
            has_new_dependency_output: false,
        });
        turn.request_another();
    }

    /// Does a slice of work. With the lease, it stores what it learns of files that have only new times.
    pub fn advance(
        &mut self,
        history: &History,
        tracker: &mut Tracker,
        lease: Option<&Lease>,
        turn: &Turn,
    ) -> Vec<CheckedObservation> {
        let mut answers = Vec::new();
        let budget = TimeBudget::start();
        while let Some(mut check) = self.comparing.pop_front() {
            if check.purpose == CheckPurpose::ProveUnaffected && !check.input_check.watch_sources(tracker, turn) {
                self.comparing.push_front(check);
                break;
            }
            let mut disk = Disk::new(history, tracker, &mut self.contents, budget);
            let Poll::Ready(changes) = check.poll_comparison(history, lease, &mut disk) else {
                self.comparing.push_front(check);
                turn.request_another();
                break;
            };
            if check.purpose == CheckPurpose::ProveUnaffected && changes.as_ref().is_some_and(Vec::is_empty) {
                let sync = tracker.sync(&check.context.git_view);
                self.confirming.push((check, sync));
                turn.request_another();
            } else {
                answers.push(check.answer(result_of(changes.as_deref()), changes));
            }
        }

        self.confirming.retain_mut(|(check, sync)| {
            let Poll::Ready(are_unchanged) = check.input_check.poll_sources_unchanged(sync, tracker) else {
                return true;
            };
            let result = if are_unchanged && !check.has_new_dependency_output {
                result_of(Some(&[]))
            } else {
                ObservationCheck::Doubtful
            };
            answers.push(check.answer(result, Some(Vec::new())));
            false
        });
        answers
    }

    /// Returns the operations whose checks the engine still waits for.
    pub fn cancel(&mut self, build: BuildId) -> Vec<OperationKey> {
        let checks = self
            .comparing
            .iter()
            .chain(self.confirming.iter().map(|(check, _)| check));
        let keys = checks
            .filter(|check| check.step.build == build)
            .map(Check::key)
            .collect();
        self.comparing.retain(|check| check.step.build != build);
        self.confirming.retain(|(check, _)| check.step.build != build);
        keys
    }

    /// Frees the memory that only a build needs.
    pub fn go_idle(&mut self) {
        self.contents = ContentCache::default();
    }

    pub(super) fn contents(&mut self) -> &mut ContentCache {
        &mut self.contents
    }

    pub(super) fn has_work(&self) -> bool {
        !self.comparing.is_empty() || !self.confirming.is_empty()
    }

    /// The name of an operation of `build` whose check waits for git.
    pub(super) fn awaited_by(&self, build: BuildId) -> Option<&str> {
        let confirming = self.confirming.iter().map(|(check, _)| check);
        let check = confirming
            .chain(self.comparing.front())
            .find(|check| check.step.build == build)?;
        Some(check.context.graph().name(check.step.index))
    }
}

impl Check {
    fn key(&self) -> OperationKey {
        self.context.graph().key(self.step.index)
    }

    /// `None` if the observation is lost.
    fn poll_comparison(
        &mut self,
        history: &History,
        lease: Option<&Lease>,
        disk: &mut Disk,
    ) -> Poll<Option<Vec<Change>>> {
        if self.comparison.is_none() {
            if disk.budget.is_spent() {
                return Poll::Pending;
            }
            self.comparison = self.start_comparison(history, disk.tracker);
        }
        let key = self.key();
        let Some(comparison) = &mut self.comparison else {
            return Poll::Ready(None);
        };
        ready!(comparison.poll(disk));
        self.has_new_dependency_output = comparison.has_new_dependency_output;

        if comparison.is_refreshed
            && let Some(lease) = lease
        {
            history.rewrite_observation(key, &comparison.observation, lease.umask());
        }
        Poll::Ready(self.comparison.take().map(|comparison| comparison.changes))
    }

    fn start_comparison(&mut self, history: &History, tracker: &mut Tracker) -> Option<Box<Comparison>> {
        let observation = history.read_observation(self.key())?;
        let scope = Scope::new(self.context.clone(), self.step.index, tracker)?;
        tracker.forget_observed_folders(self.key());
        let mode = match self.purpose {
            CheckPurpose::FindReasonToRun => ComparisonMode::ReasonsToRun,
            CheckPurpose::ProveUnaffected => {
                self.input_check.check_before(tracker, &mut RunEvents::default());
                ComparisonMode::Everything
            }
        };
        Some(Box::new(Comparison::new(scope, observation, mode)))
    }

    fn answer(&self, result: ObservationCheck, changes: Option<Vec<Change>>) -> CheckedObservation {
        CheckedObservation {
            step: self.step,
            key: self.key(),
            result,
            changes,
        }
    }
}

/// The changes are sorted, the weightiest first.
fn result_of(changes: Option<&[Change]>) -> ObservationCheck {
    let Some(changes) = changes else {
        return ObservationCheck::Changed;
    };
    match changes.first().map(|change| change.kind) {
        Some(ChangeKind::Input | ChangeKind::Output) => ObservationCheck::Changed,
        Some(ChangeKind::DependencyOutput) => ObservationCheck::DependencyOutputChanged,
        Some(ChangeKind::Doubt) => ObservationCheck::Doubtful,
        None => ObservationCheck::Holds { checked_ns: now_ns() },
    }
}
