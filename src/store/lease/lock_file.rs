//! Rush's repository lock: a file `rush#<pid>.lock` for each contender, holding the time its process started.
//!
//! Rush compares that text byte for byte with what `ps` prints for it, so we publish one file for each spelling that it
//! may expect. It reads the digits in the name as a number, which lets the names differ in leading zeros. The first
//! has a zero too: between files of the same age Rush prefers the smaller name, and it must never prefer its own to
//! one of ours that was there first.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use crate::base::{Context, Environment, Result, Umask, error, regular_file};
use crate::platform::local_time;
use crate::platform::process_table::{self, Process};
use crate::store::files;

/// Keeps names far below the file system's limit, however many zones join one lease.
const SPELLINGS_MAX: usize = 64;
const CONTENT_BYTES_MAX: u64 = 256;
/// Every time zone in use is a whole number of these away from UTC.
const ZONE_STEP_SECONDS: usize = 15 * 60;
const ZONE_OFFSET_SECONDS_MAX: u64 = 15 * 60 * 60;

/// Our lock files, which exist for as long as this value does.
pub struct LockFiles {
    temp_folder: PathBuf,
    process: Process,
    umask: Umask,
    spellings: Vec<String>,
}

/// Another process's lock file.
pub struct ForeignLockFile {
    pub pid: u32,
    pub is_daemon: bool,
}

pub enum ForeignLockFiles {
    /// The first that was found whose writer is alive.
    Live(ForeignLockFile),
    OnlyStale(Vec<PathBuf>),
}

impl LockFiles {
    pub fn publish(temp_folder: &Path, environment: &Environment, umask: Umask) -> Result<Self> {
        static THIS_PROCESS: LazyLock<Option<Process>> = LazyLock::new(|| Process::with_pid(std::process::id()));
        let process = THIS_PROCESS.ok_or_else(|| error!("cannot lock the repository: /proc is not mounted"))?;
        let mut files = Self {
            temp_folder: temp_folder.to_owned(),
            process,
            umask,
            spellings: Vec::new(),
        };

        // Where there is no `ps`, Rush expects the kernel's own number.
        files.add(process.start_ticks.to_string())?;
        files.add_time(None, "C")?;
        files.add_time(Some("UTC0"), "C")?;
        files.publish_for(environment)?;
        Ok(files)
    }

    pub fn publish_for(&mut self, environment: &Environment) -> Result<()> {
        let zone = environment.get("TZ");
        if zone.is_some() {
            self.add_time(zone, "C")?;
        }

        // Only newer versions of `ps` follow the locale.
        let locale = ["LC_ALL", "LC_TIME", "LANG"]
            .into_iter()
            .find_map(|name| environment.non_empty(name));
        if let Some(locale) = locale
            && !has_english_dates(locale)
        {
            self.add_time(zone, locale)?;
        }
        Ok(())
    }

    pub fn all_exist(&self) -> bool {
        (0..self.spellings.len()).all(|index| self.path(index).exists())
    }

    /// Writes those again that were deleted.
    pub fn restore(&self) -> Result<()> {
        for (index, spelling) in self.spellings.iter().enumerate() {
            let path = self.path(index);
            if !path.exists() {
                let mut file = files::create_below(&self.temp_folder, &path, self.umask)?;
                file.write_all(spelling.as_bytes())
                    .context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Ok(())
    }

    fn add_time(&mut self, zone: Option<&str>, locale: &str) -> Result<()> {
        match local_time::format(self.process.start_seconds(), zone, locale) {
            Some(spelling) => self.add(spelling),
            None => Ok(()),
        }
    }

    fn add(&mut self, spelling: String) -> Result<()> {
        if self.spellings.contains(&spelling) || self.spellings.len() == SPELLINGS_MAX {
            return Ok(());
        }
        let path = self.path(self.spellings.len());
        let mut file = files::create_below(&self.temp_folder, &path, self.umask)?;
        let written = file.write_all(spelling.as_bytes());
        // Even after a failure, so that the file is removed with the others.
        self.spellings.push(spelling);
        written.context(|| format!("cannot write {}", path.display()))
    }

    fn path(&self, index: usize) -> PathBuf {
        self.temp_folder
            .join(format!("rush#{}{}.lock", "0".repeat(index + 1), self.process.pid))
    }
}

impl Drop for LockFiles {
    fn drop(&mut self) {
        for index in 0..self.spellings.len() {
            if let Err(error) = files::remove_file(&self.path(index)) {
                log::warn!("{error}");
            }
        }
    }
}

/// Spares most users the loading of a locale.
fn has_english_dates(locale: &str) -> bool {
    matches!(locale.split('.').next(), Some("C" | "POSIX" | "en_US"))
}

pub fn find_foreign(temp_folder: &Path) -> Result<ForeignLockFiles> {
    let attempt = || format!("cannot list {}", temp_folder.display());
    let mut stale = Vec::new();
    for entry in fs::read_dir(temp_folder).context(attempt)? {
        let entry = entry.context(attempt)?;
        let Some(lock_file) = entry.file_name().to_str().and_then(parse_name) else {
            continue;
        };
        if lock_file.pid == std::process::id() {
            continue;
        }
        if is_live(&entry.path(), lock_file.pid) {
            return Ok(ForeignLockFiles::Live(lock_file));
        }
        stale.push(entry.path());
    }
    Ok(ForeignLockFiles::OnlyStale(stale))
}

fn is_live(path: &Path, pid: u32) -> bool {
    match Process::with_pid(pid) {
        Some(process) => !process.is_zombie && was_written_by(path, &process),
        // Out of descriptors, we cannot read about a process that is there.
        None => process_table::exists(pid),
    }
}

fn parse_name(name: &str) -> Option<ForeignLockFile> {
    let digits = name.strip_prefix("rush#")?.strip_suffix(".lock")?;
    Some(ForeignLockFile {
        pid: digits.parse().ok()?,
        is_daemon: digits.starts_with('0'),
    })
}

fn was_written_by(path: &Path, process: &Process) -> bool {
    let mut bytes = Vec::new();
    let _ = regular_file::open(path).and_then(|file| file.take(CONTENT_BYTES_MAX).read_to_end(&mut bytes));
    let content = String::from_utf8_lossy(&bytes);
    let start_seconds = process.start_seconds();
    if content.is_empty() {
        // Not yet written, or not ours to read. It can be this process's unless it is older than the process.
        let modified = path.metadata().and_then(|file| file.modified());
        return modified.is_ok_and(|modified| modified >= time_at(start_seconds.saturating_sub(1)));
    }
    if content == process.start_ticks.to_string() {
        return true;
    }

    let earliest = start_seconds.saturating_sub(ZONE_OFFSET_SECONDS_MAX);
    let latest = start_seconds + ZONE_OFFSET_SECONDS_MAX;
    let mut start_in_every_zone = (earliest..=latest).step_by(ZONE_STEP_SECONDS);
    start_in_every_zone.any(|seconds| content.ends_with(&numbers_of(seconds)))
}

/// The part of a start time that no locale translates: ` 2 03:04:05 2026`.
fn numbers_of(seconds: u64) -> String {
    // As in `2026-01-02T03:04:05Z`.
    let text = humantime::format_rfc3339_seconds(time_at(seconds)).to_string();
    let year = &text[..4];
    let day = text[8..10].trim_start_matches('0');
    let time_of_day = &text[11..19];
    format!(" {day} {time_of_day} {year}")
}

fn time_at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}
