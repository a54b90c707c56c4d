//! Starts one script under observation, and follows its observer.

use std::time::{Duration, Instant};

use crate::base::{Context, Result, Umask};
use crate::observer::{Hindrance, Launch, Trace, TraceReader, TraceResult};
use crate::platform::script_limits::ScriptLimits;
use crate::reactor::{ChildId, Children, GRACE_PERIOD, Spawn};
use crate::store::Spawner;
use crate::workspace::Script;

/// How long a tracer may take once its script is killed. While it is stopped or stuck, the script cannot end.
const TRACER_WAIT_MAX: Duration = Duration::from_secs(1);

/// What came of observing a script.
#[derive(Default)]
pub enum Observed {
    /// It ran unobserved.
    #[default]
    No,
    /// It failed while it was observed, and ran again unobserved.
    Hindered(Hindrance),
    Yes(Trace),
}

#[derive(Default)]
pub struct ObservedScript {
    reader: TraceReader,
    tracer_pid: Option<u32>,
    /// Set by a cancel.
    kill_tracer_at: Option<Instant>,
}

impl ObservedScript {
    pub fn spawn(script: &Script, umask: Umask, limits: ScriptLimits, spawner: &mut Spawner<'_>) -> Result<ChildId> {
        let launch = Launch {
            program: script.command()?.get_program().into(),
            arguments: script.arguments().map(str::to_owned).into(),
            environment: script.environment.clone(),
        };
        let spawn = launch
            .spawn_in(&script.folder)
            .context(|| "cannot start the observer")?;
        spawner.spawn(Spawn {
            umask: Some(umask),
            limits,
            ..spawn
        })
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.reader.push(bytes);
    }

    /// Must follow every [`Self::receive`].
    pub fn advance(&mut self, children: &mut Children, now: Instant) {
        if let Some(pid) = self.reader.take_tracer_pid() {
            self.tracer_pid = Some(pid);
            children.adopt(pid);
        }
        if self.kill_tracer_at.is_some_and(|time| time <= now) {
            self.kill_tracer_at = None;
            if let Some(pid) = self.tracer_pid {
                children.kill_adopted(pid);
            }
        }
    }

    pub fn note_cancel(&mut self, now: Instant) {
        self.kill_tracer_at.get_or_insert(now + GRACE_PERIOD + TRACER_WAIT_MAX);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.kill_tracer_at
    }

    pub fn finish(self) -> TraceResult {
        self.reader.finish()
    }
}
