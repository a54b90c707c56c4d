//! Decides whether the configuration in memory is still the one on disk, and loads a new one if not.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::task::Poll;

use super::config::Config;
use crate::base::Result;
use crate::inputs::{PathWatchId, Tracker};
use crate::reactor::Turn;
use crate::workspace::{Projects, ReadSet, Refusal};

pub struct ConfigLoader {
    root: PathBuf,
    loaded: Option<LoadedConfig>,
    load_count: u64,
}

/// The latest configuration, and the means to tell when it is out of date.
struct LoadedConfig {
    config: Rc<Config>,
    /// The files of the repository as a whole. They are few, so each use looks at them again.
    repository_files: ReadSet,
    /// The projects' files are too many for that, so the tracker watches them.
    project_watch: Option<PathWatchId>,
    /// The same files, for as long as one is so new that it could change and keep its stamp.
    unsettled_project_files: Option<ReadSet>,
}

impl ConfigLoader {
    pub(super) fn new(root: PathBuf) -> Self {
        Self {
            root,
            loaded: None,
            load_count: 0,
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The configuration as it is on disk: the repository's files as of now, and the projects' as of the tracker's
    /// last sync.
    pub fn current(&mut self, tracker: &mut Tracker) -> Result<Rc<Config>, Refusal> {
        if let Some(loaded) = &mut self.loaded
            && loaded.is_current(tracker)
        {
            return Ok(loaded.config.clone());
        }

        if let Some(outdated) = self.loaded.take()
            && let Some(watch) = outdated.project_watch
        {
            tracker.close_watch(watch);
        }
        self.load_count += 1;
        let mut repository_files = ReadSet::default();
        let config = Rc::new(Config::load(&self.root, self.load_count, &mut repository_files)?);
        self.loaded = Some(LoadedConfig {
            config: config.clone(),
            repository_files,
            project_watch: None,
            unsettled_project_files: None,
        });
        Ok(config)
    }

    /// For settings of the daemon itself, which no result depends on.
    pub fn last_loaded(&self) -> Option<&Config> {
        Some(&self.loaded.as_ref()?.config)
    }

    /// Loads the projects of `config`, a few in each turn.
    pub(super) fn poll_projects(
        &mut self,
        config: &Config,
        tracker: &mut Tracker,
        turn: &Turn,
    ) -> Poll<Result<Rc<Projects>>> {
        if let Some(projects) = config.projects() {
            return Poll::Ready(Ok(projects.clone()));
        }
        if let Some(files) = config.read_more_projects()?
            && let Some(loaded) = &mut self.loaded
            && loaded.config.generation == config.generation
        {
            loaded.project_watch = Some(tracker.watch_files(files.entries().to_vec()));
            if !files.is_settled() {
                loaded.unsettled_project_files = Some(files);
            }
        }
        // Also after the last project, since making a graph of them is a turn's work too.
        turn.request_another();
        Poll::Pending
    }
}

impl LoadedConfig {
    fn is_current(&mut self, tracker: &Tracker) -> bool {
        // The cause of an error may pass with no change to a file, as when descriptors have run out.
        if self.config.commands.is_err() || !self.repository_files.is_unchanged() {
            return false;
        }
        if self.project_watch.is_some_and(|watch| tracker.is_invalidated(watch)) {
            return false;
        }
        if let Some(files) = &mut self.unsettled_project_files {
            if !files.is_unchanged() {
                return false;
            }
            if files.is_settled() {
                self.unsettled_project_files = None;
            }
        }
        true
    }
}
