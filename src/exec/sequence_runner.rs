//! Carries out a sequence of hooks and scripts, one process at a time, with their output, input and cancelling.

use std::task::Poll;

use nix::sys::signal::Signal;

use crate::base::{Result, Stream, Umask};
use crate::platform::script_limits::ScriptLimits;
use crate::protocol::RequestResult;
use crate::reactor::{ChildEvent, ChildId, ChildInput, Children, Completion, Spawn};
use crate::store::Spawner;
use crate::workspace::{Script, ScriptAction, ScriptSequence};

/// The protocol's limit on input that a client sends without credit.
const UNWRITTEN_INPUT_BYTES_MAX: usize = 1024 * 1024;

pub struct SequenceRunner {
    sequence: ScriptSequence,
    options: ScriptOptions,
    running: Option<RunningScript>,
    /// Set once nothing more is to be started.
    result: Option<RequestResult>,
    events: Vec<ScriptEvent>,
}

pub struct ScriptOptions {
    pub umask: Umask,
    pub limits: ScriptLimits,
    /// For the main script. A hook is complete when its output closes.
    pub completion: Completion,
    /// Whether the main script gets a pipe for [`SequenceRunner::write_input`].
    pub has_input: bool,
    /// Whether stderr goes into the pipe of stdout. Two pipes would lose the order between them.
    pub merges_output: bool,
}

pub enum ScriptEvent {
    Output(Stream, Vec<u8>),
    /// One more chunk of input may be written.
    InputWanted,
}

struct RunningScript {
    child: ChildId,
    shows_output: bool,
    unwritten_chunks: usize,
    unwritten_bytes: usize,
}

impl SequenceRunner {
    pub fn new(sequence: ScriptSequence, options: ScriptOptions) -> Self {
        Self {
            sequence,
            options,
            running: None,
            result: None,
            events: Vec::new(),
        }
    }

    pub fn poll(&mut self, spawner: &mut Spawner<'_>) -> Poll<RequestResult> {
        while self.running.is_none() {
            if let Some(result) = self.result.take() {
                return Poll::Ready(result);
            }
            if let Err(error) = self.do_next_action(spawner) {
                self.result = Some(RequestResult::error(error));
            }
        }
        Poll::Pending
    }

    fn do_next_action(&mut self, spawner: &mut Spawner<'_>) -> Result<()> {
        match self.sequence.next_action() {
            ScriptAction::Print(stream, text) => self.events.push(ScriptEvent::Output(stream, text.into())),
            ScriptAction::Hook { script, shows_output } => {
                let running = self.spawn(script, ChildInput::None, Completion::OnClose, spawner)?;
                running.shows_output = shows_output;
            }
            ScriptAction::Main(script) if self.options.has_input => {
                self.spawn(script, ChildInput::Open, self.options.completion, spawner)?;
                self.events.push(ScriptEvent::InputWanted);
            }
            ScriptAction::Main(script) => {
                self.spawn(script, ChildInput::None, self.options.completion, spawner)?;
            }
            ScriptAction::End { exit_code } => self.result = Some(RequestResult::exit(exit_code)),
        }
        Ok(())
    }

    fn spawn(
        &mut self,
        mut script: Script,
        input: ChildInput,
        completion: Completion,
        spawner: &mut Spawner<'_>,
    ) -> Result<&mut RunningScript> {
        if self.options.merges_output {
            script.text.insert_str(0, "exec 2>&1; ");
        }
        let child = spawner.spawn(Spawn {
            input,
            completion,
            umask: Some(self.options.umask),
            limits: self.options.limits.clone(),
            ..Spawn::new(script.command()?)
        })?;
        Ok(self.running.insert(RunningScript {
            child,
            shows_output: true,
            unwritten_chunks: 0,
            unwritten_bytes: 0,
        }))
    }

    pub fn child(&self) -> Option<ChildId> {
        Some(self.running.as_ref()?.child)
    }

    pub fn handle(&mut self, event: ChildEvent) {
        let Some(running) = &mut self.running else { return };
        match event {
            ChildEvent::Output { stream, bytes, .. } => {
                if running.shows_output {
                    self.events.push(ScriptEvent::Output(stream, bytes));
                }
            }
            ChildEvent::InputWritten { .. } => {
                for _ in 0..running.unwritten_chunks {
                    self.events.push(ScriptEvent::InputWanted);
                }
                running.unwritten_chunks = 0;
                running.unwritten_bytes = 0;
            }
            ChildEvent::Completed { exit, .. } => {
                self.running = None;
                self.sequence.script_ended(exit);
            }
            ChildEvent::Reply { .. } | ChildEvent::HeldOpen { .. } => {}
        }
    }

    pub fn take_events(&mut self) -> Vec<ScriptEvent> {
        std::mem::take(&mut self.events)
    }

    /// A cancelled script must be able to write its last output and exit, however slow its reader is.
    pub fn may_be_paused(&self) -> bool {
        self.result.is_none()
    }

    pub fn write_input(&mut self, bytes: Vec<u8>, children: &mut Children) {
        let Some(running) = &mut self.running else { return };
        running.unwritten_chunks += 1;
        running.unwritten_bytes += bytes.len();
        if running.unwritten_bytes <= UNWRITTEN_INPUT_BYTES_MAX {
            children.write_input(running.child, bytes);
        } else {
            children.cancel(running.child, Signal::SIGTERM);
            let message = "the client sent more than 1 MiB of input without credit";
            self.result = Some(RequestResult::error(message));
        }
    }

    pub fn close_input(&self, children: &mut Children) {
        if let Some(child) = self.child() {
            children.close_input(child);
        }
    }

    pub fn cancel(&mut self, signal: Signal, children: &mut Children) {
        self.result = Some(RequestResult::aborted());
        if let Some(child) = self.child() {
            children.cancel(child, signal);
        }
    }
}
