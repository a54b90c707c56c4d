//! The build log: keeps the engine's records in a journal on disk, each with a stamp of the outputs that it describes.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::keys::OperationKeys;
use super::observation_index::{ObservationIndex, ObservationSummary};
use super::operation_paths::OperationPaths;
use crate::base::{Digest, FileStamp, Result};
use crate::engine::{Engine, Fingerprint, OperationKey, Record};
use crate::inputs::OutputStat;
use crate::store::{Journal, Lease};

/// About two milliseconds' worth.
const ENTRIES_PER_READ_MAX: usize = 1000;

pub struct BuildLog {
    temp_folder: PathBuf,
    journal: Journal<LogEntry>,
    stamps: HashMap<OperationKey, OutputStamp>,
    pub observations: ObservationIndex,
    /// What was just seen on disk. It becomes the operation's stamp if the engine makes a record of it.
    staged_stamps: HashMap<OperationKey, OutputStamp>,
    /// Records that a dry run has made without the lease.
    unwritten: HashSet<OperationKey>,
}

#[derive(Default, Serialize, Deserialize)]
struct LogEntry {
    record: Record,
    #[serde(rename = "proof")]
    stamp: OutputStamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    observation: Option<Rc<ObservationSummary>>,
}

/// What was on disk when a record was made.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OutputStamp {
    pub(super) skip_file: Option<FileStamp>,
    /// Of the `stat` data of all that is in the output folders.
    pub outputs: Digest,
    /// The output folders that existed.
    folders: Box<[String]>,
    /// The end of the inputs' fingerprint, which a record loses when a run starts. It only explains.
    inputs: Option<u32>,
}

impl OutputStamp {
    pub(super) fn new(operation: &OperationPaths, skip_file: Option<FileStamp>, outputs: &OutputStat) -> Self {
        let mut folders = Vec::new();
        for (folder, &is_present) in operation.output_folders.iter().zip(&outputs.present) {
            if is_present {
                folders.push(folder.clone());
            }
        }
        Self {
            skip_file,
            outputs: outputs.digest,
            folders: folders.into(),
            inputs: Some(operation.inputs.0 as u32),
        }
    }

    pub(super) fn with_inputs(&self, inputs: Fingerprint) -> Self {
        Self {
            inputs: Some(inputs.0 as u32),
            ..self.clone()
        }
    }

    /// The output folders that existed then, and do not now.
    pub fn missing_folders(&self, project_folder: &Path) -> Vec<&str> {
        let folders = self.folders.iter().map(String::as_str);
        folders.filter(|folder| !project_folder.join(folder).exists()).collect()
    }

    /// Whether the operation is known to have had other inputs then.
    pub fn had_other_inputs(&self, inputs: Fingerprint) -> bool {
        self.inputs.is_some_and(|then| then != inputs.0 as u32)
    }
}

impl BuildLog {
    pub(super) fn new(temp_folder: &Path) -> Self {
        Self {
            temp_folder: temp_folder.to_owned(),
            journal: Journal::new(temp_folder),
            stamps: HashMap::new(),
            observations: ObservationIndex::default(),
            staged_stamps: HashMap::new(),
            unwritten: HashSet::new(),
        }
    }

    pub(super) fn temp_folder(&self) -> &Path {
        &self.temp_folder
    }

    pub fn move_to(&mut self, temp_folder: &Path) {
        self.temp_folder = temp_folder.to_owned();
        self.journal = Journal::new(temp_folder);
    }

    /// Reads on in what earlier and other daemons have written. [`Self::has_unread_records`] says if that was all.
    pub fn read_records(&mut self, keys: &mut OperationKeys) -> Vec<(OperationKey, Record)> {
        let mut records = Vec::new();
        for (text, entry) in self.journal.catch_up(ENTRIES_PER_READ_MAX) {
            let key = keys.key_of_text(&text);
            let entry = entry.unwrap_or_default();
            self.stamps.insert(key, entry.stamp);
            self.observations.set(key, entry.observation);
            records.push((key, entry.record));
        }
        records
    }

    pub fn has_unread_records(&self) -> bool {
        self.journal.has_more()
    }

    /// Writes what had to wait for the lease, and compacts the journal. The engine must have every record in it.
    pub fn write_pending(&mut self, engine: &Engine, keys: &OperationKeys, lease: &Lease) {
        if self.journal.take_replaced() || self.journal.wants_compaction(self.stamps.len()) {
            let entries = self.stamps.iter().map(|(&key, stamp)| {
                let entry = LogEntry {
                    record: engine.record(key),
                    stamp: stamp.clone(),
                    observation: self.observations.summary(key).cloned(),
                };
                (keys.text(key), entry)
            });
            warn_on_failure(self.journal.rewrite(entries, lease.umask()));
        }
        for key in std::mem::take(&mut self.unwritten) {
            self.append(key, engine.record(key), keys, lease);
        }
    }

    /// Only the holder of the lease may write the journal. Without it, the record waits for [`Self::write_pending`].
    pub fn save(&mut self, key: OperationKey, record: Record, keys: &OperationKeys, lease: Option<&Lease>) {
        let stamp = self.stamps.entry(key).or_default();
        if let Some(staged) = self.staged_stamps.remove(&key)
            && record.state.describes_outputs()
        {
            *stamp = staged;
        }
        if let Some(lease) = lease {
            self.append(key, record, keys, lease);
        } else {
            self.unwritten.insert(key);
        }
    }

    fn append(&mut self, key: OperationKey, record: Record, keys: &OperationKeys, lease: &Lease) {
        if let Some(stamp) = self.stamps.get(&key).cloned() {
            let entry = LogEntry {
                record,
                stamp,
                observation: self.observations.summary(key).cloned(),
            };
            warn_on_failure(self.journal.put(keys.text(key), &entry, lease.umask()));
        }
    }

    /// What was on disk when the operation was last recorded.
    pub fn stamp(&self, key: OperationKey) -> Option<&OutputStamp> {
        self.stamps.get(&key)
    }

    pub(super) fn stage_stamp(&mut self, key: OperationKey, stamp: OutputStamp) {
        self.staged_stamps.insert(key, stamp);
    }

    pub(super) fn staged_stamp_mut(&mut self, key: OperationKey) -> Option<&mut OutputStamp> {
        self.staged_stamps.get_mut(&key)
    }

    pub(super) fn forget_skip_file(&mut self, key: OperationKey) {
        if let Some(stamp) = self.stamps.get_mut(&key) {
            stamp.skip_file = None;
        }
    }
}

/// Every record is checked against the disk before it is believed, so losing one costs only time.
fn warn_on_failure(result: Result<()>) {
    if let Err(error) = result {
        log::warn!("{error}");
    }
}
