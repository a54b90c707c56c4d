//! This process's resident memory.

use std::path::Path;

use super::process_table::{fields, read_report};

pub fn resident_memory_bytes() -> u64 {
    let status = read_report(Path::new("/proc/self/status")).unwrap_or_default();
    let size = fields(&status).find(|(name, _)| *name == "VmRSS");
    size.and_then(|(_, size)| size.strip_suffix(" kB")?.parse::<u64>().ok())
        .unwrap_or_default()
        * 1024
}

/// glibc keeps freed pages in the middle of its heap until it is asked.
pub fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It touches no memory that is in use.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
