//! Reads what `/proc` says about processes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use nix::time::ClockId;

use crate::base::Digest;

/// `USER_HZ`, the unit of times in `/proc`. It is part of the kernel's ABI, whatever its timer frequency.
pub const TICKS_PER_SECOND: u64 = 100;
/// Parents are read one by one while they may exit and be replaced, so the walk needs an end of its own.
const ANCESTORS_MAX: usize = 1024;
/// Enough for a message that names a process.
const COMMAND_LINE_BYTES_MAX: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    /// Since boot. With the pid, this tells a process from a later one that got the same number.
    pub start_ticks: u64,
    pub is_zombie: bool,
}

impl Process {
    pub fn with_pid(pid: u32) -> Option<Self> {
        let mut bytes = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut bytes).ok()?;
        Self::parse(pid, &String::from_utf8_lossy(&bytes[..length]))
    }

    fn parse(pid: u32, stat: &str) -> Option<Self> {
        // The name before the last parenthesis may hold any character.
        let mut fields = stat.rsplit_once(')')?.1.split_ascii_whitespace();
        Some(Self {
            pid,
            is_zombie: matches!(fields.next()?, "Z" | "X"),
            parent: fields.next()?.parse().ok()?,
            group: fields.next()?.parse().ok()?,
            session: fields.next()?.parse().ok()?,
            // The 22nd field of the file.
            start_ticks: fields.nth(15)?.parse().ok()?,
        })
    }

    /// Seconds since 1970, rounded as `ps` does.
    pub fn start_seconds(&self) -> u64 {
        boot_seconds() + self.start_ticks / TICKS_PER_SECOND
    }
}

/// Whether the pid is in use. Unlike [`Process::with_pid`], this works when we are out of descriptors.
pub fn exists(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

pub fn all() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::with_pid(entry.file_name().to_str()?.parse().ok()?))
}

/// The parent of `pid`, then its parent, and so on.
pub fn ancestors(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(parent_of(pid), |&ancestor| parent_of(ancestor)).take(ANCESTORS_MAX)
}

fn parent_of(pid: u32) -> Option<u32> {
    match Process::with_pid(pid)?.parent {
        0 => None,
        parent => Some(parent),
    }
}

/// The start of the arguments, as one printable line.
pub fn command_line(pid: u32) -> Option<String> {
    let file = File::open(format!("/proc/{pid}/cmdline")).ok()?;
    let mut bytes = Vec::new();
    file.take(COMMAND_LINE_BYTES_MAX).read_to_end(&mut bytes).ok()?;

    let line = String::from_utf8_lossy(&bytes).replace(char::is_control, " ");
    match line.trim() {
        "" => None,
        line => Some(line.to_owned()),
    }
}

/// The present, on the clock of `Process::start_ticks`.
pub fn now_ticks() -> u64 {
    uptime().as_millis() as u64 / (1000 / TICKS_PER_SECOND)
}

/// Equal for two processes only if pids and ticks mean the same to both.
pub fn identity() -> Option<Digest> {
    static IDENTITY: LazyLock<Option<Digest>> = LazyLock::new(|| {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let pids = fs::read_link("/proc/self/ns/pid").ok()?;
        let clocks = fs::read_link("/proc/self/ns/time").ok();
        // A namespace's number is reused once it ends, as when a container restarts.
        let first_start = Process::with_pid(1).map(|first| first.start_ticks);
        Some(Digest::of(format!("{boot} {pids:?} {clocks:?} {first_start:?}")))
    });
    *IDENTITY
}

fn uptime() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default()
}

/// The time of the boot, in seconds since 1970. It moves when the clock is set.
#[derive(Clone, Copy)]
struct BootTime {
    /// Quick to get, but not always rounded as the kernel does.
    from_clocks: u64,
    /// What `ps` uses.
    from_kernel: u64,
}

/// `/proc/stat` is slow with many cores, so it is read again only after the clock was set.
fn boot_seconds() -> u64 {
    static LAST_READ: Mutex<Option<BootTime>> = Mutex::new(None);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let from_clocks = now.saturating_sub(uptime()).as_secs();

    let mut last_read = LAST_READ.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(boot_time) = *last_read
        && boot_time.from_clocks == from_clocks
    {
        return boot_time.from_kernel;
    }
    let from_kernel = read_boot_seconds().unwrap_or(from_clocks);
    *last_read = Some(BootTime {
        from_clocks,
        from_kernel,
    });
    from_kernel
}

fn read_boot_seconds() -> Option<u64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    stat.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok())
}

/// A file of `/proc`. These claim to be empty, so std would read them a few bytes at a time.
pub(super) fn read_proc_file(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The value of one field of a process's `status` file.
pub(super) fn status_field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim_ascii())
}

/// 0 if the field is missing.
pub(super) fn status_kibibytes(status: &str, name: &str) -> u64 {
    let size = status_field(status, name).unwrap_or_default();
    size.trim_end_matches(" kB").parse().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let stat = "7 (a) S 9 (\n) Z 1 5 4 0 -1 4194304 88 0 0 0 0 0 0 0 20 0 1 0 110913 2637824 230\n";
        let expected = Process {
            pid: 7,
            parent: 1,
            group: 5,
            session: 4,
            start_ticks: 110913,
            is_zombie: true,
        };
        assert_eq!(Process::parse(7, stat), Some(expected));
    }

    #[test]
    fn finds_this_process() {
        let pid = std::process::id();
        let this = all().find(|process| process.pid == pid).unwrap();
        assert!(this.start_ticks <= now_ticks());
        assert_eq!(ancestors(pid).next().unwrap_or(0), std::os::unix::process::parent_id());
        assert!(
            command_line(pid)
                .unwrap()
                .starts_with(&std::env::args().next().unwrap())
        );
    }
}
