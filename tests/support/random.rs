//! Makes random choices from a seed (SplitMix64), so that a failure can be replayed.

use std::ops::Range;

pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn range(&mut self, range: Range<usize>) -> usize {
        range.start + (self.next_u64() % range.len() as u64) as usize
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.range(0..100) < percent
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.range(0..items.len())]
    }

    /// Takes each item with that chance.
    pub fn some_of<T: Clone>(&mut self, items: &[T], percent: usize) -> Vec<T> {
        let mut chosen = Vec::new();
        for item in items {
            if self.chance(percent) {
                chosen.push(item.clone());
            }
        }
        chosen
    }

    pub fn pick_weighted<'a, T>(&mut self, items: &'a [T], weight_of: impl Fn(&T) -> usize) -> &'a T {
        let mut position = self.range(0..items.iter().map(&weight_of).sum());
        for item in items {
            if position < weight_of(item) {
                return item;
            }
            position -= weight_of(item);
        }
        unreachable!("the position is below the sum of the weights")
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for index in (1..items.len()).rev() {
            items.swap(index, self.range(0..index + 1));
        }
    }
}
