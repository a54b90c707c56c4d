//! Reads from `/proc` about the processes of a test, and waits for changes that send no event.

use std::fs;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::process::is_alive;
use super::stream::WAIT_TIMEOUT;

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_for_death(pid: Pid) {
    eventually(&format!("pid {pid} has gone"), || !is_alive(pid));
}

/// A line of `/proc/<pid>/status`, without its name. Empty for a process that has gone.
pub fn status_field(pid: Pid, name: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
        .unwrap_or_default()
        .trim()
        .to_owned()
}

/// The resident memory that is not a mapped file, which the kernel loads and drops as it likes.
pub fn own_memory_kib(pid: Pid) -> u64 {
    status_field(pid, "RssAnon").trim_end_matches(" kB").parse().unwrap()
}

/// What each open descriptor leads to.
pub fn descriptors(pid: Pid) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    entries
        .filter_map(|entry| Some(entry.path().read_link().ok()?.display().to_string()))
        .collect()
}

/// Zombies included.
pub fn children(parent: Pid) -> Vec<Pid> {
    all()
        .filter(|&pid| status_field(pid, "PPid") == parent.to_string())
        .collect()
}

/// The daemons and private engines that were started for a folder below `base`.
pub fn engines(base: &Path) -> Vec<Pid> {
    let start = format!("rushd\0-C\0{}/", base.display());
    all()
        .filter(|pid| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(start.as_bytes())))
        .collect()
}

pub fn working_below(folder: &Path) -> Vec<Pid> {
    all()
        .filter(|pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(folder)))
        .collect()
}

/// The names of the repository's lock files.
pub fn lock_files(root: &Path) -> Vec<String> {
    let names = fs::read_dir(root.join("common/temp"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    names
        .map(|name| name.into_string().unwrap())
        .filter(|name| name.starts_with("rush#"))
        .collect()
}

fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
}
