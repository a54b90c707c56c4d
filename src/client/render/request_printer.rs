//! Prints what the daemon says about one request: as JSON events, or as collated text with a progress panel.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use super::collator::Collator;
use super::console::Console;
use super::event_log::EventLog;
use super::json_event::JsonEvent;
use super::progress_panel::ProgressPanel;
use super::style::OutputStyle;
use super::wait_notice::WaitNotice;
use crate::base::{Context, Result, Stream};
use crate::client::connect::request_sender::RequestSender;
use crate::protocol::wording::{Color, elapsed, printable};
use crate::protocol::{Progress, RequestResult};

/// The collator fails only where it spills output to disk.
const CANNOT_COLLATE: &str = "cannot hold output back";

pub struct RequestPrinter<'a> {
    console: Console,
    collator: Collator,
    event_log: &'a mut EventLog,
    style: OutputStyle,
    /// Set while a build runs on a terminal.
    panel: Option<ProgressPanel>,
    /// Set while the request waits, except with `--json`.
    wait_notice: Option<WaitNotice>,
}

impl<'a> RequestPrinter<'a> {
    /// It owns `sender`, because a signal must cancel the request even while a write is blocked.
    pub fn new(sender: RequestSender, style: OutputStyle, event_log: &'a mut EventLog) -> Self {
        Self {
            console: Console::new(sender),
            collator: Collator::new(style.palette, style.is_short),
            event_log,
            style,
            panel: None,
            wait_notice: None,
        }
    }

    pub fn sender(&self) -> &RequestSender {
        &self.console.sender
    }

    pub fn sender_mut(&mut self) -> &mut RequestSender {
        &mut self.console.sender
    }

    /// Output that belongs to no operation, such as a summary or that of a `rushx` script.
    pub fn print_request_output(&mut self, stream: Stream, bytes: &[u8]) {
        if self.event_log.is_json() {
            self.event_log.add_output(None, stream, bytes);
        } else {
            self.collator.interrupt(&mut self.console);
            self.console.write(stream, bytes);
        }
    }

    pub fn print_operation_output(&mut self, operation: &str, stream: Stream, bytes: &[u8]) -> Result<()> {
        if self.event_log.is_json() {
            self.event_log.add_output(Some(operation), stream, bytes);
            return Ok(());
        }
        self.collator
            .add_output(&mut self.console, operation, stream, bytes)
            .context(|| CANNOT_COLLATE)
    }

    pub fn print_progress(&mut self, progress: Progress) -> Result<()> {
        self.event_log.add_progress(&progress);
        if self.event_log.is_json() {
            return Ok(());
        }

        if self.style.shows_panel {
            self.update_panel(&progress);
        }
        self.collator
            .add_progress(&mut self.console, progress)
            .context(|| CANNOT_COLLATE)
    }

    /// A line of the client's own.
    pub fn print_notice(&mut self, text: &str) {
        self.print_request_output(Stream::Stderr, format!("rushd: {text}\n").as_bytes());
    }

    pub fn print_result(&mut self, result: &RequestResult) {
        if self.event_log.is_json() {
            if let Some(message) = &result.error_message {
                self.event_log.add(&JsonEvent::Error { message });
            }
            return;
        }

        self.close_panel();
        if let Some(usage) = &result.usage {
            self.console.print_line(Stream::Stdout, printable(usage));
        }
        if let Some(message) = &result.error_message {
            let line = format!("ERROR: {}", printable(message));
            let red_line = self.style.palette.paint(Color::Red, line);
            self.console.print_line(Stream::Stderr, red_line);
        }
        if let Some(waited_ms) = result.waited_ms
            && let Some(executed_ms) = result.executed_ms
        {
            let waited = elapsed(Duration::from_millis(waited_ms));
            let executed = elapsed(Duration::from_millis(executed_ms));
            let line = format!("rushd: waited {waited}, then ran for {executed}.");
            self.console.print_line(Stream::Stderr, line);
        }
    }

    /// Sets when the events that follow happened, by the daemon's clock.
    pub fn set_time(&mut self, time_us: u64) {
        self.event_log.set_time(time_us);
    }

    /// Returns the exit code, which a trace that cannot be written changes.
    pub fn end_event_log(&mut self, exit_code: u8) -> Result<u8> {
        let outcome = self.event_log.end(Ok(exit_code));
        self.flush();
        outcome
    }

    /// Starts the wait that every request begins with. The user hears of it only if the daemon stays silent.
    pub fn wait_for_first_answer(&mut self, daemon_pid: u32) {
        if !self.event_log.is_json() {
            self.wait_notice = Some(WaitNotice::due_later(format!(
                "waiting for the daemon (pid {daemon_pid}) to answer; if it is stuck, end that process"
            )));
        }
    }

    /// Says what the request waits for in the daemon's queue.
    pub fn update_wait(&mut self, explanation: Option<String>) {
        let Some(explanation) = explanation else {
            self.wait_notice = None;
            return;
        };

        self.event_log.add_wait(&explanation);
        if self.event_log.is_json() {
            return;
        }

        match &mut self.wait_notice {
            Some(notice) => notice.set_explanation(explanation),
            None => self.wait_notice = Some(WaitNotice::due_now(explanation)),
        }
        self.print_wait_notice_if_due();
    }

    pub fn end_wait(&mut self) {
        self.wait_notice = None;
        self.event_log.end_wait();
    }

    fn print_wait_notice_if_due(&mut self) {
        if let Some(notice) = &mut self.wait_notice
            && let Some(line) = notice.take_due_line()
        {
            self.collator.interrupt(&mut self.console);
            self.console.print_line(Stream::Stderr, line);
        }
    }

    fn update_panel(&mut self, progress: &Progress) {
        match progress {
            Progress::Planned { operation_count, .. } => {
                self.panel = Some(ProgressPanel::new(self.style.palette, *operation_count));
            }
            Progress::AllFinished { .. } => self.close_panel(),
            _ => {
                if let Some(panel) = &mut self.panel {
                    panel.add_progress(progress);
                }
            }
        }
    }

    pub fn set_estimate(&mut self, remaining_ms: Option<u64>) {
        if let Some(panel) = &mut self.panel {
            panel.set_estimate(remaining_ms);
        }
    }

    pub fn close_panel(&mut self) {
        if let Some(mut panel) = self.panel.take()
            && self.console.has_overlay()
        {
            panel.erase(&mut self.console);
        }
    }

    /// Readable once the user has pressed Ctrl+Z while the panel holds it back.
    pub fn suspend_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.panel.as_ref()?.suspend_descriptor()
    }

    /// Erases the panel, and lets that Ctrl+Z stop the client.
    pub fn allow_suspend(&mut self) {
        if let Some(panel) = &mut self.panel {
            panel.erase(&mut self.console);
        }
    }

    /// Prints what has become due, and flushes. To be called before each sleep.
    pub fn refresh(&mut self) {
        self.print_wait_notice_if_due();
        if let Some(panel) = &mut self.panel {
            panel.refresh(&mut self.console, &self.collator);
        }
        self.flush();
    }

    /// When [`Self::refresh`] has something to print even if nothing arrives.
    pub fn refresh_at(&self) -> Option<Instant> {
        let notice_at = self.wait_notice.as_ref().map(WaitNotice::print_at);
        let panel_at = self.panel.as_ref().map(ProgressPanel::draw_at);
        [notice_at, panel_at].into_iter().flatten().min()
    }

    pub fn flush(&mut self) {
        let events = self.event_log.take_pending();
        if !events.is_empty() {
            self.console.write(Stream::Stdout, &events);
        }
        self.console.flush();
    }
}
