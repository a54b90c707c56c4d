//! Shows the workspace's status as it changes, for `daemon status --watch`.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::status_text::{NOT_RUNNING, stdout_columns, workspace_lines};
use crate::protocol::WorkspaceStatus;

/// How often a terminal is redrawn, and how often a pipe gets changes within one state at most.
const CHANGE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a pipe may stay silent.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

/// Redraws in place on a terminal. On a pipe it prints every new state, and other changes at a bounded rate.
pub struct LiveStatusView {
    is_terminal: bool,
    /// `None` while no daemon runs.
    workspace: Option<WorkspaceStatus>,
    received_at: Instant,
    /// The lines on the screen, which the next draw replaces.
    drawn_lines: Vec<String>,
    drawn_at: Instant,
    has_undrawn_change: bool,
}

impl LiveStatusView {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            is_terminal: io::stdout().is_terminal(),
            workspace: None,
            received_at: now,
            drawn_lines: Vec::new(),
            drawn_at: now,
            has_undrawn_change: false,
        }
    }

    /// `None` means that the daemon has gone.
    pub fn update(&mut self, workspace: Option<WorkspaceStatus>) -> io::Result<()> {
        let is_new_state = match (&self.workspace, &workspace) {
            (Some(old), Some(new)) => old.state != new.state || old.lock != new.lock,
            (None, None) => false,
            _ => true,
        };
        self.workspace = workspace;
        self.received_at = Instant::now();
        self.has_undrawn_change = true;

        if is_new_state || self.is_terminal {
            self.draw()
        } else {
            self.draw_if_due()
        }
    }

    pub fn draw_at(&self) -> Instant {
        if self.has_undrawn_change || self.is_terminal {
            self.drawn_at + CHANGE_INTERVAL
        } else {
            self.drawn_at + HEARTBEAT_INTERVAL
        }
    }

    pub fn draw_if_due(&mut self) -> io::Result<()> {
        if self.draw_at() <= Instant::now() {
            self.draw()?;
        }
        Ok(())
    }

    fn draw(&mut self) -> io::Result<()> {
        let columns = stdout_columns();
        let lines = match &self.workspace {
            Some(workspace) => workspace_lines(workspace, self.received_at.elapsed(), columns),
            None => vec![NOT_RUNNING.to_owned()],
        };

        let mut text = String::new();
        let drawn_rows = self.drawn_rows(columns);
        if self.is_terminal && drawn_rows > 0 {
            // Goes up by that many rows, and erases from there to the end of the screen.
            text += &format!("\x1b[{drawn_rows}F\x1b[J");
        }
        text += &lines.join("\n");
        text.push('\n');
        io::stdout().write_all(text.as_bytes())?;

        self.drawn_lines = lines;
        self.drawn_at = Instant::now();
        self.has_undrawn_change = false;
        Ok(())
    }

    /// A line takes several rows where the terminal has wrapped it.
    fn drawn_rows(&self, columns: usize) -> usize {
        let rows_of = |line: &String| line.chars().count().div_ceil(columns);
        self.drawn_lines.iter().map(rows_of).sum()
    }
}
