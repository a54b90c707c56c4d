//! Who has the workspace and who waits for it, first in first out, and the lease that goes with it.

use std::collections::VecDeque;
use std::time::Instant;

use super::events::{Action, AdmissionClass, RejectReason, RequestId};

#[derive(Default)]
pub(super) struct AdmissionQueue {
    waiting: VecDeque<Waiter>,
    admitted: Vec<RequestId>,
    /// The class of everything in `admitted`.
    class: Option<AdmissionClass>,
    lock: LockState,
}

struct Waiter {
    request: RequestId,
    class: AdmissionClass,
    deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum LockState {
    /// We do not hold it, and know of nobody who does.
    #[default]
    Unclaimed,
    Taking,
    Probing,
    /// A probe has just found it free.
    Free,
    Foreign,
    Held,
    Releasing,
}

impl AdmissionQueue {
    pub fn submit(&mut self, request: RequestId, class: AdmissionClass, deadline: Option<Instant>) {
        self.waiting.push_back(Waiter {
            request,
            class,
            deadline,
        });
    }

    /// Removes a waiting request, and says whether it was one.
    pub fn withdraw(&mut self, request: RequestId) -> bool {
        let position = self.waiting.iter().position(|waiter| waiter.request == request);
        position.and_then(|position| self.waiting.remove(position)).is_some()
    }

    pub fn finish(&mut self, request: RequestId) {
        self.admitted.retain(|&admitted| admitted != request);
    }

    pub fn lock_tried(&mut self, was_free: bool) {
        self.lock = match self.lock {
            LockState::Taking if was_free => LockState::Held,
            LockState::Probing if was_free => LockState::Free,
            _ => LockState::Foreign,
        };
    }

    pub fn lock_may_be_free(&mut self) {
        if self.lock == LockState::Foreign {
            self.lock = LockState::Unclaimed;
        }
    }

    pub fn lease_released(&mut self) {
        self.lock = LockState::Unclaimed;
    }

    pub fn holds_lease(&self) -> bool {
        matches!(self.lock, LockState::Held | LockState::Releasing)
    }

    pub fn is_releasing(&self) -> bool {
        self.lock == LockState::Releasing
    }

    pub fn admitted(&self) -> &[RequestId] {
        &self.admitted
    }

    pub fn waiting(&self) -> impl ExactSizeIterator<Item = RequestId> {
        self.waiting.iter().map(|waiter| waiter.request)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.iter().filter_map(|waiter| waiter.deadline).min()
    }

    /// Releases the lease once nothing needs it, and returns the action that does so.
    pub fn release(&mut self, has_runs: bool) -> Option<Action> {
        // With no class, the lease has just been taken for whoever is first in line.
        let is_wanted = self.class.is_none()
            && self
                .waiting
                .front()
                .is_some_and(|first| first.class != AdmissionClass::Native);
        if self.lock != LockState::Held || is_wanted || has_runs || !self.admitted.is_empty() {
            return None;
        }
        self.lock = LockState::Releasing;
        Some(Action::ReleaseLease)
    }

    pub fn decide(&mut self, now: Instant, actions: &mut VecDeque<Action>) {
        loop {
            self.admit(actions);
            // Nobody has waited yet while the lock is only changing hands.
            if matches!(self.lock, LockState::Taking | LockState::Probing | LockState::Releasing) {
                return;
            }
            let is_late = |waiter: &Waiter| waiter.deadline.is_some_and(|deadline| deadline <= now);
            let Some(late) = self
                .waiting
                .iter()
                .position(is_late)
                .and_then(|late| self.waiting.remove(late))
            else {
                return;
            };
            actions.push_back(Action::Reject {
                request: late.request,
                reason: RejectReason::TimedOut,
            });
        }
    }

    fn admit(&mut self, actions: &mut VecDeque<Action>) {
        if self.admitted.is_empty() && !self.holds_lease() {
            self.class = None;
        }
        let first = self.waiting.front().map(|first| first.class);
        let count = match (first, self.class, self.lock) {
            (Some(AdmissionClass::SharedBuild), None | Some(AdmissionClass::SharedBuild), LockState::Held) => self
                .waiting
                .iter()
                .take_while(|waiter| waiter.class == AdmissionClass::SharedBuild)
                .count(),
            (Some(AdmissionClass::Exclusive), None, LockState::Held)
            | (Some(AdmissionClass::Native), None, LockState::Free) => 1,
            (Some(AdmissionClass::Native), None, LockState::Unclaimed) => {
                self.lock = LockState::Probing;
                return actions.push_back(Action::ProbeLock);
            }
            (Some(_), None, LockState::Unclaimed | LockState::Free) => {
                self.lock = LockState::Taking;
                return actions.push_back(Action::TakeLease);
            }
            // What we know of others is too old for the next request.
            (None, _, LockState::Foreign | LockState::Free) => return self.lock = LockState::Unclaimed,
            _ => return,
        };
        if self.lock == LockState::Free {
            self.lock = LockState::Unclaimed;
        }
        let batch: Vec<_> = self.waiting.drain(..count).map(|waiter| waiter.request).collect();
        self.class = first;
        self.admitted.extend(&batch);
        actions.push_back(Action::Admit(batch));
    }
}
