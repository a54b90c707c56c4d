//! The three log files of a running operation, and the excerpt of them that the summary shows.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{chunk_log, files};
use crate::base::{ColorRemover, Context, Result, TextNormalizer};

/// A longer line is logged in pieces, so that memory stays flat.
const LINE_BYTES_MAX: usize = 64 << 10;
const BUFFER_BYTES: usize = 32 << 10;
/// Rush shows this many lines from the start of the output, and as many from its end.
const EXCERPT_END_LINES: usize = 10;
const EXCERPT_LINE_BYTES_MAX: usize = 4096;

pub struct LogPaths {
    pub text: PathBuf,
    pub errors: PathBuf,
    pub chunks: PathBuf,
}

impl LogPaths {
    pub fn new(project_folder: &Path, log_base: &str) -> Self {
        Self {
            text: project_folder.join(format!("rush-logs/{log_base}.log")),
            errors: project_folder.join(format!("rush-logs/{log_base}.error.log")),
            chunks: project_folder.join(format!(".rush/temp/chunked-rush-logs/{log_base}.chunks.jsonl")),
        }
    }
}

pub struct OperationLog {
    project_folder: PathBuf,
    paths: LogPaths,
    text: BufWriter<File>,
    chunks: BufWriter<File>,
    /// Created by the first line that goes in it.
    errors: Option<BufWriter<File>>,
    /// The first failure ends all writing.
    outcome: Result<()>,
    /// stdout, then stderr.
    streams: [Stream; 2],
    colors: ColorRemover,
    /// Both streams add to one line, which counts as stderr if any of it is.
    line: String,
    line_is_stderr: bool,
    /// Whether the start of this line has been logged already.
    line_is_continued: bool,
    /// Saves an allocation for each line.
    without_colors: String,
    wrote_stderr: bool,
    excerpt: LogExcerpt,
    /// Ends an excerpt of stdout, where it counts as one of the last lines. It is in none of the files.
    pub failure_line: Option<String>,
}

#[derive(Default)]
struct Stream {
    normalizer: TextNormalizer,
    /// Rush gives each stream a final newline of its own.
    is_mid_line: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct LogSummary {
    pub wrote_stderr: bool,
    /// Whole lines, with their colours: stderr's if there are any, and otherwise stdout's.
    pub excerpt: String,
}

impl OperationLog {
    /// Replaces the logs of the previous run.
    pub fn create(project_folder: &Path, log_base: &str) -> Result<Self> {
        let paths = LogPaths::new(project_folder, log_base);
        files::remove_file(&paths.errors)?;
        Ok(Self {
            project_folder: project_folder.to_owned(),
            text: create_buffered(project_folder, &paths.text)?,
            chunks: create_buffered(project_folder, &paths.chunks)?,
            paths,
            errors: None,
            outcome: Ok(()),
            streams: Default::default(),
            colors: ColorRemover::default(),
            line: String::new(),
            line_is_stderr: false,
            line_is_continued: false,
            without_colors: String::new(),
            wrote_stderr: false,
            excerpt: LogExcerpt::default(),
            failure_line: None,
        })
    }

    /// The log of both streams.
    pub fn path(&self) -> &Path {
        &self.paths.text
    }

    /// A failure to write is reported by `finish`.
    pub fn write(&mut self, is_stderr: bool, bytes: &[u8]) {
        self.wrote_stderr |= is_stderr && !bytes.is_empty();
        for bytes in bytes.chunks(LINE_BYTES_MAX) {
            let (stream, mut text) = (&mut self.streams[usize::from(is_stderr)], String::new());
            stream.normalizer.push(bytes, &mut text);
            if !text.is_empty() {
                stream.is_mid_line = !text.ends_with('\n');
            }
            self.add_text(is_stderr, &text);
        }
    }

    /// Puts the finished lines on disk, for someone who follows the files.
    pub fn flush(&mut self) {
        if self.outcome.is_ok() {
            let mut writers = [&mut self.text, &mut self.chunks].into_iter().chain(&mut self.errors);
            self.outcome = writers.try_for_each(Write::flush).context(|| cannot_write(&self.paths));
        }
    }

    pub fn finish(mut self) -> Result<LogSummary> {
        for is_stderr in [true, false] {
            let (stream, mut text) = (&mut self.streams[usize::from(is_stderr)], String::new());
            stream.normalizer.finish(&mut text);
            if stream.is_mid_line || !text.is_empty() {
                self.add_text(is_stderr, &(text + "\n"));
            }
        }
        self.failure_line
            .iter()
            .for_each(|line| self.excerpt.add(false, false, line));
        self.flush();
        self.outcome.map(|()| LogSummary {
            wrote_stderr: self.wrote_stderr,
            excerpt: self.excerpt.render(),
        })
    }

    fn add_text(&mut self, is_stderr: bool, text: &str) {
        for piece in text.split_inclusive('\n') {
            self.line.push_str(piece);
            self.line_is_stderr |= is_stderr;
            let ends_line = piece.ends_with('\n');
            if !ends_line && self.line.len() < LINE_BYTES_MAX {
                continue;
            }
            self.excerpt
                .add(self.line_is_stderr, self.line_is_continued, &self.line);
            if self.outcome.is_ok() {
                self.outcome = self.write_line();
            }
            self.line.clear();
            self.line_is_stderr &= !ends_line;
            self.line_is_continued = !ends_line;
        }
    }

    fn write_line(&mut self) -> Result<()> {
        if self.line_is_stderr && self.errors.is_none() {
            self.errors = Some(create_buffered(&self.project_folder, &self.paths.errors)?);
        }
        self.without_colors.clear();
        self.colors.push(&self.line, &mut self.without_colors);
        let errors = self.errors.as_mut().filter(|_| self.line_is_stderr);
        let mut text_logs = [&mut self.text].into_iter().chain(errors);
        text_logs
            .try_for_each(|log| log.write_all(self.without_colors.as_bytes()))
            .and_then(|()| chunk_log::write_chunk(&mut self.chunks, self.line_is_stderr, &self.line))
            .context(|| cannot_write(&self.paths))
    }
}

fn create_buffered(project_folder: &Path, path: &Path) -> Result<BufWriter<File>> {
    Ok(BufWriter::with_capacity(
        BUFFER_BYTES,
        files::create_below(project_folder, path)?,
    ))
}

fn cannot_write(paths: &LogPaths) -> String {
    format!("cannot write {}", paths.text.display())
}

#[derive(Default)]
pub struct LogExcerpt {
    is_stderr: bool,
    first: Vec<String>,
    last: VecDeque<String>,
    omitted_count: u64,
}

impl LogExcerpt {
    pub fn add(&mut self, is_stderr: bool, is_continued: bool, line: &str) {
        if is_stderr && !self.is_stderr {
            *self = Self {
                is_stderr,
                ..Self::default()
            };
        } else if is_stderr != self.is_stderr || is_continued {
            return;
        }
        let mut kept = String::new();
        if self.last.len() == EXCERPT_END_LINES {
            kept = self.last.pop_front().unwrap_or_default();
            kept.clear();
            self.omitted_count += 1;
        }
        kept.push_str(&line[..line.floor_char_boundary(EXCERPT_LINE_BYTES_MAX)]);
        if !kept.ends_with('\n') {
            kept.push_str("...\n");
        }
        if self.first.len() < EXCERPT_END_LINES {
            self.first.push(kept)
        } else {
            self.last.push_back(kept)
        }
    }

    pub fn render(self) -> String {
        let omitted = match self.omitted_count {
            0 => String::new(),
            1 => "  ...1 line omitted...\n".to_owned(),
            count => format!("  ...{count} lines omitted...\n"),
        };
        self.first.into_iter().chain([omitted]).chain(self.last).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::chunk_log::ChunkReader;
    use super::*;

    /// `chunks` has each chunk's kind before its text.
    #[track_caller]
    fn check(writes: &[(bool, &[u8])], text: &str, errors: Option<&str>, chunks: &str, excerpt: &str) {
        let project = tempfile::tempdir().unwrap();
        let mut earlier = OperationLog::create(project.path(), "a.build").unwrap();
        earlier.write(true, b"from an earlier run");
        earlier.finish().unwrap();

        let mut log = OperationLog::create(project.path(), "a.build").unwrap();
        writes
            .iter()
            .for_each(|(is_stderr, bytes)| log.write(*is_stderr, bytes));
        assert_eq!(
            log.finish().unwrap(),
            LogSummary {
                wrote_stderr: errors.is_some(),
                excerpt: excerpt.into()
            }
        );
        let paths = LogPaths::new(project.path(), "a.build");
        assert_eq!(fs::read_to_string(paths.text).unwrap(), text);
        assert_eq!(fs::read_to_string(paths.errors).ok().as_deref(), errors);
        let replayed = ChunkReader::open(&paths.chunks).unwrap();
        let replayed = replayed.map(|chunk| if chunk.is_stderr { "E" } else { "O" }.to_owned() + &chunk.text);
        assert_eq!(replayed.collect::<String>(), chunks);
    }

    #[test]
    fn only_the_chunk_log_keeps_colours() {
        let colored = "\x1b[31mé\nb\n";
        check(
            &[
                (false, b"\x1b[3"),
                (false, b"1m\xc3"),
                (false, b"\xa9\r"),
                (false, b"\nb"),
            ],
            "é\nb\n",
            None,
            "O\x1b[31mé\nOb\n",
            colored,
        );
    }

    #[test]
    fn a_line_with_any_stderr_is_stderr() {
        let writes: &[(bool, &[u8])] = &[(false, b"a\nb"), (true, b"c"), (false, b"d\ne\n"), (true, b"\n")];
        check(writes, "a\nbcd\ne\n\n", Some("bcd\n\n"), "Oa\nEbcd\nOe\nE\n", "bcd\n\n");
        check(
            &[(false, b"a"), (true, b"b")],
            "ab\n\n",
            Some("ab\n"),
            "Eab\nO\n",
            "ab\n",
        );
    }

    #[test]
    fn the_excerpt_keeps_both_ends() {
        let lines = |range: std::ops::Range<u32>, kind: &str| range.map(|n| format!("{kind}{n}\n")).collect::<String>();
        for (count, omitted) in [
            (20, ""),
            (21, "  ...1 line omitted...\n"),
            (99, "  ...79 lines omitted...\n"),
        ] {
            let (text, excerpt) = (
                lines(0..count, ""),
                lines(0..10, "") + omitted + &lines(count - 10..count, ""),
            );
            check(
                &[(false, text.as_bytes())],
                &text,
                None,
                &lines(0..count, "O"),
                &excerpt,
            );
        }
    }

    #[test]
    fn the_failure_line_is_one_of_the_last_lines_of_stdout() {
        let (project, ten) = (tempfile::tempdir().unwrap(), "x\n".repeat(10));
        for (is_stderr, end) in [
            (false, format!("  ...1 line omitted...\n{}failed\n", &ten[2..])),
            (true, ten.clone()),
        ] {
            let mut log = OperationLog::create(project.path(), "a.build").unwrap();
            log.write(is_stderr, ten.repeat(2).as_bytes());
            log.failure_line = Some("failed\n".to_owned());
            assert_eq!(log.finish().unwrap().excerpt, ten.clone() + &end);
        }
    }

    #[test]
    fn an_endless_line_is_logged_in_pieces() {
        let piece = "é".repeat(LINE_BYTES_MAX / 2);
        let (line, excerpt) = (piece.repeat(2), format!("{}...\n", &piece[..EXCERPT_LINE_BYTES_MAX]));
        check(
            &[(false, line.as_bytes())],
            &format!("{line}\n"),
            None,
            &format!("O{piece}O{piece}O\n"),
            &excerpt,
        );
    }
}
