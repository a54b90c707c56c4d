//! Reads the present state of the paths in a cache's lists, as a run would find them after a restore.

use std::collections::{HashMap, HashSet};
use std::task::{Poll, ready};

use super::path_reader::{Disk, PathReader, read_listing};
use super::scope::{Scope, insert_with_ancestors};
use crate::cache::learned::PreviousOutputs;
use crate::cache::{ListedPath, PathList};
use crate::store::{Observation, ObservedPath, PathState};

/// It reads each path once, however many lists have it.
pub struct ListedStates {
    scope: Scope,
    /// Of the operation's last observation, whose stamps spare the hashing of most files.
    last_seen: HashMap<String, ObservedPath>,
    /// The files that a restore would replace or remove, and the folders above them.
    own_outputs: HashSet<String>,
    /// `None` for a path that leads through a link. No observation has such a one, and it may lead anywhere.
    states: HashMap<ListedPath, Option<PathState>>,
    /// Those that are known to be no links.
    real_folders: HashSet<String>,
    reader: PathReader,
    /// Of the list that is being read.
    read: Vec<PathState>,
}

impl ListedStates {
    pub fn new(scope: Scope, last: Observation, replaced: &PreviousOutputs) -> Self {
        let mut own_outputs = HashSet::new();
        for name in replaced.files.keys().chain(&replaced.folders) {
            insert_with_ancestors(&mut own_outputs, name);
        }
        let with_stamps = last.paths.into_iter().filter(|observed| observed.version.is_some());
        Self {
            scope,
            last_seen: with_stamps.map(|observed| (observed.path.clone(), observed)).collect(),
            own_outputs,
            states: HashMap::new(),
            real_folders: HashSet::new(),
            reader: PathReader::default(),
            read: Vec::new(),
        }
    }

    /// One state for each path, or `None` if the list cannot apply here. After `Pending`, call it with the same list.
    pub fn poll(&mut self, list: &PathList, disk: &mut Disk) -> Poll<Option<Vec<PathState>>> {
        while let Some(listed) = list.0.get(self.read.len()) {
            if disk.budget.is_spent() {
                return Poll::Pending;
            }
            let state = match self.states.get(listed) {
                Some(&state) => state,
                None => {
                    let state = ready!(self.poll_state(listed, disk));
                    self.states.insert(listed.clone(), state);
                    state
                }
            };
            let Some(state) = state else {
                self.read.clear();
                return Poll::Ready(None);
            };
            self.read.push(state);
        }
        Poll::Ready(Some(std::mem::take(&mut self.read)))
    }

    fn poll_state(&mut self, listed: &ListedPath, disk: &mut Disk) -> Poll<Option<PathState>> {
        let path = self.scope.path_of(&listed.name);
        if self.leads_through_link(listed) {
            return Poll::Ready(None);
        }
        if listed.is_listing {
            return Poll::Ready(Some(read_listing(&path, None, &self.scope, disk).state));
        }

        let is_own_output = self.own_outputs.contains(&listed.name)
            && !self.scope.is_in_git(&path, disk.tracker)
            && !self.scope.is_written_by_other(&path, disk.index);
        if is_own_output {
            return Poll::Ready(Some(PathState::Absent));
        }
        let known = self.last_seen.get(&listed.name);
        let reading = ready!(self.reader.poll(&path, known, &self.scope, disk));
        Poll::Ready(Some(reading.state))
    }

    fn leads_through_link(&mut self, listed: &ListedPath) -> bool {
        let name = listed.name.as_str();
        let parents = name.match_indices('/').map(|(end, _)| &name[..end]);
        let listed_folder = if listed.is_listing { Some(name) } else { None };
        for folder in parents.chain(listed_folder) {
            if self.real_folders.contains(folder) {
                continue;
            }
            match self.scope.path_of(folder).symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => self.real_folders.insert(folder.to_owned()),
                Ok(metadata) => return metadata.is_symlink(),
                Err(_) => return false,
            };
        }
        false
    }
}
