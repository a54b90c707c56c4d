//! Finds and hashes the inputs that count even if git does not list them: `shrinkwrap-deps.json` and additional files.
//!
//! Each extra input is the result of a search. A path watch on all that the search looked at says when to repeat it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::declarations::{Declarations, ExtraInputId, ExtraInputSpec};
use super::file_list::FileEntry;
use super::glob_search::GlobSearch;
use crate::base::{Result, bail};
use crate::inputs::folder_watcher::{FileEvent, FolderWatcher};
use crate::inputs::hasher::{FileHasher, HashSettings, HashedFile, SyncContext};
use crate::inputs::path_watches::{PathWatchId, PathWatches};

#[derive(Default)]
pub struct ExtraInputs {
    entries: BTreeMap<ExtraInputId, ExtraInput>,
    path_watches: PathWatches,
    by_watch: HashMap<PathWatchId, ExtraInputId>,
    /// To be searched in the next batch.
    stale: BTreeSet<ExtraInputId>,
    hash_settings: HashSettings,
    batch: SearchBatch,
}

struct ExtraInput {
    spec: Rc<ExtraInputSpec>,
    watch: Option<PathWatchId>,
    /// `None` until the first search. Paths are as in [`MatchedFile::listed_path`].
    files: Option<Result<Vec<FileEntry>>>,
    was_asked_of_git: bool,
}

/// The stale extra inputs are searched one by one, and then all their files are hashed together.
#[derive(Default)]
struct SearchBatch {
    /// What the path watches must reach before it is known which extra inputs are stale.
    path_watches_mark: Option<u64>,
    unsearched: BTreeSet<ExtraInputId>,
    active: Option<ActiveSearch>,
    searched: Vec<(ExtraInputId, Result<Vec<MatchedFile>>)>,
    hasher: FileHasher,
}

struct ActiveSearch {
    id: ExtraInputId,
    watch: PathWatchId,
    search: GlobSearch,
}

struct MatchedFile {
    /// Relative to the git root. Outside the checkout, it is as the glob spells it.
    listed_path: Rc<Path>,
    /// What the hasher knows it by.
    path: Rc<Path>,
}

impl ExtraInputs {
    /// Adds the extra inputs that are new, and stops searching and watching for those that are gone.
    pub fn follow_declarations(&mut self, declarations: &Declarations) {
        for (id, removed) in self.entries.extract_if(.., |&id, _| !declarations.has_extra_input(id)) {
            self.stale.remove(&id);
            if let Some(watch) = removed.watch {
                self.path_watches.close_watch(watch);
                self.by_watch.remove(&watch);
            }
        }
        if let Some(active) = &self.batch.active
            && !self.entries.contains_key(&active.id)
        {
            self.path_watches.close_watch(active.watch);
            self.batch.active = None;
        }

        for (id, spec) in declarations.extra_inputs() {
            if self.entries.contains_key(&id) {
                continue;
            }
            let added = ExtraInput {
                spec: spec.clone(),
                watch: None,
                files: None,
                was_asked_of_git: false,
            };
            self.entries.insert(id, added);
            self.stale.insert(id);
        }
    }

    fn last_result(&self, id: ExtraInputId) -> Option<&Result<Vec<FileEntry>>> {
        self.entries.get(&id)?.files.as_ref()
    }

    pub fn files(&self, id: ExtraInputId) -> Result<Vec<FileEntry>> {
        match self.last_result(id) {
            Some(files) => files.clone(),
            None => bail!("the inputs have not been read yet"),
        }
    }

    pub fn is_known_to_be_empty(&self, id: ExtraInputId) -> bool {
        matches!(self.last_result(id), Some(Ok(files)) if files.is_empty())
    }

    pub fn note_event(&mut self, event: &FileEvent) {
        self.path_watches.note_event(event);
    }

    pub fn has_unwatched_inputs(&self) -> bool {
        self.path_watches.has_polled_targets()
    }

    /// After a scan, attributes and configuration may give other ids to the same bytes.
    pub fn note_scan(&mut self, hash_settings: &HashSettings) {
        let affects_all = *hash_settings != self.hash_settings;
        for (&id, extra_input) in &self.entries {
            if affects_all || extra_input.was_asked_of_git {
                self.stale.insert(id);
            }
        }
        self.hash_settings = hash_settings.clone();
    }

    /// Sets out to catch up with all that has happened so far, and returns whether there is anything to do.
    pub fn begin(&mut self) -> bool {
        let mark = self.path_watches.poll();
        self.batch.path_watches_mark = Some(mark);
        !self.path_watches.has_reached(mark) || self.path_watches.has_newly_invalidated() || !self.stale.is_empty()
    }

    /// Once the batch is complete, returns the project folder of each extra input that has changed.
    pub fn advance(&mut self, context: &mut SyncContext) -> Option<Vec<Rc<Path>>> {
        if let Some(mark) = self.batch.path_watches_mark {
            self.path_watches.advance(context.watcher, context.budget);
            if !self.path_watches.has_reached(mark) {
                return None;
            }
            self.fill_batch();
        }

        while self.batch.active.is_some() || !self.batch.unsearched.is_empty() {
            if context.budget.is_spent() {
                return None;
            }
            self.step_search(context.watcher);
        }

        if !self.batch.hasher.advance(&self.hash_settings, context) {
            return None;
        }
        Some(self.finish_batch())
    }

    /// Gives up the batch under way. The next one repeats its searches.
    pub fn abandon_batch(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        let mut ids = batch.unsearched;
        ids.extend(batch.searched.iter().map(|(id, _)| *id));
        if let Some(active) = batch.active {
            self.path_watches.close_watch(active.watch);
            ids.insert(active.id);
        }
        self.stale.extend(ids);
    }

    fn fill_batch(&mut self) {
        for watch in self.path_watches.take_invalidated() {
            if let Some(&id) = self.by_watch.get(&watch) {
                self.stale.insert(id);
            }
        }
        self.batch = SearchBatch {
            unsearched: std::mem::take(&mut self.stale),
            ..SearchBatch::default()
        };
    }

    fn step_search(&mut self, watcher: &mut FolderWatcher) {
        let Some(ActiveSearch { id, watch, search }) = &mut self.batch.active else {
            self.start_next_search();
            return;
        };
        let matches = match search.step(|path| self.path_watches.add_and_stat(*watch, path, watcher)) {
            Ok(true) => return,
            Ok(false) => Ok(std::mem::take(&mut search.matches)),
            Err(error) => Err(error),
        };

        let id = *id;
        let watch = *watch;
        self.batch.active = None;
        self.replace_watch(id, watch);
        let files = matches.map(|matches| self.queue_for_hashing(matches));
        self.batch.searched.push((id, files));
    }

    fn start_next_search(&mut self) {
        if let Some(id) = self.batch.unsearched.pop_first()
            && let Some(ExtraInput { spec, .. }) = self.entries.get(&id)
        {
            self.batch.active = Some(ActiveSearch {
                id,
                watch: self.path_watches.watch_files(Vec::new()),
                search: GlobSearch::new(&spec.project_folder, &spec.patterns),
            });
        }
    }

    /// The old path watch goes only after the search, so that the folder watches which both need stay in place.
    fn replace_watch(&mut self, id: ExtraInputId, watch: PathWatchId) {
        if let Some(extra_input) = self.entries.get_mut(&id) {
            if let Some(old) = extra_input.watch {
                self.path_watches.close_watch(old);
                self.by_watch.remove(&old);
            }
            extra_input.watch = Some(watch);
            self.by_watch.insert(watch, id);
        }
    }

    fn queue_for_hashing(&mut self, matches: BTreeMap<PathBuf, PathBuf>) -> Vec<MatchedFile> {
        let mut files = Vec::with_capacity(matches.len());
        for (absolute, spelled) in matches {
            let file = match absolute.strip_prefix(&self.hash_settings.root) {
                Ok(relative) => {
                    let path: Rc<Path> = relative.into();
                    MatchedFile {
                        listed_path: path.clone(),
                        path,
                    }
                }
                Err(_) => MatchedFile {
                    listed_path: spelled.into(),
                    path: absolute.into(),
                },
            };
            self.batch.hasher.push(file.path.clone());
            files.push(file);
        }
        files
    }

    fn finish_batch(&mut self) -> Vec<Rc<Path>> {
        let SearchBatch { searched, hasher, .. } = std::mem::take(&mut self.batch);
        let hashed: HashMap<_, _> = hasher.done.into_iter().map(|file| (file.path.clone(), file)).collect();

        let mut changed_folders = Vec::new();
        for (id, matches) in searched {
            let Some(extra_input) = self.entries.get_mut(&id) else {
                continue;
            };
            extra_input.was_asked_of_git = false;
            let files = match matches {
                Ok(matches) => extra_input.look_up_ids(matches, &hashed),
                Err(error) => Err(error),
            };
            if files.is_err() {
                self.stale.insert(id);
            }
            if extra_input.files.as_ref() != Some(&files) {
                changed_folders.push(extra_input.spec.project_folder.clone());
            }
            extra_input.files = Some(files);
        }
        changed_folders
    }
}

impl ExtraInput {
    /// Leaves out the files that have gone since the search.
    fn look_up_ids(
        &mut self,
        matches: Vec<MatchedFile>,
        hashed: &HashMap<Rc<Path>, HashedFile>,
    ) -> Result<Vec<FileEntry>> {
        let mut files = Vec::with_capacity(matches.len());
        for file in matches {
            let Some(hashed) = hashed.get(&file.path) else {
                continue;
            };
            self.was_asked_of_git |= hashed.was_asked_of_git;
            if let Some(id) = hashed.id.clone()? {
                files.push((file.listed_path, id));
            }
        }
        Ok(files)
    }
}
