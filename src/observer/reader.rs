//! The daemon's side: puts a trace together from the bytes of the observer's socket.

use super::message::ObserverMessage;
use super::trace::Trace;

#[derive(Default)]
pub struct TraceReader {
    /// The start of a line.
    unparsed: Vec<u8>,
    tracer_pid: Option<u32>,
    unavailable: Option<String>,
    has_program_started: bool,
    trace: Trace,
    has_ended: bool,
    is_damaged: bool,
}

pub enum TraceResult {
    /// For this reason. No code of the program has run.
    NotStarted(String),
    /// The tracer has died, and with it the program. Its exit code means nothing.
    Lost,
    Complete(Trace),
}

impl TraceReader {
    /// Takes the bytes of a `ChildEvent::Reply`.
    pub fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unparsed.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                match serde_json::from_slice(&self.unparsed) {
                    Ok(message) => self.handle(message),
                    Err(_) => self.is_damaged = true,
                }
                self.unparsed.clear();
            }
        }
    }

    fn handle(&mut self, message: ObserverMessage) {
        match message {
            ObserverMessage::TracerStarted { pid } => self.tracer_pid = Some(pid),
            ObserverMessage::Unavailable(reason) => {
                self.unavailable.get_or_insert(reason);
            }
            ObserverMessage::ProgramStarted => self.has_program_started = true,
            ObserverMessage::Path(path) => self.trace.paths.push(path),
            ObserverMessage::End {
                opaque,
                opened_terminal,
                hindered,
            } => {
                self.trace.opaque = opaque;
                self.trace.opened_terminal = opened_terminal;
                self.trace.hindered = hindered;
                self.has_ended = true;
            }
        }
    }

    /// Gives it once. The tracer is a child of this process, and the caller must have it reaped.
    pub fn take_tracer_pid(&mut self) -> Option<u32> {
        self.tracer_pid.take()
    }

    /// Once the child has completed.
    pub fn finish(self) -> TraceResult {
        if !self.has_program_started {
            let reason = self.unavailable;
            TraceResult::NotStarted(reason.unwrap_or_else(|| "the observer has ended at its start".to_owned()))
        } else if self.has_ended && !self.is_damaged {
            TraceResult::Complete(self.trace)
        } else {
            TraceResult::Lost
        }
    }
}
