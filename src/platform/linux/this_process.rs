//! This process's executable and namespaces.

use std::fs;
use std::path::{Path, PathBuf};

/// Leads to the file that this process runs, even after an upgrade has replaced or deleted it.
pub fn executable() -> &'static Path {
    Path::new("/proc/self/exe")
}

/// A name for each namespace that this process is in. Two processes in the same sandbox get the same list.
pub fn namespaces() -> Vec<PathBuf> {
    ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"]
        .into_iter()
        .filter_map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).ok())
        .collect()
}
