//! Rush's telemetry: the entry for one command, and the folder that keeps the latest entries.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use serde_json::{Map, Value};

use super::files;
use crate::base::{Context, Result, Umask, now_us};
use crate::platform::machine;
use crate::protocol::OperationStatus;
use crate::workspace::{RushChange, TelemetryCommand};

/// As many as Rush keeps.
const FILE_COUNT_MAX: usize = 100;

/// Serialises as Rush's `ITelemetryData`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TelemetryEntry {
    name: String,
    duration_in_seconds: f64,
    result: &'static str,
    pub extra_data: Map<String, Value>,
    /// By the operation's name. `None` for a global command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation_results: Option<BTreeMap<Rc<str>, TelemetryOperation>>,
    /// Always empty: Rush lists the times of its own JavaScript functions here.
    #[serde(skip_serializing_if = "Option::is_none")]
    performance_entries: Option<[Value; 0]>,
    machine_info: MachineInfo,
    timestamp_ms: u64,
    platform: &'static str,
    rush_version: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TelemetryOperation {
    /// Since the start of the command. `None` for an operation that it never came to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_timestamp_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_timestamp_ms: Option<f64>,
    /// How long the script took, here or where its cache entry was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub non_cached_duration_ms: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub was_executed_on_this_machine: Option<bool>,
    pub result: OperationStatus,
    pub dependencies: Vec<Rc<str>>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct MachineInfo {
    machine_architecture: &'static str,
    machine_cpu: String,
    machine_cores: u64,
    machine_total_memory_mi_b: u64,
    machine_free_memory_mi_b: u64,
}

impl TelemetryEntry {
    /// For a command that ends now.
    pub fn new(command: &TelemetryCommand, duration: Duration, exit_code: u8) -> Self {
        let has_performance_entries = command.rush_version.has(RushChange::TelemetryHasPerformanceEntries);
        let memory = machine::memory();
        let mebibytes = |kibibytes: u64| (kibibytes as f64 / 1024.0).round() as u64;
        Self {
            name: command.name.clone(),
            duration_in_seconds: duration.as_secs_f64(),
            result: if exit_code == 0 { "Succeeded" } else { "Failed" },
            extra_data: command.extra_data.clone(),
            operation_results: None,
            performance_entries: has_performance_entries.then_some([]),
            machine_info: MachineInfo {
                machine_architecture: machine::architecture(),
                machine_cpu: machine::processor_model().unwrap_or_else(|| "unknown".to_owned()),
                machine_cores: machine::processor_count(),
                machine_total_memory_mi_b: mebibytes(memory.total_kibibytes),
                machine_free_memory_mi_b: mebibytes(memory.available_kibibytes),
            },
            timestamp_ms: now_us() / 1000,
            platform: "linux",
            rush_version: command.rush_version.to_string(),
        }
    }

    /// Adds a file to the folder `telemetry`, and removes the oldest beyond Rush's limit.
    pub fn write(&self, temp_folder: &Path, umask: Umask) -> Result<()> {
        let folder = temp_folder.join("telemetry");
        let path = unused_path(&folder, self.timestamp_ms);
        let attempt = || format!("cannot write {}", path.display());
        let mut text = serde_json::to_vec_pretty(&[self]).context(attempt)?;
        text.push(b'\n');

        // The hook of a concurrent build may be reading the folder, and must find no half of a file.
        files::create_folder_below(files::base_of(temp_folder), &folder, umask).context(attempt)?;
        files::write_by_rename(temp_folder, &path, &text, umask)?;
        remove_oldest(&folder)
    }
}

/// Rush names a file by its millisecond, and builds that share their last run end in the same one.
fn unused_path(folder: &Path, mut time_ms: u64) -> PathBuf {
    loop {
        let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time_ms)).to_string();
        let path = folder.join(format!("telemetry_{}.json", time.replace(['-', ':', '.'], "_")));
        if path.symlink_metadata().is_err() {
            return path;
        }
        time_ms += 1;
    }
}

/// Files with other names are somebody else's, and stay.
fn remove_oldest(folder: &Path) -> Result<()> {
    let mut names = Vec::new();
    let entries = fs::read_dir(folder).context(|| format!("cannot list {}", folder.display()))?;
    for entry in entries.flatten() {
        if let Ok(name) = entry.file_name().into_string()
            && is_entry_name(&name)
        {
            names.push(name);
        }
    }

    names.sort_unstable();
    let excess = names.len().saturating_sub(FILE_COUNT_MAX);
    for name in &names[..excess] {
        files::remove_file(&folder.join(name))?;
    }
    Ok(())
}

fn is_entry_name(name: &str) -> bool {
    let form = name.replace(|character: char| character.is_ascii_digit(), "0");
    form == "telemetry_0000_00_00T00_00_00_000Z.json"
}
