//! Starts a child and notes it in the lease file, so that the next holder can end it if this daemon crashes.

use std::path::PathBuf;

use super::lease::Lease;
use crate::base::{Context, Result};
use crate::reactor::{ChildId, Children, Spawn};

pub struct Spawner<'a> {
    pub children: &'a mut Children,
    /// `None` for children that do not work under the lease, such as a `rushx` script.
    pub lease: Option<&'a mut Lease>,
}

impl Spawner<'_> {
    /// Call [`Lease::note_child_completed`] at the child's last event.
    pub fn spawn(&mut self, spawn: Spawn) -> Result<ChildId> {
        let program = PathBuf::from(spawn.command.get_program());
        if let Some(lease) = &mut self.lease {
            lease.note_child_starting();
        }

        let started = self.children.spawn(spawn);

        if let Some(lease) = &mut self.lease {
            match started.as_ref().ok().and_then(|&child| self.children.pid(child)) {
                Some(pid) => lease.note_child_started(pid),
                None => lease.note_child_not_started(),
            }
        }
        started.context(|| format!("cannot start {}", program.display()))
    }
}
