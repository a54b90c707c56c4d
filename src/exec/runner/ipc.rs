//! Has an operation's IPC worker build once, starting one if there is none, and writes the log files.

use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::script_output::ScriptOutput;
use super::script_run::{opening_lines, script_of};
use crate::base::{Exit, Result, error};
use crate::engine::StepStatus;
use crate::exec::events::{RunDetails, RunEvents};
use crate::exec::ipc::{IpcWorker, IpcWorkers, WorkerEvent};
use crate::exec::run_spec::RunSpec;
use crate::reactor::Children;
use crate::store::{OperationLog, Spawner};

/// A script without a channel may be an endless watch, or just slow. Only its user can tell.
const SILENCE_NOTICE_DELAY: Duration = Duration::from_secs(10);

/// For a worker that goes on writing after its answer.
const DRAIN_TIME_MAX: Duration = Duration::from_millis(250);

pub struct IpcRunner {
    name: Rc<str>,
    stage: IpcStage,
    /// `None` once it is finished.
    output: Option<ScriptOutput>,
    started_at: Instant,
    unsent_signal: Option<Signal>,
    is_stopping: bool,
    result: Option<(StepStatus, RunDetails)>,
}

enum IpcStage {
    NeedsWorker,
    /// A script that never connects is judged by its exit.
    Connecting {
        notice_at: Option<Instant>,
    },
    Building,
    /// Output travels apart from the answer, and what was written before it may still be in the pipes.
    Draining {
        status: String,
        until: Instant,
    },
    Finished,
}

impl IpcRunner {
    pub fn new(name: Rc<str>, log: OperationLog) -> Self {
        Self {
            name,
            stage: IpcStage::NeedsWorker,
            output: Some(ScriptOutput::new(log)),
            started_at: Instant::now(),
            unsent_signal: None,
            is_stopping: false,
            result: None,
        }
    }

    pub fn advance(
        &mut self,
        spec: &RunSpec,
        workers: &mut IpcWorkers,
        spawner: &mut Spawner<'_>,
        events: &mut RunEvents,
        now: Instant,
    ) {
        let key = spec.context.graph().key(spec.step.index);
        if let IpcStage::NeedsWorker = self.stage {
            if self.is_stopping {
                self.finish(Err(error!("The script was cancelled")), events);
            } else if !workers.is_retiring(key)
                && let Err(error) = self.take_worker(spec, workers, spawner, events, now)
            {
                self.finish(Err(error), events);
            }
        }
        if !matches!(self.stage, IpcStage::NeedsWorker | IpcStage::Finished)
            && let Some(worker) = workers.get(key)
        {
            self.follow(worker, spawner.children, events, now);
            if let IpcStage::Finished = self.stage {
                worker.end_run();
            }
        }

        if let IpcStage::Connecting { notice_at } = &mut self.stage
            && notice_at.is_some_and(|time| time <= now)
        {
            *notice_at = None;
            events.notice(format!(
                "the IPC script of {} has not answered on its channel, which does not pass through `npm run`; \
                 if it never ends, use --no-ipc",
                self.name
            ));
        }
        if let Some(output) = &mut self.output {
            output.flush_if_due(now);
        }
    }

    fn take_worker(
        &mut self,
        spec: &RunSpec,
        workers: &mut IpcWorkers,
        spawner: &mut Spawner<'_>,
        events: &mut RunEvents,
        now: Instant,
    ) -> Result<()> {
        let operation = spec.context.graph().operation(spec.step.index);
        if let Some(worker) = workers.get(spec.context.graph().key(spec.step.index)) {
            worker.begin_run();
            self.write_lines("Using the worker of an earlier pass.\n", events, now);
        } else {
            let builds_on_outputs = spec.options.uses_incremental_script && !spec.options.were_outputs_changed;
            let command = match &operation.incremental_command {
                Some(command) if builds_on_outputs => Some(command),
                _ => operation.ipc_command.as_ref(),
            };
            let script = script_of(spec, command)?;
            self.write_lines(&opening_lines(operation, "", &script), events, now);
            let mut worker = IpcWorker::start(script, spec.context.umask(), spec.context.limits(), spawner)?;
            worker.begin_run();
            workers.insert(spec, worker);
        }
        let notice_at = Some(now + SILENCE_NOTICE_DELAY);
        self.stage = IpcStage::Connecting { notice_at };
        Ok(())
    }

    fn follow(&mut self, worker: &mut IpcWorker, children: &mut Children, events: &mut RunEvents, now: Instant) {
        if let Some(signal) = self.unsent_signal.take() {
            children.cancel(worker.child(), signal);
        }
        let mut exit = None;
        for event in worker.take_events() {
            match event {
                WorkerEvent::Output(stream, bytes) => {
                    if let Some(output) = &mut self.output {
                        output.write(stream, &bytes, events, now);
                    }
                }
                WorkerEvent::Answered(status) if matches!(self.stage, IpcStage::Building) => {
                    let until = now + DRAIN_TIME_MAX;
                    self.stage = IpcStage::Draining { status, until };
                }
                WorkerEvent::Answered(_) => {}
                WorkerEvent::Exited(how) => exit = Some(how),
            }
        }

        match (&self.stage, exit) {
            // A cancelled run ends only with its processes.
            (_, None) if self.is_stopping => self.stage = IpcStage::Building,
            (IpcStage::Draining { status, until }, _)
                if *until <= now || !children.has_unread_output(worker.child()) =>
            {
                self.finish_as_answered(&status.clone(), events);
            }
            (_, Some(exit)) => self.finish(Ok(exit), events),
            (IpcStage::Connecting { .. }, None) if worker.is_connected() => {
                worker.send_run(children);
                self.stage = IpcStage::Building;
            }
            _ => {}
        }
    }

    fn write_lines(&mut self, text: &str, events: &mut RunEvents, now: Instant) {
        if let Some(output) = &mut self.output {
            output.write_lines(text, events, now);
        }
    }

    fn finish_as_answered(&mut self, answer: &str, events: &mut RunEvents) {
        self.finish(Ok(Exit::Code(0)), events);
        let Some((status, details)) = &mut self.result else {
            return;
        };
        match answer {
            // Heft answers `NO OP` or `SKIPPED` if no task had anything to do.
            "SUCCESS" | "NO OP" | "SKIPPED" | "FROM CACHE" => {}
            "SUCCESS WITH WARNINGS" if *status != StepStatus::Failure => *status = StepStatus::SuccessWithWarnings,
            _ => {
                *status = StepStatus::Failure;
                details
                    .error_message
                    .get_or_insert_with(|| format!("Its worker answered {answer:?}"));
            }
        }
    }

    fn finish(&mut self, exit: Result<Exit>, events: &mut RunEvents) {
        self.stage = IpcStage::Finished;
        if let Some(output) = self.output.take() {
            self.result = Some(output.finish(&self.name, exit, self.started_at, events));
        }
    }

    pub fn poll(&mut self) -> Poll<(StepStatus, RunDetails)> {
        self.result.take().map_or(Poll::Pending, Poll::Ready)
    }

    /// It takes effect in [`Self::advance`].
    pub fn stop(&mut self, signal: Signal) {
        self.is_stopping = true;
        self.unsent_signal = Some(signal);
    }

    pub fn deadline(&self) -> Option<Instant> {
        let stage_deadline = match self.stage {
            IpcStage::Connecting { notice_at } => notice_at,
            IpcStage::Draining { until, .. } => Some(until),
            IpcStage::NeedsWorker | IpcStage::Building | IpcStage::Finished => None,
        };
        let flush_at = self.output.as_ref().and_then(|output| output.flush_at);
        stage_deadline.into_iter().chain(flush_at).min()
    }
}
