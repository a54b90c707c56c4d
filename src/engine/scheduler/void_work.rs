//! Gives up the work of a watch's pass whose inputs have changed again, since the next pass would only repeat it.

use super::Scheduler;
use crate::engine::events::{Action, RequestId, RunId, StepId, StepStatus};

impl Scheduler {
    /// For a run that has just started on other inputs than planned. It goes on if any other build waits for it, or
    /// would be left with half-written outputs.
    pub fn stop_void_run(&mut self, id: RunId, watches: &[RequestId]) {
        let void_steps = self.subscribers_among(id, watches);
        let is_relied_on = self
            .run(id)
            .is_some_and(|run| !self.passed_steps_relying_on(run.step().key).is_empty());
        if let Some(run) = self.runs.get_mut(&id)
            && !is_relied_on
            && let Some(first) = void_steps.first()
            && void_steps.len() == run.subscribers.len()
            && !run.is_stopping
        {
            run.is_stopping = true;
            let build = first.build;
            self.actions.push(Action::StopRun { run: id, build });
        }
    }

    /// For a run that has ended, and whose result will not be kept. Its consumers are aborted with it.
    pub fn abort_void_steps(&mut self, id: RunId, watches: &[RequestId]) {
        for step in self.subscribers_among(id, watches) {
            self.fail(step, StepStatus::Aborted);
        }
    }

    fn subscribers_among(&self, id: RunId, watches: &[RequestId]) -> Vec<StepId> {
        let mut steps = self
            .runs
            .get(&id)
            .map(|run| run.subscribers.clone())
            .unwrap_or_default();
        steps.retain(|step| watches.contains(&self.builds[&step.build].request));
        steps
    }
}
