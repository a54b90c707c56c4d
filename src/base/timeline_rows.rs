//! Laying spans of time side by side.

use std::ops::Range;

/// Holds the time from which each lane is free.
#[derive(Default)]
pub struct TimelineRows(Vec<u64>);

impl TimelineRows {
    /// Returns the first lane with room. Spans that come in the order of their starts take the fewest lanes.
    pub fn place(&mut self, span: &Range<u64>) -> usize {
        let lane = self
            .0
            .iter()
            .position(|&free_at| free_at <= span.start)
            .unwrap_or_else(|| {
                self.0.push(0);
                self.0.len() - 1
            });
        self.0[lane] = span.end;
        lane
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
