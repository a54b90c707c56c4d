//! Describes the machine's processors and memory, as Node.js does.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use nix::libc;

use super::process_table::{read_proc_file, status_kibibytes};

/// As Node's `os.arch()` spells it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "x64",
        "x86" => "ia32",
        "aarch64" => "arm64",
        "loongarch64" => "loong64",
        "powerpc64" => "ppc64",
        other => other,
    }
}

/// `None` where the kernel names no model, as on most ARM machines.
pub fn processor_model() -> Option<String> {
    // Only the first processor is read, because the whole file is slow with many.
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines();
    for line in lines.map_while(Result::ok).take_while(|line| !line.is_empty()) {
        if let Some((name, value)) = line.split_once(':')
            && name.trim() == "model name"
        {
            return Some(value.trim().to_owned());
        }
    }
    None
}

/// All that are online, whether or not this process may use them.
pub fn processor_count() -> u64 {
    // SAFETY: It takes no pointer.
    let count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    count.try_into().unwrap_or(1)
}

/// Both are 0 if they cannot be told.
pub struct MachineMemory {
    pub total_kibibytes: u64,
    pub available_kibibytes: u64,
}

pub fn memory() -> MachineMemory {
    let text = read_proc_file(Path::new("/proc/meminfo")).unwrap_or_default();
    MachineMemory {
        total_kibibytes: status_kibibytes(&text, "MemTotal"),
        available_kibibytes: status_kibibytes(&text, "MemAvailable"),
    }
}
