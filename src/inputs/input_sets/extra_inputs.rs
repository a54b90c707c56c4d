//! Inputs that count even where git does not list them: `shrinkwrap-deps.json` and additional files.
//!
//! Each extra is the result of a search, and a guard on all that the search looked at says when to repeat it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::base::Result;
use crate::inputs::additional::{Pattern, Search};
use crate::inputs::folder_watcher::Event;
use crate::inputs::git::blob::BlobId;
use crate::inputs::hasher::{Hashed, Hasher, Hashing, Tools};
use crate::inputs::path_watches::{Guards, PathWatchId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExtraId(usize);

#[derive(Default)]
pub struct Extras {
    extras: Vec<Extra>,
    guards: Guards,
    by_guard: HashMap<PathWatchId, ExtraId>,
    /// To be searched in the next round.
    stale: BTreeSet<ExtraId>,
    hashing: Hashing,
    round: Round,
}

struct Extra {
    project_folder: PathBuf,
    patterns: Vec<Pattern>,
    guard: Option<PathWatchId>,
    /// `None` until the first search.
    files: Option<Result<Files>>,
    was_asked_of_git: bool,
}

/// Paths are relative to the git root, and outside it they are as the glob spells them.
type Files = Vec<(Rc<Path>, BlobId)>;

/// The stale extras are searched, and then all their files are hashed together.
#[derive(Default)]
struct Round {
    /// What the guards must reach before it is known which extras are stale.
    guards_mark: Option<u64>,
    unsearched: BTreeSet<ExtraId>,
    search: Option<(ExtraId, PathWatchId, Search)>,
    searched: Vec<(ExtraId, Result<Vec<Match>>)>,
    hasher: Hasher,
}

struct Match {
    key: Rc<Path>,
    /// What the hasher knows it by.
    path: Rc<Path>,
}

impl Extras {
    pub fn add(&mut self, project_folder: PathBuf, patterns: Vec<Pattern>) -> ExtraId {
        let id = ExtraId(self.extras.len());
        self.extras.push(Extra {
            project_folder,
            patterns,
            guard: None,
            files: None,
            was_asked_of_git: false,
        });
        self.stale.insert(id);
        id
    }

    pub fn files(&self, id: ExtraId) -> Option<&Result<Files>> {
        self.extras.get(id.0)?.files.as_ref()
    }

    pub fn note(&mut self, event: &Event) {
        self.guards.note(event);
    }

    pub fn has_blind_spots(&self) -> bool {
        self.guards.has_polled_targets()
    }

    /// After a scan, attributes and configuration may give other ids to the same bytes.
    pub fn note_scan(&mut self, hashing: &Hashing) {
        let affects_all = *hashing != self.hashing;
        let affected = self
            .extras
            .iter()
            .enumerate()
            .filter(|(_, extra)| affects_all || extra.was_asked_of_git);
        self.stale.extend(affected.map(|(index, _)| ExtraId(index)));
        self.hashing = hashing.clone();
    }

    /// Sets out to catch up with all that has happened so far, and returns whether there is anything to do.
    pub fn begin(&mut self) -> bool {
        let mark = self.guards.poll();
        self.round.guards_mark = Some(mark);
        !self.guards.has_reached(mark) || self.guards.has_tripped() || !self.stale.is_empty()
    }

    /// Returns the extras that changed, once the round is complete.
    pub fn advance(&mut self, tools: &mut Tools) -> Option<Vec<ExtraId>> {
        if let Some(mark) = self.round.guards_mark {
            self.guards.advance(tools.watcher, tools.budget);
            if !self.guards.has_reached(mark) {
                return None;
            }
            self.stale.extend(
                self.guards
                    .take_tripped()
                    .iter()
                    .filter_map(|guard| self.by_guard.get(guard)),
            );
            self.round = Round {
                unsearched: std::mem::take(&mut self.stale),
                ..Round::default()
            };
        }
        while !tools.budget.is_spent() && self.step_search(tools) {}
        if tools.budget.is_spent() || !self.round.hasher.advance(&self.hashing, tools) {
            return None;
        }
        let Round { searched, hasher, .. } = std::mem::take(&mut self.round);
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
    fn step_search(&mut self, tools: &mut Tools) -> bool {
        let Some((id, guard, search)) = &mut self.round.search else {
            let Some(id) = self.round.unsearched.pop_first() else {
                return false;
            };
            let extra = &self.extras[id.0];
            let search = Search::new(&extra.project_folder, &extra.patterns);
            self.round.search = Some((id, self.guards.guard_files(Vec::new()), search));
            return true;
        };
        let matches = match search.step(|path| self.guards.observe(*guard, path, tools.watcher)) {
            Ok(true) => return true,
            Ok(false) => Ok(std::mem::take(&mut search.matches)),
            Err(error) => Err(error),
        };
        // The old guard goes only now, so that the watches which both need stay in place.
        if let Some(old) = self.extras[id.0].guard.replace(*guard) {
            self.guards.release(old);
            self.by_guard.remove(&old);
        }
        self.by_guard.insert(*guard, *id);
        let to_match = |(path, spelled): (PathBuf, PathBuf)| {
            let inside: Option<Rc<Path>> = path.strip_prefix(&self.hashing.root).ok().map(Rc::from);
            let found = Match {
                key: inside.clone().unwrap_or(spelled.into()),
                path: inside.unwrap_or(path.into()),
            };
            self.round.hasher.push(found.path.clone());
            found
        };
        let matches = matches.map(|matches| matches.into_iter().map(to_match).collect());
        self.round.searched.push((*id, matches));
        self.round.search = None;
        true
    }

    /// Returns whether that changed anything.
    fn record(&mut self, id: ExtraId, matches: Result<Vec<Match>>, hashed: &HashMap<Rc<Path>, Hashed>) -> bool {
        let extra = &mut self.extras[id.0];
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
