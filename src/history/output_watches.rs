//! Watches each operation's skip file and output folders, so that a record is checked again only after a change.

use std::collections::HashMap;
use std::task::Poll;

use super::operation_paths::OperationPaths;
use crate::base::FileStamp;
use crate::engine::OperationKey;
use crate::inputs::{OutputStat, PathWatchId, Tracker};

#[derive(Default)]
pub struct OutputWatches {
    by_operation: HashMap<OperationKey, OperationWatches>,
    operations: HashMap<PathWatchId, OperationKey>,
}

#[derive(Clone, Copy, Default)]
struct OperationWatches {
    outputs: Option<PathWatchId>,
    skip_file: Option<PathWatchId>,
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
        self.operations.insert(watch, operation.key);
        let earlier = self
            .by_operation
            .entry(operation.key)
            .or_default()
            .outputs
            .replace(watch);
        self.close_watch(earlier, tracker);
        PendingOutputStat::Walking(watch)
    }

    pub(super) fn watch_skip_file(
        &mut self,
        operation: &OperationPaths,
        stamp: Option<FileStamp>,
        tracker: &mut Tracker,
    ) {
        let watch = tracker.watch_files(vec![(operation.skip_file_path(), stamp)]);
        self.operations.insert(watch, operation.key);
        let earlier = self
            .by_operation
            .entry(operation.key)
            .or_default()
            .skip_file
            .replace(watch);
        self.close_watch(earlier, tracker);
    }

    pub fn close(&mut self, key: OperationKey, tracker: &mut Tracker) {
        let watches = self.by_operation.remove(&key).unwrap_or_default();
        self.close_watch(watches.outputs, tracker);
        self.close_watch(watches.skip_file, tracker);
    }

    fn close_watch(&mut self, watch: Option<PathWatchId>, tracker: &mut Tracker) {
        if let Some(watch) = watch {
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
        let watches = self.by_operation.get(&key).copied().unwrap_or_default();
        let is_invalidated = |watch| tracker.is_invalidated(watch);
        watches.outputs.is_some_and(is_invalidated) || watches.skip_file.is_some_and(is_invalidated)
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
