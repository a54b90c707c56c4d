//! Keeps the first and last lines of an operation's output, for the summary of a build.

use std::collections::VecDeque;

use crate::base::Stream;

/// Rush shows this many lines from the start of the output, and as many from its end.
const LINES_AT_EACH_END: usize = 10;
pub(super) const LINE_BYTES_MAX: usize = 4096;

/// It holds stderr's lines if there are any, and otherwise stdout's.
#[derive(Default)]
pub struct LogExcerpt {
    has_stderr: bool,
    first: Vec<String>,
    last: VecDeque<String>,
    omitted_count: u64,
}

impl LogExcerpt {
    /// A line that is too long, or lacks its newline, is shown as cut off.
    pub fn add_line(&mut self, stream: Stream, line: &str) {
        match stream {
            Stream::Stdout if self.has_stderr => return,
            Stream::Stderr if !self.has_stderr => {
                *self = Self {
                    has_stderr: true,
                    ..Self::default()
                }
            }
            Stream::Stdout | Stream::Stderr => {}
        }

        let mut kept = self.make_room();
        kept.push_str(&line[..line.floor_char_boundary(LINE_BYTES_MAX)]);
        if !kept.ends_with('\n') {
            kept.push_str("...\n");
        }

        if self.first.len() < LINES_AT_EACH_END {
            self.first.push(kept);
        } else {
            self.last.push_back(kept);
        }
    }

    /// Takes a later piece of a very long line. That line is shown already, unless this piece is the first of stderr.
    pub(super) fn add_continuation(&mut self, stream: Stream, piece: &str) {
        if stream == Stream::Stderr && !self.has_stderr {
            self.add_line(stream, piece);
        }
    }

    /// Omits a line if the excerpt is full. Returns an empty string, which reuses that line's allocation.
    fn make_room(&mut self) -> String {
        if self.last.len() < LINES_AT_EACH_END {
            return String::new();
        }
        self.omitted_count += 1;
        let mut omitted = self.last.pop_front().unwrap_or_default();
        omitted.clear();
        omitted
    }

    pub fn render(self) -> String {
        let mut text = self.first.concat();
        match self.omitted_count {
            0 => {}
            1 => text += "  ...1 line omitted...\n",
            count => text += &format!("  ...{count} lines omitted...\n"),
        }
        text.extend(self.last);
        text
    }
}
