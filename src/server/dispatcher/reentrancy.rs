//! Finds out whether a client was started by whatever holds the lock, so that it never waits for its own ancestor.

use super::{ChildOwner, Dispatcher};
use crate::platform::process_table::{self, Process};
use crate::server::request::RequestState;

/// A `rushx` script can call the client, whose script calls it again.
const NESTING_MAX: usize = 64;

/// What a process has turned out to work for.
enum Ancestor {
    /// The holder of the lock, in words.
    LockHolder(String),
    /// A script that the daemon runs for the client with this pid.
    ScriptOf(u32),
}

impl Dispatcher {
    /// The holder of the workspace, or of the lock, that the process `pid` works for.
    pub(super) fn enclosing_holder(&self, mut pid: u32) -> Option<String> {
        if self.engine.admitted().is_empty() && self.lock.other_holder().is_none() {
            return None;
        }
        for _ in 0..NESTING_MAX {
            match self.nearest_known_ancestor(pid)? {
                Ancestor::LockHolder(holder) => return Some(holder),
                Ancestor::ScriptOf(client) => pid = client,
            }
        }
        None
    }

    fn nearest_known_ancestor(&self, pid: u32) -> Option<Ancestor> {
        let pids = std::iter::once(pid).chain(process_table::ancestors(pid));
        let below_daemon = pids.take_while(|&pid| pid != std::process::id());
        let mut processes = below_daemon.filter_map(Process::with_pid);
        processes.find_map(|process| self.recognize(&process))
    }

    fn recognize(&self, process: &Process) -> Option<Ancestor> {
        if let Some(holder) = self.lock.other_holder()
            && holder.pid == Some(process.pid)
        {
            return Some(Ancestor::LockHolder(holder.to_string()));
        }
        for id in self.engine.admitted() {
            if let Some(request) = self.requests.get(id)
                && matches!(request.state, RequestState::RunningInClient)
                && request.context.peer.pid == process.pid
            {
                return Some(Ancestor::LockHolder(request.context.command_line()));
            }
        }

        // Each of our children leads a process group of its own.
        match self.owner_of(self.reactor.children.with_pid(process.group)?) {
            ChildOwner::Run | ChildOwner::Helper => {
                Some(Ancestor::LockHolder("an operation of a running build".to_owned()))
            }
            ChildOwner::Request(id) => {
                let context = &self.requests.get(&id)?.context;
                if self.engine.admitted().contains(&id) {
                    Some(Ancestor::LockHolder(context.command_line()))
                } else {
                    Some(Ancestor::ScriptOf(context.peer.pid))
                }
            }
            ChildOwner::Tracker => None,
        }
    }
}
