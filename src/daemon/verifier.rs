//! Finds out whether a run has worked on the files that its plan describes, and surveys what it has made.

use std::rc::Rc;
use std::task::{Poll, ready};

use super::dependency_check::DependencyCheck;
use super::order::Order;
use super::records::{Records, survey_of};
use super::services::Services;
use crate::engine::{EngineEvent, RunId};
use crate::inputs::{OutputStat, PathWatchId, SyncToken};

pub struct Verifier {
    order: Rc<Order>,
    step: usize,
    /// The step whose files were seen to differ from the plan, at the start or at the end.
    changed_step: Option<usize>,
    /// The step below it whose outputs were changed after the build had accepted them.
    damaged_step: Option<usize>,
}

/// The look at a run that has ended.
pub enum Verifying {
    Surveying {
        ticket: SyncToken,
        outputs: Option<PathWatchId>,
        has_read_dependencies: bool,
    },
    CheckingDependencies {
        survey: OutputStat,
        check: DependencyCheck,
    },
}

impl Verifier {
    pub fn new(order: Rc<Order>, step: usize) -> Self {
        Self {
            order,
            step,
            changed_step: None,
            damaged_step: None,
        }
    }

    pub fn do_inputs_hold(&self) -> bool {
        self.changed_step.is_none() && self.damaged_step.is_none()
    }

    /// For each time that the run gets a slot.
    pub fn look_before(&mut self, services: &mut Services, run: RunId) {
        self.changed_step = self
            .changed_step
            .or(self.order.reading.changed_step(self.step, &services.tracker));
        if self.changed_step.is_some() && self.order.reading.files.is_ok() {
            services.tell(EngineEvent::RunInputsChanged { run });
        }
    }

    pub fn look_after(&self, services: &mut Services, records: &mut Records, has_read_dependencies: bool) -> Verifying {
        let ticket = services.tracker.sync(&self.order.reading.view);
        let outputs = records.guard_outputs(services, &self.order.reading, self.step);
        Verifying::Surveying {
            ticket,
            outputs,
            has_read_dependencies,
        }
    }

    pub fn poll(
        &mut self,
        services: &mut Services,
        records: &mut Records,
        verifying: &mut Verifying,
    ) -> Poll<OutputStat> {
        let survey = match verifying {
            &mut Verifying::Surveying {
                ticket,
                outputs,
                has_read_dependencies,
            } => {
                let is_fresh = services.is_fresh(ticket);
                let Some(survey) = survey_of(services, outputs).filter(|_| is_fresh) else {
                    return Poll::Pending;
                };
                if has_read_dependencies {
                    let check = DependencyCheck::start(services, records, &self.order.reading, self.step);
                    *verifying = Verifying::CheckingDependencies { survey, check };
                    return self.poll(services, records, verifying);
                }
                survey
            }
            Verifying::CheckingDependencies { survey, check } => {
                self.damaged_step = ready!(check.poll(services));
                std::mem::take(survey)
            }
        };
        self.changed_step = self
            .order
            .reading
            .changed_step(self.step, &services.tracker)
            .or(self.changed_step);
        Poll::Ready(survey)
    }

    /// Why the result will not be kept.
    pub fn notices(&self, services: &Services) -> Vec<String> {
        let (reading, name, mut notices) = (&self.order.reading, self.order.name(self.step), Vec::new());
        if self.changed_step == Some(self.step) && reading.files.is_ok() {
            let file = reading
                .changed_file(self.step, &services.tracker)
                .unwrap_or_else(|| "an input".to_owned());
            notices.push(format!(
                "{file} changed during the build, so {name} and its consumers will run again next time. If the build \
                 writes that file, list it in incrementalBuildIgnoredGlobs."
            ));
        }
        if let Some(damaged) = self.damaged_step.map(|step| self.order.name(step)) {
            notices.push(format!(
                "the outputs of {damaged} changed during the build, so {name} will run again next time"
            ));
        }
        notices
    }
}
