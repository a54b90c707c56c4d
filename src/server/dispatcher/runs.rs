//! Passes the engine's actions on steps and runs to the executor, and the runs' events to the engine and the clients.

use nix::sys::signal::Signal;

use super::Dispatcher;
use super::transcript::Transcript;
use crate::base::Stream;
use crate::engine::{BuildId, DirtyReason, EngineEvent, Fingerprint, RunId, RunOptions, StepId, StepStatus};
use crate::exec::{RecordedOutputs, RemovalCheck, RunDetails, RunEvent, RunSpec};
use crate::protocol::FailedOperation;
use crate::report::PredictedRun;
use crate::store::Spawner;

impl Dispatcher {
    pub(super) fn check_disk(&mut self, step: StepId) {
        if let Some(build) = self.builds.get(&step.build) {
            let context = &build.context;
            let removal_check = RemovalCheck::new(context.clone(), step.index);
            let mut expected_skip_file = context.skip_file_content(step.index);
            if expected_skip_file.is_some() && removal_check.check_skip_file(&self.tracker).is_err() {
                expected_skip_file = None;
            }
            self.disk_checks
                .push(context.operation_paths(step.index), expected_skip_file);
        }
    }

    pub(super) fn rewrite_skip_file(&mut self, step: StepId, dependencies_hash: Fingerprint) {
        // Without the lease, somebody else may have removed the file for a run.
        if self.lock.lease.is_some()
            && let Some(build) = self.builds.get(&step.build)
            && let Some(content) = build.context.skip_file_content(step.index)
        {
            let paths = build.context.operation_paths(step.index);
            let umask = build.context.umask();
            let written = self
                .history
                .rewrite_skip_file(&paths, &content, dependencies_hash, umask, &mut self.tracker);
            if let Err(error) = written {
                log::warn!("{error}");
            }
        }
    }

    pub(super) fn remove_skip_file(&mut self, step: StepId) {
        let Some(build) = self.builds.get(&step.build) else {
            return;
        };
        let paths = build.context.operation_paths(step.index);
        let checked = RemovalCheck::new(build.context.clone(), step.index).check_skip_file(&self.tracker);
        if let Err(error) = checked.and_then(|()| self.history.remove_skip_file(&paths)) {
            log::warn!("{error}");
        }
    }

    pub(super) fn start_run(&mut self, run: RunId, spec: RunSpec) {
        let graph = spec.context.graph();
        self.status.report.unseen_failures.remove(&graph.key(spec.step.index));
        let name = graph.name(spec.step.index).clone();
        let transcript = Transcript::new(name, spec.step.build, &self.lock.temp_folder);
        self.transcripts.insert(run, transcript);
        self.executor.add_run(run, spec, &mut self.helpers);
    }

    pub(super) fn save_entry(&mut self, run: RunId, step: StepId) {
        let Some(build) = self.builds.get(&step.build) else {
            self.tell_engine(EngineEvent::RunClosed { run });
            return;
        };
        let graph = build.context.graph();
        let key = graph.key(step.index);

        // It has no output, but the client must hear if it fails.
        let mut transcript = Transcript::new(graph.name(step.index).clone(), step.build, &self.lock.temp_folder);
        transcript.subscribe(step, build.request, &mut self.clients);
        self.transcripts.insert(run, transcript);

        let spec = RunSpec {
            context: build.context.clone(),
            request: build.request,
            step,
            options: RunOptions::default(),
            is_observed: false,
        };
        let record = self.engine.record(key);
        let stamp = self.history.build_log.stamp(key);
        let outputs = RecordedOutputs {
            duration_ms: record.duration_ms,
            digest: stamp.map(|stamp| stamp.outputs).unwrap_or_default(),
            observation: record.observation.and(self.history.observation_file(key)),
            unobserved_inputs: record.observation.map(|observation| observation.unobserved_inputs),
            is_from_script: false,
        };
        self.executor.add_save(run, spec, outputs, &mut self.helpers);
    }

    /// With the signal that the client of `build` has asked for.
    pub(super) fn stop_run(&mut self, run: RunId, build: BuildId) {
        let mut signal = Signal::SIGTERM;
        if let Some(build) = self.builds.get(&build)
            && let Some(request) = self.requests.get(&build.request)
            && let Some(cancellation) = &request.cancellation
        {
            signal = cancellation.signal;
        }
        self.executor
            .stop_run(run, signal, &mut self.reactor.children, &mut self.helpers, &self.turn);
    }

    /// The step gets the run's output so far, and all that follows.
    pub(super) fn attach(&mut self, step: StepId, run: RunId, reason: DirtyReason) {
        let Some(build) = self.builds.get_mut(&step.build) else {
            return;
        };
        let Some(transcript) = self.transcripts.get_mut(&run) else {
            return;
        };

        let explainer = &mut build.explainer;
        let last_run_ns = self.engine.record(build.context.graph().key(step.index)).finished_ns;
        let cause = if transcript.started_by == step.build {
            explainer.explain(step.index, reason, last_run_ns, &self.history)
        } else {
            explainer.explain_shared_run(step.index, reason, last_run_ns, &self.history)
        };
        if build.report.has_run_ended(step.index) {
            let name = build.context.graph().name(step.index);
            let notice = format!("{name} runs again, because a file that it used changed during the shared run");
            self.clients.notify(build.request, &notice);
        } else {
            build.report.run_started(step.index, cause);
            self.clients.send_report(build.request, build.report.take_messages());
        }

        transcript.subscribe(step, build.request, &mut self.clients);
        if let Some(details) = &transcript.details {
            build.report.run_ended(step.index, details.clone());
        }
    }

    pub(super) fn predict(&mut self, step: StepId, reason: DirtyReason) {
        if let Some(build) = self.builds.get_mut(&step.build) {
            let explainer = &mut build.explainer;
            let key = build.context.graph().key(step.index);
            let last_run_ns = self.engine.record(key).finished_ns;
            let depending_on = explainer.note_predicted(step.index, reason);
            let cause = if self.engine.running().any(|running| running == key) {
                explainer.explain_shared_run(step.index, reason, last_run_ns, &self.history)
            } else {
                explainer.explain(step.index, reason, last_run_ns, &self.history)
            };
            let may_restore = match reason {
                // If its cache id is still that of its record, only its observation can make it run.
                DirtyReason::MayBeAffected(_) => {
                    let record = self.engine.record(key);
                    record.inputs.combine(record.dependencies_hash)
                        != build.context.plan().transitive_inputs(step.index)
                }
                _ => reason.allows_restore_by_id(),
            };
            let run = PredictedRun {
                cause,
                may_restore,
                depending_on,
            };
            build.report.run_predicted(step.index, run);
        }
    }

    pub(super) fn finish_operation(&mut self, step: StepId, status: StepStatus) {
        let Some(build) = self.builds.get_mut(&step.build) else {
            return;
        };
        if status == StepStatus::Skipped {
            let record = self.engine.record(build.context.graph().key(step.index));
            build.report.operation_up_to_date(step.index, record.finished_ns);
        }
        build.report.operation_finished(step.index, status);
        self.clients.send_report(build.request, build.report.take_messages());

        let graph = build.context.graph();
        let failures = &mut self.status.report.unseen_failures;
        if status == StepStatus::Skipped {
            // Native Rush may have built it since it failed here.
            failures.remove(&graph.key(step.index));
        } else if status == StepStatus::Failure && !self.clients.has_client(build.request) {
            let failure = FailedOperation {
                name: graph.name(step.index).clone(),
                log_path: build.report.log_path(step.index).unwrap_or_default().to_owned(),
            };
            failures.insert(graph.key(step.index), failure);
        }
    }

    /// The engine hears of each run's events before any plan that is made later.
    pub(super) fn advance_runs(&mut self) {
        self.executor
            .prepare_runs(&mut self.history, &mut self.tracker, &self.turn);
        let mut spawner = Spawner {
            children: &mut self.reactor.children,
            lease: self.lock.lease.as_mut(),
        };
        self.executor
            .advance_runs(&mut self.tracker, &mut self.helpers, &mut spawner, &self.turn);
        self.handle_remote_events();
        for (run, event) in self.executor.take_events() {
            self.handle_run_event(run, event);
        }
    }

    fn handle_run_event(&mut self, run: RunId, event: RunEvent) {
        match event {
            RunEvent::Output(stream, text) => self.send_run_output(run, stream, &text),
            RunEvent::Notice(notice) => {
                log::info!("{notice}");
                if let Some(transcript) = self.transcripts.get(&run) {
                    transcript.notify(&notice, &mut self.clients);
                }
            }
            RunEvent::InputsChanged => self.tell_engine(EngineEvent::RunInputsChanged { run }),
            RunEvent::Paused => self.tell_engine(EngineEvent::RunPaused { run }),
            RunEvent::WantsSlot => self.tell_engine(EngineEvent::RunWantsSlot { run }),
            RunEvent::Exited => self.tell_engine(EngineEvent::RunExited { run }),
            RunEvent::Ended(result, details) => {
                self.report_details(run, details);
                self.tell_engine(EngineEvent::RunEnded { run, result });
            }
            RunEvent::EntryNotSaved => self.tell_engine(EngineEvent::EntryNotSaved { run }),
            RunEvent::Closed => {
                self.transcripts.remove(&run);
                self.tell_engine(EngineEvent::RunClosed { run });
            }
        }
    }

    fn send_run_output(&mut self, run: RunId, stream: Stream, text: &str) {
        if let Some(transcript) = self.transcripts.get_mut(&run) {
            transcript.write(stream, text, &mut self.clients);
        }
    }

    fn report_details(&mut self, run: RunId, details: RunDetails) {
        let Some(transcript) = self.transcripts.get_mut(&run) else {
            return;
        };
        for step in transcript.subscribed_steps() {
            if let Some(build) = self.builds.get_mut(&step.build) {
                build.report.run_ended(step.index, details.clone());
            }
        }
        transcript.details = Some(details);
    }
}
