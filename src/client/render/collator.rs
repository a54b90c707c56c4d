//! Prints a build as Rush does: one operation's output at a time, each block under its own header.

use std::io;
use std::rc::Rc;

use super::console::Console;
use super::normalizers::StreamNormalizers;
use super::short_report;
use crate::base::Stream;
use crate::protocol::wording::{Color, Palette, printable, status_color};
use crate::protocol::{FinishedOperation, Frame, FrameDecoder, OperationStatus, Prediction, Progress};
use crate::reactor::SpillBuffer;

pub struct Collator {
    palette: Palette,
    /// Whether a build that is not verbose gets a short report, which has no blocks.
    prefers_short: bool,
    is_verbose: bool,
    operation_count: usize,
    /// The last number given out: one for each header, and for each blocked or aborted operation, which gets none.
    last_number: usize,
    /// Operations that have started and are not printed to their end, oldest first.
    blocks: Vec<OutputBlock>,
    /// The name of the block whose output goes straight to the console.
    active: Option<Rc<str>>,
}

/// The output of one operation.
struct OutputBlock {
    name: Rc<str>,
    /// The 3 in `3 of 10`. It is given out when the header is first printed.
    number: Option<usize>,
    /// Log frames that wait until the block is active.
    held_frames: SpillBuffer,
    normalizers: StreamNormalizers,
    /// Whether the last text that it printed did not end its line.
    has_open_line: bool,
    finished: Option<FinishedOperation>,
}

impl Collator {
    pub fn new(palette: Palette, prefers_short: bool) -> Self {
        Self {
            palette,
            prefers_short,
            is_verbose: false,
            operation_count: 0,
            last_number: 0,
            blocks: Vec::new(),
            active: None,
        }
    }

    pub fn add_progress(&mut self, console: &mut Console, progress: Progress) -> io::Result<()> {
        match progress {
            Progress::Planned {
                operation_count,
                is_verbose,
            } => {
                // Each pass of a watch starts afresh.
                *self = Self::new(self.palette, self.prefers_short);
                self.operation_count = operation_count;
                self.is_verbose = is_verbose;
            }
            Progress::Started { operation_id, cause } if self.is_short() => {
                if let Some(cause) = cause {
                    short_report::print_cause(console, &operation_id, &cause);
                }
            }
            Progress::Finished(finished) if self.is_short() => {
                short_report::print_finished(console, &finished, self.palette);
            }
            Progress::FinishedWithoutRun { .. } if self.is_short() => {}
            Progress::Started { operation_id, cause } => {
                self.add_block(operation_id.clone());
                if let Some(cause) = cause {
                    // Whether it runs or is restored may not be known until a remote cache has answered.
                    let line = format!("Cannot be skipped because {cause}.\n");
                    self.print_or_hold(console, &operation_id, Stream::Stdout, line.as_bytes())?;
                }
            }
            Progress::Finished(finished) => self.finish_operation(console, finished)?,
            Progress::FinishedWithoutRun {
                status, operation_ids, ..
            } => {
                for name in operation_ids {
                    self.finish_operation(console, FinishedOperation::without_run(name, status))?;
                }
            }
            Progress::Predicted {
                operation_id,
                cause,
                prediction,
                depending_on,
            } => print_prediction(console, &operation_id, prediction, &cause, depending_on.as_deref()),
            Progress::AllFinished { .. } => self.close_all_blocks(console)?,
            Progress::Watch(progress) => console.print(Stream::Stderr, progress.lines(self.palette)),
        }
        Ok(())
    }

    fn is_short(&self) -> bool {
        self.prefers_short && !self.is_verbose
    }

    /// As in Rush, an operation's stdout is shown only with `--verbose`.
    pub fn add_output(&mut self, console: &mut Console, name: &str, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if stream == Stream::Stdout && !self.is_verbose {
            return Ok(());
        }
        self.print_or_hold(console, name, stream, bytes)
    }

    /// Makes way for other text. The active block gets its header again when it next has output.
    pub fn interrupt(&mut self, console: &mut Console) {
        if let Some(index) = self.active_index() {
            self.blocks[index].end_line(console);
        }
        self.active = None;
    }

    pub fn has_open_line(&self) -> bool {
        self.blocks.iter().any(|block| block.has_open_line)
    }

    fn print_or_hold(&mut self, console: &mut Console, name: &str, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let Some(index) = self.index_of(name) else {
            return Ok(());
        };
        if self.active.is_none() {
            self.activate_block(console, index)?;
        }

        if self.is_active(name) {
            self.blocks[index].print(console, stream, bytes);
            Ok(())
        } else {
            self.blocks[index].hold(stream, bytes)
        }
    }

    fn finish_operation(&mut self, console: &mut Console, finished: FinishedOperation) -> io::Result<()> {
        let status = finished.status;
        let is_active = self.is_active(&finished.operation_id);
        let index = match self.index_of(&finished.operation_id) {
            Some(index) => index,
            None if matches!(status, OperationStatus::Blocked | OperationStatus::Aborted) => {
                self.finish_without_header(console, &finished);
                return Ok(());
            }
            None => self.add_block(finished.operation_id.clone()),
        };
        self.blocks[index].finished = Some(finished);

        if status == OperationStatus::Failure && !is_active {
            // A failure does not wait behind an operation that may run for minutes.
            self.interrupt(console);
            self.activate_block(console, index)?;
            self.close_block(console, index);
        } else if is_active || self.active.is_none() {
            self.print_waiting_blocks(console)?;
        }
        Ok(())
    }

    /// For an operation that was blocked or aborted before it started.
    fn finish_without_header(&mut self, console: &mut Console, finished: &FinishedOperation) {
        self.last_number += 1;
        if finished.status == OperationStatus::Blocked {
            self.interrupt(console);
            self.print_closing_line(console, finished);
        }
    }

    /// No more will be said of any operation, so those that still run are closed as such.
    fn close_all_blocks(&mut self, console: &mut Console) -> io::Result<()> {
        for block in &mut self.blocks {
            if block.finished.is_none() {
                let still_running = FinishedOperation::without_run(block.name.clone(), OperationStatus::Executing);
                block.finished = Some(still_running);
            }
        }
        self.print_waiting_blocks(console)
    }

    /// Closes the active block, prints those that have finished meanwhile, and activates the first with held output.
    fn print_waiting_blocks(&mut self, console: &mut Console) -> io::Result<()> {
        if let Some(index) = self.active_index() {
            self.close_block(console, index);
        }
        while let Some(index) = self.blocks.iter().position(|block| block.finished.is_some()) {
            self.activate_block(console, index)?;
            self.close_block(console, index);
        }
        if let Some(index) = self.blocks.iter().position(|block| !block.held_frames.is_empty()) {
            self.activate_block(console, index)?;
        }
        Ok(())
    }

    /// Returns its index.
    fn add_block(&mut self, name: Rc<str>) -> usize {
        self.blocks.push(OutputBlock::new(name, self.palette));
        self.blocks.len() - 1
    }

    /// Prints the block's header and its held output.
    fn activate_block(&mut self, console: &mut Console, index: usize) -> io::Result<()> {
        let block = &mut self.blocks[index];
        let number = match block.number {
            Some(number) => number,
            None => {
                self.last_number += 1;
                self.last_number
            }
        };
        block.number = Some(number);
        self.active = Some(block.name.clone());

        let position = format!("{number} of {}", self.operation_count);
        let header = self.palette.rule('=', Color::Cyan, &block.name, Some(&position));
        let blank_line = if self.is_verbose { "\n" } else { "" };
        console.print(Stream::Stdout, format_args!("\n{header}\n{blank_line}"));
        // It borrows the block's name.
        drop(header);

        block.print_held(console)
    }

    fn close_block(&mut self, console: &mut Console, index: usize) {
        let mut block = self.blocks.remove(index);
        block.end_line(console);
        if let Some(finished) = &block.finished {
            self.print_closing_line(console, finished);
        }
        self.active = None;
    }

    fn print_closing_line(&self, console: &mut Console, finished: &FinishedOperation) {
        if !self.is_verbose {
            short_report::print_excerpt(console, Stream::Stdout, finished, self.palette);
        }
        let (stream, line) = finished.closing_line();
        console.print_line(stream, self.palette.paint(status_color(finished.status), line));
    }

    fn is_active(&self, name: &str) -> bool {
        self.active.as_deref() == Some(name)
    }

    fn active_index(&self) -> Option<usize> {
        self.index_of(self.active.as_ref()?)
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.blocks.iter().position(|block| *block.name == *name)
    }
}

impl OutputBlock {
    fn new(name: Rc<str>, palette: Palette) -> Self {
        Self {
            name,
            number: None,
            held_frames: SpillBuffer::new(std::env::temp_dir().into()),
            normalizers: StreamNormalizers::new(palette),
            has_open_line: false,
            finished: None,
        }
    }

    /// Kept as a frame, which remembers the stream.
    fn hold(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let frame = Frame::Log { stream, id: "", bytes };
        self.held_frames.push(frame.encode())
    }

    fn print_held(&mut self, console: &mut Console) -> io::Result<()> {
        let mut decoder = FrameDecoder::default();
        while !self.held_frames.is_empty() {
            self.held_frames.write_to(decoder.buffer())?;
            while let Ok(Some(Frame::Log { stream, bytes, .. })) = decoder.next_frame() {
                self.print(console, stream, bytes);
            }
        }
        Ok(())
    }

    fn print(&mut self, console: &mut Console, stream: Stream, bytes: &[u8]) {
        let text = self.normalizers.push(stream, bytes);
        if !text.is_empty() {
            self.has_open_line = !text.ends_with('\n');
            console.write(stream, text.as_bytes());
        }
    }

    fn end_line(&mut self, console: &mut Console) {
        if self.has_open_line {
            self.has_open_line = false;
            console.write(Stream::Stdout, b"\n");
        }
    }
}

/// The line of `--dry-run` for one operation.
fn print_prediction(
    console: &mut Console,
    name: &str,
    prediction: Prediction,
    cause: &str,
    depending_on: Option<&str>,
) {
    let action = match prediction {
        Prediction::Run => "run",
        Prediction::Restore => "be restored from the build cache",
        Prediction::RunOrDownload => "run, or be restored from the remote cache,",
    };
    let line = match depending_on {
        Some(dependency) => {
            let action = action.trim_end_matches(',');
            format!("{name} may {action}, depending on what {dependency} produces.")
        }
        None => format!("{name} would {action} because {cause}."),
    };
    console.print_line(Stream::Stdout, printable(&line));
}
