//! Describes a child to start, and the events that a running child gives.

use std::process::Command;

use super::event_source::ChildId;
use crate::base::{Exit, Stream, Umask};
use crate::platform::script_limits::ScriptLimits;

pub struct Spawn {
    /// Its program must be an absolute path, as [`crate::base::Environment::command`] makes it.
    pub command: Command,
    pub input: ChildInput,
    pub completion: Completion,
    /// `None` leaves the child the daemon's own.
    pub umask: Option<Umask>,
    pub limits: ScriptLimits,
    /// Whether the kernel kills the child's group if the daemon dies before the child is complete.
    pub kill_on_daemon_exit: bool,
}

impl Spawn {
    /// A child with no input and the daemon's umask, which is complete on close and dies with the daemon.
    pub fn new(command: Command) -> Self {
        Self {
            command,
            input: ChildInput::None,
            completion: Completion::OnClose,
            umask: None,
            limits: ScriptLimits::default(),
            kill_on_daemon_exit: true,
        }
    }
}

pub enum ChildInput {
    None,
    /// These bytes, then the end of the file.
    Bytes(Vec<u8>),
    /// A pipe for [`super::Children::write_input`].
    Open,
    /// A socket with these bytes in it. When the child is otherwise complete, we shut down our writing side, and it
    /// completes once the other end has closed.
    Socket(Vec<u8>),
    /// A socket for [`super::Children::write_input`]. The child completes whoever else holds its end.
    Channel,
}

/// When a child that exits by itself is complete. One that is cancelled always loses its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "they read as \"complete on exit\"")]
pub enum Completion {
    /// Once it has exited, its group is killed, and its pipes are drained.
    OnExit,
    /// The same, but the group lives on and may keep writing, whatever the exit code.
    OnExitKeepingGroup,
    /// Once it has exited and both pipes have closed. If it fails, this is `OnExit`.
    OnClose,
}

#[derive(Debug)]
pub enum ChildEvent {
    Output {
        child: ChildId,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// All input so far is in the pipe. A child that has closed its end is like one that never reads.
    InputWritten { child: ChildId },
    /// What has come back through [`ChildInput::Socket`] or [`ChildInput::Channel`].
    Reply { child: ChildId, bytes: Vec<u8> },
    /// The child has exited, but other processes hold its pipes open.
    HeldOpen { child: ChildId },
    /// The last event of a child.
    Completed {
        child: ChildId,
        /// Also the id of its group. The child is reaped, so this must not be signalled.
        pid: u32,
        exit: Exit,
    },
}

impl ChildEvent {
    pub fn child(&self) -> ChildId {
        match self {
            Self::Output { child, .. }
            | Self::InputWritten { child }
            | Self::Reply { child, .. }
            | Self::HeldOpen { child }
            | Self::Completed { child, .. } => *child,
        }
    }
}
