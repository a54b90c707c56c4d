//! What a process passes on to its children, apart from descriptors and variables.

use std::fs;

use nix::errno::Errno;
use nix::libc;
use nix::sys::stat::Mode;

/// Lines of `/proc/<pid>/status` that say what a process may do, and what a person would call each.
const CONFINEMENTS: [(&str, &str); 6] = [
    ("Gid", "group"),
    ("Groups", "set of groups"),
    ("CapEff", "set of capabilities"),
    ("CapBnd", "set of capabilities"),
    ("NoNewPrivs", "confinement"),
    ("Seccomp_filters", "seccomp filter"),
];

pub struct Inheritance {
    pub umask: Mode,
    niceness: i32,
    open_files_max: u64,
    confinements: [String; CONFINEMENTS.len()],
}

impl Inheritance {
    /// `None` if the process has gone, or is in another PID namespace.
    pub fn of(pid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `prlimit` sets nothing and writes one `rlimit`, which `limit` is. `getpriority` takes two integers.
        let niceness = unsafe {
            Errno::result(libc::prlimit(pid as i32, libc::RLIMIT_NOFILE, std::ptr::null(), &raw mut limit)).ok()?;
            libc::getpriority(libc::PRIO_PROCESS, pid)
        };
        Some(Self {
            umask: Mode::from_bits_truncate(u32::from_str_radix(field(&status, "Umask")?, 8).ok()?),
            niceness,
            open_files_max: limit.rlim_max,
            confinements: CONFINEMENTS.map(|(name, _)| field(&status, name).unwrap_or_default().to_owned()),
        })
    }

    /// What a child of `other` would have unlike a child of this process. The umask can be set, so it does not count.
    pub fn difference_from(&self, other: &Self) -> Option<&'static str> {
        let confinement = (0..CONFINEMENTS.len()).find(|&index| self.confinements[index] != other.confinements[index]);
        (self.niceness != other.niceness)
            .then_some("niceness")
            .or((self.open_files_max != other.open_files_max).then_some("open-file limit"))
            .or(confinement.map(|index| CONFINEMENTS[index].1))
    }
}

pub fn resident_memory_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    field(&status, "VmRSS").and_then(|size| size.strip_suffix(" kB")?.parse::<u64>().ok()).unwrap_or_default() * 1024
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}
