//! Writes what the engine allows to be kept of a run, and closes it.

use std::task::Poll;

use super::{Run, RunStage};
use crate::base::Result;
use crate::engine::{CachePolicy, Fingerprint, ResultOrigin, ReuseStrategy, StepStatus};
use crate::exec::cache_save::{CacheSave, RecordedOutputs};
use crate::exec::cache_upkeep::CacheActivity;
use crate::exec::events::RunEvent;
use crate::exec::remote::RemoteSession;
use crate::helpers::Helpers;
use crate::history::History;
use crate::inputs::Tracker;
use crate::plan::input_manifest;
use crate::reactor::Turn;
use crate::store::Lease;
use crate::workspace::CacheConfiguration;

impl Run {
    pub fn keep_result(
        &mut self,
        policy: CachePolicy,
        dependencies_hash: Fingerprint,
        session: Option<&mut RemoteSession>,
        history: &mut History,
        tracker: &mut Tracker,
        lease: Option<&Lease>,
    ) {
        let is_observed = self.observation.coverage().is_some();
        self.observation.store(history);
        let RunStage::Ended {
            status,
            outputs: Some(outputs),
        } = &self.stage
        else {
            self.close(Ok(()), session);
            return;
        };
        let context = &self.spec.context;
        let step = self.spec.step.index;

        let paths = context.operation_paths(step);
        let skip_file = if policy.skip_file && self.removal_check.check_skip_file(tracker).is_ok() {
            context.skip_file_content(step)
        } else {
            None
        };
        let noted = history.note_run(
            &paths,
            outputs,
            skip_file.as_ref(),
            dependencies_hash,
            context.umask(),
            tracker,
        );
        if policy.input_manifest && lease.is_some() {
            history.write_manifest(paths.key, &input_manifest(&context.hashed, step), context.umask());
        }

        let stores_learned_outputs = policy.entry_by_observation
            && !policy.cache_entry
            && noted.is_ok()
            && self.removal_check.check_learned_entry(tracker).is_ok();
        if !policy.cache_entry && !policy.publish && !stores_learned_outputs {
            self.close(noted, session);
            return;
        }
        let recorded = RecordedOutputs {
            duration_ms: self.details.duration_ms,
            digest: outputs.digest,
            observation: history.observation_file(paths.key).filter(|_| is_observed),
            unobserved_inputs: policy
                .entry_by_observation
                .then_some(self.spec.options.unobserved_inputs),
            is_from_script: self.origin == ResultOrigin::Script,
        };
        let mut save = CacheSave::new(context.clone(), step, recorded);
        let mut entry_id = context.cache_id_if_cacheable(step);
        if policy.publish
            && let Some(publication) = self.lookup.publication(*status, session.as_deref())
        {
            entry_id = Some(publication.state.entry_id.clone());
            save.publish(publication);
        }
        if policy.cache_entry
            && let Some(id) = entry_id
        {
            save.store_as(id);
        }
        if stores_learned_outputs {
            save.store_learned_outputs();
        }
        self.stage = RunStage::Saving(save);
    }

    /// For a run that has ended. A script counts as a miss only if it might have been restored, now or later.
    pub fn cache_activity(&self, policy: CachePolicy) -> CacheActivity {
        let context = &self.spec.context;
        let step = self.spec.step.index;
        let options = self.spec.options;
        let mut used = CacheActivity {
            may_have_stored: policy.cache_entry || policy.entry_by_observation,
            ..CacheActivity::default()
        };
        let RunStage::Ended { status, .. } = self.stage else {
            return used;
        };

        let has_looked = options.may_restore_by_id || options.may_restore_by_observation;
        let is_hit = status == StepStatus::FromCache;
        let counts = if context.plan().steps[step].reuse == ReuseStrategy::Cache {
            used.may_have_stored |= is_hit && context.cache().is_some_and(CacheConfiguration::is_remote);
            &mut used.statistics.build_cache
        } else if is_hit || context.is_worth_learned_entry(step, self.details.duration_ms) {
            &mut used.statistics.learned_outputs
        } else {
            return used;
        };
        if is_hit {
            counts.hits = 1;
            counts.saved_ms = self.details.duration_ms.into();
        } else if has_looked && self.origin == ResultOrigin::Script {
            counts.misses = 1;
        }
        used
    }

    /// Returns whether it had an entry queued, which is now being made.
    pub fn start_archiving(
        &mut self,
        session: Option<&mut RemoteSession>,
        tracker: &Tracker,
        helpers: &mut Helpers,
    ) -> bool {
        let RunStage::Saving(save) = &mut self.stage else {
            return false;
        };
        if save.is_archive_queued()
            && let Err(reason) = self.removal_check.check_cache_entry(tracker)
        {
            self.close(Err(reason), session);
            return false;
        }
        save.start_archiving(session.as_deref(), helpers)
    }

    pub fn advance_save(&mut self, mut session: Option<&mut RemoteSession>, helpers: &mut Helpers, turn: &Turn) {
        let RunStage::Saving(save) = &mut self.stage else {
            return;
        };
        if let Poll::Ready(saved) = save.poll(session.as_deref_mut(), helpers) {
            if saved.is_err() && save.is_archiving() {
                self.events.push(RunEvent::EntryNotSaved);
            }
            self.close(saved, session);
        } else if self.give_up_at.take_if(|time| *time <= turn.now()).is_some() && save.cancel_entry(helpers) {
            self.events.push(RunEvent::EntryNotSaved);
            self.close(Ok(()), session);
        }
    }

    fn close(&mut self, stored: Result<()>, session: Option<&mut RemoteSession>) {
        if let Err(error) = stored {
            let notice = format!("the result of {} is not stored: {error}", self.name());
            self.events.notice(notice);
        }
        self.lookup.release_cobuild_lock(session);
        self.events.push(RunEvent::Closed);
        self.stage = RunStage::Closed;
    }
}
