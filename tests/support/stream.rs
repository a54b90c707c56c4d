//! Reads pipes, FIFOs and terminals as their bytes arrive, up to a deadline.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// How long a test waits for one event. Only a failing test waits it out, so it is far above a loaded machine's needs.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Stream {
    /// `None` once the stream has ended.
    source: Option<File>,
    bytes: Vec<u8>,
    /// How much earlier waits have passed over.
    seen_bytes: usize,
}

impl Stream {
    pub fn new(source: impl Into<OwnedFd>) -> Self {
        Self {
            source: Some(File::from(source.into())),
            ..Self::default()
        }
    }

    pub fn has_ended(&self) -> bool {
        self.source.is_none()
    }

    pub fn close(&mut self) {
        self.source = None;
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// Passes over everything up to and including `end`, if that has arrived, and returns it.
    pub fn take_through(&mut self, end: &str) -> Option<String> {
        let unseen = &self.bytes[self.seen_bytes..];
        let length = unseen.windows(end.len()).position(|window| window == end.as_bytes())? + end.len();
        self.seen_bytes += length;
        Some(String::from_utf8_lossy(&unseen[..length]).into_owned())
    }

    pub fn take_line(&mut self) -> Option<String> {
        self.take_through("\n")
            .map(|line| line.trim_end_matches(['\r', '\n']).to_owned())
    }

    fn read(&mut self) {
        let Some(source) = &mut self.source else { return };
        let mut buffer = [0; 64 * 1024];
        // A terminal reports its end as an error.
        match source.read(&mut buffer) {
            Ok(0) | Err(_) => self.close(),
            Ok(length) => self.bytes.extend_from_slice(&buffer[..length]),
        }
    }
}

/// Waits until one of the streams has news, and reads it. False if none came in time, or none can come.
pub fn read_any(streams: &mut [&mut Stream], deadline: Instant) -> bool {
    let sources = streams.iter().filter_map(|stream| stream.source.as_ref());
    let mut polled: Vec<_> = sources
        .map(|source| PollFd::new(source.as_fd(), PollFlags::POLLIN))
        .collect();
    let remaining = deadline.saturating_duration_since(Instant::now());
    if polled.is_empty() || remaining.is_zero() {
        return false;
    }
    match poll(&mut polled, PollTimeout::try_from(remaining).unwrap()) {
        Ok(0) => return false,
        Ok(_) | Err(Errno::EINTR) => {}
        Err(error) => panic!("poll: {error}"),
    }
    let ready: Vec<bool> = polled.iter().map(|source| source.any() != Some(false)).collect();
    for (stream, ready) in streams.iter_mut().filter(|stream| !stream.has_ended()).zip(ready) {
        if ready {
            stream.read();
        }
    }
    true
}
