//! Where a run's result is to come from: a cache entry, another runner of its cobuild, or its script.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use super::fleet::{Outpost, Promise, Share, Transfer, status_of};
use super::order::Order;
use super::services::Services;
use crate::base::Result;
use crate::cache::cobuild::{CobuildQuery, CobuildReply, CompletedState};
use crate::cache::local as cache;
use crate::engine::{EngineEvent, RunId, StepStatus};

/// Every step from one runner to another can cost this much, and each look is two small commands.
const LOOK_AGAIN_DELAY: Duration = Duration::from_millis(100);

const WAIT_NOTICE_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub enum Source {
    Script,
    /// It is in the local cache, and stands for a run with that status.
    Entry {
        id: String,
        status: StepStatus,
    },
    /// Another runner has run it, and has nothing to pass on.
    StatusAlone(StepStatus),
}

/// It lends the run's slot while it waits, and has it back when it answers.
pub struct Sourcing {
    run: RunId,
    order: Rc<Order>,
    step: usize,
    pub outpost: Option<Rc<RefCell<Outpost>>>,
    share: Option<Share>,
    /// The id of the operation's own entry, until that has been looked for.
    untried_id: Option<String>,
    stage: Stage,
    slot: Slot,
    has_claimed: bool,
    /// `None` once it has waited so long that each further wait is announced.
    wait_notice_at: Option<Instant>,
}

enum Stage {
    Looking(Promise<Result<CobuildReply>>),
    Downloading {
        transfer: Transfer,
        id: String,
        status: StepStatus,
    },
    /// Only a runner that can start at once may take the lock.
    AboutToClaim,
    Held {
        holder: String,
        look_again_at: Instant,
    },
    Found(Source),
}

#[derive(PartialEq)]
enum Slot {
    Held,
    Lent,
    Wanted,
}

impl Sourcing {
    /// A run whose inputs are not its plan's stays out of the cobuild, where it would stand for other inputs.
    pub fn new(
        services: &mut Services,
        run: RunId,
        order: Rc<Order>,
        step: usize,
        outpost: Option<Rc<RefCell<Outpost>>>,
        may_restore: bool,
        do_inputs_hold: bool,
    ) -> Self {
        let share = |outpost: &Rc<RefCell<Outpost>>| outpost.borrow().cobuild.as_ref()?.share(&order, step);
        let mut sourcing = Self {
            share: outpost.as_ref().filter(|_| do_inputs_hold).and_then(share),
            untried_id: may_restore
                .then(|| order.reading.cache_entry(step))
                .flatten()
                .map(|(_, id)| id),
            stage: Stage::Found(Source::Script),
            slot: Slot::Held,
            has_claimed: false,
            wait_notice_at: Some(services.now + WAIT_NOTICE_DELAY),
            run,
            order,
            step,
            outpost,
        };
        sourcing.stage = sourcing
            .ask(services, CobuildQuery::Check)
            .map_or_else(|| sourcing.try_own_entry(), Stage::Looking);
        sourcing
    }

    pub fn poll(&mut self, services: &mut Services) -> Poll<Result<Source>> {
        loop {
            self.stage = match &self.stage {
                Stage::Looking(answer) => {
                    let answer = ready!(answer.poll())?;
                    self.follow(services, answer)
                }
                Stage::Downloading { transfer, id, status } => match transfer.poll() {
                    Poll::Pending => return self.wait(services, "the remote cache".to_owned()),
                    Poll::Ready(true) => Stage::Found(Source::Entry {
                        id: id.clone(),
                        status: *status,
                    }),
                    Poll::Ready(false) => self.after_miss(*status),
                },
                Stage::AboutToClaim => {
                    ready!(self.poll_slot(services));
                    self.ask(services, CobuildQuery::AcquireLock)
                        .map_or(Stage::Found(Source::Script), Stage::Looking)
                }
                Stage::Held { holder, look_again_at } if services.now < *look_again_at => {
                    return self.wait(services, format!("the runner {holder}"));
                }
                Stage::Held { .. } => self
                    .ask(services, CobuildQuery::Check)
                    .map_or(Stage::AboutToClaim, Stage::Looking),
                Stage::Found(source) => {
                    let source = source.clone();
                    return self.poll_slot(services).map(|()| Ok(source));
                }
            };
        }
    }

    fn ask(&self, services: &mut Services, query: CobuildQuery) -> Option<Promise<Result<CobuildReply>>> {
        let share = self.share.as_ref()?;
        Some(
            self.outpost
                .as_ref()?
                .borrow_mut()
                .cobuild
                .as_mut()?
                .ask(services, share, query),
        )
    }

    fn follow(&mut self, services: &Services, answer: CobuildReply) -> Stage {
        match answer {
            CobuildReply::Completed(CompletedState {
                status: verdict,
                entry_id,
            }) => match &self.share {
                Some(Share { has_entry: false, .. }) => Stage::Found(Source::StatusAlone(status_of(verdict))),
                Some(share) if entry_id.starts_with(&share.subject.cache_id) => {
                    self.fetch(entry_id, status_of(verdict))
                }
                _ => Stage::Found(Source::Script),
            },
            CobuildReply::HeldBy(holder) if self.untried_id.is_none() && self.may_claim() => Stage::Held {
                holder,
                look_again_at: services.now + LOOK_AGAIN_DELAY,
            },
            CobuildReply::HeldBy(_) | CobuildReply::Unlocked => self.try_own_entry(),
            CobuildReply::Done => {
                self.has_claimed = true;
                Stage::Found(Source::Script)
            }
        }
    }

    fn try_own_entry(&mut self) -> Stage {
        match self.untried_id.take() {
            Some(id) => self.fetch(id, StepStatus::FromCache),
            None => self.after_miss(StepStatus::FromCache),
        }
    }

    fn fetch(&self, id: String, status: StepStatus) -> Stage {
        if self
            .order
            .cache()
            .is_some_and(|configuration| cache::contains(&configuration.folder, &id))
        {
            return Stage::Found(Source::Entry { id, status });
        }
        let transfer = self.outpost.as_ref().and_then(|outpost| match status {
            StepStatus::FromCache => outpost.borrow_mut().look_up(&id),
            // An earlier miss says nothing about an entry that has been published since.
            _ => outpost
                .borrow_mut()
                .downloads
                .as_mut()
                .map(|downloads| downloads.add(id.clone())),
        });
        transfer.map_or_else(
            || self.after_miss(status),
            |transfer| Stage::Downloading { transfer, id, status },
        )
    }

    /// Without the entry of a completed operation, waiting for its lock would gain nothing.
    fn after_miss(&self, status: StepStatus) -> Stage {
        if status == StepStatus::FromCache && self.may_claim() {
            Stage::AboutToClaim
        } else {
            Stage::Found(Source::Script)
        }
    }

    /// Others must not wait for a runner that could not give them the result.
    fn may_claim(&self) -> bool {
        let Some((share, outpost)) = self.share.as_ref().zip(self.outpost.as_ref()) else {
            return false;
        };
        self.order.may_write(self.step) && (!share.has_entry || outpost.borrow().can_share_entries())
    }

    fn wait<T>(&mut self, services: &mut Services, whom: String) -> Poll<T> {
        if self.slot == Slot::Held {
            self.slot = Slot::Lent;
            services.tell(EngineEvent::RunPaused { run: self.run });
        }
        self.wait_notice_at.take_if(|time| *time <= services.now);
        if self.wait_notice_at.is_none()
            && self
                .outpost
                .as_ref()
                .is_some_and(|outpost| outpost.borrow_mut().announced_waits.insert(whom.clone()))
        {
            let notice = format!("{} waits for {whom}", self.order.name(self.step));
            services.clients.notify(self.order.caller.request, &notice);
        }
        Poll::Pending
    }

    fn poll_slot(&mut self, services: &mut Services) -> Poll<()> {
        if self.slot == Slot::Lent {
            self.slot = Slot::Wanted;
            services.tell(EngineEvent::RunWantsSlot { run: self.run });
        }
        if self.slot == Slot::Held {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    pub fn resume(&mut self) {
        self.slot = Slot::Held;
    }

    /// The operation, if this runner has taken it on for the others.
    pub fn claimed(&self) -> Option<&Share> {
        self.share.as_ref().filter(|_| self.has_claimed)
    }

    /// What the other runners are to be told of a script that ended like this.
    pub fn publication(&self, status: StepStatus) -> Option<(Share, CompletedState)> {
        let (share, outpost) = (self.claimed()?, self.outpost.as_ref()?.borrow());
        let allows_warnings = self.order.reading.blueprint.operation(self.step).allow_warnings;
        Some((
            share.clone(),
            outpost.cobuild.as_ref()?.completed(share, status, allows_warnings)?,
        ))
    }

    /// Ends the renewal of the lock, also of one whose claim is still unanswered.
    pub fn release(&self, services: &mut Services) {
        self.ask(services, CobuildQuery::StopRenewing);
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::Held { look_again_at, .. } => Some(look_again_at),
            Stage::Downloading { .. } => self.wait_notice_at,
            Stage::Looking(_) | Stage::AboutToClaim | Stage::Found(_) => None,
        }
    }
}
