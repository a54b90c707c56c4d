//! Draws live progress on a terminal, under the output.
//!
//! The cursor stays where the output goes on, and the panel lies below it. Erasing the rest of the screen then removes
//! the panel however a resize has rewrapped it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::collator::Collator;
use super::console::Console;
use crate::client::job_control::is_in_foreground;
use crate::platform::descriptor::terminal_size;
use crate::protocol::wording::{Color, Palette, printable};
use crate::protocol::{OperationStatus, Progress};

/// A build that is over by then never shows the panel.
const FIRST_DRAW_DELAY: Duration = Duration::from_millis(250);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// An estimate costs the daemon a walk over the plan.
const ESTIMATE_INTERVAL: Duration = Duration::from_secs(1);

const OPERATION_ROWS_MAX: usize = 8;
const BAR_COLUMNS: usize = 20;

const ERASE_TO_END_OF_LINE: &str = "\x1b[K";
const ERASE_TO_END_OF_SCREEN: &str = "\x1b[J";
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const RESET_COLORS: &str = "\x1b[m";
const WRAPPING_OFF: &str = "\x1b[?7l";
const WRAPPING_ON: &str = "\x1b[?7h";

/// Shows one build, or one pass of a watch.
pub struct ProgressPanel {
    palette: Palette,
    planned_at: Instant,
    operation_count: usize,
    done_count: usize,
    failed_count: usize,
    /// Each with the time when it started, oldest first.
    running: Vec<(Rc<str>, Instant)>,
    expected_end: Option<Instant>,
    ask_for_estimate_at: Instant,
    draw_at: Instant,
    suspend_guard: Option<SuspendGuard>,
}

/// Keeps Ctrl+Z pending until the panel is erased. Blocked rather than caught, it then does just what it would have.
struct SuspendGuard {
    pending_signal: SignalFd,
}

impl SuspendGuard {
    fn new() -> nix::Result<Self> {
        let suspend = SigSet::from(Signal::SIGTSTP);
        let pending_signal = SignalFd::with_flags(&suspend, SfdFlags::SFD_CLOEXEC)?;
        suspend.thread_block()?;
        Ok(Self { pending_signal })
    }
}

impl Drop for SuspendGuard {
    fn drop(&mut self) {
        let _ = SigSet::from(Signal::SIGTSTP).thread_unblock();
    }
}

impl ProgressPanel {
    pub fn new(palette: Palette, operation_count: usize) -> Self {
        let now = Instant::now();
        Self {
            palette,
            planned_at: now,
            operation_count,
            done_count: 0,
            failed_count: 0,
            running: Vec::new(),
            expected_end: None,
            ask_for_estimate_at: now + FIRST_DRAW_DELAY,
            draw_at: now + FIRST_DRAW_DELAY,
            suspend_guard: None,
        }
    }

    pub fn add_progress(&mut self, progress: &Progress) {
        match progress {
            Progress::Started { operation_id, .. } => self.running.push((operation_id.clone(), Instant::now())),
            Progress::Finished(finished) => {
                self.running.retain(|(name, _)| *name != finished.operation_id);
                self.done_count += 1;
                if finished.status == OperationStatus::Failure {
                    self.failed_count += 1;
                }
            }
            Progress::FinishedWithoutRun { operation_ids, .. } => self.done_count += operation_ids.len(),
            _ => {}
        }
    }

    pub fn set_estimate(&mut self, remaining_ms: Option<u64>) {
        let remaining = remaining_ms.map(Duration::from_millis);
        self.expected_end = remaining.and_then(|remaining| Instant::now().checked_add(remaining));
    }

    pub fn draw_at(&self) -> Instant {
        self.draw_at
    }

    /// Readable once the user has pressed Ctrl+Z, which [`Self::erase`] lets through.
    pub fn suspend_descriptor(&self) -> Option<BorrowedFd<'_>> {
        let guard = self.suspend_guard.as_ref()?;
        Some(guard.pending_signal.as_fd())
    }

    pub fn erase(&mut self, console: &mut Console) {
        console.erase_overlay();
        console.flush();
        self.suspend_guard = None;
    }

    /// Draws the panel if that is due, or if output has erased it. An unfinished line of output keeps it away.
    pub fn refresh(&mut self, console: &mut Console, collator: &Collator) {
        let now = Instant::now();
        let is_too_early = now < self.planned_at + FIRST_DRAW_DELAY;
        let is_up_to_date = now < self.draw_at && console.has_overlay();
        if is_too_early || is_up_to_date {
            return;
        }
        self.draw_at = now + REDRAW_INTERVAL;

        // A job in the background would draw over the prompt.
        if is_in_foreground(io::stdout()) && !collator.has_open_line() {
            self.draw(console, now);
        }
    }

    fn draw(&mut self, console: &mut Console, now: Instant) {
        let Some((rows, columns)) = terminal_size(io::stdout().as_fd()) else {
            return;
        };
        if self.ask_for_estimate_at <= now {
            self.ask_for_estimate_at = now + ESTIMATE_INTERVAL;
            console.sender.ask_for_estimate();
        }

        // Half of the screen is left to the output. Erasing from the last column would take its character too.
        let lines = self.lines(now, usize::from(rows) / 2, usize::from(columns) - 1);
        if lines.is_empty() {
            return;
        }
        if self.suspend_guard.is_none() {
            self.suspend_guard = SuspendGuard::new().ok();
        }
        console.draw_overlay(&below_the_cursor(&lines));
    }

    fn lines(&self, now: Instant, rows: usize, columns: usize) -> Vec<String> {
        // The headline takes a row, and so does the count of the operations that do not fit.
        let operation_rows = rows.saturating_sub(1).min(OPERATION_ROWS_MAX);
        let shown_count = if self.running.len() > operation_rows {
            operation_rows.saturating_sub(1)
        } else {
            self.running.len()
        };
        let hidden_count = self.running.len() - shown_count;

        let mut lines = vec![self.headline(now, columns)];
        for (name, started_at) in &self.running[..shown_count] {
            lines.push(self.operation_line(name, now - *started_at, columns));
        }
        if hidden_count > 0 {
            lines.push(clip(&format!("{:7} and {hidden_count} more", ""), columns));
        }
        lines.truncate(rows);
        lines
    }

    /// `[#####-----] 5 of 10 done, 2s, about 3s left`, without the bar if that does not fit.
    fn headline(&self, now: Instant, columns: usize) -> String {
        let mut summary = format!("{} of {} done", self.done_count, self.operation_count);
        if self.failed_count > 0 {
            summary += &format!(", {} failed", self.failed_count);
        }
        summary += &format!(", {}", format_seconds(now - self.planned_at));
        if let Some(expected_end) = self.expected_end {
            let rounded_up = expected_end.saturating_duration_since(now) + Duration::from_secs(1);
            summary += &format!(", about {} left", format_seconds(rounded_up));
        }

        if BAR_COLUMNS + "[] ".len() + summary.len() > columns {
            return clip(&summary, columns);
        }
        format!("[{}] {summary}", self.bar())
    }

    fn bar(&self) -> String {
        let done_columns = (self.done_count * BAR_COLUMNS)
            .checked_div(self.operation_count)
            .unwrap_or(0)
            .min(BAR_COLUMNS);
        let done_color = if self.failed_count > 0 {
            Color::Red
        } else {
            Color::Green
        };

        let done = self.palette.paint(done_color, "#".repeat(done_columns));
        let remaining = self.palette.paint(Color::Gray, "-".repeat(BAR_COLUMNS - done_columns));
        format!("{done}{remaining}")
    }

    fn operation_line(&self, name: &str, elapsed: Duration, columns: usize) -> String {
        let time = clip(&format!("{:>7} ", format_tenths(elapsed)), columns);
        let name = printable(name).replace(['\n', '\t'], " ");
        let name = clip(&name, columns - time.chars().count());

        let time = self.palette.paint(Color::Gray, time);
        let name = self.palette.paint(Color::Cyan, name);
        format!("{time}{name}")
    }
}

/// Draws `lines` and leaves the cursor where it was. Its own row stays empty, for the echo of Ctrl+C or Enter.
fn below_the_cursor(lines: &[String]) -> String {
    let mut text = format!("\r{ERASE_TO_END_OF_LINE}");

    // Scroll first and go back up, since a saved position does not move with the text.
    text += &"\n".repeat(lines.len());
    text += &format!("\x1b[{}A", lines.len());

    // The cursor is saved with a script's colours. Wrapping is off in case a name has wide characters.
    text += &format!("{SAVE_CURSOR}{RESET_COLORS}{WRAPPING_OFF}");
    for line in lines {
        text += &format!("\r\n{line}{ERASE_TO_END_OF_LINE}");
    }
    text += &format!("{ERASE_TO_END_OF_SCREEN}{WRAPPING_ON}{RESTORE_CURSOR}");
    text
}

fn clip(text: &str, columns: usize) -> String {
    text.chars().take(columns).collect()
}

/// `5s`, or `1m 05s`.
fn format_seconds(time: Duration) -> String {
    let seconds = time.as_secs();
    if seconds < 60 {
        format!("{seconds}s")
    } else {
        format!("{}m {:02}s", seconds / 60, seconds % 60)
    }
}

/// `5.2s`, or `1m 05s`.
fn format_tenths(time: Duration) -> String {
    if time.as_secs() < 60 {
        format!("{:.1}s", time.as_secs_f64())
    } else {
        format_seconds(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_lines(rows: usize, columns: usize, expected: &[&str]) {
        let mut panel = ProgressPanel {
            done_count: 5,
            ..ProgressPanel::new(Palette { has_color: false }, 10)
        };
        let now = panel.planned_at + Duration::from_millis(2500);
        panel.running = ["@scope/application", "b", "c"]
            .map(|name| (name.into(), panel.planned_at))
            .to_vec();
        panel.expected_end = Some(now + Duration::from_millis(64_500));
        assert_eq!(panel.lines(now, rows, columns), expected);
    }

    #[test]
    fn the_panel_fits_the_room_that_it_has() {
        let headline = "[##########----------] 5 of 10 done, 2s, about 1m 05s left";
        assert_lines(
            12,
            79,
            &[headline, "   2.5s @scope/application", "   2.5s b", "   2.5s c"],
        );
        assert_lines(
            3,
            18,
            &["5 of 10 done, 2s, ", "   2.5s @scope/app", "        and 2 more"],
        );
        assert_lines(4, 2, &["5 ", "  ", "  ", "  "]);
        assert_lines(1, 0, &[""]);
        assert_lines(0, 79, &[]);
    }
}
