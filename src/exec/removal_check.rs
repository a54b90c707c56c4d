//! Lists what a run removes or overwrites in the checkout, and has the tracker check each path just before.

use std::path::PathBuf;
use std::rc::Rc;
use std::task::Poll;

use crate::base::Result;
use crate::cache::local;
use crate::inputs::{RemovalKind, SyncToken, Tracker};
use crate::plan::BuildContext;
use crate::reactor::Turn;
use crate::store::{LogPaths, skip_file};

/// Each `check…` answers as of the tracker's last sync, and its error says what would be lost.
pub struct RemovalCheck {
    context: Rc<BuildContext>,
    step: usize,
    sync: Option<SyncToken>,
}

impl RemovalCheck {
    pub fn new(context: Rc<BuildContext>, step: usize) -> Self {
        Self {
            context,
            step,
            sync: None,
        }
    }

    /// Ready once the tracker knows all that had happened by the first call. The call after that starts anew.
    pub(super) fn poll_sync(&mut self, tracker: &mut Tracker, turn: &Turn) -> Poll<()> {
        let sync = match self.sync.take() {
            Some(sync) => sync,
            None => {
                turn.request_another();
                tracker.sync(&self.context.git_view)
            }
        };
        if tracker.is_synced(&sync) {
            return Poll::Ready(());
        }
        self.sync = Some(sync);
        Poll::Pending
    }

    /// Ready once the tracker knows which files are tracked. That is enough for logs and skip files, and seldom waits.
    pub(super) fn poll_tracked_files(&mut self, tracker: &mut Tracker, turn: &Turn) -> Poll<()> {
        if self.is_waiting() || tracker.has_git_state_changed(&self.context.git_view) {
            return self.poll_sync(tracker, turn);
        }
        Poll::Ready(())
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.sync.is_some()
    }

    /// Only a sync tells whether git ignores a legacy skip file, but there is seldom one.
    pub(super) fn poll_before_run(&mut self, tracker: &mut Tracker, turn: &Turn) -> Poll<()> {
        if skip_file::legacy_path(&self.project_folder()).is_file() {
            return self.poll_sync(tracker, turn);
        }
        self.poll_tracked_files(tracker, turn)
    }

    pub(super) fn removable_legacy_skip_file(&self, tracker: &Tracker) -> Option<PathBuf> {
        let path = skip_file::legacy_path(&self.project_folder());
        if !path.is_file() {
            return None;
        }
        tracker
            .check_removal(&self.context.git_view, &path, RemovalKind::File)
            .ok()?;
        Some(path)
    }

    /// A skip file that fails this cannot be kept true, so it must not be believed either.
    pub fn check_skip_file(&self, tracker: &Tracker) -> Result<()> {
        let operation = self.context.graph().operation(self.step);
        let path = skip_file::path(&self.project_folder(), &operation.log_id);
        self.check_run_state(&[skip_file::temporary_path(&path), path], tracker)
    }

    pub(super) fn check_logs(&self, tracker: &Tracker) -> Result<()> {
        let operation = self.context.graph().operation(self.step);
        let logs = LogPaths::new(&self.project_folder(), &operation.log_base);
        self.check_run_state(&[logs.text, logs.errors, logs.chunks], tracker)
    }

    /// Also for saving an entry, which native Rush would restore with no such check.
    pub(super) fn check_cache_entry(&self, tracker: &Tracker) -> Result<()> {
        let operation = self.context.graph().operation(self.step);
        let project_folder = self.project_folder();
        for folder in operation.settings.output_folders() {
            let path = project_folder.join(folder);
            tracker.check_removal(&self.context.git_view, &path, RemovalKind::OutputFolder)?;
        }
        self.check_logs(tracker)?;
        let paths = local::state_paths(&project_folder, &operation.log_id, &operation.log_base);
        self.check_run_state(&paths, tracker)
    }

    /// The outputs themselves are known only once the entry is unpacked.
    pub(super) fn check_learned_entry(&self, tracker: &Tracker) -> Result<()> {
        self.check_logs(tracker)?;
        let log_id = &self.context.graph().operation(self.step).log_id;
        self.check_run_state(&[local::staging_folder(&self.project_folder(), log_id)], tracker)
    }

    fn check_run_state(&self, paths: &[PathBuf], tracker: &Tracker) -> Result<()> {
        for path in paths {
            tracker.check_removal(&self.context.git_view, path, RemovalKind::RunState)?;
        }
        Ok(())
    }

    fn project_folder(&self) -> PathBuf {
        self.context.graph().project_folder(self.step)
    }
}
