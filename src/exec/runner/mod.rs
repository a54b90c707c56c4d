//! The ways in which a run produces its result.

mod cache_restore;
mod ipc;
mod observed_script;
mod replay;
mod script_output;
mod script_run;
mod shell;

use std::task::{Poll, ready};
use std::time::Instant;

use nix::sys::signal::Signal;

pub(super) use self::cache_restore::CacheRestore;
pub(super) use self::ipc::IpcRunner;
pub(super) use self::observed_script::Observed;
pub(super) use self::replay::Replay;
pub(super) use self::shell::ShellRunner;
use super::entry_check::EntryKind;
use super::events::{RunDetails, RunEvents};
use crate::base::Error;
use crate::engine::StepStatus;
use crate::helpers::Helpers;
use crate::reactor::{ChildEvent, ChildId, Children, Turn};
use crate::store::Spawner;

pub(super) enum Runner {
    /// Executes the operation's script.
    Shell(Box<ShellRunner>),
    /// Has an IPC worker build it.
    Ipc(Box<IpcRunner>),
    /// Unpacks a cache entry, and then becomes a `Replay` of its log.
    Restore(CacheRestore),
    /// Repeats the output and status of a run that happened earlier or elsewhere.
    Replay(Replay),
}

pub(super) enum RunnerResult {
    Finished(StepStatus, RunDetails),
    /// The cache entry has gone, or is unusable for this reason.
    NotRestored(EntryKind, Option<Error>),
}

impl Runner {
    pub fn handle(&mut self, event: ChildEvent, events: &mut RunEvents, now: Instant) {
        if let Self::Shell(shell) = self {
            shell.handle(event, events, now);
        }
    }

    pub fn poll(
        &mut self,
        helpers: &mut Helpers,
        spawner: &mut Spawner<'_>,
        events: &mut RunEvents,
        turn: &Turn,
    ) -> Poll<RunnerResult> {
        let (status, details) = match self {
            Self::Shell(shell) => ready!(shell.poll(spawner, events, turn.now())),
            Self::Ipc(ipc) => ready!(ipc.poll()),
            Self::Replay(replay) => ready!(replay.poll(events, turn)),
            Self::Restore(restore) => match ready!(restore.poll(helpers)) {
                Ok(Some(replay)) => {
                    *self = Self::Replay(replay);
                    return self.poll(helpers, spawner, events, turn);
                }
                Ok(None) => return Poll::Ready(RunnerResult::NotRestored(restore.kind, None)),
                Err(error) => return Poll::Ready(RunnerResult::NotRestored(restore.kind, Some(error))),
            },
        };
        Poll::Ready(RunnerResult::Finished(status, details))
    }

    /// Returns whether there was a process to stop. Without one, it comes to its end by itself.
    pub fn stop(&mut self, signal: Signal, children: &mut Children, helpers: &mut Helpers) -> bool {
        match self {
            Self::Shell(shell) => shell.stop(signal, children),
            Self::Ipc(ipc) => ipc.stop(signal),
            Self::Restore(restore) => restore.stop(signal, helpers),
            Self::Replay(_) => return false,
        }
        true
    }

    pub fn child(&self) -> Option<ChildId> {
        match self {
            Self::Shell(shell) => shell.child(),
            Self::Ipc(_) | Self::Restore(_) | Self::Replay(_) => None,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Shell(shell) => shell.deadline(),
            Self::Ipc(ipc) => ipc.deadline(),
            Self::Restore(_) | Self::Replay(_) => None,
        }
    }
}
