//! What a run prints: into its logs, to its subscribers, and into a transcript for those who join later.

use std::path::Path;
use std::rc::Rc;

use super::clients::Clients;
use crate::base::{Result, Stream, TextNormalizer, error};
use crate::engine::RequestId;
use crate::protocol::Frame;
use crate::reactor::SpillBuffer;
use crate::store::{LogSummary, OperationLog};

pub struct RunOutput {
    name: Rc<str>,
    pub subscribers: Vec<RequestId>,
    pub log: Option<OperationLog>,
    /// Log frames, which are the same for every client.
    transcript: Result<SpillBuffer>,
    /// Clients decode each frame by itself, so frames end between characters.
    text: [TextNormalizer; 2],
}

impl RunOutput {
    pub fn new(name: Rc<str>, spill_folder: &Path) -> Self {
        let transcript = Ok(SpillBuffer::new(spill_folder.into()));
        Self {
            name,
            subscribers: Vec::new(),
            log: None,
            transcript,
            text: Default::default(),
        }
    }

    pub fn subscribe(&mut self, clients: &mut Clients, request: RequestId) {
        self.subscribers.push(request);
        match &self.transcript {
            Ok(transcript) => clients.replay(request, transcript),
            Err(error) => clients.print(request, Stream::Stderr, format!("rushd: {error}\n")),
        }
    }

    pub fn write(&mut self, clients: &mut Clients, stream: Stream, bytes: &[u8]) {
        self.log.iter_mut().for_each(|log| log.write(stream, bytes));
        let mut text = String::with_capacity(bytes.len());
        self.text[stream as usize].push(bytes, &mut text);
        self.publish(clients, stream, &text);
    }

    fn publish(&mut self, clients: &mut Clients, stream: Stream, text: &str) {
        if text.is_empty() {
            return;
        }
        let frame = Frame::Log {
            stream,
            id: &self.name,
            bytes: text.as_bytes(),
        }
        .encode();
        self.subscribers
            .iter()
            .for_each(|&request| clients.forward(request, frame.clone()));
        if let Ok(Err(cause)) = self.transcript.as_mut().map(|transcript| transcript.push(frame)) {
            self.transcript = Err(error!("the earlier output of {} could not be kept: {cause}", self.name));
        }
    }

    /// Tells the subscribers something about the run, outside its block and its logs.
    pub fn notify(&self, clients: &mut Clients, notice: &str) {
        log::info!("{notice}");
        self.subscribers
            .iter()
            .for_each(|&request| clients.notify(request, notice));
    }

    /// `None` if no script ran.
    pub fn finish(&mut self, clients: &mut Clients) -> Option<Result<LogSummary>> {
        for stream in [Stream::Stdout, Stream::Stderr] {
            let mut rest = String::new();
            self.text[stream as usize].finish(&mut rest);
            self.publish(clients, stream, &rest);
        }
        self.log.take().map(OperationLog::finish)
    }
}
