//! Finds the changes that call for another pass of a watch, although Rush's rule sees none.

use std::rc::Rc;
use std::task::{Poll, ready};

use super::comparison::{Change, ChangeKind, Comparison, ComparisonMode};
use super::path_reader::{ContentCache, Disk};
use super::scope::Scope;
use crate::engine::StepKind;
use crate::history::History;
use crate::inputs::Tracker;
use crate::plan::BuildContext;
use crate::reactor::{TimeBudget, Turn};

pub struct WatchedPathsCheck {
    pub context: Rc<BuildContext>,
    next_step: usize,
    comparison: Option<Comparison>,
    contents: ContentCache,
    changes: Vec<Change>,
}

impl WatchedPathsCheck {
    pub fn new(context: Rc<BuildContext>) -> Self {
        Self {
            context,
            next_step: 0,
            comparison: None,
            contents: ContentCache::default(),
            changes: Vec::new(),
        }
    }

    pub fn poll(&mut self, history: &History, tracker: &mut Tracker, turn: &Turn) -> Poll<Vec<Change>> {
        let polled = self.poll_within(TimeBudget::start(), history, tracker);
        if polled.is_pending() {
            turn.request_another();
        }
        polled
    }

    fn poll_within(&mut self, budget: TimeBudget, history: &History, tracker: &mut Tracker) -> Poll<Vec<Change>> {
        while self.context.observes() && self.next_step < self.context.plan().steps.len() {
            if self.comparison.is_none() {
                self.comparison = self.comparison_if_needed(history, tracker);
            }
            if let Some(comparison) = &mut self.comparison {
                ready!(comparison.poll(&mut Disk::new(history, tracker, &mut self.contents, budget)));
                let changes = comparison.changes.drain(..);
                self.changes
                    .extend(changes.filter(|change| change.kind == ChangeKind::Input));
                self.comparison = None;
            }
            self.next_step += 1;
        }
        Poll::Ready(std::mem::take(&mut self.changes))
    }

    fn comparison_if_needed(&self, history: &History, tracker: &Tracker) -> Option<Comparison> {
        let step = &self.context.plan().steps[self.next_step];
        if step.kind != StepKind::Script || tracker.are_observed_folders_unchanged(step.key) {
            return None;
        }
        let observation = history.read_observation(step.key)?;
        let scope = Scope::new(self.context.clone(), self.next_step, tracker)?;
        Some(Comparison::new(scope, observation, ComparisonMode::InputsUnknownToRush))
    }
}
