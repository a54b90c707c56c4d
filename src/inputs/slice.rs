//! The time that slow work may take before it lets the loop turn.

use std::time::{Duration, Instant};

/// A turn has one slice for guards and one for the snapshot.
const SLICE_DURATION: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub struct Slice {
    ends_at: Instant,
}

impl Slice {
    pub fn start() -> Self {
        Self {
            ends_at: Instant::now() + SLICE_DURATION,
        }
    }

    pub fn is_spent(self) -> bool {
        Instant::now() >= self.ends_at
    }
}
