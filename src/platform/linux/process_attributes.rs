//! What a process passes on to its children, apart from descriptors and variables.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::Resource;
use nix::sys::stat::Mode;

use super::process_table::{fields, read_report};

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

/// Each table entry has the name that a person would give it.
pub struct ProcessAttributes {
    pub umask: Mode,
    /// A greater number leaves a process more freedom.
    allowances: Vec<(&'static str, u64)>,
    identities: Vec<(&'static str, String)>,
    /// The text of `/proc/<pid>/cgroup`.
    cgroups: String,
}

pub struct AttributeDifference {
    pub name: &'static str,
    /// This is a strict order, so two processes are never each freer than the other.
    pub is_freer: bool,
}

impl ProcessAttributes {
    /// Fails if the process has gone, or is in another PID namespace.
    pub fn of(pid: u32) -> io::Result<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let status = read_report(&folder.join("status"))?;
        let fields: Vec<_> = fields(&status).collect();
        let text = |name| {
            fields
                .iter()
                .find(|field| field.0 == name)
                .map_or("", |field| field.1)
                .to_owned()
        };
        let number = |name, radix| u64::from_str_radix(&text(name), radix).unwrap_or_default();
        // SAFETY: The call takes two integers and touches no memory.
        let niceness = unsafe { libc::getpriority(libc::PRIO_PROCESS, pid) };
        let mut allowances = vec![
            ("confinement", !number("NoNewPrivs", 10)),
            ("seccomp filter", !number("Seccomp_filters", 10)),
            ("set of capabilities", number("CapEff", 16)),
            ("set of capabilities", number("CapBnd", 16)),
            ("niceness", niceness.abs_diff(i32::MAX).into()),
            (
                "CPU affinity",
                text("Cpus_allowed")
                    .chars()
                    .filter_map(|it| it.to_digit(16))
                    .map(bit_count)
                    .sum(),
            ),
        ];
        for (resource, name) in LIMITS {
            let (soft, hard) = limit(pid, resource)?;
            // Node raises this one as far as it can, and so does the daemon.
            allowances.extend([
                (name, hard),
                (
                    name,
                    if resource == Resource::RLIMIT_NOFILE {
                        hard
                    } else {
                        soft
                    },
                ),
            ]);
        }
        let namespace = |name| {
            folder
                .join(name)
                .read_link()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let identities = vec![
            ("group", text("Gid")),
            ("set of groups", text("Groups")),
            ("CPU affinity", text("Cpus_allowed")),
            (
                "security label",
                read_report(&folder.join("attr/current")).unwrap_or_default(),
            ),
            ("mount namespace", namespace("ns/mnt")),
            ("network namespace", namespace("ns/net")),
        ];
        let cgroups = read_report(&folder.join("cgroup")).unwrap_or_default();
        Ok(Self {
            umask: Mode::from_bits_truncate(number("Umask", 8) as u32),
            allowances,
            identities,
            cgroups,
        })
    }

    /// What a child of this process would have unlike a child of `other`. The umask can be set, so it does not count.
    pub fn difference_from(&self, other: &Self) -> Option<AttributeDifference> {
        let allowances = || {
            let mut pairs = self.allowances.iter().zip(&other.allowances);
            let (own, others) = pairs.find(|(own, others)| own != others)?;
            Some(AttributeDifference {
                name: own.0,
                is_freer: own > others,
            })
        };
        // A desktop gives each terminal a cgroup of its own, so only what the cgroups allow can count.
        let cgroups = || {
            let limits = |process: &Self| cgroup_limits(Path::new("/sys/fs/cgroup"), &process.cgroups);
            let (own, others) = (self.cgroups != other.cgroups).then(|| (limits(self), limits(other)))?;
            (own != others).then_some(AttributeDifference {
                name: "cgroup limit",
                is_freer: own > others,
            })
        };
        let identities = || {
            let (own, _) = self
                .identities
                .iter()
                .zip(&other.identities)
                .find(|(own, others)| own != others)?;
            Some(AttributeDifference {
                name: own.0,
                is_freer: false,
            })
        };
        allowances().or_else(cgroups).or_else(identities)
    }
}

fn bit_count(number: u32) -> u64 {
    number.count_ones().into()
}

fn limit(pid: u32, resource: Resource) -> io::Result<(u64, u64)> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `prlimit` sets nothing and writes one `rlimit`, which `limit` is.
    Errno::result(unsafe { libc::prlimit(pid as i32, resource as _, std::ptr::null(), &raw mut limit) })?;
    Ok((limit.rlim_cur, limit.rlim_max))
}

/// The tightest memory limit and CPU quota of these cgroups and their ancestors, in either version of the interface.
fn cgroup_limits(mount: &Path, cgroups: &str) -> [u64; 2] {
    [["memory.max", "memory.limit_in_bytes"], ["cpu.max", "cpu.cfs_quota_us"]].map(|[unified, legacy]| {
        let values = cgroups
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        let values = values.flat_map(|(controllers, path)| {
            let name = if controllers.is_empty() { unified } else { legacy };
            Path::new(path).ancestors().filter_map(move |cgroup| {
                let text = fs::read_to_string(mount.join(controllers).join(cgroup).join(name)).ok()?;
                text.split_whitespace().next()?.parse::<u64>().ok()
            })
        });
        values.min().unwrap_or(u64::MAX)
    })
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
        for (cgroups, expected) in [
            ("0::/\n", [u64::MAX, u64::MAX]),
            ("0::/user/tab\n", [4096, u64::MAX]),
            ("0::/user/job\n", [4096, 50000]),
            ("4:memory:/old\n1:cpu,cpuacct:/old\n0::/\n", [1024, u64::MAX]),
        ] {
            assert_eq!(cgroup_limits(mount.path(), cgroups), expected, "{cgroups}");
        }
    }
}
