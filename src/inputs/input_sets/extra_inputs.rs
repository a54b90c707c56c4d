//! Inputs that count even where git does not list them: `shrinkwrap-deps.json` and additional files.
//!
//! Each extra is the result of a search, and a guard on all that the search looked at says when to repeat it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::base::Result;
use crate::inputs::additional::{Pattern, Search};
use crate::inputs::folder_watcher::FileEvent;
use crate::inputs::git::blob::BlobId;
use crate::inputs::hasher::{FileHasher, HashSettings, HashedFile, SyncContext};
use crate::inputs::path_watches::{PathWatchId, PathWatches};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExtraInputId(usize);

#[derive(Default)]
pub struct ExtraInputs {
    extra_inputs: Vec<ExtraInput>,
    path_watches: PathWatches,
    by_watch: HashMap<PathWatchId, ExtraInputId>,
    /// To be searched in the next round.
    stale: BTreeSet<ExtraInputId>,
    hash_settings: HashSettings,
    batch: SearchBatch,
}

struct ExtraInput {
    project_folder: PathBuf,
    patterns: Vec<Pattern>,
    watch: Option<PathWatchId>,
    /// `None` until the first search.
    files: Option<Result<Files>>,
    was_asked_of_git: bool,
}

/// Paths are relative to the git root, and outside it they are as the glob spells them.
type Files = Vec<(Rc<Path>, BlobId)>;

/// The stale extras are searched, and then all their files are hashed together.
#[derive(Default)]
struct SearchBatch {
    /// What the guards must reach before it is known which extras are stale.
    path_watches_mark: Option<u64>,
    unsearched: BTreeSet<ExtraInputId>,
    search: Option<(ExtraInputId, PathWatchId, Search)>,
    searched: Vec<(ExtraInputId, Result<Vec<Match>>)>,
    hasher: FileHasher,
}

struct Match {
    key: Rc<Path>,
    /// What the hasher knows it by.
    path: Rc<Path>,
}

impl ExtraInputs {
    pub fn add(&mut self, project_folder: PathBuf, patterns: Vec<Pattern>) -> ExtraInputId {
        let id = ExtraInputId(self.extra_inputs.len());
        self.extra_inputs.push(ExtraInput {
            project_folder,
            patterns,
            watch: None,
            files: None,
            was_asked_of_git: false,
        });
        self.stale.insert(id);
        id
    }

    pub fn files(&self, id: ExtraInputId) -> Option<&Result<Files>> {
        self.extra_inputs.get(id.0)?.files.as_ref()
    }

    pub fn note(&mut self, event: &FileEvent) {
        self.path_watches.note(event);
    }

    pub fn has_unwatched_inputs(&self) -> bool {
        self.path_watches.has_polled_targets()
    }

    /// After a scan, attributes and configuration may give other ids to the same bytes.
    pub fn note_scan(&mut self, hash_settings: &HashSettings) {
        let affects_all = *hash_settings != self.hash_settings;
        let affected = self
            .extra_inputs
            .iter()
            .enumerate()
            .filter(|(_, extra)| affects_all || extra.was_asked_of_git);
        self.stale.extend(affected.map(|(index, _)| ExtraInputId(index)));
        self.hash_settings = hash_settings.clone();
    }

    /// Sets out to catch up with all that has happened so far, and returns whether there is anything to do.
    pub fn begin(&mut self) -> bool {
        let mark = self.path_watches.poll();
        self.batch.path_watches_mark = Some(mark);
        !self.path_watches.has_reached(mark) || self.path_watches.is_invalidated() || !self.stale.is_empty()
    }

    /// Returns the extras that changed, once the round is complete.
    pub fn advance(&mut self, context: &mut SyncContext) -> Option<Vec<ExtraInputId>> {
        if let Some(mark) = self.batch.path_watches_mark {
            self.path_watches.advance(context.watcher, context.budget);
            if !self.path_watches.has_reached(mark) {
                return None;
            }
            self.stale.extend(
                self.path_watches
                    .take_invalidated()
                    .iter()
                    .filter_map(|watch| self.by_watch.get(watch)),
            );
            self.batch = SearchBatch {
                unsearched: std::mem::take(&mut self.stale),
                ..SearchBatch::default()
            };
        }
        while !context.budget.is_spent() && self.step_search(context) {}
        if context.budget.is_spent() || !self.batch.hasher.advance(&self.hash_settings, context) {
            return None;
        }
        let SearchBatch { searched, hasher, .. } = std::mem::take(&mut self.batch);
        let hashed: HashMap<_, _> = hasher
            .done
            .into_iter()
            .map(|hashed| (hashed.path.clone(), hashed))
            .collect();
        Some(
            searched
                .into_iter()
                .filter_map(|(id, matches)| self.record(id, matches, &hashed).then_some(id))
                .collect(),
        )
    }

    /// Returns false once all searches are over.
    fn step_search(&mut self, context: &mut SyncContext) -> bool {
        let Some((id, watch, search)) = &mut self.batch.search else {
            let Some(id) = self.batch.unsearched.pop_first() else {
                return false;
            };
            let extra = &self.extra_inputs[id.0];
            let search = Search::new(&extra.project_folder, &extra.patterns);
            self.batch.search = Some((id, self.path_watches.watch_files(Vec::new()), search));
            return true;
        };
        let matches = match search.step(|path| self.path_watches.observe(*watch, path, context.watcher)) {
            Ok(true) => return true,
            Ok(false) => Ok(std::mem::take(&mut search.matches)),
            Err(error) => Err(error),
        };
        // The old guard goes only now, so that the watches which both need stay in place.
        if let Some(old) = self.extra_inputs[id.0].watch.replace(*watch) {
            self.path_watches.close_watch(old);
            self.by_watch.remove(&old);
        }
        self.by_watch.insert(*watch, *id);
        let to_match = |(path, spelled): (PathBuf, PathBuf)| {
            let inside: Option<Rc<Path>> = path.strip_prefix(&self.hash_settings.root).ok().map(Rc::from);
            let found = Match {
                key: inside.clone().unwrap_or(spelled.into()),
                path: inside.unwrap_or(path.into()),
            };
            self.batch.hasher.push(found.path.clone());
            found
        };
        let matches = matches.map(|matches| matches.into_iter().map(to_match).collect());
        self.batch.searched.push((*id, matches));
        self.batch.search = None;
        true
    }

    /// Returns whether that changed anything.
    fn record(
        &mut self,
        id: ExtraInputId,
        matches: Result<Vec<Match>>,
        hashed: &HashMap<Rc<Path>, HashedFile>,
    ) -> bool {
        let extra = &mut self.extra_inputs[id.0];
        extra.was_asked_of_git = false;
        let files = matches.and_then(|matches| {
            let file = |Match { key, path }| {
                let hashed = hashed.get(&path)?;
                extra.was_asked_of_git |= hashed.was_asked_of_git;
                Some(hashed.id.clone().transpose()?.map(|id| (key, id)))
            };
            matches.into_iter().filter_map(file).collect::<Result<Files>>()
        });
        if files.is_err() {
            self.stale.insert(id);
        }
        let is_changed = extra.files.as_ref() != Some(&files);
        extra.files = Some(files);
        is_changed
    }
}
