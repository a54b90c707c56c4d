//! The process groups that run under the lease, kept on disk so that the next holder can end them after a crash.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::base::Digest;
use crate::sys::process_table::{self, Process, TICKS_PER_SECOND};

/// Each group has a line of this length, so that one write adds or clears it and the file never outgrows the
/// parallelism.
const LINE_BYTES: usize = 96;
const FILE_BYTES_MAX: u64 = 1 << 20;
/// The kernel hands out pids in a cycle, which takes longer than this.
const PID_REUSE_TICKS_MIN: u64 = TICKS_PER_SECOND;

/// Which group is on which line of the file.
#[derive(Default)]
pub struct GroupRecord(Vec<Option<u32>>);

impl GroupRecord {
    pub fn note(&mut self, file: &File, group: u32) -> io::Result<()> {
        let Some(table) = process_table::identity() else { return Ok(()) };
        let index = self.0.iter().position(Option::is_none).unwrap_or_else(|| {
            self.0.push(None);
            self.0.len() - 1
        });
        self.0[index] = Some(group);
        write_line(file, index, &format!("{table} {} {group} {}", std::process::id(), process_table::now_ticks()))
    }

    pub fn forget(&mut self, file: &File, group: u32) -> io::Result<()> {
        let Some(index) = self.0.iter().position(|noted| *noted == Some(group)) else { return Ok(()) };
        self.0[index] = None;
        write_line(file, index, "")
    }

    pub fn clear(&mut self, file: &File) -> io::Result<()> {
        if self.0.drain(..).count() > 0 { file.set_len(0) } else { Ok(()) }
    }
}

fn write_line(file: &File, index: usize, text: &str) -> io::Result<()> {
    file.write_all_at(format!("{text:width$}\n", width = LINE_BYTES - 1).as_bytes(), (index * LINE_BYTES) as u64)
}

/// Kills the groups that the last holder left in `file`, and gives one of their processes until all are gone.
pub fn end_abandoned(file: &File) -> io::Result<Option<u32>> {
    let mut bytes = Vec::new();
    if file.take(FILE_BYTES_MAX).read_to_end(&mut bytes)? == 0 {
        return Ok(None);
    }
    let processes: Vec<Process> = process_table::all().collect();
    let mut survivor = None;
    for noted in String::from_utf8_lossy(&bytes).lines().filter_map(NotedGroup::parse) {
        let mut members = processes.iter().filter(|process| process.group == noted.group as u32);
        if noted.is_still_among(&processes)
            && let Some(member) = members.find(|member| !member.is_zombie)
        {
            // If the signal is refused, the caller keeps waiting and names the process.
            let _ = killpg(Pid::from_raw(noted.group), Signal::SIGKILL);
            survivor = Some(member.pid);
        }
    }
    if survivor.is_none() {
        file.set_len(0)?;
    }
    Ok(survivor)
}

struct NotedGroup {
    daemon: u32,
    group: i32,
    /// A moment just after the group's leader started.
    ticks: u64,
}

impl NotedGroup {
    /// Passes over lines from another boot or container, whose numbers mean nothing here.
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        fields.next()?.parse::<Digest>().ok().filter(|table| Some(*table) == process_table::identity())?;
        Some(Self {
            daemon: fields.next()?.parse().ok()?,
            group: fields.next()?.parse().ok().filter(|&group| group > 1)?,
            ticks: fields.next()?.parse().ok()?,
        })
    }

    /// Whether the group that has this number now is the one that was noted.
    fn is_still_among(&self, processes: &[Process]) -> bool {
        let group = self.group as u32;
        match processes.iter().find(|process| process.pid == group) {
            Some(leader) => leader.start_ticks <= self.ticks,
            None => processes.iter().filter(|process| process.group == group).any(|member| {
                member.session == self.daemon || member.start_ticks <= self.ticks.saturating_add(PID_REUSE_TICKS_MIN)
            }),
        }
    }
}
