//! Reads and compares what a process passes on to its children, apart from descriptors and variables.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::Resource;

use super::process_table::{read_proc_file, status_field};
use super::script_limits::{ResourceLimit, ScriptLimits};
use crate::base::Umask;

const CGROUP_MOUNT: &str = "/sys/fs/cgroup";

const CONFINEMENT: &str = "confinement";
const SECCOMP_FILTER: &str = "seccomp filter";

/// The limits that people set on a command. The rest differ between kinds of login, and builds do not meet them.
const LIMITS: [(Resource, &str); 8] = [
    (Resource::RLIMIT_AS, "address-space limit"),
    (Resource::RLIMIT_DATA, "data limit"),
    (Resource::RLIMIT_NOFILE, "open-file limit"),
    (Resource::RLIMIT_NPROC, "process limit"),
    (Resource::RLIMIT_CPU, "CPU-time limit"),
    (Resource::RLIMIT_FSIZE, "file-size limit"),
    (Resource::RLIMIT_STACK, "stack limit"),
    (Resource::RLIMIT_CORE, "core-file limit"),
];

pub struct ProcessAttributes {
    pub umask: Umask,
    /// The process that traces it, if any.
    pub tracer: Option<u32>,
    niceness: i32,
    /// In the order of [`LIMITS`].
    limits: Vec<ResourceLimit>,
    ranked: Vec<RankedAttribute>,
    unranked: Vec<UnrankedAttribute>,
    /// The text of `/proc/<pid>/cgroup`.
    cgroups: String,
}

/// An attribute of which one value can be less restrictive than another.
struct RankedAttribute {
    /// What a person would call it.
    name: &'static str,
    /// A greater number restricts a process less.
    rank: u64,
    /// Whether the daemon can give a script any lower rank than its own.
    can_be_lowered: bool,
}

/// An attribute whose values are only equal or not.
struct UnrankedAttribute {
    name: &'static str,
    value: String,
}

pub struct AttributeDifference {
    pub name: &'static str,
    /// This is a strict order, so it is never true in both directions.
    /// `None` for an attribute that has no order, such as the groups.
    pub is_less_restricted: Option<bool>,
}

impl ProcessAttributes {
    /// Fails if the process has gone, or is in another PID namespace.
    pub fn of(pid: u32) -> io::Result<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let status = read_proc_file(&folder.join("status"))?;
        // SAFETY: The call takes two integers and touches no memory.
        let niceness = unsafe { libc::getpriority(libc::PRIO_PROCESS, pid) };
        let mut limits = Vec::new();
        for (resource, _) in LIMITS {
            limits.push(resource_limit(pid, resource)?);
        }
        Ok(Self {
            umask: Umask::from_bits(status_number(&status, "Umask", 8) as u32),
            tracer: Some(status_number(&status, "TracerPid", 10) as u32).filter(|&pid| pid != 0),
            ranked: ranked_attributes(&status, niceness, &limits),
            niceness,
            limits,
            unranked: unranked_attributes(&folder, &status),
            cgroups: read_proc_file(&folder.join("cgroup")).unwrap_or_default(),
        })
    }

    /// Takes away what observation has added to a descendant of `daemon`: one filter, and the confinement that it needs.
    pub fn discount_observation(&mut self, daemon: &Self) {
        for (own, daemons) in self.ranked.iter_mut().zip(&daemon.ranked) {
            if own.name == CONFINEMENT || own.name == SECCOMP_FILTER {
                own.rank = own.rank.saturating_add(1).min(daemons.rank);
            }
        }
    }

    /// What a child of `daemon` must be given, to be like a child of this process.
    pub fn limits_unlike(&self, daemon: &Self) -> ScriptLimits {
        let mut limits = self.limits.clone();
        limits.retain(|limit| !daemon.limits.contains(limit));
        ScriptLimits {
            limits,
            niceness: Some(self.niceness).filter(|&niceness| niceness != daemon.niceness),
        }
    }

    /// What a child of this process would have, and a child of `other` cannot be given.
    pub fn difference_from(&self, other: &Self) -> Option<AttributeDifference> {
        let mut is_more_restricted = false;
        for (own, others) in self.ranked.iter().zip(&other.ranked) {
            is_more_restricted |= own.rank < others.rank;
            if own.rank > others.rank || (own.rank < others.rank && !own.can_be_lowered) {
                return Some(AttributeDifference {
                    name: own.name,
                    is_less_restricted: Some(!is_more_restricted),
                });
            }
        }

        // A desktop gives each terminal a cgroup of its own, so only what the cgroups allow can count.
        if self.cgroups != other.cgroups {
            let own = CgroupLimits::read(Path::new(CGROUP_MOUNT), &self.cgroups);
            let others = CgroupLimits::read(Path::new(CGROUP_MOUNT), &other.cgroups);
            if own != others {
                return Some(AttributeDifference {
                    name: "cgroup limit",
                    is_less_restricted: Some(own > others && !is_more_restricted),
                });
            }
        }

        for (own, others) in self.unranked.iter().zip(&other.unranked) {
            if own.value != others.value {
                return Some(AttributeDifference {
                    name: own.name,
                    is_less_restricted: None,
                });
            }
        }
        None
    }
}

fn ranked_attributes(status: &str, niceness: i32, limits: &[ResourceLimit]) -> Vec<RankedAttribute> {
    let fixed = [
        (CONFINEMENT, u64::MAX - status_number(status, "NoNewPrivs", 10)),
        (SECCOMP_FILTER, u64::MAX - status_number(status, "Seccomp_filters", 10)),
        ("set of capabilities", status_number(status, "CapEff", 16)),
        ("set of capabilities", status_number(status, "CapBnd", 16)),
        ("CPU affinity", allowed_cpu_count(status).into()),
    ];
    let mut lowerable = vec![("niceness", niceness.abs_diff(i32::MAX).into())];
    for (limit, (resource, name)) in limits.iter().zip(LIMITS) {
        lowerable.push((name, limit.hard));
        // The other soft limits bind the daemon's own work too, such as its logs and its git.
        if !matches!(resource, Resource::RLIMIT_CORE | Resource::RLIMIT_STACK) {
            lowerable.push((name, limit.soft));
        }
    }

    let attribute = |(name, rank), can_be_lowered| RankedAttribute {
        name,
        rank,
        can_be_lowered,
    };
    let mut attributes = Vec::from(fixed.map(|pair| attribute(pair, false)));
    attributes.extend(lowerable.into_iter().map(|pair| attribute(pair, true)));
    attributes
}

fn unranked_attributes(folder: &Path, status: &str) -> Vec<UnrankedAttribute> {
    let field = |name| status_field(status, name).unwrap_or_default().to_owned();
    let namespace = |name| {
        let link = folder.join(name).read_link().unwrap_or_default();
        link.to_string_lossy().into_owned()
    };
    let security_label = read_proc_file(&folder.join("attr/current")).unwrap_or_default();

    [
        ("group", field("Gid")),
        ("set of groups", field("Groups")),
        ("CPU affinity", field("Cpus_allowed")),
        ("security label", security_label),
        ("mount namespace", namespace("ns/mnt")),
        ("network namespace", namespace("ns/net")),
    ]
    .into_iter()
    .map(|(name, value)| UnrankedAttribute { name, value })
    .collect()
}

/// 0 for a field that this kernel lacks.
fn status_number(status: &str, name: &str, radix: u32) -> u64 {
    let text = status_field(status, name).unwrap_or_default();
    u64::from_str_radix(text, radix).unwrap_or_default()
}

fn allowed_cpu_count(status: &str) -> u32 {
    let mask = status_field(status, "Cpus_allowed").unwrap_or_default();
    let digits = mask.chars().filter_map(|character| character.to_digit(16));
    digits.map(u32::count_ones).sum()
}

fn resource_limit(pid: u32, resource: Resource) -> io::Result<ResourceLimit> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `prlimit` sets nothing and writes one `rlimit`, which `limit` is.
    Errno::result(unsafe { libc::prlimit(pid as i32, resource as _, std::ptr::null(), &raw mut limit) })?;
    // Node raises the soft limit on open files as far as it can, and so does the daemon.
    if resource == Resource::RLIMIT_NOFILE {
        limit.rlim_cur = limit.rlim_max;
    }
    Ok(ResourceLimit {
        resource,
        soft: limit.rlim_cur,
        hard: limit.rlim_max,
    })
}

/// The tightest limits of a process's cgroups and their ancestors. `u64::MAX` stands for no limit.
#[derive(Debug, PartialEq, PartialOrd)]
struct CgroupLimits {
    memory_bytes: u64,
    cpu_quota: u64,
}

impl CgroupLimits {
    fn read(mount: &Path, cgroups: &str) -> Self {
        Self {
            memory_bytes: tightest_limit(mount, cgroups, "memory.max", "memory.limit_in_bytes"),
            cpu_quota: tightest_limit(mount, cgroups, "cpu.max", "cpu.cfs_quota_us"),
        }
    }
}

/// Each line of `cgroups` is `id:controllers:/path`. Version 2 of the interface lists no controllers.
fn tightest_limit(mount: &Path, cgroups: &str, version_2_file: &str, version_1_file: &str) -> u64 {
    let mut tightest = u64::MAX;
    for line in cgroups.lines() {
        let Some((_, after_id)) = line.split_once(':') else {
            continue;
        };
        let Some((controllers, path)) = after_id.split_once(":/") else {
            continue;
        };
        let file_name = if controllers.is_empty() {
            version_2_file
        } else {
            version_1_file
        };

        for cgroup in Path::new(path).ancestors() {
            if let Some(limit) = read_limit(&mount.join(controllers).join(cgroup).join(file_name)) {
                tightest = tightest.min(limit);
            }
        }
    }
    tightest
}

/// `None` for a missing file, and for `max` and `-1`, which mean no limit.
fn read_limit(path: &Path) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_has_the_tightest_limits_of_its_ancestors() {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("user/memory.max", "4096\n"),
            ("user/tab/memory.max", "max\n"),
            ("user/job/memory.max", "8192\n"),
            ("user/job/cpu.max", "50000 100000\n"),
            ("memory/old/memory.limit_in_bytes", "1024\n"),
            ("cpu,cpuacct/old/cpu.cfs_quota_us", "-1\n"),
        ] {
            let path = mount.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        for (cgroups, [memory_bytes, cpu_quota]) in [
            ("0::/\n", [u64::MAX, u64::MAX]),
            ("0::/user/tab\n", [4096, u64::MAX]),
            ("0::/user/job\n", [4096, 50000]),
            ("4:memory:/old\n1:cpu,cpuacct:/old\n0::/\n", [1024, u64::MAX]),
        ] {
            let expected = CgroupLimits {
                memory_bytes,
                cpu_quota,
            };
            assert_eq!(CgroupLimits::read(mount.path(), cgroups), expected, "{cgroups}");
        }
    }
}
