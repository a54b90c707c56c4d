//! What a run tells the rest of the daemon.

use std::fmt::Display;

use crate::base::{Stream, TextNormalizer};
use crate::engine::RunResult;

/// A replayed log has a chunk for each line, and each event can cost a write. So output is joined up to this size.
const JOINED_BYTES_MAX: usize = 64 * 1024;

pub enum RunEvent {
    /// Text of its script, or of the log in its cache entry. It ends between characters.
    Output(Stream, String),
    /// A line of our own, which is no part of its output or its logs.
    Notice(String),
    /// It starts on other inputs than those that were hashed.
    InputsChanged,
    /// It waits for another machine, and needs no slot meanwhile.
    Paused,
    WantsSlot,
    /// Its processes are gone.
    Exited,
    Ended(RunResult, RunDetails),
    /// Its cache entry could not be made.
    EntryNotSaved,
    /// The last event: all that is kept of it has been written.
    Closed,
}

/// What a report shows of a run that has ended.
#[derive(Clone, Default)]
pub struct RunDetails {
    pub duration_ms: u32,
    /// When it gave up its slot.
    pub exited_us: Option<u64>,
    pub error_message: Option<String>,
    /// The part of its output that the summary repeats.
    pub excerpt: String,
    /// The last lines of each stream, by [`Stream::index`].
    pub stream_ends: [String; 2],
    pub log_path: Option<String>,
    pub is_from_other_cobuild_runner: bool,
}

impl RunDetails {
    pub fn add_error(&mut self, error: &impl Display) {
        self.error_message = Some(error.to_string());
        self.excerpt += &format!("{error}\n");
    }
}

/// The events of one run that nobody has taken yet.
#[derive(Default)]
pub(super) struct RunEvents {
    events: Vec<RunEvent>,
    stdout: TextNormalizer,
    stderr: TextNormalizer,
}

impl RunEvents {
    pub fn push(&mut self, event: RunEvent) {
        self.events.push(event);
    }

    pub fn notice(&mut self, text: String) {
        self.push(RunEvent::Notice(text));
    }

    /// The start of a character that is not yet complete is held back.
    pub fn output(&mut self, stream: Stream, bytes: &[u8]) {
        let mut text = String::with_capacity(bytes.len());
        self.normalizer(stream).push(bytes, &mut text);
        self.push_text(stream, text);
    }

    pub fn finish_output(&mut self) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            let mut rest = String::new();
            self.normalizer(stream).finish(&mut rest);
            self.push_text(stream, rest);
        }
    }

    pub fn take(&mut self) -> Vec<RunEvent> {
        std::mem::take(&mut self.events)
    }

    fn normalizer(&mut self, stream: Stream) -> &mut TextNormalizer {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }

    fn push_text(&mut self, stream: Stream, text: String) {
        if text.is_empty() {
            return;
        }
        if let Some(RunEvent::Output(last_stream, last_text)) = self.events.last_mut()
            && *last_stream == stream
            && last_text.len() + text.len() <= JOINED_BYTES_MAX
        {
            last_text.push_str(&text);
        } else {
            self.push(RunEvent::Output(stream, text));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(mut events: RunEvents) -> Vec<String> {
        let texts = events.take().into_iter().filter_map(|event| match event {
            RunEvent::Output(_, text) | RunEvent::Notice(text) => Some(text),
            _ => None,
        });
        texts.collect()
    }

    #[test]
    fn only_adjacent_output_of_one_stream_is_joined() {
        let mut events = RunEvents::default();
        events.output(Stream::Stdout, b"a\n");
        events.output(Stream::Stdout, b"b\n");
        events.output(Stream::Stderr, b"c\n");
        events.output(Stream::Stdout, b"d\n");
        events.notice("e".into());
        events.output(Stream::Stdout, b"f\n");

        assert_eq!(texts(events), ["a\nb\n", "c\n", "d\n", "e", "f\n"]);
    }

    #[test]
    fn joined_output_has_a_bounded_size() {
        let mut events = RunEvents::default();
        for _ in 0..=JOINED_BYTES_MAX {
            events.output(Stream::Stdout, b"\n");
        }

        let lengths: Vec<usize> = texts(events).iter().map(String::len).collect();
        assert_eq!(lengths, [JOINED_BYTES_MAX, 1]);
    }
}
