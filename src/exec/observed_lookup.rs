//! Looks for the entry of a run that used the same files as this one would: on this machine, then in the remote cache.
//!
//! Each list of paths gives one hash, from the present state of those paths. The remote cache is asked twice at most:
//! once for its lists, and once for the entries of their hashes.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::task::{Poll, ready};

use super::remote::{RemoteSession, TransferId};
use crate::base::Digest;
use crate::cache::learned::PreviousOutputs;
use crate::cache::{EntryFormat, ObservedKey, PathList};
use crate::helpers::Transfer;
use crate::history::History;
use crate::observation::{Disk, ListedStates, Scope, previous_outputs};
use crate::plan::BuildContext;
use crate::store::Gap;

pub(super) struct ObservedLookup {
    context: Rc<BuildContext>,
    step: usize,
    key: ObservedKey,
    stage: Stage,
    untried_lists: VecDeque<PathBuf>,
    /// The one whose paths are being read.
    list: Option<PathList>,
    /// Made when the first list needs it.
    states: Option<ListedStates>,
    previous: PreviousOutputs,
    /// The hashes of the lists that have been tried in this stage.
    hashes: Vec<Digest>,
}

#[derive(Clone, Copy)]
enum Stage {
    TryingLocalLists,
    DownloadingLists(TransferId),
    TryingRemoteLists,
    DownloadingEntries(TransferId),
    Done,
}

/// It is in the shared cache.
pub(super) struct FoundEntry {
    pub key: ObservedKey,
    pub hash: Digest,
    pub path: PathBuf,
    /// Empty for an entry in Rush's format.
    pub previous: PreviousOutputs,
}

impl ObservedLookup {
    /// `None` if there is nowhere to look.
    pub fn start(
        context: Rc<BuildContext>,
        step: usize,
        key: ObservedKey,
        session: Option<&RemoteSession>,
    ) -> Option<Self> {
        let lists = key.local_lists();
        if lists.is_empty() && !session.is_some_and(RemoteSession::can_download) {
            return None;
        }
        Some(Self {
            context,
            step,
            key,
            stage: Stage::TryingLocalLists,
            untried_lists: lists.into(),
            list: None,
            states: None,
            previous: PreviousOutputs::default(),
            hashes: Vec::new(),
        })
    }

    /// Does a slice of work.
    pub fn advance(&mut self, mut session: Option<&mut RemoteSession>, history: &History, disk: &mut Disk) {
        while let Poll::Ready(stage) = self.poll_next_stage(session.as_deref_mut(), history, disk) {
            self.stage = stage;
        }
    }

    fn poll_next_stage(
        &mut self,
        session: Option<&mut RemoteSession>,
        history: &History,
        disk: &mut Disk,
    ) -> Poll<Stage> {
        Poll::Ready(match self.stage {
            Stage::TryingLocalLists => {
                let has_found = ready!(self.try_lists(history, disk));
                let transfer = Transfer::DownloadLists(self.key.clone());
                match session {
                    Some(session) if !has_found && !self.was_opaque(history) => {
                        session.download(transfer).map_or(Stage::Done, Stage::DownloadingLists)
                    }
                    _ => Stage::Done,
                }
            }
            Stage::DownloadingLists(transfer) => {
                ready!(poll_download(transfer, session));
                self.hashes.clear();
                self.untried_lists = self.key.downloaded_lists().into();
                Stage::TryingRemoteLists
            }
            Stage::TryingRemoteLists => {
                let has_found = ready!(self.try_lists(history, disk));
                match session {
                    Some(session) if !has_found && !self.hashes.is_empty() => {
                        let transfer = Transfer::DownloadObserved(self.key.clone(), self.hashes.clone());
                        session
                            .download(transfer)
                            .map_or(Stage::Done, Stage::DownloadingEntries)
                    }
                    _ => Stage::Done,
                }
            }
            Stage::DownloadingEntries(transfer) => {
                ready!(poll_download(transfer, session));
                Stage::Done
            }
            Stage::Done => return Poll::Pending,
        })
    }

    /// Such a script is opaque on other machines too, so asking the remote cache would only delay it.
    fn was_opaque(&self, history: &History) -> bool {
        let key = self.context.graph().key(self.step);
        let summary = history.build_log.observations.summary(key);
        let gap = summary.and_then(|summary| summary.gap.as_ref());
        gap.is_some_and(|gap| !matches!(gap, Gap::Partial { .. } | Gap::Unrepaired { .. }))
    }

    /// Ready with whether one of them has led to an entry on this machine.
    fn try_lists(&mut self, history: &History, disk: &mut Disk) -> Poll<bool> {
        loop {
            if disk.budget.is_spent() {
                return Poll::Pending;
            }
            if self.list.is_none() {
                let Some(path) = self.untried_lists.pop_front() else {
                    return Poll::Ready(false);
                };
                self.list = PathList::read(&path).inspect_err(|error| log::debug!("{error}")).ok();
                continue;
            }
            if let Some(hash) = ready!(self.poll_hash(history, disk))
                && !self.hashes.contains(&hash)
            {
                self.hashes.push(hash);
                if self.key.find_entry(hash).is_some() {
                    return Poll::Ready(true);
                }
            }
        }
    }

    /// For the present list, which it then drops.
    fn poll_hash(&mut self, history: &History, disk: &mut Disk) -> Poll<Option<Digest>> {
        if self.states.is_none()
            && let Some(scope) = Scope::new(self.context.clone(), self.step, disk.tracker)
        {
            let last = history.read_observation(self.context.graph().key(self.step));
            let last = last.unwrap_or_default();
            if let EntryFormat::Learned = self.key.format {
                self.previous = previous_outputs(&last, &scope, disk);
            }
            self.states = Some(ListedStates::new(scope, last, &self.previous));
        }

        let mut hash = None;
        if let (Some(states), Some(list)) = (&mut self.states, &self.list)
            && let Some(states) = ready!(states.poll(list, disk))
        {
            hash = Some(self.key.entry_hash(list, &states));
        }
        self.list = None;
        Poll::Ready(hash)
    }

    pub fn is_downloading(&self) -> bool {
        matches!(self.stage, Stage::DownloadingLists(_) | Stage::DownloadingEntries(_))
    }

    pub fn has_download_ended(&self, session: &RemoteSession) -> bool {
        match self.stage {
            Stage::DownloadingLists(transfer) | Stage::DownloadingEntries(transfer) => {
                session.poll_download(transfer).is_ready()
            }
            _ => false,
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    /// Once it is done.
    pub fn take_found(&mut self) -> Option<FoundEntry> {
        let mut hashes = self.hashes.iter().rev();
        let (hash, path) = hashes.find_map(|&hash| Some((hash, self.key.find_entry(hash)?)))?;
        Some(FoundEntry {
            key: self.key.clone(),
            hash,
            path,
            previous: std::mem::take(&mut self.previous),
        })
    }
}

/// What has arrived is then on disk.
fn poll_download(transfer: TransferId, session: Option<&mut RemoteSession>) -> Poll<()> {
    match session {
        Some(session) => session.poll_download(transfer).map(drop),
        None => Poll::Ready(()),
    }
}
