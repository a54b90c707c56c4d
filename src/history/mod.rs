//! What earlier builds have done: the build log, and checking it against the files that are on disk now.
//!
//! The engine decides from records. This module stores them, and tells the engine whether the disk still agrees.

mod build_log;
mod damage;
mod disk_check;
mod input_manifest;
mod keys;
mod observation_index;
mod operation_paths;
mod output_watches;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::rc::Rc;

pub use build_log::{BuildLog, OutputStamp};
pub use damage::{Damage, find_damage};
pub use disk_check::DiskCheckQueue;
pub use input_manifest::{ContentChange, Difference, InputManifest, short_hash};
pub use keys::OperationKeys;
pub use observation_index::{ObservationIndex, ObservationSummary};
pub use operation_paths::{OperationPaths, SkipFileContent};
pub use output_watches::{OutputWatches, PendingOutputStat};

use crate::base::{Digest, Result, Umask, now_ns};
use crate::engine::{Fingerprint, OperationKey};
use crate::inputs::{OutputStat, Tracker};
use crate::observer::Hindrance;
use crate::store::skip_file::RecordedResult;
use crate::store::{self, Gap, Observation, ObservationFile, RunMarker, files, skip_file};

pub struct History {
    pub keys: OperationKeys,
    pub build_log: BuildLog,
    pub output_watches: OutputWatches,
}

impl History {
    pub fn new(temp_folder: &Path) -> Self {
        Self {
            keys: OperationKeys::default(),
            build_log: BuildLog::new(temp_folder),
            output_watches: OutputWatches::default(),
        }
    }

    /// Shows other processes that the operation is running.
    pub fn mark_run(&self, key: OperationKey, umask: Umask) -> Result<RunMarker> {
        RunMarker::create(self.build_log.temp_folder(), self.keys.text(key), umask)
    }

    /// Makes sure that no skip file claims the operation to be up to date.
    pub fn remove_skip_file(&mut self, operation: &OperationPaths) -> Result<()> {
        self.build_log.forget_skip_file(operation.key);
        skip_file::remove(&operation.project_folder, &operation.log_id)
    }

    /// Notes what a run has left on disk, for the record that follows. `skip_file` is written first.
    pub fn note_run(
        &mut self,
        operation: &OperationPaths,
        outputs: &OutputStat,
        skip_file: Option<&SkipFileContent>,
        dependencies_hash: Fingerprint,
        umask: Umask,
        tracker: &mut Tracker,
    ) -> Result<()> {
        let result = RecordedResult {
            dependencies_hash,
            outputs: outputs.digest,
        };
        let written = skip_file
            .map(|content| content.write(&operation.skip_file_path(), result, umask))
            .transpose();
        let skip_file_stamp = written.clone().unwrap_or_default();
        self.output_watches.watch_skip_file(operation, skip_file_stamp, tracker);
        self.build_log
            .stage_stamp(operation.key, OutputStamp::new(operation, skip_file_stamp, outputs));
        written?;
        Ok(())
    }

    /// For a record that describes the same outputs as the last one.
    pub fn stage_recorded_stamp(&mut self, operation: &OperationPaths) {
        if let Some(stamp) = self.build_log.stamp(operation.key) {
            let stamp = stamp.with_inputs(operation.inputs);
            self.build_log.stage_stamp(operation.key, stamp);
        }
    }

    /// Replaces the skip file of the staged stamp with one of ours, for the record that follows.
    pub fn rewrite_skip_file(
        &mut self,
        operation: &OperationPaths,
        content: &SkipFileContent,
        dependencies_hash: Fingerprint,
        umask: Umask,
        tracker: &mut Tracker,
    ) -> Result<()> {
        let Some(staged) = self.build_log.staged_stamp_mut(operation.key) else {
            return Ok(());
        };
        let result = RecordedResult {
            dependencies_hash,
            outputs: staged.outputs,
        };
        staged.skip_file = Some(content.write(&operation.skip_file_path(), result, umask)?);
        self.output_watches
            .watch_skip_file(operation, staged.skip_file, tracker);
        Ok(())
    }

    /// `None` if the operation has never been observed.
    pub fn observation_file(&self, key: OperationKey) -> Option<ObservationFile> {
        let summary = self.build_log.observations.summary(key)?;
        Some(ObservationFile::of_operation(
            self.build_log.temp_folder(),
            self.keys.text(key),
            summary.id,
        ))
    }

    /// The operation's last observation, which may be older than its record. `None` also if it is lost.
    pub fn read_observation(&self, key: OperationKey) -> Option<Observation> {
        self.observation_file(key)?.read().unwrap_or_else(|error| {
            log::info!("{error}");
            None
        })
    }

    /// For the record that follows.
    pub fn write_observation(&mut self, key: OperationKey, observation: &Observation, umask: Umask) {
        let recorded_ns = now_ns();
        let id = Digest::of(format!("{} {recorded_ns}", std::process::id()));
        let summary = ObservationSummary::new(observation, id, recorded_ns);
        self.build_log.observations.set(key, Some(Rc::new(summary)));
        self.rewrite_observation(key, observation, umask);
    }

    /// For the same observation with newer stamps. Losing it costs only a run.
    pub fn rewrite_observation(&self, key: OperationKey, observation: &Observation, umask: Umask) {
        if let Some(file) = self.observation_file(key)
            && let Err(error) = file.write(observation, files::base_of(self.build_log.temp_folder()), umask)
        {
            log::warn!("{error}");
        }
    }

    /// The operation's script runs unobserved from now on.
    pub fn note_hindrance(&mut self, key: OperationKey, hindrance: Hindrance) {
        let observation = Observation {
            gap: Some(Gap::Hindered(hindrance)),
            ..Observation::default()
        };
        let summary = ObservationSummary::new(&observation, Digest::default(), now_ns());
        self.build_log.observations.set(key, Some(Rc::new(summary)));
    }

    pub fn is_hindered(&self, key: OperationKey) -> bool {
        let summary = self.build_log.observations.summary(key);
        summary.is_some_and(|summary| matches!(summary.gap, Some(Gap::Hindered(_))))
    }

    /// What the operation was built from when it last succeeded.
    pub fn read_manifest(&self, key: OperationKey) -> Option<InputManifest> {
        store::input_manifest::read(self.build_log.temp_folder(), self.keys.text(key))
    }

    /// A manifest only explains, so losing one does no harm.
    pub fn write_manifest(&self, key: OperationKey, manifest: &InputManifest, umask: Umask) {
        if let Err(error) =
            store::input_manifest::write(self.build_log.temp_folder(), self.keys.text(key), manifest, umask)
        {
            log::warn!("{error}");
        }
    }
}
