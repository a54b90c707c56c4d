//! Puts the status of the daemon and its workspace into words.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use crate::platform::descriptor::terminal_columns;
use crate::platform::local_time;
use crate::protocol::wording::{counted, printable};
use crate::protocol::{DaemonStatus, LockHolder, LockStatus, NameList, WorkspaceActivity, WorkspaceStatus};
use crate::store::{LeaseHolder, LeaseHolderKind};

const NAMES_SHOWN_MAX: usize = 3;

pub const NOT_RUNNING: &str = "No daemon is running for this workspace.";

/// A pipe has no limit.
pub fn stdout_columns() -> usize {
    terminal_columns(io::stdout().as_fd()).map_or(usize::MAX, usize::from)
}

/// Whether an install could take the repository lock now.
pub fn is_free(workspace: &WorkspaceStatus) -> bool {
    workspace.state == WorkspaceActivity::Idle && !workspace.lock.held && workspace.waiting_requests == 0
}

pub fn daemon_lines(status: &DaemonStatus) -> String {
    let pid = status.pid;
    let uptime = format_duration(status.uptime_ms);
    let memory_mib = status.resident_memory_bytes as f64 / 1024.0 / 1024.0;
    let socket_path = printable(&status.socket_path);
    format!("Daemon: ready | pid {pid} | up {uptime} | {memory_mib:.1} MiB\nSocket: {socket_path}")
}

/// For `daemon list`.
pub fn list_line(status: &DaemonStatus) -> String {
    let mut activity = describe_activity(&status.workspace, Duration::ZERO);
    if status.workspace.resting_watches > 0 {
        activity += ", watching";
    }
    let uptime = format_duration(status.uptime_ms);
    let memory_mib = status.resident_memory_bytes as f64 / 1024.0 / 1024.0;
    format!(
        "{} | {activity} | pid {} | up {uptime} | {memory_mib:.1} MiB",
        printable(&status.root),
        status.pid
    )
}

/// `age` is the time since the daemon sent `workspace`. Lines are wrapped or shortened to fit `columns`.
pub fn workspace_lines(workspace: &WorkspaceStatus, age: Duration, columns: usize) -> Vec<String> {
    let activity = format!("Workspace: {}", describe_activity(workspace, age));
    let lock = format!("repository lock: {}", describe_lock(&workspace.lock));
    let mut lines = join_if_fitting(activity, " | ", lock, columns);

    if workspace.running.count > 0 || workspace.queued.count > 0 {
        let running = operations_line("Running", &workspace.running, columns);
        let queued = operations_line("Queued", &workspace.queued, columns);
        lines.extend(join_if_fitting(running, "    ", queued, columns));
    }
    lines.extend(request_lines(workspace));
    lines.extend(failure_lines(workspace));
    if is_free(workspace) {
        lines.push("An install can take the lock now, unless another command takes it first.".to_owned());
    }

    lines.iter().flat_map(|line| wrap(line, columns)).collect()
}

fn describe_activity(workspace: &WorkspaceStatus, age: Duration) -> String {
    match workspace.state {
        WorkspaceActivity::Executing => "executing".to_owned(),
        WorkspaceActivity::Draining => {
            let draining_ms = workspace.draining_ms + age.as_millis() as u64;
            format!("draining for {}", format_duration(draining_ms))
        }
        WorkspaceActivity::Cleanup => "cleanup".to_owned(),
        WorkspaceActivity::Idle => format!("idle since {}", time_of_day(&workspace.since)),
    }
}

fn describe_lock(lock: &LockStatus) -> String {
    let kind = match lock.holder {
        None => return "released".to_owned(),
        // Only a holder other than this daemon comes with its command line.
        Some(LockHolder::Daemon) if lock.command.is_none() => return "held by rushd".to_owned(),
        Some(LockHolder::Daemon) => LeaseHolderKind::OtherDaemon,
        Some(LockHolder::Native) => LeaseHolderKind::Native,
    };
    let holder = LeaseHolder {
        kind,
        pid: lock.pid,
        command: lock.command.clone(),
    };
    printable(&format!("held by {holder}")).into_owned()
}

/// Names as many of the operations as fit, or else only counts them.
fn operations_line(label: &str, operations: &NameList, columns: usize) -> String {
    if operations.count == 0 {
        return format!("{label}: none");
    }

    let mut shown_count = NAMES_SHOWN_MAX;
    loop {
        let line = format!("{label}: {}", operations.list(shown_count));
        if line.len() <= columns || shown_count == 0 {
            return printable(&line).into_owned();
        }
        shown_count -= 1;
    }
}

/// The requests that do not hold the lock.
fn request_lines(workspace: &WorkspaceStatus) -> Vec<String> {
    let mut lines = Vec::new();
    if workspace.waiting_requests > 0 {
        lines.push(format!("Waiting: {}", counted(workspace.waiting_requests, "request")));
    }
    if workspace.scripts > 0 {
        lines.push(format!("Scripts: {} running, without the lock", workspace.scripts));
    }
    if workspace.resting_watches > 0 {
        let count = workspace.resting_watches;
        lines.push(format!("Watches: {count} waiting for changes, without the lock"));
    }
    lines
}

fn failure_lines(workspace: &WorkspaceStatus) -> Vec<String> {
    let mut lines = Vec::new();
    for failed in &workspace.failed {
        let line = format!("Failed after its client left: {}, see {}", failed.name, failed.log_path);
        lines.push(printable(&line).into_owned());
    }

    let unnamed_count = workspace.failed_count.saturating_sub(workspace.failed.len());
    if unnamed_count > 0 {
        lines.push(format!("Failed too: {unnamed_count} more"));
    }
    lines
}

/// One line if that fits, or else two.
fn join_if_fitting(left: String, separator: &str, right: String, columns: usize) -> Vec<String> {
    let joined = format!("{left}{separator}{right}");
    if joined.len() <= columns {
        vec![joined]
    } else {
        vec![left, right]
    }
}

/// Breaks between words only, so that a path can still be copied whole.
fn wrap(line: &str, columns: usize) -> Vec<String> {
    let mut words = line.split([' ', '\t', '\n']);
    let mut row = words.next().unwrap_or_default().to_owned();
    let mut rows = Vec::new();
    for word in words {
        if row.chars().count() + word.chars().count() < columns {
            row += &format!(" {word}");
        } else {
            rows.push(row);
            row = format!("  {word}");
        }
    }
    rows.push(row);
    rows
}

/// `01:05`, or `2:01:05` from an hour on.
pub fn format_duration(milliseconds: u64) -> String {
    let total_seconds = milliseconds / 1000;
    let hours = total_seconds / 3600;
    let minutes = total_seconds / 60 % 60;
    let seconds = total_seconds % 60;
    if hours == 0 {
        format!("{minutes:02}:{seconds:02}")
    } else {
        format!("{hours}:{minutes:02}:{seconds:02}")
    }
}

/// Falls back to the timestamp as it came.
fn time_of_day(timestamp: &str) -> String {
    humantime::parse_rfc3339(timestamp)
        .ok()
        .and_then(local_time::time_of_day)
        .unwrap_or_else(|| timestamp.to_owned())
}
