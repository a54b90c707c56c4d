//! The table of records, which say what each operation's outputs on disk were made from.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::plan::{Fingerprint, OperationKey};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The operation's own inputs. Where nobody knows what the outputs hold, a value that occurs nowhere else.
    pub inputs: Fingerprint,
    /// The outputs of its dependencies, direct or not, as they were when it ran.
    #[serde(rename = "basis")]
    pub dependencies_hash: Fingerprint,
    #[serde(rename = "standing")]
    pub state: RecordState,
    /// Wall-clock time, to order native Rush's skip files against.
    pub finished_ns: i64,
    /// How long its script last took, or 0.
    pub duration_ms: u32,
    /// The outputs are the result for their cache id, but the cache could not be written when they were made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_cache_entry: bool,
    /// `None` if the outputs come from a run that was not observed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observation: Option<ObservationRecord>,
}

/// What the engine needs to know of an observation. The paths themselves stay on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObservationRecord {
    pub coverage: Coverage,
    /// All that counts for the operation and that no path of the observation stands for, as it was for that run.
    pub unobserved_inputs: Fingerprint,
    /// Whether the run had warnings, and its logs can stand in for another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub can_repeat_warnings: bool,
}

/// How much of a run an observation accounts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Coverage {
    Complete,
    /// Skipping the run could be noticed, but all that it wrote is known.
    AllWrites,
    /// It may have read or written more.
    Incomplete,
}

impl Record {
    pub fn coverage(&self) -> Coverage {
        match self.observation {
            Some(observation) => observation.coverage,
            None => Coverage::Incomplete,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RecordState {
    #[default]
    NeverBuilt,
    Reusable,
    /// The last run failed, was cancelled, or had its inputs changed under it.
    Unfinished,
    /// The last run wrote to stderr, so Rush would run it again.
    Warned,
    /// An `:incremental` script made the outputs, or some that went into them, and they have no skip file.
    /// As in Rush, they serve only the later passes of a watch.
    Provisional,
    /// A build that left it out found it out of date, or its IPC worker has asked for a run.
    #[serde(rename = "revoked")]
    OutOfDate,
    OutputsDamaged,
    /// Native Rush ran it, or removed its skip file, and left nothing that we can adopt.
    ChangedByNativeRush,
}

impl RecordState {
    /// Whether a run has left outputs that the record speaks of, reusable or not.
    pub fn describes_outputs(self) -> bool {
        matches!(
            self,
            Self::Reusable | Self::Provisional | Self::Warned | Self::OutOfDate
        )
    }
}

/// A record, with what only this daemon knows about it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RecordEntry {
    pub record: Record,
    /// Stands for the outputs, in the `dependencies_hash` of consumers.
    pub made_from: Fingerprint,
    /// Whether the disk is known to agree with the record.
    pub is_verified: bool,
    /// Whether its observation is known to give no reason for a run.
    pub is_observation_verified: bool,
    /// The number of the run that made the record, or 0.
    pub run_number: u64,
}

pub(super) struct RecordTable {
    entries: Vec<RecordEntry>,
    last_unique: Fingerprint,
}

impl RecordTable {
    /// `seed` must differ between daemons, whose records meet on disk.
    pub fn new(seed: Fingerprint) -> Self {
        Self {
            entries: Vec::new(),
            last_unique: seed,
        }
    }

    pub fn get(&self, key: OperationKey) -> RecordEntry {
        self.entries.get(key.0).copied().unwrap_or_default()
    }

    pub fn get_mut(&mut self, key: OperationKey) -> &mut RecordEntry {
        if self.entries.len() <= key.0 {
            self.entries.resize(key.0 + 1, RecordEntry::default());
        }
        &mut self.entries[key.0]
    }

    pub fn set(&mut self, key: OperationKey, record: Record, run_number: u64) {
        let entry = self.get_mut(key);
        entry.record = record;
        entry.made_from = record.inputs.combine(record.dependencies_hash);
        entry.run_number = run_number;
    }

    /// Notes that the outputs have changed to nobody knows what, so that nothing built on them counts later.
    pub fn invalidate(&mut self, key: OperationKey, state: RecordState) -> Record {
        let record = Record {
            inputs: self.unique(),
            state,
            needs_cache_entry: false,
            observation: None,
            ..self.get(key).record
        };
        self.set(key, record, 0);
        record
    }

    /// A fingerprint that equals no other.
    pub fn unique(&mut self) -> Fingerprint {
        self.last_unique = self.last_unique.combine(self.last_unique);
        self.last_unique
    }

    pub fn duration(&self, key: OperationKey) -> Option<Duration> {
        match self.get(key).record.duration_ms {
            0 => None,
            milliseconds => Some(Duration::from_millis(milliseconds.into())),
        }
    }
}
