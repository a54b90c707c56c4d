//! The workspace's state in words, once or as it changes.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use crate::platform::descriptor::terminal_columns;
use crate::platform::local_time;
use crate::protocol::wording::{counted, printable};
use crate::protocol::{DaemonStatus, LockHolder, LockStatus, WorkspaceActivity, WorkspaceStatus};
use crate::store::{LeaseHolder, LeaseHolderKind};

const NAMES_SHOWN_MAX: usize = 3;

/// On a pipe: how often changes within one state are printed at most, and how long it may stay silent.
const CHANGE_INTERVAL: Duration = Duration::from_secs(1);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

pub const NOT_RUNNING: &str = "No daemon is running for this workspace.";

pub fn daemon_lines(status: &DaemonStatus) -> String {
    let (uptime, memory) = (
        clock(status.uptime_ms),
        status.resident_memory_bytes as f64 / 1024.0 / 1024.0,
    );
    let socket_path = printable(&status.socket_path);
    format!(
        "Daemon: ready | pid {} | up {uptime} | {memory:.1} MiB\nSocket: {socket_path}",
        status.pid
    )
}

fn lock_phrase(lock: &LockStatus) -> String {
    let kind = match lock.holder {
        None => return "released".to_owned(),
        Some(LockHolder::Daemon) if lock.command.is_none() => return "held by rushd".to_owned(),
        Some(LockHolder::Daemon) => LeaseHolderKind::OtherDaemon,
        Some(LockHolder::Native) => LeaseHolderKind::Native,
    };
    printable(&format!(
        "held by {}",
        LeaseHolder {
            kind,
            pid: lock.pid,
            command: lock.command.clone()
        }
    ))
    .into_owned()
}

/// `age` is the time since the daemon sent `workspace`. Lines are wrapped or shortened to fit `columns`.
pub fn workspace_lines(workspace: &WorkspaceStatus, age: Duration, columns: usize) -> Vec<String> {
    let state = match workspace.state {
        WorkspaceActivity::Executing => "executing".to_owned(),
        WorkspaceActivity::Draining => {
            format!("draining for {}", clock(workspace.draining_ms + age.as_millis() as u64))
        }
        WorkspaceActivity::Cleanup => "cleanup".to_owned(),
        WorkspaceActivity::Idle => format!("idle since {}", time_of_day(&workspace.since)),
    };
    let mut lines = Vec::new();
    let mut add_pair = |left: String, gap: &str, right: String| match left.len() + gap.len() + right.len() <= columns {
        true => lines.push(format!("{left}{gap}{right}")),
        false => lines.extend([left, right]),
    };
    add_pair(
        format!("Workspace: {state}"),
        " | ",
        format!("repository lock: {}", lock_phrase(&workspace.lock)),
    );
    if workspace.running.count + workspace.queued.count > 0 {
        let [running, queued] =
            [("Running", &workspace.running), ("Queued", &workspace.queued)].map(|(label, names)| {
                let line = |shown| {
                    format!(
                        "{label}: {}",
                        if names.count == 0 {
                            "none".into()
                        } else {
                            names.list(shown)
                        }
                    )
                };
                let fitting = (1..=NAMES_SHOWN_MAX).rev().map(line).find(|line| line.len() <= columns);
                printable(&fitting.unwrap_or_else(|| line(0))).into_owned()
            });
        add_pair(running, "    ", queued);
    }
    if workspace.waiting_requests > 0 {
        lines.push(format!("Waiting: {}", counted(workspace.waiting_requests, "request")));
    }
    if workspace.scripts > 0 {
        lines.push(format!("Scripts: {} running, without the lock", workspace.scripts));
    }
    if workspace.resting_watches > 0 {
        lines.push(format!(
            "Watches: {} waiting for changes, without the lock",
            workspace.resting_watches
        ));
    }
    for failed in &workspace.failed {
        let line = format!("Failed after its client left: {}, see {}", failed.name, failed.log_path);
        lines.push(printable(&line).into_owned());
    }
    if workspace.failed_count > workspace.failed.len() {
        lines.push(format!(
            "Failed too: {} more",
            workspace.failed_count - workspace.failed.len()
        ));
    }
    if is_free(workspace) {
        lines.push("An install can take the lock now, unless another command takes it first.".to_owned());
    }
    lines.iter().flat_map(|line| wrap(line, columns)).collect()
}

/// Breaks between words only, so that a path can still be copied whole.
fn wrap(line: &str, columns: usize) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for word in line.split([' ', '\t', '\n']) {
        match rows.last_mut() {
            Some(row) if row.chars().count() + word.chars().count() < columns => *row += &format!(" {word}"),
            Some(_) => rows.push(format!("  {word}")),
            None => rows.push(word.to_owned()),
        }
    }
    rows
}

/// The width of stdout. A pipe has no limit.
pub fn columns() -> usize {
    terminal_columns(io::stdout().as_fd()).map_or(usize::MAX, usize::from)
}

pub fn is_free(workspace: &WorkspaceStatus) -> bool {
    workspace.state == WorkspaceActivity::Idle && !workspace.lock.held && workspace.waiting_requests == 0
}

fn clock(milliseconds: u64) -> String {
    let seconds = milliseconds / 1000;
    let hours = if seconds < 3600 {
        String::new()
    } else {
        format!("{}:", seconds / 3600)
    };
    format!("{hours}{:02}:{:02}", seconds / 60 % 60, seconds % 60)
}

fn time_of_day(timestamp: &str) -> String {
    humantime::parse_rfc3339(timestamp)
        .ok()
        .and_then(local_time::time_of_day)
        .unwrap_or_else(|| timestamp.to_owned())
}

/// Redraws in place on a terminal. On a pipe it prints every new state, and other changes at a bounded rate.
pub struct LiveStatusView {
    is_terminal: bool,
    latest: Option<(WorkspaceStatus, Instant)>,
    /// The lines on the screen, which the next draw replaces.
    drawn: Vec<String>,
    drawn_at: Instant,
    is_behind: bool,
}

impl LiveStatusView {
    pub fn new() -> Self {
        let is_terminal = io::stdout().is_terminal();
        Self {
            is_terminal,
            latest: None,
            drawn: Vec::new(),
            drawn_at: Instant::now(),
            is_behind: false,
        }
    }

    /// `None` means that the daemon has gone.
    pub fn update(&mut self, workspace: Option<WorkspaceStatus>) -> io::Result<()> {
        let headline = |workspace: &WorkspaceStatus| (workspace.state, workspace.lock.clone());
        let is_news = self.latest.as_ref().map(|(latest, _)| headline(latest)) != workspace.as_ref().map(headline);
        self.latest = workspace.map(|workspace| (workspace, Instant::now()));
        self.is_behind = true;
        if is_news || self.is_terminal || self.deadline() <= Instant::now() {
            self.draw()
        } else {
            Ok(())
        }
    }

    pub fn deadline(&self) -> Instant {
        self.drawn_at
            + if self.is_behind || self.is_terminal {
                CHANGE_INTERVAL
            } else {
                HEARTBEAT_INTERVAL
            }
    }

    pub fn draw(&mut self) -> io::Result<()> {
        let (mut stdout, columns) = (io::stdout().lock(), columns());
        let lines = match &self.latest {
            Some((workspace, received_at)) => workspace_lines(workspace, received_at.elapsed(), columns),
            None => vec![NOT_RUNNING.to_owned()],
        };
        let rows: usize = self
            .drawn
            .iter()
            .map(|line| line.chars().count().div_ceil(columns))
            .sum();
        let erase = if self.is_terminal && rows > 0 {
            format!("\x1b[{rows}F\x1b[J")
        } else {
            String::new()
        };
        stdout.write_all(format!("{erase}{}\n", lines.join("\n")).as_bytes())?;
        (self.drawn, self.drawn_at, self.is_behind) = (lines, Instant::now(), false);
        Ok(())
    }
}
