//! Tells the time that a request has spent waiting from the time that it has spent working.

use std::time::{Duration, Instant};

pub struct RequestClock {
    arrived_at: Instant,
    started_at: Option<Instant>,
    /// An admitted build is stalled while only the operations of others run.
    stalled_since: Option<Instant>,
    earlier_stalls: Duration,
}

impl RequestClock {
    pub fn new(now: Instant) -> Self {
        Self {
            arrived_at: now,
            started_at: None,
            stalled_since: None,
            earlier_stalls: Duration::ZERO,
        }
    }

    pub fn start(&mut self, now: Instant) {
        self.started_at = Some(now);
    }

    pub fn begin_stall(&mut self, now: Instant) {
        self.stalled_since.get_or_insert(now);
    }

    pub fn end_stall(&mut self, now: Instant) {
        self.earlier_stalls += self.current_stall(now);
        self.stalled_since = None;
    }

    pub fn current_stall(&self, now: Instant) -> Duration {
        self.stalled_since.map_or(Duration::ZERO, |since| now - since)
    }

    pub fn since_arrival(&self, now: Instant) -> Duration {
        now - self.arrived_at
    }

    pub fn since_start(&self, now: Instant) -> Duration {
        self.started_at.map_or(Duration::ZERO, |started_at| now - started_at)
    }

    /// In the queue and in stalls. `None` if it never started.
    pub fn waited(&self, now: Instant) -> Option<Duration> {
        Some(self.started_at? - self.arrived_at + self.earlier_stalls + self.current_stall(now))
    }
}
