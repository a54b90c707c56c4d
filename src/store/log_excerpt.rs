//! Keeps a few lines of an operation's output: for the summary of a build, and to show at once why it has failed.

use std::collections::VecDeque;

use crate::base::Stream;

/// Rush shows this many lines from the start of the output, and as many from its end.
const LINES_AT_EACH_END: usize = 10;
const LINES_AT_STREAM_END: usize = 30;
pub(super) const LINE_BYTES_MAX: usize = 4096;

/// It holds stderr's lines if there are any, and otherwise stdout's.
#[derive(Default)]
pub struct LogExcerpt {
    has_stderr: bool,
    first: LastLines<LINES_AT_EACH_END>,
    last: LastLines<LINES_AT_EACH_END>,
}

/// The last lines of each stream.
#[derive(Default)]
pub struct StreamEnds([LastLines<LINES_AT_STREAM_END>; 2]);

#[derive(Default)]
struct LastLines<const COUNT_MAX: usize> {
    lines: VecDeque<String>,
    omitted_count: u64,
}

impl LogExcerpt {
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

        if self.first.lines.len() < LINES_AT_EACH_END {
            self.first.push(line);
        } else {
            self.last.push(line);
        }
    }

    /// Takes a later piece of a very long line. That line is shown already, unless this piece is the first of stderr.
    pub(super) fn add_continuation(&mut self, stream: Stream, piece: &str) {
        if stream == Stream::Stderr && !self.has_stderr {
            self.add_line(stream, piece);
        }
    }

    pub fn render(self) -> String {
        self.first.render() + &self.last.render()
    }
}

impl StreamEnds {
    pub fn add_line(&mut self, stream: Stream, line: &str) {
        self.0[stream.index()].push(line);
    }

    /// By [`Stream::index`].
    pub fn render(self) -> [String; 2] {
        self.0.map(LastLines::render)
    }
}

impl<const COUNT_MAX: usize> LastLines<COUNT_MAX> {
    /// A line that is too long, or lacks its newline, is shown as cut off.
    fn push(&mut self, line: &str) {
        let mut kept = String::new();
        if self.lines.len() == COUNT_MAX {
            self.omitted_count += 1;
            // This reuses the allocation.
            kept = self.lines.pop_front().unwrap_or_default();
            kept.clear();
        }
        kept.push_str(&line[..line.floor_char_boundary(LINE_BYTES_MAX)]);
        if !kept.ends_with('\n') {
            kept.push_str("...\n");
        }
        self.lines.push_back(kept);
    }

    fn render(self) -> String {
        let mut text = match self.omitted_count {
            0 => String::new(),
            1 => "  ...1 line omitted...\n".to_owned(),
            count => format!("  ...{count} lines omitted...\n"),
        };
        text.extend(self.lines);
        text
    }
}
