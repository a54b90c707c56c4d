//! Answers the engine's `CheckDisk`: are an operation's skip file and outputs still what its record describes?

use std::collections::VecDeque;
use std::task::Poll;
use std::time::UNIX_EPOCH;

use super::build_log::{BuildLog, OutputStamp};
use super::operation_paths::{OperationPaths, SkipFileContent};
use super::output_watches::{OutputWatches, PendingOutputStat};
use crate::base::FileStamp;
use crate::engine::{DiskCheck, Engine, EngineEvent, RecordState};
use crate::inputs::Tracker;
use crate::store::skip_file::{self, SkipFile};

/// About two milliseconds' worth.
const STARTED_CHECKS_MAX: usize = 100;

#[derive(Default)]
pub struct DiskCheckQueue {
    queued: VecDeque<QueuedCheck>,
    /// In the order in which their walks will end.
    started: VecDeque<StartedCheck>,
}

struct QueuedCheck {
    operation: OperationPaths,
    /// What a skip file that the record does not know must say to be accepted. `None` where skip files are not used.
    expected_skip_file: Option<SkipFileContent>,
}

struct StartedCheck {
    check: QueuedCheck,
    skip_file: Option<FileStamp>,
    outputs: PendingOutputStat,
}

impl DiskCheckQueue {
    pub fn push(&mut self, operation: OperationPaths, expected_skip_file: Option<SkipFileContent>) {
        self.queued.push_back(QueuedCheck {
            operation,
            expected_skip_file,
        });
    }

    pub fn has_queued_checks(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Has the tracker walk the outputs of the next operations. Returns the answers that need no walk.
    pub fn start_checks(
        &mut self,
        engine: &Engine,
        watches: &mut OutputWatches,
        tracker: &mut Tracker,
    ) -> Vec<EngineEvent> {
        let mut answers = Vec::new();
        let room = STARTED_CHECKS_MAX.saturating_sub(self.started.len());
        for check in self.queued.drain(..room.min(self.queued.len())) {
            let operation = &check.operation;
            watches.close(operation.key, tracker);
            let skip_file = FileStamp::at(&operation.skip_file_path());
            let state = engine.record(operation.key).state;
            if skip_file.is_none() && !state.describes_outputs() {
                answers.push(EngineEvent::DiskChecked {
                    key: operation.key,
                    result: DiskCheck::Invalid(state),
                });
                continue;
            }
            watches.watch_skip_file(operation, skip_file, tracker);
            let outputs = watches.watch_outputs(operation, tracker);
            self.started.push_back(StartedCheck {
                check,
                skip_file,
                outputs,
            });
        }
        answers
    }

    /// Returns the answers for the operations whose walks have ended.
    pub fn finish_checks(
        &mut self,
        engine: &Engine,
        log: &mut BuildLog,
        watches: &OutputWatches,
        tracker: &Tracker,
    ) -> Vec<EngineEvent> {
        let mut answers = Vec::new();
        while let Some(started) = self.started.front()
            && let Poll::Ready(outputs) = started.outputs.poll(tracker)
        {
            let key = started.check.operation.key;
            let seen = OutputStamp::new(&started.check.operation, started.skip_file, &outputs);
            let recorded = log.stamp(key).cloned().unwrap_or_default();
            let result = started.check.compare(engine.record(key).state, &recorded, &seen);
            if matches!(result, DiskCheck::SkipFile { .. } | DiskCheck::OwnSkipFile { .. }) {
                log.stage_stamp(key, seen);
            }
            answers.push(EngineEvent::DiskChecked { key, result });
            if watches.has_changed(key, tracker) {
                answers.push(EngineEvent::OutputsChanged { key });
            }
            self.started.pop_front();
        }
        answers
    }
}

impl QueuedCheck {
    fn compare(&self, state: RecordState, recorded: &OutputStamp, seen: &OutputStamp) -> DiskCheck {
        if seen.skip_file == recorded.skip_file {
            return compare_outputs(state, recorded, seen);
        }

        let Some(found) = self.read_matching_skip_file(seen) else {
            if state == RecordState::NeverBuilt {
                return DiskCheck::Invalid(RecordState::NeverBuilt);
            }
            return DiskCheck::Invalid(RecordState::ChangedByNativeRush);
        };

        // We wrote it, and it has been copied or touched since, or its record is lost. Its time proves nothing.
        if let Some(result) = found.result {
            if result.outputs != seen.outputs {
                return DiskCheck::Invalid(RecordState::OutputsDamaged);
            }
            return DiskCheck::OwnSkipFile {
                dependencies_hash: result.dependencies_hash,
                changed_ns: found.stamp.changed_ns.max(found.stamp.modified_ns),
            };
        }

        if recorded.skip_file.is_some_and(|then| is_same_skip_file(then, &found)) {
            return compare_outputs(state, recorded, seen);
        }

        // Native Rush has run the operation, so the outputs are expected to differ.
        if !recorded.missing_folders(&self.operation.project_folder).is_empty() {
            return DiskCheck::Invalid(RecordState::OutputsDamaged);
        }
        DiskCheck::SkipFile {
            written_ns: found.stamp.modified_ns,
        }
    }

    /// The skip file that was seen, if it is for the operation's present inputs.
    fn read_matching_skip_file(&self, seen: &OutputStamp) -> Option<SkipFile> {
        let expected = self.expected_skip_file.as_ref()?;
        let found = skip_file::read(&self.operation.skip_file_path())?;
        if Some(found.stamp) == seen.skip_file && expected.matches(&found) {
            Some(found)
        } else {
            None
        }
    }
}

/// For an operation that nobody has run since its record was made.
fn compare_outputs(state: RecordState, recorded: &OutputStamp, seen: &OutputStamp) -> DiskCheck {
    if !state.describes_outputs() {
        DiskCheck::Invalid(state)
    } else if seen.outputs != recorded.outputs {
        DiskCheck::Invalid(RecordState::OutputsDamaged)
    } else {
        DiskCheck::Intact
    }
}

/// Whether it is the file that had the stamp `then`, after a `chmod`, a `chown`, a `touch` or a copy that keeps times.
///
/// Native Rush removes the file before a run and creates it afterwards, though perhaps with the same inode number.
fn is_same_skip_file(then: FileStamp, found: &SkipFile) -> bool {
    if found.stamp.size != then.size {
        return false;
    }
    if found.stamp.modified_ns == then.modified_ns {
        return true;
    }
    let Some(Ok(created)) = found.created.map(|time| time.duration_since(UNIX_EPOCH)) else {
        return false;
    };
    found.stamp.inode == then.inode && created.as_nanos() as i64 <= then.changed_ns
}
