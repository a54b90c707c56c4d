//! Writes the three log files of a running operation.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::log_excerpt::{LogExcerpt, StreamEnds};
use super::{chunk_log, files};
use crate::base::{ColorRemover, Context, Result, Stream, TextNormalizer, Umask};

/// A longer line is logged in pieces, so that memory stays flat.
const LINE_BYTES_MAX: usize = 64 << 10;
const BUFFER_BYTES: usize = 32 << 10;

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
    files: Option<LogFiles>,
    /// The first failure ends all writing.
    written: Result<()>,
    /// By [`Stream::index`].
    streams: [StreamText; 2],
    /// Both streams add to one line.
    line: String,
    /// Stderr if any of the line is.
    line_stream: Stream,
    /// Whether the start of this line has been logged already.
    line_is_continued: bool,
    wrote_stderr: bool,
    excerpt: LogExcerpt,
    stream_ends: StreamEnds,
    /// Ends an excerpt of stdout, where it counts as one of the last lines. It is in none of the files.
    pub failure_line: Option<String>,
}

#[derive(Default)]
struct StreamText {
    normalizer: TextNormalizer,
    /// Rush gives each stream a final newline of its own.
    is_mid_line: bool,
}

pub struct LogSummary {
    pub wrote_stderr: bool,
    /// Whole lines, with their colours: stderr's if there are any, and otherwise stdout's.
    pub excerpt: String,
    /// By [`Stream::index`].
    pub stream_ends: [String; 2],
}

impl OperationLog {
    /// Replaces the logs of the previous run.
    pub fn create(project_folder: &Path, log_base: &str, umask: Umask) -> Result<Self> {
        Ok(Self {
            files: Some(LogFiles::create(project_folder, log_base, umask)?),
            ..Self::without_files()
        })
    }

    /// Makes only the summary, for a run that may not replace the logs.
    pub fn without_files() -> Self {
        Self {
            files: None,
            written: Ok(()),
            streams: Default::default(),
            line: String::new(),
            line_stream: Stream::Stdout,
            line_is_continued: false,
            wrote_stderr: false,
            excerpt: LogExcerpt::default(),
            stream_ends: StreamEnds::default(),
            failure_line: None,
        }
    }

    /// The log of both streams.
    pub fn path(&self) -> Option<&Path> {
        Some(&self.files.as_ref()?.paths.text)
    }

    /// A failure to write is reported by `finish`.
    pub fn write(&mut self, stream: Stream, bytes: &[u8]) {
        if stream == Stream::Stderr && !bytes.is_empty() {
            self.wrote_stderr = true;
        }
        for piece in bytes.chunks(LINE_BYTES_MAX) {
            let state = &mut self.streams[stream.index()];
            let mut text = String::new();
            state.normalizer.push(piece, &mut text);
            if !text.is_empty() {
                state.is_mid_line = !text.ends_with('\n');
            }
            self.add_text(stream, &text);
        }
    }

    /// Puts the finished lines on disk, for someone who follows the files.
    pub fn flush(&mut self) {
        if self.written.is_ok()
            && let Some(files) = &mut self.files
        {
            self.written = files.flush();
        }
    }

    /// Whether a file has reached `ulimit -f`, as far as they are flushed. The chunks are the longest.
    pub fn is_cut_off(&self) -> bool {
        self.files.as_ref().is_some_and(|files| files.chunks.get_ref().is_full)
    }

    pub fn finish(mut self) -> Result<LogSummary> {
        for stream in [Stream::Stderr, Stream::Stdout] {
            let state = &mut self.streams[stream.index()];
            let mut rest = String::new();
            state.normalizer.finish(&mut rest);
            if state.is_mid_line || !rest.is_empty() {
                rest.push('\n');
                self.add_text(stream, &rest);
            }
        }
        if let Some(line) = &self.failure_line {
            self.excerpt.add_line(Stream::Stdout, line);
        }

        self.flush();
        self.written?;
        if let Some(files) = &mut self.files {
            files.replace_torn_chunks()?;
        }
        Ok(LogSummary {
            wrote_stderr: self.wrote_stderr,
            excerpt: self.excerpt.render(),
            stream_ends: self.stream_ends.render(),
        })
    }

    fn add_text(&mut self, stream: Stream, text: &str) {
        for piece in text.split_inclusive('\n') {
            self.line.push_str(piece);
            if stream == Stream::Stderr {
                self.line_stream = Stream::Stderr;
            }
            if piece.ends_with('\n') || self.line.len() >= LINE_BYTES_MAX {
                self.log_line();
            }
        }
    }

    /// Logs what has been collected: a line, or a piece of a very long one.
    fn log_line(&mut self) {
        if self.line_is_continued {
            self.excerpt.add_continuation(self.line_stream, &self.line);
        } else {
            self.excerpt.add_line(self.line_stream, &self.line);
            self.stream_ends.add_line(self.line_stream, &self.line);
        }
        if self.written.is_ok()
            && let Some(files) = &mut self.files
        {
            self.written = files.write_line(self.line_stream, &self.line);
        }

        self.line_is_continued = !self.line.ends_with('\n');
        if !self.line_is_continued {
            self.line_stream = Stream::Stdout;
        }
        self.line.clear();
    }
}

/// Drops what does not fit within `ulimit -f`, which is no reason for an operation to fail.
struct LogFile {
    file: File,
    is_full: bool,
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.file.write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                self.is_full = true;
                Ok(bytes.len())
            }
            written => written,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct LogFiles {
    project_folder: PathBuf,
    paths: LogPaths,
    umask: Umask,
    text: BufWriter<LogFile>,
    chunks: BufWriter<LogFile>,
    /// Created by the first line that goes in it.
    errors: Option<BufWriter<LogFile>>,
    colors: ColorRemover,
    /// Saves an allocation for each line.
    without_colors: String,
}

impl LogFiles {
    fn create(project_folder: &Path, log_base: &str, umask: Umask) -> Result<Self> {
        let paths = LogPaths::new(project_folder, log_base);
        files::remove_file(&paths.errors)?;
        Ok(Self {
            project_folder: project_folder.to_owned(),
            text: create_buffered(project_folder, &paths.text, umask)?,
            chunks: create_buffered(project_folder, &paths.chunks, umask)?,
            errors: None,
            paths,
            umask,
            colors: ColorRemover::default(),
            without_colors: String::new(),
        })
    }

    fn write_line(&mut self, stream: Stream, line: &str) -> Result<()> {
        if stream == Stream::Stderr && self.errors.is_none() {
            self.errors = Some(create_buffered(&self.project_folder, &self.paths.errors, self.umask)?);
        }
        self.without_colors.clear();
        self.colors.push(line, &mut self.without_colors);

        let attempt = || cannot_write(&self.paths);
        self.text.write_all(self.without_colors.as_bytes()).context(attempt)?;
        if stream == Stream::Stderr
            && let Some(errors) = &mut self.errors
        {
            errors.write_all(self.without_colors.as_bytes()).context(attempt)?;
        }
        chunk_log::write_chunk(&mut self.chunks, stream, line).context(attempt)
    }

    /// Native Rush cannot replay a torn line, and a replay must not pass for the whole output.
    fn replace_torn_chunks(&mut self) -> Result<()> {
        let chunks = self.chunks.get_mut();
        if !chunks.is_full {
            return Ok(());
        }
        let attempt = || cannot_write(&self.paths);
        let line = "rushd: this log was not kept, because it passed the file-size limit (ulimit -f)\n";
        chunks.file.set_len(0).context(attempt)?;
        chunk_log::write_chunk(chunks, Stream::Stdout, line).context(attempt)
    }

    fn flush(&mut self) -> Result<()> {
        let attempt = || cannot_write(&self.paths);
        self.text.flush().context(attempt)?;
        self.chunks.flush().context(attempt)?;
        if let Some(errors) = &mut self.errors {
            errors.flush().context(attempt)?;
        }
        Ok(())
    }
}

fn create_buffered(project_folder: &Path, path: &Path, umask: Umask) -> Result<BufWriter<LogFile>> {
    let file = files::create_below(project_folder, path, umask)?;
    Ok(BufWriter::with_capacity(BUFFER_BYTES, LogFile { file, is_full: false }))
}

fn cannot_write(paths: &LogPaths) -> String {
    format!("cannot write {}", paths.text.display())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::chunk_log::ChunkReader;
    use super::*;
    use crate::base::Stream::{Stderr, Stdout};
    use crate::store::log_excerpt;

    /// `chunks` has each chunk's kind before its text.
    #[track_caller]
    fn check(writes: &[(Stream, &[u8])], text: &str, errors: Option<&str>, chunks: &str, excerpt: &str) {
        let project = tempfile::tempdir().unwrap();
        let mut earlier = OperationLog::create(project.path(), "a.build", Umask::DEFAULT).unwrap();
        earlier.write(Stderr, b"from an earlier run");
        earlier.finish().unwrap();

        let mut log = OperationLog::create(project.path(), "a.build", Umask::DEFAULT).unwrap();
        for &(stream, bytes) in writes {
            log.write(stream, bytes);
        }
        let summary = log.finish().unwrap();
        assert_eq!((summary.wrote_stderr, &*summary.excerpt), (errors.is_some(), excerpt));
        let paths = LogPaths::new(project.path(), "a.build");
        assert_eq!(fs::read_to_string(paths.text).unwrap(), text);
        assert_eq!(fs::read_to_string(paths.errors).ok().as_deref(), errors);
        let mut replayed = String::new();
        for chunk in ChunkReader::open(&paths.chunks).unwrap() {
            replayed += if chunk.stream == Stderr { "E" } else { "O" };
            replayed += &chunk.text;
        }
        assert_eq!(replayed, chunks);
    }

    #[test]
    fn only_the_chunk_log_keeps_colours() {
        let colored = "\x1b[31mé\nb\n";
        check(
            &[
                (Stdout, b"\x1b[3"),
                (Stdout, b"1m\xc3"),
                (Stdout, b"\xa9\r"),
                (Stdout, b"\nb"),
            ],
            "é\nb\n",
            None,
            "O\x1b[31mé\nOb\n",
            colored,
        );
    }

    #[test]
    fn a_line_with_any_stderr_stream() {
        let writes: &[(Stream, &[u8])] = &[(Stdout, b"a\nb"), (Stderr, b"c"), (Stdout, b"d\ne\n"), (Stderr, b"\n")];
        check(writes, "a\nbcd\ne\n\n", Some("bcd\n\n"), "Oa\nEbcd\nOe\nE\n", "bcd\n\n");
        check(
            &[(Stdout, b"a"), (Stderr, b"b")],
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
            let text = lines(0..count, "");
            let excerpt = lines(0..10, "") + omitted + &lines(count - 10..count, "");
            check(
                &[(Stdout, text.as_bytes())],
                &text,
                None,
                &lines(0..count, "O"),
                &excerpt,
            );
        }
    }

    #[test]
    fn the_failure_line_is_one_of_the_last_lines_of_stdout() {
        let project = tempfile::tempdir().unwrap();
        let ten = "x\n".repeat(10);
        for (stream, end) in [
            (Stdout, format!("  ...1 line omitted...\n{}failed\n", &ten[2..])),
            (Stderr, ten.clone()),
        ] {
            let mut log = OperationLog::create(project.path(), "a.build", Umask::DEFAULT).unwrap();
            log.write(stream, ten.repeat(2).as_bytes());
            log.failure_line = Some("failed\n".to_owned());
            assert_eq!(log.finish().unwrap().excerpt, ten.clone() + &end);
        }
    }

    #[test]
    fn an_endless_line_is_logged_in_pieces() {
        let piece = "é".repeat(LINE_BYTES_MAX / 2);
        let line = piece.repeat(2);
        let excerpt = format!("{}...\n", &piece[..log_excerpt::LINE_BYTES_MAX]);
        check(
            &[(Stdout, line.as_bytes())],
            &format!("{line}\n"),
            None,
            &format!("O{piece}O{piece}O\n"),
            &excerpt,
        );
    }
}
