//! Keeps the graphs of the latest builds under one configuration, so that asking again costs next to nothing.

use std::collections::VecDeque;
use std::rc::Rc;

use super::hashed_graph::HashedGraph;
use crate::workspace::GraphKey;

/// A person and their tools alternate between a handful of selections.
const GRAPHS_MAX: usize = 6;

/// The most recently used comes first.
#[derive(Default)]
pub struct GraphCache(VecDeque<(GraphKey, Rc<HashedGraph>)>);

impl GraphCache {
    /// The graph holds for as long as the configuration does. Its hashes may be out of date.
    pub fn get(&self, key: &GraphKey) -> Option<Rc<HashedGraph>> {
        let (_, hashed) = self.0.iter().find(|(known, _)| known == key)?;
        Some(hashed.clone())
    }

    pub fn insert(&mut self, key: GraphKey, hashed: Rc<HashedGraph>) {
        self.0.retain(|(known, _)| *known != key);
        self.0.push_front((key, hashed));
        self.0.truncate(GRAPHS_MAX);
    }
}
