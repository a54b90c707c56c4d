//! Watches each operation's skip file and output folders, so that a record is checked again only after a change.

use std::collections::HashMap;
use std::task::Poll;

use super::operation_paths::OperationPaths;
use crate::base::FileStamp;
use crate::engine::OperationKey;
use crate::inputs::{OutputStat, PathWatchId, Tracker};

#[derive(Default)]
pub struct OutputWatches {
    by_operation: HashMap<OperationKey, Vec<PathWatchId>>,
    operations: HashMap<PathWatchId, OperationKey>,
}

/// The walk over an operation's output folders, which the tracker does a little at a time.
#[derive(Clone, Copy)]
pub enum PendingOutputStat {
    NoOutputFolders,
    Walking(PathWatchId),
}

impl OutputWatches {
    /// Walks the output folders, and watches them from then on.
    pub fn watch_outputs(&mut self, operation: &OperationPaths, tracker: &mut Tracker) -> PendingOutputStat {
        if operation.output_folders.is_empty() {
            return PendingOutputStat::NoOutputFolders;
        }
        let watch = tracker.watch_outputs(operation.project_folder.clone(), operation.output_folders.clone());
        self.add(operation.key, watch);
        PendingOutputStat::Walking(watch)
    }

    pub(super) fn watch_skip_file(
        &mut self,
        operation: &OperationPaths,
        stamp: Option<FileStamp>,
        tracker: &mut Tracker,
    ) {
        let watch = tracker.watch_files(vec![(operation.skip_file_path(), stamp)]);
        self.add(operation.key, watch);
    }

    fn add(&mut self, key: OperationKey, watch: PathWatchId) {
        self.by_operation.entry(key).or_default().push(watch);
        self.operations.insert(watch, key);
    }

    pub fn close(&mut self, key: OperationKey, tracker: &mut Tracker) {
        for watch in self.by_operation.remove(&key).unwrap_or_default() {
            self.operations.remove(&watch);
            tracker.close_watch(watch);
        }
    }

    /// The operations whose skip file or outputs may have changed since the last call.
    pub fn take_changed(&self, tracker: &mut Tracker) -> Vec<OperationKey> {
        let invalidated = tracker.take_invalidated();
        let keys = invalidated.iter().filter_map(|watch| self.operations.get(watch));
        keys.copied().collect()
    }

    pub(super) fn has_changed(&self, key: OperationKey, tracker: &Tracker) -> bool {
        let mut watches = self.by_operation.get(&key).into_iter().flatten();
        watches.any(|&watch| tracker.is_invalidated(watch))
    }
}

impl PendingOutputStat {
    pub fn poll(self, tracker: &Tracker) -> Poll<OutputStat> {
        let Self::Walking(watch) = self else {
            return Poll::Ready(OutputStat::default());
        };
        match tracker.output_stat(watch) {
            Some(stat) => Poll::Ready(stat.clone()),
            None => Poll::Pending,
        }
    }
}
