//! Sends a run's output to the builds that share it, and keeps that output for those that join later.

use std::path::Path;
use std::rc::Rc;

use crate::base::{Result, Stream, error};
use crate::engine::{BuildId, RequestId, StepId};
use crate::exec::RunDetails;
use crate::protocol::Frame;
use crate::reactor::SpillBuffer;
use crate::server::clients::Clients;

pub struct Transcript {
    /// Of the run's operation.
    name: Rc<str>,
    pub started_by: BuildId,
    subscribers: Vec<(StepId, RequestId)>,
    /// The output so far, as log frames.
    frames: Result<SpillBuffer>,
    /// Once the run has ended.
    pub details: Option<RunDetails>,
}

impl Transcript {
    pub fn new(name: Rc<str>, started_by: BuildId, spill_folder: &Path) -> Self {
        Self {
            name,
            started_by,
            subscribers: Vec::new(),
            frames: Ok(SpillBuffer::new(spill_folder.into())),
            details: None,
        }
    }

    pub fn subscribe(&mut self, step: StepId, request: RequestId, clients: &mut Clients) {
        self.subscribers.push((step, request));
        match &self.frames {
            Ok(frames) => clients.send_log_frames(request, frames),
            Err(error) => clients.notify(request, &error.to_string()),
        }
    }

    pub fn subscribed_steps(&self) -> impl Iterator<Item = StepId> {
        self.subscribers.iter().map(|&(step, _)| step)
    }

    pub fn write(&mut self, stream: Stream, text: &str, clients: &mut Clients) {
        let frame = Frame::Log {
            stream,
            id: &self.name,
            bytes: text.as_bytes(),
        };
        let frame = frame.encode();
        for &(_, request) in &self.subscribers {
            clients.send_log_frame(request, stream, &frame);
        }
        if let Ok(frames) = &mut self.frames
            && let Err(cause) = frames.push(frame)
        {
            self.frames = Err(error!("the earlier output of {} could not be kept: {cause}", self.name));
        }
    }

    /// Tells the subscribers something about the run, outside its output.
    pub fn notify(&self, notice: &str, clients: &mut Clients) {
        for &(_, request) in &self.subscribers {
            clients.notify(request, notice);
        }
    }
}
