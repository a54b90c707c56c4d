//! Performs each of the engine's actions, or passes it to the method that does.

use super::Dispatcher;
use crate::engine::{Action, EngineEvent};
use crate::exec::RunSpec;

impl Dispatcher {
    pub(super) fn perform(&mut self, action: Action) {
        match action {
            Action::TakeLease => self.take_lease(),
            Action::ProbeLock => self.probe_lock(),
            Action::ReleaseLease => {
                self.lock.release();
                self.tell_engine(EngineEvent::LeaseReleased);
            }
            Action::EnterState(state) => self.enter_state(state),
            Action::Admit(requests) => {
                for request in requests {
                    self.update_request(request, Self::admit);
                }
            }
            Action::DropWaiter { request, reason } => self.drop_waiter(request, reason),

            Action::CheckWatchInputs { request } => self.update_request(request, Self::start_checking_for_changes),
            Action::StartWatchPass { request } => self.update_request(request, Self::start_watch_pass),
            Action::WarnOfRebuildLoop { request, input, pause } => self.warn_of_rebuild_loop(request, input, pause),

            Action::CheckDisk { step } => self.check_disk(step),
            Action::CheckObservation { step, purpose } => self.check_observation(step, purpose),
            Action::SyncCopies { step, is_unaffected } => self.sync_copies(step, is_unaffected),
            Action::SkipUnaffected {
                step,
                policy,
                dependencies_hash,
            } => self.skip_unaffected(step, policy, dependencies_hash),
            Action::SaveRecord { key, record } => {
                let history = &mut self.history;
                history
                    .build_log
                    .save(key, record, &history.keys, self.lock.lease.as_ref());
            }
            Action::RewriteSkipFile {
                step,
                dependencies_hash,
            } => self.rewrite_skip_file(step, dependencies_hash),
            Action::RemoveSkipFile { step } => self.remove_skip_file(step),

            Action::StartRun { run, step, options } => {
                if let Some(build) = self.builds.get(&step.build) {
                    let is_hindered = self.history.is_hindered(build.context.graph().key(step.index));
                    let spec = RunSpec {
                        context: build.context.clone(),
                        request: build.request,
                        step,
                        options,
                        is_observed: build.context.observes() && (options.resets_state || !is_hindered),
                    };
                    self.start_run(run, spec);
                }
            }
            Action::ResumeRun { run } => self.executor.resume_run(run, &mut self.tracker),
            Action::StopRun { run, build } => self.stop_run(run, build),
            Action::KeepResult {
                run,
                policy,
                dependencies_hash,
            } => {
                let lease = self.lock.lease.as_ref();
                self.executor.keep_result(
                    run,
                    policy,
                    dependencies_hash,
                    &mut self.history,
                    &mut self.tracker,
                    lease,
                );
            }
            Action::SaveEntry { run, step } => self.save_entry(run, step),

            Action::Attach { step, run, reason } => self.attach(step, run, reason),
            Action::Predict { step, reason } => self.predict(step, reason),
            Action::OperationFinished { step, status } => self.finish_operation(step, status),
            Action::FailEarly { build } => self.fail_early(build),
            Action::BuildFinished { build } => self.finish_build(build),
            Action::Reply { request } => self.update_request(request, Self::reply_or_await_uploads),
        }
    }
}
