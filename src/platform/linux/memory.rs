//! Measures this process's resident memory, and gives free pages back.

use std::path::Path;

use super::process_table::{read_proc_file, status_kibibytes};

/// 0 if it cannot be told.
pub fn resident_memory_bytes() -> u64 {
    let status = read_proc_file(Path::new("/proc/self/status")).unwrap_or_default();
    status_kibibytes(&status, "VmRSS") * 1024
}

/// glibc keeps freed pages in the middle of its heap until it is asked.
pub fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It touches no memory that is in use.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
