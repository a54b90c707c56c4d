//! One worker's process, and the messages on its channel. Each is a line of JSON.

use std::time::Instant;

use nix::sys::signal::Signal;
use serde::Deserialize;
use serde_json::Value;

use crate::base::{Exit, Result, Stream, Umask};
use crate::platform::script_limits::ScriptLimits;
use crate::reactor::{ChildEvent, ChildId, ChildInput, Children, Completion, GRACE_PERIOD, Spawn};
use crate::store::Spawner;
use crate::workspace::Script;

/// Moves the socket that the shell gets as its stdin to where Node looks for its channel.
const CHANNEL_SETUP: &str = "exec 3<&0 </dev/null; ";

/// A longer line is no message of the protocol.
const MESSAGE_BYTES_MAX: usize = 1024 * 1024;

pub struct IpcWorker {
    child: ChildId,
    unfinished_line: Vec<u8>,
    /// Whether it has shown that it speaks the protocol.
    is_connected: bool,
    /// `Some` while a run follows it. Between runs its output goes nowhere, as in Rush.
    events: Option<Vec<WorkerEvent>>,
    /// Who in it has asked for a run since the last one began.
    pub requestor: Option<String>,
    has_exited: bool,
    /// Set once it has been asked to exit.
    kill_at: Option<Instant>,
}

pub enum WorkerEvent {
    Output(Stream, Vec<u8>),
    /// The answer to [`IpcWorker::send_run`], with Rush's name of a status.
    Answered(String),
    Exited(Exit),
}

#[derive(Deserialize)]
#[serde(tag = "event")]
enum WorkerMessage {
    #[serde(rename = "sync")]
    Sync {},
    #[serde(rename = "after-execute")]
    AfterExecute {
        #[serde(default)]
        status: Value,
    },
    #[serde(rename = "requestRun")]
    RequestRun {
        #[serde(default)]
        requestor: Value,
    },
}

impl IpcWorker {
    pub fn start(mut script: Script, umask: Umask, limits: ScriptLimits, spawner: &mut Spawner<'_>) -> Result<Self> {
        script.text.insert_str(0, CHANNEL_SETUP);
        script.environment.set("NODE_CHANNEL_FD", "3");
        script.environment.set("NODE_CHANNEL_SERIALIZATION_MODE", "json");
        let child = spawner.spawn(Spawn {
            input: ChildInput::Channel,
            completion: Completion::OnExit,
            umask: Some(umask),
            limits,
            ..Spawn::new(script.command()?)
        })?;
        Ok(Self {
            child,
            unfinished_line: Vec::new(),
            is_connected: false,
            events: None,
            requestor: None,
            has_exited: false,
            kill_at: None,
        })
    }

    pub fn child(&self) -> ChildId {
        self.child
    }

    pub fn is_connected(&self) -> bool {
        self.is_connected
    }

    pub fn is_busy(&self) -> bool {
        self.events.is_some()
    }

    pub fn is_gone(&self) -> bool {
        self.has_exited && !self.is_busy()
    }

    pub fn begin_run(&mut self) {
        self.events = Some(Vec::new());
    }

    pub fn send_run(&mut self, children: &mut Children) {
        self.requestor = None;
        children.write_input(self.child, b"{\"command\":\"run\"}\n".into());
    }

    pub fn take_events(&mut self) -> Vec<WorkerEvent> {
        self.events.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn end_run(&mut self) {
        self.events = None;
    }

    pub fn handle(&mut self, event: ChildEvent) {
        match event {
            ChildEvent::Output { stream, bytes, .. } => self.push(WorkerEvent::Output(stream, bytes)),
            ChildEvent::Reply { bytes, .. } => self.receive(&bytes),
            ChildEvent::Completed { exit, .. } => {
                self.has_exited = true;
                self.push(WorkerEvent::Exited(exit));
            }
            ChildEvent::InputWritten { .. } | ChildEvent::HeldOpen { .. } => {}
        }
    }

    fn push(&mut self, event: WorkerEvent) {
        if let Some(events) = &mut self.events {
            events.push(event);
        }
    }

    fn receive(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.unfinished_line.len() < MESSAGE_BYTES_MAX {
                self.unfinished_line.extend(piece);
            }
            if !piece.ends_with(b"\n") {
                continue;
            }
            match serde_json::from_slice(&std::mem::take(&mut self.unfinished_line)) {
                Ok(WorkerMessage::Sync {}) => self.is_connected = true,
                Ok(WorkerMessage::AfterExecute { status }) => {
                    self.push(WorkerEvent::Answered(status.as_str().unwrap_or_default().to_owned()));
                }
                Ok(WorkerMessage::RequestRun { requestor }) => {
                    self.requestor = Some(requestor.as_str().unwrap_or("its worker").to_owned());
                }
                // A tool may use the channel for other things too.
                Err(_) => {}
            }
        }
    }

    /// For one that is idle. Closing the channel would not end it. Call it again at the deadline.
    pub fn retire(&mut self, children: &mut Children, now: Instant) {
        match self.kill_at {
            None => {
                children.write_input(self.child, b"{\"command\":\"exit\"}\n".into());
                self.kill_at = Some(now + GRACE_PERIOD);
            }
            Some(time) if time <= now => {
                children.cancel(self.child, Signal::SIGKILL);
                self.kill_at = Some(now + GRACE_PERIOD);
            }
            Some(_) => {}
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.kill_at
    }
}
