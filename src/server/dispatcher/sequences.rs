//! Connects a request's hooks and scripts with its client: their output, their input, and the reader's pace.

use std::task::Poll;

use super::Dispatcher;
use crate::engine::RequestId;
use crate::exec::{ScriptEvent, SequenceRunner};
use crate::protocol::{Message, RequestResult};
use crate::reactor::ChildEvent;
use crate::store::Spawner;

impl Dispatcher {
    pub(super) fn poll_scripts(&mut self, id: RequestId, runner: &mut SequenceRunner) -> Poll<RequestResult> {
        // A script that needs no lock is no concern of the lease's next holder.
        let is_admitted = self.engine.admitted().contains(&id);
        let mut spawner = Spawner {
            children: &mut self.reactor.children,
            lease: if is_admitted { self.lock.lease.as_mut() } else { None },
        };
        let result = runner.poll(&mut spawner);

        for event in runner.take_events() {
            match event {
                ScriptEvent::Output(stream, bytes) => self.clients.print(id, stream, bytes),
                ScriptEvent::InputWanted => self.clients.send(id, |request_id| Message::StdinReady { request_id }),
            }
        }
        result
    }

    pub(super) fn handle_script_event(&mut self, id: RequestId, event: ChildEvent) {
        if let Some(runner) = self
            .requests
            .get_mut(&id)
            .and_then(|request| request.sequence_runner_mut())
        {
            runner.handle(event);
        }
    }

    pub fn write_input(&mut self, id: RequestId, bytes: Vec<u8>) {
        if let Some(runner) = self
            .requests
            .get_mut(&id)
            .and_then(|request| request.sequence_runner_mut())
        {
            runner.write_input(bytes, &mut self.reactor.children);
        }
    }

    pub fn close_input(&mut self, id: RequestId) {
        if let Some(runner) = self.requests.get(&id).and_then(|request| request.sequence_runner()) {
            runner.close_input(&mut self.reactor.children);
        }
    }

    pub(super) fn pause_scripts_of_slow_readers(&mut self) {
        for (&id, request) in &self.requests {
            let Some(runner) = request.sequence_runner() else {
                continue;
            };
            let Some(child) = runner.child() else { continue };
            if runner.may_be_paused() && self.clients.is_congested(id) {
                self.reactor.children.pause_output(child);
            } else {
                self.reactor.children.resume_output(child);
            }
        }
    }
}
