//! Assigns spans of time to the rows of a timeline, so that no two in a row overlap.

use std::ops::Range;

#[derive(Default)]
pub struct TimelineRows {
    /// For each row, the time from which it is free.
    free_at: Vec<u64>,
}

impl TimelineRows {
    /// Returns the first row with room. Spans that come in the order of their starts take the fewest rows.
    pub fn place(&mut self, span: &Range<u64>) -> usize {
        match self.free_at.iter().position(|&free_at| free_at <= span.start) {
            Some(row) => {
                self.free_at[row] = span.end;
                row
            }
            None => {
                self.free_at.push(span.end);
                self.free_at.len() - 1
            }
        }
    }

    pub fn count(&self) -> usize {
        self.free_at.len()
    }
}
