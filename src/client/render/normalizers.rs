//! Turns the bytes of one operation's stdout and stderr into text.

use crate::base::{Stream, TextNormalizer};
use crate::protocol::wording::Palette;

/// Each stream has its own, because a chunk may end within a character or an escape sequence.
pub struct StreamNormalizers {
    stdout: TextNormalizer,
    stderr: TextNormalizer,
}

impl StreamNormalizers {
    /// The script's own colours are removed unless `palette` has colours.
    pub fn new(palette: Palette) -> Self {
        Self {
            stdout: palette.text_normalizer(),
            stderr: palette.text_normalizer(),
        }
    }

    /// Returns all text that is certain so far.
    pub fn push(&mut self, stream: Stream, bytes: &[u8]) -> String {
        let mut text = String::new();
        self.of(stream).push(bytes, &mut text);
        text
    }

    /// Returns what was held back, now that the stream has ended.
    pub fn finish(&mut self, stream: Stream) -> String {
        let mut text = String::new();
        self.of(stream).finish(&mut text);
        text
    }

    fn of(&mut self, stream: Stream) -> &mut TextNormalizer {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }
}
