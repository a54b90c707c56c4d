//! Live progress on a terminal, under the output.
//!
//! The cursor stays where the output goes on, and the panel lies below it. Erasing the rest of the screen then removes
//! the panel however a resize has rewrapped it.

use std::fmt::Write;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::console::{Console, REQUEST_ID};
use crate::platform::descriptor::terminal_size;
use crate::protocol::wording::{Color, Palette, printable};
use crate::protocol::{Message, OperationStatus, Progress};

/// A build that is over by then never shows the panel.
const FIRST_DRAW_DELAY: Duration = Duration::from_millis(250);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// An estimate costs the daemon a walk over the plan.
const ESTIMATE_INTERVAL: Duration = Duration::from_secs(1);

const OPERATION_ROWS_MAX: usize = 8;
const BAR_COLUMNS: usize = 20;

/// Follows one plan.
pub struct ProgressPanel {
    palette: Palette,
    planned_at: Instant,
    total: usize,
    done: usize,
    failed: usize,
    /// Oldest first.
    running: Vec<(Rc<str>, Instant)>,
    expected_end: Option<Instant>,
    ask_at: Instant,
    pub draw_at: Instant,
    suspend_guard: Option<SuspendGuard>,
}

/// Keeps Ctrl+Z pending until the panel is erased. Blocked rather than caught, it then does just what it would have.
struct SuspendGuard(SignalFd);

impl SuspendGuard {
    fn new() -> Option<Self> {
        let stop = SigSet::from(Signal::SIGTSTP);
        let pending = SignalFd::with_flags(&stop, SfdFlags::SFD_CLOEXEC).ok()?;
        stop.thread_block().ok().map(|()| Self(pending))
    }
}

impl Drop for SuspendGuard {
    fn drop(&mut self) {
        let _ = SigSet::from(Signal::SIGTSTP).thread_unblock();
    }
}

impl ProgressPanel {
    pub fn new(palette: Palette, total: usize) -> Self {
        let (planned_at, running) = (Instant::now(), Vec::new());
        let draw_at = planned_at + FIRST_DRAW_DELAY;
        Self {
            palette,
            planned_at,
            total,
            done: 0,
            failed: 0,
            running,
            expected_end: None,
            ask_at: draw_at,
            draw_at,
            suspend_guard: None,
        }
    }

    pub fn progress(&mut self, progress: &Progress) {
        match progress {
            Progress::FinishedWithoutRun { operation_ids, .. } => self.done += operation_ids.len(),
            Progress::Started { operation_id, .. } => self.running.push((operation_id.clone(), Instant::now())),
            Progress::Finished(finished) => {
                self.running.retain(|(name, _)| *name != finished.operation_id);
                self.done += 1;
                self.failed += usize::from(finished.status == OperationStatus::Failure);
            }
            _ => {}
        }
    }

    pub fn expect_end_in(&mut self, remaining_ms: Option<u64>) {
        self.expected_end = remaining_ms.and_then(|time| Instant::now().checked_add(Duration::from_millis(time)));
    }

    /// Readable once the user has pressed Ctrl+Z, which [`Self::withdraw`] lets through.
    pub fn stop_key(&self) -> Option<BorrowedFd<'_>> {
        self.suspend_guard.as_ref().map(|held| held.0.as_fd())
    }

    pub fn withdraw(&mut self, console: &mut Console) {
        console.erase_overlay();
        console.flush();
        self.suspend_guard = None;
    }

    /// Draws the panel if that is due, or if output has erased it. An unfinished line of output keeps it away.
    pub fn refresh(&mut self, console: &mut Console, has_open_line: bool) {
        let now = Instant::now();
        if now < self.planned_at + FIRST_DRAW_DELAY || (now < self.draw_at && console.has_overlay()) {
            return;
        }
        self.draw_at = now + REDRAW_INTERVAL;
        // A job in the background would draw over the prompt.
        let is_in_front = nix::unistd::tcgetpgrp(io::stdout()) == Ok(nix::unistd::getpgrp());
        let size = terminal_size(io::stdout().as_fd()).filter(|_| is_in_front && !has_open_line);
        let Some((rows, columns)) = size else { return };
        if self.ask_at <= now {
            self.ask_at = now + ESTIMATE_INTERVAL;
            console.send(
                &Message::GetEstimate {
                    request_id: REQUEST_ID.into(),
                }
                .encode(),
            );
        }
        // Half of the screen is left to the output. Erasing from the last column would take its character too.
        let lines = self.lines(now, usize::from(rows) / 2, usize::from(columns) - 1);
        if !lines.is_empty() {
            self.suspend_guard = self.suspend_guard.take().or_else(SuspendGuard::new);
            console.overlay(&below_the_cursor(&lines));
        }
    }

    fn lines(&self, now: Instant, rows: usize, columns: usize) -> Vec<String> {
        let room = rows.saturating_sub(1).min(OPERATION_ROWS_MAX);
        let shown = if self.running.len() > room {
            room.saturating_sub(1)
        } else {
            self.running.len()
        };
        let mut lines = vec![self.headline(now, columns)];
        for (name, since) in &self.running[..shown] {
            let time = clipped(&format!("{:>7} ", tenths(now - *since)), columns);
            let name = clipped(
                &printable(name).replace(['\n', '\t'], " "),
                columns - time.chars().count(),
            );
            lines.push(format!(
                "{}{}",
                self.palette.paint(Color::Gray, time),
                self.palette.paint(Color::Cyan, name)
            ));
        }
        if shown < self.running.len() {
            lines.push(clipped(
                &format!("{:7} and {} more", "", self.running.len() - shown),
                columns,
            ));
        }
        lines.truncate(rows);
        lines
    }

    fn headline(&self, now: Instant, columns: usize) -> String {
        let mut words = format!("{} of {} done", self.done, self.total);
        if self.failed > 0 {
            let _ = write!(words, ", {} failed", self.failed);
        }
        let _ = write!(words, ", {}", whole_seconds(now - self.planned_at));
        if let Some(left) = self.expected_end.map(|end| end.saturating_duration_since(now)) {
            let _ = write!(words, ", about {} left", whole_seconds(left + Duration::from_secs(1)));
        }
        if words.len() + BAR_COLUMNS + 3 > columns {
            return clipped(&words, columns);
        }
        let filled = (self.done * BAR_COLUMNS)
            .checked_div(self.total)
            .unwrap_or(0)
            .min(BAR_COLUMNS);
        let color = if self.failed > 0 { Color::Red } else { Color::Green };
        let rest = self.palette.paint(Color::Gray, "-".repeat(BAR_COLUMNS - filled));
        format!("[{}{rest}] {words}", self.palette.paint(color, "#".repeat(filled)))
    }
}

/// The cursor's own row stays empty, for the echo of Ctrl+C or Enter.
fn below_the_cursor(lines: &[String]) -> String {
    // Scroll first, since a saved position does not move with the text. It is saved with a script's colours, and
    // wrapping is off in case a name has wide characters.
    let mut text = format!(
        "\r\x1b[K{}\x1b[{}A\x1b7\x1b[m\x1b[?7l",
        "\n".repeat(lines.len()),
        lines.len()
    );
    lines.iter().for_each(|line| text += &format!("\r\n{line}\x1b[K"));
    text + "\x1b[J\x1b[?7h\x1b8"
}

fn clipped(text: &str, columns: usize) -> String {
    text.chars().take(columns).collect()
}

fn whole_seconds(time: Duration) -> String {
    match time.as_secs() {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds => format!("{}m {:02}s", seconds / 60, seconds % 60),
    }
}

fn tenths(time: Duration) -> String {
    if time.as_secs() < 60 {
        format!("{:.1}s", time.as_secs_f64())
    } else {
        whole_seconds(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(rows: usize, columns: usize, expected: &[&str]) {
        let mut panel = ProgressPanel {
            done: 5,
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
        check(
            12,
            79,
            &[headline, "   2.5s @scope/application", "   2.5s b", "   2.5s c"],
        );
        check(
            3,
            18,
            &["5 of 10 done, 2s, ", "   2.5s @scope/app", "        and 2 more"],
        );
        check(4, 2, &["5 ", "  ", "  ", "  "]);
        check(1, 0, &[""]);
        check(0, 79, &[]);
    }
}
