//! Prints a build as Rush does: one operation's output at a time, each block under its own header.

use std::io;
use std::rc::Rc;

use super::console::Console;
use crate::base::{Stream, TextNormalizer};
use crate::protocol::wording::{Color, Palette, printable, status_color};
use crate::protocol::{FinishedOperation, Frame, FrameDecoder, OperationStatus, Prediction, Progress};
use crate::reactor::SpillBuffer;

pub struct Collator {
    palette: Palette,
    is_verbose: bool,
    total: usize,
    /// Headers so far, and blocked operations, which get none.
    count: usize,
    /// Operations that have started and are not printed to their end, oldest first.
    blocks: Vec<OutputBlock>,
    /// The one whose output goes straight to the console.
    live: Option<Rc<str>>,
}

struct OutputBlock {
    name: Rc<str>,
    number: Option<usize>,
    /// Log frames that wait for the block's turn.
    held: SpillBuffer,
    /// For stdout and stderr.
    text: [TextNormalizer; 2],
    has_open_line: bool,
    finished: Option<FinishedOperation>,
}

impl Collator {
    pub fn new(palette: Palette) -> Self {
        Self {
            palette,
            is_verbose: false,
            total: 0,
            count: 0,
            blocks: Vec::new(),
            live: None,
        }
    }

    pub fn progress(&mut self, console: &mut Console, progress: Progress) -> io::Result<()> {
        match progress {
            Progress::Planned {
                operation_count,
                is_verbose,
            } => {
                *self = Self {
                    total: operation_count,
                    is_verbose,
                    ..Self::new(self.palette)
                };
            }
            Progress::FinishedWithoutRun { status, operation_ids } => {
                for name in operation_ids {
                    self.finish(console, FinishedOperation::without_run(name, status))?;
                }
            }
            Progress::Started { operation_id, cause } => {
                self.blocks.push(OutputBlock::new(operation_id.clone(), self.palette));
                if let Some(cause) = cause {
                    // Whether it runs or is restored may not be known until a remote cache has answered.
                    let line = format!("Cannot be skipped because {cause}.\n");
                    self.show(console, &operation_id, Stream::Stdout, line.as_bytes())?;
                }
            }
            Progress::Finished(finished) => self.finish(console, finished)?,
            Progress::Predicted {
                operation_id,
                cause,
                prospect,
            } => {
                let act = match prospect {
                    Prediction::Run => "run",
                    Prediction::Restore => "be restored from the build cache",
                    Prediction::RunOrDownload => "run, or be restored from the remote cache,",
                };
                let line = format!("{operation_id} would {act} because {cause}.");
                console.print(Stream::Stdout, format_args!("{}\n", printable(&line)));
            }
            Progress::OperationsFinished {} => {
                while let Some(block) = self.blocks.iter_mut().rfind(|block| block.finished.is_none()) {
                    block.finished = Some(FinishedOperation::without_run(
                        block.name.clone(),
                        OperationStatus::Executing,
                    ));
                }
                self.pass_the_turn(console)?;
            }
            Progress::Watch(news) => console.print(Stream::Stderr, format_args!("{}", news.lines(self.palette))),
        }
        Ok(())
    }

    pub fn output(&mut self, console: &mut Console, name: &str, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if stream == Stream::Stdout && !self.is_verbose {
            Ok(())
        } else {
            self.show(console, name, stream, bytes)
        }
    }

    fn show(&mut self, console: &mut Console, name: &str, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let Some(index) = self.position(name) else {
            return Ok(());
        };
        if self.live.is_none() {
            self.open(console, index)?;
        }
        if self.live.as_deref() != Some(name) {
            return self.blocks[index]
                .held
                .push(Frame::Log { stream, id: "", bytes }.encode());
        }
        self.blocks[index].print(console, stream, bytes);
        Ok(())
    }

    fn finish(&mut self, console: &mut Console, finished: FinishedOperation) -> io::Result<()> {
        let (name, status) = (finished.operation_id.clone(), finished.status);
        let started = self.position(&name);
        if started.is_none() && matches!(status, OperationStatus::Blocked | OperationStatus::Aborted) {
            self.count += 1;
            if status == OperationStatus::Blocked {
                self.interrupt(console);
                self.print_closing_line(console, &finished);
            }
            return Ok(());
        }
        let index = started.unwrap_or_else(|| {
            self.blocks.push(OutputBlock::new(name.clone(), self.palette));
            self.blocks.len() - 1
        });
        self.blocks[index].finished = Some(finished);
        // A failure does not wait behind an operation that may run for minutes.
        if status == OperationStatus::Failure && self.live != Some(name.clone()) {
            self.interrupt(console);
            self.open(console, index)?;
            self.close(console, index);
        } else if self.live.as_ref().is_none_or(|live| *live == name) {
            self.pass_the_turn(console)?;
        }
        Ok(())
    }

    /// Prints the finished blocks, the live one first, and then lets one with held output go live.
    fn pass_the_turn(&mut self, console: &mut Console) -> io::Result<()> {
        if let Some(index) = self.live.as_ref().and_then(|live| self.position(live)) {
            self.close(console, index);
        }
        while let Some(index) = self.blocks.iter().position(|block| block.finished.is_some()) {
            self.open(console, index)?;
            self.close(console, index);
        }
        match self.blocks.iter().position(|block| !block.held.is_empty()) {
            Some(index) => self.open(console, index),
            None => Ok(()),
        }
    }

    /// The live block gets its header again when it next has something to say.
    pub fn interrupt(&mut self, console: &mut Console) {
        if let Some(index) = self.live.take().and_then(|live| self.position(&live)) {
            self.blocks[index].end_line(console);
        }
    }

    fn open(&mut self, console: &mut Console, index: usize) -> io::Result<()> {
        let block = &mut self.blocks[index];
        let number = *block.number.get_or_insert_with(|| {
            self.count += 1;
            self.count
        });
        let note = format!("{number} of {}", self.total);
        let header = self.palette.rule('=', Color::Cyan, &block.name, Some(&note));
        console.print(
            Stream::Stdout,
            format_args!("\n{header}\n{}", if self.is_verbose { "\n" } else { "" }),
        );
        drop(header);
        self.live = Some(block.name.clone());

        let mut frames = FrameDecoder::default();
        while !block.held.is_empty() {
            block.held.write_to(frames.buffer())?;
            while let Ok(Some(Frame::Log { stream, bytes, .. })) = frames.next_frame() {
                block.print(console, stream, bytes);
            }
        }
        Ok(())
    }

    fn close(&mut self, console: &mut Console, index: usize) {
        let mut block = self.blocks.remove(index);
        block.end_line(console);
        block
            .finished
            .iter()
            .for_each(|finished| self.print_closing_line(console, finished));
        self.live = None;
    }

    fn print_closing_line(&self, console: &mut Console, finished: &FinishedOperation) {
        let (stream, line) = finished.closing_line();
        console.print(
            stream,
            format_args!("{}\n", self.palette.paint(status_color(finished.status), line)),
        );
    }

    pub fn has_open_line(&self) -> bool {
        self.blocks.iter().any(|block| block.has_open_line)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.blocks.iter().position(|block| *block.name == *name)
    }
}

impl OutputBlock {
    fn new(name: Rc<str>, palette: Palette) -> Self {
        let text = [(); 2].map(|()| palette.text_normalizer());
        let held = SpillBuffer::new(std::env::temp_dir().into());
        Self {
            name,
            number: None,
            held,
            text,
            has_open_line: false,
            finished: None,
        }
    }

    fn print(&mut self, console: &mut Console, stream: Stream, bytes: &[u8]) {
        let mut text = String::new();
        self.text[stream as usize].push(bytes, &mut text);
        if !text.is_empty() {
            self.has_open_line = !text.ends_with('\n');
            console.write(stream, text.as_bytes());
        }
    }

    fn end_line(&mut self, console: &mut Console) {
        if std::mem::take(&mut self.has_open_line) {
            console.write(Stream::Stdout, b"\n");
        }
    }
}
