//! Answers the engine's `CheckDisk`: are an operation's skip file and outputs still what its record describes?

use std::collections::VecDeque;
use std::task::Poll;

use super::build_log::{BuildLog, OutputStamp};
use super::operation_paths::{OperationPaths, SkipFileContent};
use super::output_watches::{OutputWatches, PendingOutputStat};
use crate::base::FileStamp;
use crate::engine::{DiskCheck, Engine, EngineEvent, RecordState};
use crate::inputs::Tracker;
use crate::store::skip_file;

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
    /// What a skip file of native Rush must say to be accepted. `None` where skip files are not used.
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
            if matches!(result, DiskCheck::SkipFile { .. }) {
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
        if seen.skip_file != recorded.skip_file {
            self.check_new_skip_file(state, recorded, seen)
        } else if !state.describes_outputs() {
            DiskCheck::Invalid(state)
        } else if seen.outputs != recorded.outputs {
            DiskCheck::Invalid(RecordState::OutputsDamaged)
        } else {
            DiskCheck::Intact
        }
    }

    /// Somebody else has written or removed the skip file, most likely native Rush.
    fn check_new_skip_file(&self, state: RecordState, recorded: &OutputStamp, seen: &OutputStamp) -> DiskCheck {
        if let Some(expected) = &self.expected_skip_file
            && let Some(found) = skip_file::read(&self.operation.skip_file_path())
            && Some(found.stamp) == seen.skip_file
            && expected.matches(&found)
        {
            if !recorded.missing_folders(&self.operation.project_folder).is_empty() {
                return DiskCheck::Invalid(RecordState::OutputsDamaged);
            }
            return DiskCheck::SkipFile {
                written_ns: found.stamp.modified_ns,
            };
        }
        if state == RecordState::NeverBuilt {
            DiskCheck::Invalid(RecordState::NeverBuilt)
        } else {
            DiskCheck::Invalid(RecordState::ChangedByNativeRush)
        }
    }
}
