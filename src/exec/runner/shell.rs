//! Executes an operation's script in a shell, and writes its log files.

use std::fs;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::base::{Context, Exit, Result, Stream};
use crate::engine::StepStatus;
use crate::exec::events::{RunDetails, RunEvents};
use crate::exec::run_spec::RunSpec;
use crate::platform::umask::with_umask;
use crate::reactor::{ChildEvent, ChildId, Children, Spawn};
use crate::store::{OperationLog, Spawner};
use crate::workspace::Script;

/// How long an operation may be held open by its background processes before its clients are told.
const HELD_OPEN_NOTICE_DELAY: Duration = Duration::from_secs(3);

/// How far the log files may lag behind, for someone who follows them.
const LOG_FLUSH_DELAY: Duration = Duration::from_millis(500);

pub struct ShellRunner {
    name: Rc<str>,
    /// `None` if it could not be started.
    child: Option<ChildId>,
    /// `None` once it is finished.
    log: Option<OperationLog>,
    started_at: Instant,
    /// The error says why it could not be started.
    exit: Option<Result<Exit>>,
    is_stopping: bool,
    flush_at: Option<Instant>,
    held_open_notice_at: Option<Instant>,
}

impl ShellRunner {
    pub fn start(
        spec: &RunSpec,
        mut log: OperationLog,
        spawner: &mut Spawner<'_>,
        events: &mut RunEvents,
        now: Instant,
    ) -> Result<Self> {
        let started_at = Instant::now();
        let context = &spec.context;
        let operation = context.graph().operation(spec.step.index);

        let mut script = context.script(spec.step.index);
        let mut label = " (initial)";
        if spec.uses_incremental_script
            && let Some(command) = &operation.incremental_command
        {
            script.text = command.clone();
            label = " (incremental)";
        }
        let rush_version = context.graph().repository.rush_version(context.environment());
        if !rush_version.labels_script_kind() {
            label = "";
        }
        direct_node_diagnostics(spec, &mut script)?;

        let mut opening = String::new();
        if let Some(line) = &operation.ignored_parameters_line {
            opening += &format!("{line}\n");
        }
        opening += &format!("Invoking{label}: {}\n", script.text);
        for line in opening.split_inclusive('\n') {
            log.write(Stream::Stdout, line.as_bytes());
        }
        events.output(Stream::Stdout, opening.as_bytes());

        let child = script.command().and_then(|command| {
            spawner.spawn(Spawn {
                umask: Some(context.umask()),
                ..Spawn::new(command)
            })
        });
        Ok(Self {
            name: context.graph().name(spec.step.index).clone(),
            child: child.as_ref().ok().copied(),
            log: Some(log),
            started_at,
            exit: child.err().map(Err),
            is_stopping: false,
            flush_at: Some(now + LOG_FLUSH_DELAY),
            held_open_notice_at: None,
        })
    }

    pub fn child(&self) -> Option<ChildId> {
        self.child
    }

    pub fn handle(&mut self, event: ChildEvent, events: &mut RunEvents, now: Instant) {
        match event {
            ChildEvent::Output { stream, bytes, .. } => {
                if let Some(log) = &mut self.log {
                    log.write(stream, &bytes);
                }
                events.output(stream, &bytes);
                self.flush_at.get_or_insert(now + LOG_FLUSH_DELAY);
            }
            ChildEvent::HeldOpen { .. } => self.held_open_notice_at = Some(now + HELD_OPEN_NOTICE_DELAY),
            ChildEvent::Completed { exit, .. } => self.exit = Some(Ok(exit)),
            ChildEvent::InputWritten { .. } => {}
        }
    }

    pub fn poll(&mut self, events: &mut RunEvents, now: Instant) -> Poll<(StepStatus, RunDetails)> {
        if let Some(exit) = self.exit.take()
            && let Some(mut log) = self.log.take()
        {
            log.flush();
            if log.is_cut_off() {
                let name = &self.name;
                events.notice(format!(
                    "the logs of {name} are cut off by the file-size limit (ulimit -f)"
                ));
            }
            return Poll::Ready(self.finish(exit, log));
        }

        if self.flush_at.is_some_and(|time| time <= now) {
            self.flush_at = None;
            if let Some(log) = &mut self.log {
                log.flush();
            }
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

    fn finish(&self, exit: Result<Exit>, mut log: OperationLog) -> (StepStatus, RunDetails) {
        let mut details = RunDetails {
            duration_ms: (self.started_at.elapsed().as_millis() as u32).max(1),
            log_path: log.path().map(|path| path.to_string_lossy().into_owned()),
            ..RunDetails::default()
        };
        if let Ok(exit) = exit
            && !exit.is_success()
        {
            log.failure_line = Some(format!("{exit}\n"));
        }
        let (exit, summary) = match (exit, log.finish()) {
            (Ok(exit), Ok(summary)) => (exit, summary),
            (Err(error), _) | (_, Err(error)) => {
                details.add_error(&error);
                return (StepStatus::Failure, details);
            }
        };
        details.excerpt = summary.excerpt;

        let status = if !exit.is_success() {
            details.error_message = Some(exit.to_string());
            StepStatus::Failure
        } else if summary.wrote_stderr {
            StepStatus::SuccessWithWarnings
        } else {
            StepStatus::Success
        };
        (status, details)
    }

    pub fn stop(&mut self, signal: Signal, children: &mut Children) {
        self.is_stopping = true;
        if let Some(child) = self.child {
            children.cancel(child, signal);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.flush_at.into_iter().chain(self.held_open_notice_at).min()
    }
}

/// For `--node-diagnostic-dir`. Some releases of Node.js expect the folder to exist.
fn direct_node_diagnostics(spec: &RunSpec, script: &mut Script) -> Result<()> {
    let context = &spec.context;
    let Some(mut folder) = context.arguments().diagnostics_folder(&context.resolved.invocation.cwd) else {
        return Ok(());
    };
    folder.push(&context.graph().project(spec.step.index).name);
    folder.push(&context.graph().operation(spec.step.index).log_id);
    with_umask(context.umask(), || fs::create_dir_all(&folder))
        .context(|| format!("Cannot create {}", folder.display()))?;
    script.direct_node_diagnostics_to(&folder);
    Ok(())
}
