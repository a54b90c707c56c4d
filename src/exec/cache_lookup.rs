//! Decides where a run's result comes from: a cache entry, another runner of its cobuild, or its script.
//!
//! Where that is the script, `observed_lookup` gets a try first. With only a local cache there is no session, and
//! `find_entry` answers at once. The rest is for other machines.

use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use super::events::{RunEvent, RunEvents};
use super::remote::{CobuildStep, Publication, QueryId, RemoteSession, TransferId, step_status};
use crate::base::Result;
use crate::cache::cobuild::{CobuildQuery, CobuildReply, CompletedState};
use crate::cache::local::ArchiveSource;
use crate::engine::StepStatus;
use crate::helpers::Transfer;
use crate::plan::BuildContext;

/// Every step from one runner to another can cost this much, and each check is two small commands.
const CHECK_AGAIN_DELAY: Duration = Duration::from_millis(100);

const WAIT_NOTICE_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub enum ResultSource {
    Script,
    /// It is on this machine, and stands for a run with that status.
    CacheEntry {
        id: String,
        source: ArchiveSource,
        status: StepStatus,
    },
    /// Another runner of the cobuild has run it, and has only its status to pass on.
    OtherCobuildRunner(StepStatus),
}

/// The run gives up its slot while this waits for another machine, and has it back by the time of the answer.
pub struct CacheLookup {
    context: Rc<BuildContext>,
    step: usize,
    stage: LookupStage,
    /// The id of the operation's own entry, until that has been looked for.
    untried_id: Option<String>,
    /// `None` if it takes part in no cobuild.
    cobuild_step: Option<CobuildStep>,
    holds_cobuild_lock: bool,
    slot: SlotState,
    /// `None` once it has waited so long that each further wait is announced.
    wait_notice_at: Option<Instant>,
}

enum LookupStage {
    AskingCobuild(QueryId),
    Downloading {
        transfer: TransferId,
        id: String,
        status: StepStatus,
    },
    /// Only a run that can start at once may take the cobuild's lock.
    AboutToLock,
    WaitingForCobuildRunner {
        runner: String,
        check_again_at: Instant,
    },
    Found(ResultSource),
}

#[derive(PartialEq)]
enum SlotState {
    Held,
    GivenUp,
    Wanted,
}

impl CacheLookup {
    pub fn new(context: Rc<BuildContext>, step: usize) -> Self {
        Self {
            context,
            step,
            stage: LookupStage::Found(ResultSource::Script),
            untried_id: None,
            cobuild_step: None,
            holds_cobuild_lock: false,
            slot: SlotState::Held,
            wait_notice_at: None,
        }
    }

    pub fn allow_restore(&mut self) {
        self.untried_id = self.context.cache_id_if_cacheable(self.step);
    }

    pub fn join_cobuild(&mut self, session: &RemoteSession) {
        if let Some(cobuild) = &session.cobuild {
            self.cobuild_step = cobuild.step(&self.context, self.step);
        }
    }

    pub fn start(&mut self, mut session: Option<&mut RemoteSession>, now: Instant) {
        self.wait_notice_at = Some(now + WAIT_NOTICE_DELAY);
        self.stage = match self.ask_cobuild(CobuildQuery::Check, session.as_deref_mut()) {
            Some(query) => LookupStage::AskingCobuild(query),
            None => self.try_own_entry(session),
        };
    }

    pub fn poll(
        &mut self,
        mut session: Option<&mut RemoteSession>,
        events: &mut RunEvents,
        now: Instant,
    ) -> Poll<Result<ResultSource>> {
        loop {
            let session = session.as_deref_mut();
            self.stage = match (&self.stage, session) {
                (LookupStage::Found(source), _) => {
                    let source = source.clone();
                    ready!(self.poll_slot(events));
                    return Poll::Ready(Ok(source));
                }
                // The other stages are reached only through a session, which stays open while the run lasts.
                (_, None) => LookupStage::Found(ResultSource::Script),
                (LookupStage::AskingCobuild(query), Some(session)) => {
                    let reply = ready!(session.poll_cobuild_reply(*query))?;
                    self.follow_reply(reply, session, now)
                }
                (LookupStage::Downloading { transfer, id, status }, Some(session)) => {
                    match session.poll_download(*transfer) {
                        Poll::Ready(true) => LookupStage::Found(ResultSource::CacheEntry {
                            id: id.clone(),
                            source: ArchiveSource::BuildCache,
                            status: *status,
                        }),
                        Poll::Ready(false) => self.after_miss(*status, Some(session)),
                        Poll::Pending => {
                            self.wait_for_remote_cache(session, events, now);
                            return Poll::Pending;
                        }
                    }
                }
                (LookupStage::AboutToLock, session) => {
                    ready!(self.poll_slot(events));
                    self.ask_cobuild_or_execute(CobuildQuery::AcquireLock, session)
                }
                (LookupStage::WaitingForCobuildRunner { runner, check_again_at }, Some(session)) => {
                    if now < *check_again_at {
                        self.wait_for(format!("the runner {runner}"), session, events, now);
                        return Poll::Pending;
                    }
                    self.ask_cobuild_or_execute(CobuildQuery::Check, Some(session))
                }
            };
        }
    }

    fn ask_cobuild(&self, query: CobuildQuery, session: Option<&mut RemoteSession>) -> Option<QueryId> {
        let step = self.cobuild_step.as_ref()?;
        Some(session?.cobuild.as_mut()?.ask(step, query))
    }

    fn ask_cobuild_or_execute(&self, query: CobuildQuery, session: Option<&mut RemoteSession>) -> LookupStage {
        match self.ask_cobuild(query, session) {
            Some(query) => LookupStage::AskingCobuild(query),
            None => LookupStage::Found(ResultSource::Script),
        }
    }

    fn follow_reply(&mut self, reply: CobuildReply, session: &mut RemoteSession, now: Instant) -> LookupStage {
        match reply {
            CobuildReply::Completed(completed) => self.follow_completed_state(completed, session),
            CobuildReply::HeldBy(runner) if self.untried_id.is_none() && self.may_lock(session) => {
                LookupStage::WaitingForCobuildRunner {
                    runner,
                    check_again_at: now + CHECK_AGAIN_DELAY,
                }
            }
            CobuildReply::HeldBy(_) | CobuildReply::Unlocked => self.try_own_entry(Some(session)),
            CobuildReply::Done => {
                self.holds_cobuild_lock = true;
                LookupStage::Found(ResultSource::Script)
            }
        }
    }

    fn follow_completed_state(&self, completed: CompletedState, session: &mut RemoteSession) -> LookupStage {
        let status = step_status(completed.status);
        match &self.cobuild_step {
            Some(step) if !step.has_entry => LookupStage::Found(ResultSource::OtherCobuildRunner(status)),
            Some(step) if completed.entry_id.starts_with(&step.operation.cache_id) => {
                self.find_entry(completed.entry_id, status, Some(session))
            }
            _ => LookupStage::Found(ResultSource::Script),
        }
    }

    fn try_own_entry(&mut self, session: Option<&mut RemoteSession>) -> LookupStage {
        match self.untried_id.take() {
            Some(id) => self.find_entry(id, StepStatus::FromCache, session),
            None => self.after_miss(StepStatus::FromCache, session.as_deref()),
        }
    }

    /// In the local cache, or else in the remote one.
    fn find_entry(&self, id: String, status: StepStatus, session: Option<&mut RemoteSession>) -> LookupStage {
        if let Some(source) = self.context.find_archive(&id) {
            return LookupStage::Found(ResultSource::CacheEntry { id, source, status });
        }
        let Some(session) = session else {
            return LookupStage::Found(ResultSource::Script);
        };
        let transfer = if is_own_entry(status) {
            session.download_once(&id)
        } else {
            // An earlier miss says nothing about an entry that has been published since.
            session.download(Transfer::Download(id.clone()))
        };
        match transfer {
            Some(transfer) => LookupStage::Downloading { transfer, id, status },
            None => self.after_miss(status, Some(session)),
        }
    }

    /// Without the entry of an operation that another runner has completed, waiting for its lock would gain nothing.
    fn after_miss(&self, status: StepStatus, session: Option<&RemoteSession>) -> LookupStage {
        if is_own_entry(status) && session.is_some_and(|session| self.may_lock(session)) {
            LookupStage::AboutToLock
        } else {
            LookupStage::Found(ResultSource::Script)
        }
    }

    /// Others must not wait for a runner that could not give them the result.
    fn may_lock(&self, session: &RemoteSession) -> bool {
        let Some(step) = &self.cobuild_step else {
            return false;
        };
        self.context.may_write_cache(self.step) && (!step.has_entry || session.can_share_entries())
    }

    pub fn wait_for_remote_cache(&mut self, session: &mut RemoteSession, events: &mut RunEvents, now: Instant) {
        self.wait_for("the remote cache".to_owned(), session, events, now);
    }

    fn wait_for(&mut self, whom: String, session: &mut RemoteSession, events: &mut RunEvents, now: Instant) {
        // With a free slot, this runner would take more locks than it has room for.
        if self.slot == SlotState::Held && !self.holds_cobuild_lock {
            self.slot = SlotState::GivenUp;
            events.push(RunEvent::Paused);
        }
        if self.wait_notice_at.is_some_and(|time| now < time) {
            return;
        }
        self.wait_notice_at = None;
        if !session.announced_waits.contains(&whom) {
            events.notice(format!("{} waits for {whom}", self.context.graph().name(self.step)));
            session.announced_waits.insert(whom);
        }
    }

    pub fn poll_slot(&mut self, events: &mut RunEvents) -> Poll<()> {
        match self.slot {
            SlotState::Held => return Poll::Ready(()),
            SlotState::GivenUp => {
                self.slot = SlotState::Wanted;
                events.push(RunEvent::WantsSlot);
            }
            SlotState::Wanted => {}
        }
        Poll::Pending
    }

    /// The run has its slot back.
    pub fn resume(&mut self) {
        self.slot = SlotState::Held;
    }

    /// Whether this runner has taken the operation on for the others.
    pub fn holds_cobuild_lock(&self) -> bool {
        self.holds_cobuild_lock
    }

    pub fn cobuild_needs_entry(&self) -> bool {
        self.cobuild_step.as_ref().is_some_and(|step| step.has_entry)
    }

    /// What the other runners are to be told of a script that ended with `status`.
    pub fn publication(&self, status: StepStatus, session: Option<&RemoteSession>) -> Option<Publication> {
        let cobuild = session?.cobuild.as_ref()?;
        let operation = self.context.graph().operation(self.step);
        cobuild.publication(self.cobuild_step.as_ref()?, operation, status)
    }

    /// Ends the renewal of the lock, also of one whose request is still unanswered.
    pub fn release_cobuild_lock(&self, session: Option<&mut RemoteSession>) {
        self.ask_cobuild(CobuildQuery::StopRenewing, session);
    }

    pub fn wait_notice_at(&self) -> Option<Instant> {
        self.wait_notice_at
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            LookupStage::WaitingForCobuildRunner { check_again_at, .. } => Some(check_again_at),
            LookupStage::Downloading { .. } => self.wait_notice_at,
            LookupStage::AskingCobuild(_) | LookupStage::AboutToLock | LookupStage::Found(_) => None,
        }
    }
}

/// An entry that a cobuild has published stands for a run with its own status. The operation's usual entry does not.
fn is_own_entry(status: StepStatus) -> bool {
    status == StepStatus::FromCache
}
