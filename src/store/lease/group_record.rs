//! Keeps the process groups that run under the lease on disk, so that the next holder can end them after a crash.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::base::Digest;
use crate::platform::process_table::{self, Process, TICKS_PER_SECOND};

/// Each group has a line of this length, so that one write adds or clears it and the file never outgrows the
/// parallelism.
const LINE_BYTES: usize = 96;
const FILE_BYTES_MAX: u64 = 1 << 20;
/// The kernel hands out pids in a cycle, which takes longer than this.
const PID_REUSE_TICKS_MIN: u64 = TICKS_PER_SECOND;

/// Stands for a group that is being started, and has no number yet.
pub const STARTING: u32 = 0;

/// Which group is on which line of the file.
#[derive(Default)]
pub struct GroupRecord {
    lines: Vec<Option<u32>>,
}

impl GroupRecord {
    /// The group takes the line of [`STARTING`], if there is one.
    pub fn note(&mut self, file: &File, group: u32) -> io::Result<()> {
        let Some(table_identity) = process_table::identity() else {
            return Ok(());
        };
        let index = match self.line_of(STARTING) {
            Some(index) => index,
            None => self.free_line(),
        };
        self.lines[index] = Some(group);

        let daemon_pid = std::process::id();
        let ticks = process_table::now_ticks();
        write_line(file, index, &format!("{table_identity} {daemon_pid} {group} {ticks}"))
    }

    pub fn forget(&mut self, file: &File, group: u32) -> io::Result<()> {
        let Some(index) = self.line_of(group) else {
            return Ok(());
        };
        self.lines[index] = None;
        write_line(file, index, "")
    }

    pub fn clear(&mut self, file: &File) -> io::Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        self.lines.clear();
        file.set_len(0)
    }

    /// For a file that replaces a deleted one.
    pub fn copy(&self, old_file: &File, new_file: &File) -> io::Result<()> {
        let mut bytes = vec![0; self.lines.len() * LINE_BYTES];
        old_file.read_exact_at(&mut bytes, 0)?;
        new_file.write_all_at(&bytes, 0)
    }

    fn line_of(&self, group: u32) -> Option<usize> {
        self.lines.iter().position(|line| *line == Some(group))
    }

    fn free_line(&mut self) -> usize {
        if let Some(index) = self.lines.iter().position(Option::is_none) {
            return index;
        }
        self.lines.push(None);
        self.lines.len() - 1
    }
}

fn write_line(file: &File, index: usize, text: &str) -> io::Result<()> {
    let line = format!("{text:width$}\n", width = LINE_BYTES - 1);
    file.write_all_at(line.as_bytes(), (index * LINE_BYTES) as u64)
}

/// Kills the groups that the last holder left in `file`. Returns the pid of one of their processes until all are gone.
pub fn kill_abandoned(file: &File) -> io::Result<Option<u32>> {
    let mut bytes = Vec::new();
    file.take(FILE_BYTES_MAX).read_to_end(&mut bytes)?;
    if bytes.is_empty() {
        return Ok(None);
    }

    let processes: Vec<Process> = process_table::all().collect();
    let mut survivor = None;
    for noted in String::from_utf8_lossy(&bytes).lines().filter_map(NotedGroup::parse) {
        if let Some(group) = noted.find_among(&processes)
            && let Some(member) = members(&processes, group).find(|process| !process.is_zombie)
        {
            // If the signal is refused, the caller keeps waiting and names the process.
            let _ = killpg(Pid::from_raw(group as i32), Signal::SIGKILL);
            survivor = Some(member.pid);
        }
    }

    if survivor.is_none() {
        file.set_len(0)?;
    }
    Ok(survivor)
}

fn members(processes: &[Process], group: u32) -> impl Iterator<Item = &Process> {
    processes.iter().filter(move |process| process.group == group)
}

/// `killpg` takes 0 for our own group, and 1 for every process.
fn is_safe_to_signal(group: u32) -> bool {
    group > 1
}

/// One line of the file.
struct NotedGroup {
    /// Also the id of the daemon's session, which its children are in.
    daemon_pid: u32,
    group: u32,
    /// A moment just after the group's leader started, or just before for [`STARTING`].
    ticks: u64,
}

impl NotedGroup {
    /// Passes over lines from another boot or container, whose numbers mean nothing here.
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let table_identity: Digest = fields.next()?.parse().ok()?;
        if Some(table_identity) != process_table::identity() {
            return None;
        }
        Some(Self {
            daemon_pid: fields.next()?.parse().ok()?,
            group: fields.next()?.parse().ok()?,
            ticks: fields.next()?.parse().ok()?,
        })
    }

    /// The group's number, unless it has gone or passed to another.
    fn find_among(&self, processes: &[Process]) -> Option<u32> {
        if self.group == STARTING {
            self.find_starting_group(processes)
        } else if is_safe_to_signal(self.group) && self.is_same_group(processes) {
            Some(self.group)
        } else {
            None
        }
    }

    /// Finds a group in the daemon's session that began just after the line was written.
    fn find_starting_group(&self, processes: &[Process]) -> Option<u32> {
        for process in processes {
            let is_candidate = process.session == self.daemon_pid
                && self.started_before_pid_reuse(process)
                && !process.is_zombie
                && is_safe_to_signal(process.group);
            if is_candidate && members(processes, process.group).all(|member| member.start_ticks >= self.ticks) {
                return Some(process.group);
            }
        }
        None
    }

    fn is_same_group(&self, processes: &[Process]) -> bool {
        if let Some(leader) = processes.iter().find(|process| process.pid == self.group) {
            return leader.start_ticks <= self.ticks;
        }
        members(processes, self.group)
            .any(|member| member.session == self.daemon_pid || self.started_before_pid_reuse(member))
    }

    fn started_before_pid_reuse(&self, process: &Process) -> bool {
        process.start_ticks <= self.ticks.saturating_add(PID_REUSE_TICKS_MIN)
    }
}
