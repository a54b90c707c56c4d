//! What the daemon keeps in memory of each observation, and by that, which operations have written a path.

use std::collections::{BTreeSet, HashMap, HashSet, btree_set};
use std::path::Path;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::base::Digest;
use crate::engine::OperationKey;
use crate::store::{Gap, Observation, PathHash};

/// It is stored with the operation's record, and outlasts records that have no observation.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObservationSummary {
    /// Of its file.
    pub id: Digest,
    pub recorded_ns: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
    /// What the operation wrote, and the folders above that.
    written: Box<[PathHash]>,
}

impl ObservationSummary {
    pub(super) fn new(observation: &Observation, id: Digest, recorded_ns: i64) -> Self {
        let mut written = BTreeSet::new();
        for entry in observation.paths.iter().filter(|entry| entry.role.is_write()) {
            for path in Path::new(&entry.path).ancestors() {
                if !written.insert(PathHash::of(path)) {
                    break;
                }
            }
        }
        Self {
            id,
            recorded_ns,
            gap: observation.gap.clone(),
            written: written.into_iter().collect(),
        }
    }
}

#[derive(Default)]
pub struct ObservationIndex {
    summaries: HashMap<OperationKey, Rc<ObservationSummary>>,
    writers: BTreeSet<(PathHash, OperationKey)>,
    /// The paths of `writers`. Each check asks about thousands of installed files, of which hardly any has a writer.
    written: HashSet<PathHash>,
}

impl ObservationIndex {
    pub fn summary(&self, key: OperationKey) -> Option<&Rc<ObservationSummary>> {
        self.summaries.get(&key)
    }

    pub(super) fn set(&mut self, key: OperationKey, summary: Option<Rc<ObservationSummary>>) {
        if let Some(old) = self.summaries.remove(&key) {
            for &path in &old.written {
                self.writers.remove(&(path, key));
                if self.writers(path).next().is_none() {
                    self.written.remove(&path);
                }
            }
        }
        if let Some(summary) = summary {
            self.writers.extend(summary.written.iter().map(|&path| (path, key)));
            self.written.extend(&summary.written);
            self.summaries.insert(key, summary);
        }
    }

    /// The operations that have written this path, or something beneath it.
    pub fn writers(&self, path: PathHash) -> impl Iterator<Item = OperationKey> {
        let onwards = if self.written.contains(&path) {
            self.writers.range((path, OperationKey(0))..)
        } else {
            btree_set::Range::default()
        };
        onwards
            .take_while(move |(other, _)| *other == path)
            .map(|&(_, key)| key)
    }
}
