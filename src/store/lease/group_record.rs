//! The process groups that run under the lease, kept on disk so that the next holder can end them after a crash.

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
pub struct GroupRecord(Vec<Option<u32>>);

impl GroupRecord {
    /// Takes the place of [`STARTING`].
    pub fn note(&mut self, file: &File, group: u32) -> io::Result<()> {
        let Some(table) = process_table::identity() else {
            return Ok(());
        };
        let find = |wanted| self.0.iter().position(|noted| *noted == wanted);
        let index = find(Some(STARTING)).or_else(|| find(None)).unwrap_or_else(|| {
            self.0.push(None);
            self.0.len() - 1
        });
        self.0[index] = Some(group);
        write_line(
            file,
            index,
            &format!("{table} {} {group} {}", std::process::id(), process_table::now_ticks()),
        )
    }

    pub fn forget(&mut self, file: &File, group: u32) -> io::Result<()> {
        let Some(index) = self.0.iter().position(|noted| *noted == Some(group)) else {
            return Ok(());
        };
        self.0[index] = None;
        write_line(file, index, "")
    }

    pub fn clear(&mut self, file: &File) -> io::Result<()> {
        if self.0.drain(..).count() > 0 {
            file.set_len(0)
        } else {
            Ok(())
        }
    }
}

fn write_line(file: &File, index: usize, text: &str) -> io::Result<()> {
    file.write_all_at(
        format!("{text:width$}\n", width = LINE_BYTES - 1).as_bytes(),
        (index * LINE_BYTES) as u64,
    )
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
        if let Some(group) = noted.find_among(&processes)
            && let Some(member) = processes
                .iter()
                .find(|process| process.group == group && !process.is_zombie)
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

struct NotedGroup {
    daemon: u32,
    group: u32,
    /// A moment just after the group's leader started, or just before for [`STARTING`].
    ticks: u64,
}

impl NotedGroup {
    /// Passes over lines from another boot or container, whose numbers mean nothing here.
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        fields
            .next()?
            .parse::<Digest>()
            .ok()
            .filter(|table| Some(*table) == process_table::identity())?;
        Some(Self {
            daemon: fields.next()?.parse().ok()?,
            group: fields.next()?.parse().ok()?,
            ticks: fields.next()?.parse().ok()?,
        })
    }

    /// The group's number, unless it has gone or passed to another.
    fn find_among(&self, processes: &[Process]) -> Option<u32> {
        let no_reuse_until = self.ticks.saturating_add(PID_REUSE_TICKS_MIN);
        let members = |group| processes.iter().filter(move |process| process.group == group);
        if self.group == STARTING {
            let is_new = |process: &Process| process.start_ticks >= self.ticks;
            let candidates = processes
                .iter()
                .filter(|it| it.session == self.daemon && it.start_ticks <= no_reuse_until);
            let alive = candidates.filter(|process| !process.is_zombie && process.group > 1);
            return alive
                .map(|process| process.group)
                .find(|&group| members(group).all(is_new));
        }
        let is_same = match processes.iter().find(|process| process.pid == self.group) {
            Some(leader) => leader.start_ticks <= self.ticks,
            None => members(self.group).any(|it| it.session == self.daemon || it.start_ticks <= no_reuse_until),
        };
        (is_same && self.group > 1).then_some(self.group)
    }
}
