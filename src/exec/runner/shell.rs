//! Executes an operation's script in a shell, and writes its log files.

use std::mem;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::observed_script::{Observed, ObservedScript};
use super::script_output::ScriptOutput;
use super::script_run::{opening_lines, script_of};
use crate::base::{Exit, Result, Umask, error};
use crate::engine::StepStatus;
use crate::exec::events::{RunDetails, RunEvents};
use crate::exec::run_spec::RunSpec;
use crate::observer::{Hindrance, TraceResult};
use crate::platform::script_limits::ScriptLimits;
use crate::reactor::{ChildEvent, ChildId, Children, Spawn};
use crate::store::{OperationLog, Spawner};
use crate::workspace::{RushChange, Script};

/// How long an operation may be held open by its background processes before its clients are told.
const HELD_OPEN_NOTICE_DELAY: Duration = Duration::from_secs(3);

pub struct ShellRunner {
    name: Rc<str>,
    script: Script,
    umask: Umask,
    limits: ScriptLimits,
    /// The name of its log files, and their first lines.
    log_base: String,
    opening: String,
    /// `None` if it could not be started.
    child: Option<ChildId>,
    /// `None` once it is finished.
    output: Option<ScriptOutput>,
    started_at: Instant,
    /// The error says why it could not be started.
    exit: Option<Result<Exit>>,
    /// While the child is observed.
    observed_script: Option<ObservedScript>,
    outcome: Observed,
    opened_terminal: bool,
    is_stopping: bool,
    held_open_notice_at: Option<Instant>,
}

impl ShellRunner {
    pub fn start(
        spec: &RunSpec,
        log: OperationLog,
        spawner: &mut Spawner<'_>,
        events: &mut RunEvents,
        now: Instant,
    ) -> Result<Self> {
        let context = &spec.context;
        let operation = context.graph().operation(spec.step.index);

        let mut command = None;
        let mut label = " (initial)";
        if spec.options.uses_incremental_script && operation.incremental_command.is_some() {
            command = operation.incremental_command.as_ref();
            label = " (incremental)";
        }
        if !context.arguments().rush_version.has(RushChange::LogNamesScriptKind) {
            label = "";
        }
        let script = script_of(spec, command)?;
        let opening = opening_lines(operation, label, &script);

        let mut output = ScriptOutput::new(log);
        output.write_lines(&opening, events, now);

        let mut runner = Self {
            name: context.graph().name(spec.step.index).clone(),
            script,
            umask: context.umask(),
            limits: context.limits(),
            log_base: operation.log_base.clone(),
            opening,
            child: None,
            output: Some(output),
            started_at: Instant::now(),
            exit: None,
            observed_script: None,
            outcome: Observed::No,
            opened_terminal: false,
            is_stopping: false,
            held_open_notice_at: None,
        };
        if spec.is_observed {
            runner.spawn_observed(spawner);
        } else {
            runner.spawn_unobserved(spawner);
        }
        Ok(runner)
    }

    fn spawn_observed(&mut self, spawner: &mut Spawner<'_>) {
        match ObservedScript::spawn(&self.script, self.umask, self.limits.clone(), spawner) {
            Ok(child) => {
                self.child = Some(child);
                self.observed_script = Some(ObservedScript::default());
            }
            // If the script itself is at fault, as with a missing folder, this gives the error in its own words.
            Err(error) => {
                log::debug!("{} is not observed: {error}", self.name);
                self.spawn_unobserved(spawner);
            }
        }
    }

    fn spawn_unobserved(&mut self, spawner: &mut Spawner<'_>) {
        self.started_at = Instant::now();
        self.held_open_notice_at = None;
        let child = self.script.command().and_then(|command| {
            spawner.spawn(Spawn {
                umask: Some(self.umask),
                limits: self.limits.clone(),
                ..Spawn::new(command)
            })
        });
        self.child = child.as_ref().ok().copied();
        self.exit = child.err().map(Err);
    }

    pub fn child(&self) -> Option<ChildId> {
        self.child
    }

    pub fn handle(&mut self, event: ChildEvent, events: &mut RunEvents, now: Instant) {
        match event {
            ChildEvent::Output { stream, bytes, .. } => {
                if let Some(output) = &mut self.output {
                    output.write(stream, &bytes, events, now);
                }
            }
            ChildEvent::HeldOpen { .. } => self.held_open_notice_at = Some(now + HELD_OPEN_NOTICE_DELAY),
            ChildEvent::Completed { exit, .. } => self.exit = Some(Ok(exit)),
            ChildEvent::Reply { bytes, .. } => {
                if let Some(observed_script) = &mut self.observed_script {
                    observed_script.receive(&bytes);
                }
            }
            ChildEvent::InputWritten { .. } => {}
        }
    }

    /// Once it is finished.
    pub fn take_outcome(&mut self) -> Observed {
        mem::take(&mut self.outcome)
    }

    pub fn poll(
        &mut self,
        spawner: &mut Spawner<'_>,
        events: &mut RunEvents,
        now: Instant,
    ) -> Poll<(StepStatus, RunDetails)> {
        if let Some(observed_script) = &mut self.observed_script {
            observed_script.advance(spawner.children, now);
        }
        if self.exit.is_some()
            && let Some(observed_script) = self.observed_script.take()
        {
            self.judge_observed_run(observed_script.finish(), spawner, events);
        }

        if let Some(exit) = self.exit.take()
            && let Some(output) = self.output.take()
        {
            if self.opened_terminal && !self.is_stopping && !is_success(&exit) {
                events.notice(format!(
                    "the script of {} tried to open /dev/tty, but has no terminal here; --native gives it one",
                    self.name
                ));
            }
            return Poll::Ready(output.finish(&self.name, exit, self.started_at, events));
        }

        if let Some(output) = &mut self.output {
            output.flush_if_due(now);
        }
        if self.held_open_notice_at.is_some_and(|time| time <= now) {
            self.held_open_notice_at = None;
            if !self.is_stopping {
                events.notice(format!(
                    "the script of {} has exited, but a process that it started holds its output open",
                    self.name
                ));
            }
        }
        Poll::Pending
    }

    /// Starts the script anew, unobserved, if its result may be our doing.
    fn judge_observed_run(&mut self, result: TraceResult, spawner: &mut Spawner<'_>, events: &mut RunEvents) {
        let cause = match result {
            TraceResult::NotStarted(reason) => {
                log::debug!("{} is not observed: {reason}", self.name);
                None
            }
            TraceResult::Lost => Some("lost its observer".to_owned()),
            TraceResult::Complete(trace) => {
                self.opened_terminal = trace.opened_terminal;
                let has_failed = !self.is_stopping && !self.exit.as_ref().is_some_and(is_success);
                match trace.hindered.clone() {
                    Some(hindrance) if has_failed => {
                        let cause = describe_failure(&hindrance);
                        self.outcome = Observed::Hindered(hindrance);
                        Some(cause)
                    }
                    _ => {
                        self.outcome = Observed::Yes(trace);
                        return;
                    }
                }
            }
        };
        if self.is_stopping {
            self.exit = Some(Err(error!("The script was cancelled")));
            return;
        }

        if let Some(cause) = cause {
            events.finish_output();
            events.notice(format!(
                "the script of {} {cause}; running it again unobserved",
                self.name
            ));
            if let Err(error) = self.replace_log(events) {
                self.exit = Some(Err(error));
                return;
            }
        }
        self.spawn_unobserved(spawner);
    }

    fn replace_log(&mut self, events: &mut RunEvents) -> Result<()> {
        // The old one writes what it has buffered as it is dropped, so that must come first.
        let has_files = self.output.take().is_some_and(|old| old.has_files());
        let output = self.output.insert(ScriptOutput::new(OperationLog::without_files()));
        if has_files {
            *output = ScriptOutput::new(OperationLog::create(&self.script.folder, &self.log_base, self.umask)?);
        }
        output.write_lines(&self.opening, events, Instant::now());
        Ok(())
    }

    pub fn stop(&mut self, signal: Signal, children: &mut Children) {
        self.is_stopping = true;
        if let Some(observed_script) = &mut self.observed_script {
            observed_script.note_cancel(Instant::now());
        }
        if let Some(child) = self.child {
            children.cancel(child, signal);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let flush_at = self.output.as_ref().and_then(|output| output.flush_at);
        let observer_deadline = self.observed_script.as_ref().and_then(ObservedScript::deadline);
        [flush_at, self.held_open_notice_at, observer_deadline]
            .into_iter()
            .flatten()
            .min()
    }
}

fn is_success(exit: &Result<Exit>) -> bool {
    exit.as_ref().is_ok_and(|exit| exit.is_success())
}

fn describe_failure(hindrance: &Hindrance) -> String {
    match hindrance {
        Hindrance::Traces { program } => format!("failed, and {program} cannot use ptrace while it is observed"),
        Hindrance::GainsRights { program } => format!("failed, and {program} cannot gain rights while it is observed"),
    }
}
