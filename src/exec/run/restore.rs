//! Has a run restore the entry that a look-up has found, and look further if that entry turns out to be a miss.

use std::task::Poll;

use super::{Run, RunStage};
use crate::base::{Context, Error, Result, bail, error};
use crate::cache::EntryFormat;
use crate::cache::learned::LearnedRestore;
use crate::cache::local::ArchiveSource;
use crate::engine::{ResultOrigin, StepStatus};
use crate::exec::entry_check::EntryKind;
use crate::exec::observed_lookup::{FoundEntry, ObservedLookup};
use crate::exec::remote::RemoteSession;
use crate::exec::runner::{CacheRestore, Runner};
use crate::helpers::Helpers;
use crate::history::History;
use crate::inputs::Tracker;
use crate::observation::Disk;
use crate::reactor::Turn;
use crate::store::Spawner;

impl Run {
    /// Executes the script if there is nowhere to look.
    pub(super) fn look_up_by_observation(
        &mut self,
        session: Option<&RemoteSession>,
        tracker: &mut Tracker,
        spawner: &mut Spawner<'_>,
        turn: &Turn,
    ) {
        let context = &self.spec.context;
        let step = self.spec.step.index;
        if self.spec.options.may_restore_by_observation
            && let Some(key) = context.observed_key(step, self.spec.options.unobserved_inputs)
            && let Some(lookup) = ObservedLookup::start(context.clone(), step, key, session)
        {
            self.stage = RunStage::LookingUpByObservation(Box::new(lookup));
        } else {
            self.execute(tracker, spawner, turn);
        }
    }

    pub fn advance_observed_lookup(&mut self, session: Option<&mut RemoteSession>, history: &History, disk: &mut Disk) {
        if let RunStage::LookingUpByObservation(lookup) = &mut self.stage {
            lookup.advance(session, history, disk);
        }
    }

    pub(super) fn finish_observed_lookup(
        &mut self,
        session: Option<&mut RemoteSession>,
        tracker: &mut Tracker,
        helpers: &mut Helpers,
        spawner: &mut Spawner<'_>,
        turn: &Turn,
    ) {
        let RunStage::LookingUpByObservation(lookup) = &mut self.stage else {
            return;
        };
        if lookup.is_downloading()
            && let Some(session) = session
        {
            if lookup.has_download_ended(session) {
                turn.request_another();
            } else {
                self.lookup.wait_for_remote_cache(session, &mut self.events, turn.now());
            }
        }
        if !lookup.is_done() || self.lookup.poll_slot(&mut self.events).is_pending() {
            return;
        }
        match lookup.take_found() {
            Some(found) => {
                self.origin = ResultOrigin::EntryByObservation;
                let started = self.restore_found(found, tracker, helpers);
                self.execute_unless_restoring(started, tracker, spawner, turn);
            }
            None => self.execute(tracker, spawner, turn),
        }
    }

    fn restore_found(&mut self, found: FoundEntry, tracker: &Tracker, helpers: &mut Helpers) -> Result<()> {
        let context = &self.spec.context;
        let step = self.spec.step.index;
        let FoundEntry {
            key,
            hash,
            path,
            previous,
        } = found;
        if let EntryFormat::Archive { .. } = key.format {
            let id = context.cache_id_if_cacheable(step).unwrap_or_default();
            let key = Box::new(key);
            let source = ArchiveSource::Observed { key, hash, path };
            return self.restore_archive(id, source, StepStatus::FromCache, tracker, helpers);
        }

        self.removal_check.check_learned_entry(tracker)?;
        let restore = LearnedRestore {
            entry: context.learned_entry(step, key),
            path,
            hash,
            previous,
        };
        self.set_runner(Runner::Restore(CacheRestore::start_learned(restore, helpers)));
        Ok(())
    }

    pub(super) fn restore_archive(
        &mut self,
        id: String,
        source: ArchiveSource,
        status: StepStatus,
        tracker: &Tracker,
        helpers: &mut Helpers,
    ) -> Result<()> {
        let Some(entry) = self.spec.context.cache_entry(self.spec.step.index, id) else {
            bail!("the build cache is off");
        };
        // The worker starts by replacing its staging folder. It asks again before it touches the outputs.
        self.removal_check.check_cache_entry(tracker)?;
        self.set_runner(Runner::Restore(CacheRestore::start(entry, source, status, helpers)));
        Ok(())
    }

    pub(super) fn execute_unless_restoring(
        &mut self,
        started: Result<()>,
        tracker: &mut Tracker,
        spawner: &mut Spawner<'_>,
        turn: &Turn,
    ) {
        if let Err(error) = started.context(|| format!("cannot restore {}", self.name())) {
            self.miss_reason.get_or_insert(error);
            self.execute(tracker, spawner, turn);
        }
    }

    /// Tells a restore that has unpacked its entry whether it may replace the outputs.
    pub fn check_restore(&mut self, tracker: &mut Tracker, helpers: &mut Helpers, turn: &Turn) {
        let RunStage::Running(runner) = &self.stage else {
            return;
        };
        let Runner::Restore(restore) = &**runner else {
            return;
        };
        if !restore.waits_for_removal_check(helpers) {
            return;
        }
        let Poll::Ready(holds) = self.observation.poll_entry(&restore.observation, restore.kind) else {
            turn.request_another();
            return;
        };
        if self.removal_check.poll_sync(tracker, turn).is_ready() {
            let answer = holds.and_then(|()| self.check_removals(restore, tracker));
            restore.answer_removal_check(&answer, helpers);
        }
    }

    fn check_removals(&self, restore: &CacheRestore, tracker: &Tracker) -> Result<()> {
        if restore.kind != EntryKind::Learned {
            return self.removal_check.check_cache_entry(tracker);
        }
        self.removal_check.check_learned_entry(tracker)?;
        self.observation
            .check_outputs_are_ignored(&restore.previous_outputs, tracker)
    }

    /// `reason` is `None` for an entry that has gone.
    pub(super) fn go_on_after_miss(
        &mut self,
        kind: EntryKind,
        reason: Option<Error>,
        session: Option<&RemoteSession>,
        tracker: &mut Tracker,
        spawner: &mut Spawner<'_>,
        turn: &Turn,
    ) {
        if self.miss_reason.is_none() {
            self.miss_reason = match reason {
                Some(reason) if kind == EntryKind::Learned => Some(error!("cannot restore {}: {reason}", self.name())),
                reason => reason,
            };
        }
        self.observation.forget_entry();
        if kind == EntryKind::ArchiveById {
            self.look_up_by_observation(session, tracker, spawner, turn);
        } else {
            self.execute(tracker, spawner, turn);
        }
    }
}
