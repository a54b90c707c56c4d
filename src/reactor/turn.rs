//! One turn of the event loop: its time, how long slow work may go on, and asking for another turn.

use std::cell::Cell;
use std::time::{Duration, Instant};

const BUDGET: Duration = Duration::from_millis(1);

/// One pass through the event loop, from one poll to the next.
pub struct Turn {
    now: Instant,
    wants_another: Cell<bool>,
}

impl Turn {
    pub fn start() -> Self {
        Self {
            now: Instant::now(),
            wants_another: Cell::new(false),
        }
    }

    /// When the turn began.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Keeps the next poll from sleeping, because work is left that no descriptor will announce.
    pub fn request_another(&self) {
        self.wants_another.set(true);
    }

    pub fn wants_another(&self) -> bool {
        self.wants_another.get()
    }
}

/// The time that one piece of slow work may take before it lets the loop turn.
#[derive(Clone, Copy)]
pub struct TimeBudget {
    ends_at: Instant,
}

impl TimeBudget {
    pub fn start() -> Self {
        Self {
            ends_at: Instant::now() + BUDGET,
        }
    }

    pub fn is_spent(self) -> bool {
        Instant::now() >= self.ends_at
    }
}
