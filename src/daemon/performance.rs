//! Carries out a routine of hooks and scripts for one client: its output, its input and its cancel.

use std::task::Poll;

use nix::sys::signal::Signal;

use super::caller::Caller;
use super::services::{Owner, Services};
use crate::base::Result;
use crate::engine::RequestId;
use crate::protocol::{Message, RequestResult};
use crate::reactor::{ChildEvent, ChildId, ChildInput, Completion, Spawn};
use crate::workspace::{Script, ScriptAction, ScriptSequence};

/// The protocol's limit on input that a client sends without credit.
const UNWRITTEN_INPUT_BYTES_MAX: usize = 1024 * 1024;

pub struct Performance {
    routine: ScriptSequence,
    /// The rule for the main script.
    completion: Completion,
    running: Option<Running>,
    /// Set once nothing more is to be started.
    result: Option<RequestResult>,
}

struct Running {
    child: ChildId,
    shows_output: bool,
    unwritten_chunks: usize,
    unwritten_bytes: usize,
}

impl Performance {
    pub fn new(routine: ScriptSequence, completion: Completion) -> Self {
        Self {
            routine,
            completion,
            running: None,
            result: None,
        }
    }

    pub fn poll(&mut self, services: &mut Services, caller: &Caller) -> Poll<RequestResult> {
        while self.running.is_none() {
            if let Some(result) = self.result.take() {
                return Poll::Ready(result);
            }
            if let Err(error) = self.act(services, caller) {
                self.result = Some(RequestResult::error(error));
            }
        }
        Poll::Pending
    }

    fn act(&mut self, services: &mut Services, caller: &Caller) -> Result<()> {
        match self.routine.next_action() {
            ScriptAction::Print(stream, text) => services.clients.print(caller.request, stream, text),
            ScriptAction::Hook { script, shows_output } => {
                self.spawn(services, caller, script, ChildInput::None, Completion::OnClose)?
                    .shows_output = shows_output;
            }
            ScriptAction::Main(script) if caller.peer.sends_input => {
                self.spawn(services, caller, script, ChildInput::Open, self.completion)?;
                services
                    .clients
                    .send(caller.request, |request_id| Message::StdinReady { request_id });
            }
            ScriptAction::Main(script) => {
                self.spawn(services, caller, script, ChildInput::None, self.completion)?;
            }
            ScriptAction::End { exit_code } => self.result = Some(RequestResult::exit(exit_code)),
        }
        Ok(())
    }

    fn spawn(
        &mut self,
        services: &mut Services,
        caller: &Caller,
        mut script: Script,
        input: ChildInput,
        completion: Completion,
    ) -> Result<&mut Running> {
        if caller.details.merges_output {
            // Two pipes would lose the order between the streams.
            script.text.insert_str(0, "exec 2>&1; ");
        }
        let child = services.spawn(
            Owner::Request(caller.request),
            Spawn {
                command: script.command()?,
                input,
                completion,
                umask: Some(caller.umask),
                kill_on_daemon_exit: true,
            },
        )?;
        Ok(self.running.insert(Running {
            child,
            shows_output: true,
            unwritten_chunks: 0,
            unwritten_bytes: 0,
        }))
    }

    pub fn handle(&mut self, services: &mut Services, request: RequestId, event: ChildEvent) {
        let Some(running) = &mut self.running else { return };
        match event {
            ChildEvent::Output { stream, bytes, .. } if running.shows_output => {
                services.clients.print(request, stream, bytes);
            }
            ChildEvent::InputWritten { .. } => {
                running.unwritten_bytes = 0;
                for _ in 0..std::mem::take(&mut running.unwritten_chunks) {
                    services
                        .clients
                        .send(request, |request_id| Message::StdinReady { request_id });
                }
            }
            ChildEvent::Completed { exit, .. } => {
                self.running = None;
                self.routine.script_ended(exit);
            }
            ChildEvent::Output { .. } | ChildEvent::HeldOpen { .. } => {}
        }
    }

    /// Slows the script down to its reader's pace.
    pub fn apply_backpressure(&self, services: &mut Services, request: RequestId) {
        if let Some(running) = &self.running {
            // A cancelled script must be able to say its last words and go.
            let is_paused = self.result.is_none() && services.clients.is_congested(request);
            if is_paused {
                services.reactor.children.pause_output(running.child);
            } else {
                services.reactor.children.resume_output(running.child);
            }
        }
    }

    pub fn write_input(&mut self, services: &mut Services, bytes: Vec<u8>) {
        let Some(running) = &mut self.running else { return };
        running.unwritten_chunks += 1;
        running.unwritten_bytes += bytes.len();
        if running.unwritten_bytes <= UNWRITTEN_INPUT_BYTES_MAX {
            services.reactor.children.write_input(running.child, bytes);
        } else {
            self.cancel(services, Signal::SIGTERM);
            self.result = Some(RequestResult::error(
                "the client sent more than 1 MiB of input without credit",
            ));
        }
    }

    pub fn close_input(&self, services: &mut Services) {
        self.running
            .iter()
            .for_each(|running| services.reactor.children.close_input(running.child));
    }

    pub fn cancel(&mut self, services: &mut Services, signal: Signal) {
        self.result = Some(RequestResult::aborted());
        self.running
            .iter()
            .for_each(|running| services.reactor.children.cancel(running.child, signal));
    }
}
