//! Admits requests to the workspace, first in first out, and takes and releases the lease for them.

use std::collections::VecDeque;
use std::time::Instant;

use super::events::{Action, AdmissionClass, DropReason, RequestId};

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

/// What we know of Rush's repository lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum LockState {
    /// We do not hold it, and know of nobody who does.
    #[default]
    Unclaimed,
    Taking,
    Probing,
    /// A probe has just found it free.
    Free,
    /// Another process holds it.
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
        let Some(position) = self.waiting.iter().position(|waiter| waiter.request == request) else {
            return false;
        };
        self.waiting.remove(position);
        true
    }

    pub fn finish(&mut self, request: RequestId) {
        self.admitted.retain(|&admitted| admitted != request);
    }

    pub fn lock_was_free(&mut self) {
        self.lock = match self.lock {
            LockState::Taking => LockState::Held,
            LockState::Probing => LockState::Free,
            // An answer that nobody has asked for proves nothing.
            _ => LockState::Foreign,
        };
    }

    pub fn lock_was_busy(&mut self) {
        self.lock = LockState::Foreign;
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

    /// Releases the lease unless a request needs it.
    pub fn release_unused_lease(&mut self, actions: &mut Vec<Action>) {
        if self.lock != LockState::Held || !self.admitted.is_empty() {
            return;
        }
        // The lease may have just been taken for whoever is first in line.
        let is_lease_unused = self.class.is_none();
        let first_needs_lease = self
            .waiting
            .front()
            .is_some_and(|first| first.class != AdmissionClass::Native);
        if is_lease_unused && first_needs_lease {
            return;
        }
        self.lock = LockState::Releasing;
        actions.push(Action::ReleaseLease);
    }

    pub fn decide(&mut self, now: Instant, actions: &mut Vec<Action>) {
        loop {
            self.serve_first_waiter(actions);

            // Nobody has waited yet while the lock is only changing hands.
            if matches!(self.lock, LockState::Taking | LockState::Probing | LockState::Releasing) {
                return;
            }
            let Some(request) = self.first_timed_out(now) else {
                return;
            };
            self.withdraw(request);
            let reason = DropReason::TimedOut;
            actions.push(Action::DropWaiter { request, reason });
        }
    }

    fn first_timed_out(&self, now: Instant) -> Option<RequestId> {
        let is_late = |waiter: &&Waiter| waiter.deadline.is_some_and(|deadline| deadline <= now);
        self.waiting.iter().find(is_late).map(|waiter| waiter.request)
    }

    /// Admits whoever is first in line, or tries the lock for them.
    fn serve_first_waiter(&mut self, actions: &mut Vec<Action>) {
        if self.admitted.is_empty() && !self.holds_lease() {
            self.class = None;
        }

        let Some(&Waiter { class, .. }) = self.waiting.front() else {
            // What we know of others is too old for the next request.
            if matches!(self.lock, LockState::Foreign | LockState::Free) {
                self.lock = LockState::Unclaimed;
            }
            return;
        };

        let is_workspace_free = self.class.is_none();
        let joins_shared_builds =
            class == AdmissionClass::SharedBuild && self.class == Some(class) && self.lock == LockState::Held;
        if !is_workspace_free && !joins_shared_builds {
            return;
        }

        match (class, self.lock) {
            (AdmissionClass::Native, LockState::Unclaimed) => {
                self.lock = LockState::Probing;
                actions.push(Action::ProbeLock);
            }
            (AdmissionClass::Native, LockState::Free) => {
                self.lock = LockState::Unclaimed;
                self.admit(class, actions);
            }
            (AdmissionClass::SharedBuild | AdmissionClass::Exclusive, LockState::Unclaimed | LockState::Free) => {
                self.lock = LockState::Taking;
                actions.push(Action::TakeLease);
            }
            (AdmissionClass::SharedBuild | AdmissionClass::Exclusive, LockState::Held) => self.admit(class, actions),
            _ => {}
        }
    }

    /// Admits the first waiter, which has this class. A shared build brings those that follow it directly.
    fn admit(&mut self, class: AdmissionClass, actions: &mut Vec<Action>) {
        let count = match class {
            AdmissionClass::SharedBuild => self.waiting.iter().take_while(|waiter| waiter.class == class).count(),
            AdmissionClass::Exclusive | AdmissionClass::Native => 1,
        };
        let batch: Vec<_> = self.waiting.drain(..count).map(|waiter| waiter.request).collect();
        self.class = Some(class);
        self.admitted.extend(&batch);
        actions.push(Action::Admit(batch));
    }
}
