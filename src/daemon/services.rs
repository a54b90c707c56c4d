//! What requests and runs share: the engine, the clients, the children, the lock and the view of the files.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::task::Poll;
use std::time::{Instant, SystemTime};

use nix::sys::signal::Signal;

use super::clients::Clients;
use super::lock::Lock;
use crate::base::{Digest, Exit, Result, Stream, Umask, bail};
use crate::engine::{BuildId, Engine, EngineEvent, OperationKey, RequestId, RunId};
use crate::inputs::{PathWatchId, SyncToken, Tracker};
use crate::platform::umask::set_process_umask;
use crate::reactor::{ChildEvent, ChildId, ChildInput, Reactor, Spawn};
use crate::store::Spawner;

/// Errands answer in a line or a list of numbers.
const ERRAND_OUTPUT_BYTES_MAX: usize = 1024 * 1024;

pub struct Services {
    pub root: PathBuf,
    /// Whether this process serves one client and then exits.
    pub is_private: bool,
    pub cores: u32,
    /// The start of the turn.
    pub now: Instant,
    /// Set by whatever can go on without waiting for an event.
    pub wants_another_turn: bool,
    pub reactor: Reactor,
    pub clients: Clients,
    pub engine: Engine,
    pub build_count: u64,
    /// The request of each build that the engine has.
    pub builds: HashMap<BuildId, RequestId>,
    pub tracker: Tracker,
    /// The last turn in which the tracker used up its time.
    tracker_yielded_in: Option<Instant>,
    pub lock: Lock,
    owners: HashMap<ChildId, Owned>,
    errands: HashMap<ChildId, Errand>,
    guarded_operations: HashMap<PathWatchId, OperationKey>,
    tripped: HashSet<PathWatchId>,
    announced: HashSet<&'static str>,
}

/// Who gets a child's events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Request(RequestId),
    Run(RunId),
    /// Its output is collected for [`Services::errand_output`].
    Errand,
}

struct Owned {
    owner: Owner,
    pid: u32,
}

#[derive(Default)]
struct Errand {
    output: [Vec<u8>; 2],
    exit: Option<Exit>,
}

impl Services {
    pub fn new(root: PathBuf, is_private: bool) -> io::Result<Self> {
        // This respects the cgroup's quota and the affinity mask.
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let seed = Digest::of(format!("{} {:?}", std::process::id(), SystemTime::now()));
        let temp_folder = root.join("common/temp");
        set_process_umask(Umask::DEFAULT);
        Ok(Self {
            is_private,
            cores,
            now: Instant::now(),
            wants_another_turn: false,
            reactor: Reactor::new()?,
            clients: Clients::new(temp_folder.as_path().into()),
            engine: Engine::new(cores, seed.into()),
            build_count: 0,
            builds: HashMap::new(),
            tracker: Tracker::new(&root),
            tracker_yielded_in: None,
            lock: Lock::new(temp_folder),
            owners: HashMap::new(),
            errands: HashMap::new(),
            guarded_operations: HashMap::new(),
            tripped: HashSet::new(),
            announced: HashSet::new(),
            root,
        })
    }

    pub fn tell(&mut self, event: EngineEvent) {
        self.engine.handle(self.now, event);
    }

    /// True only the first time, for notices that are given once.
    pub fn is_news(&mut self, topic: &'static str) -> bool {
        self.announced.insert(topic)
    }

    /// The child dies with the daemon. One that works under the lease is also noted in it, for the next holder to await.
    pub fn spawn(&mut self, owner: Owner, spawn: Spawn) -> Result<ChildId> {
        let is_leased = !matches!(owner, Owner::Request(request) if !self.engine.admitted().contains(&request));
        let lease = if is_leased { self.lock.lease.as_mut() } else { None };
        let child = Spawner {
            children: &mut self.reactor.children,
            lease,
        }
        .spawn(spawn)?;
        let pid = self.reactor.children.pid(child).unwrap_or_default();
        self.owners.insert(child, Owned { owner, pid });
        Ok(child)
    }

    /// The owner of the child that leads process group `group`.
    pub fn owner_of_group(&self, group: u32) -> Option<Owner> {
        self.owners
            .values()
            .find(|owned| owned.pid == group)
            .map(|owned| owned.owner)
    }

    /// Handles the event of an errand or of the tracker's git, and otherwise says whose it is.
    pub fn route(&mut self, event: &ChildEvent) -> Option<Owner> {
        let Some(&Owned { owner, .. }) = self.owners.get(&event.child()) else {
            self.tracker.handle(event);
            return None;
        };
        if let &ChildEvent::Completed { child, pid, .. } = event {
            self.owners.remove(&child);
            if let Some(lease) = &mut self.lock.lease {
                lease.note_child_completed(pid);
            }
        }
        match (self.errands.get_mut(&event.child()), event) {
            (Some(errand), &ChildEvent::Output { stream, ref bytes, .. }) => {
                let output = &mut errand.output[stream as usize];
                output.extend(bytes.iter().take(ERRAND_OUTPUT_BYTES_MAX - output.len()));
            }
            (Some(errand), &ChildEvent::Completed { exit, .. }) => errand.exit = Some(exit),
            _ => {}
        }
        Some(owner)
    }

    /// Starts a child whose output matters only as a whole.
    pub fn start_errand(&mut self, command: Command, input: ChildInput) -> Result<ChildId> {
        let child = self.spawn(
            Owner::Errand,
            Spawn {
                input,
                ..Spawn::new(command)
            },
        )?;
        self.errands.insert(child, Errand::default());
        Ok(child)
    }

    /// The errand's stdout. It can be taken once.
    pub fn errand_output(&mut self, child: ChildId) -> Poll<Result<Vec<u8>>> {
        let Some(exit) = self.errands.get(&child).and_then(|errand| errand.exit) else {
            return Poll::Pending;
        };
        let mut output = self.errands.remove(&child).unwrap_or_default().output;
        let mut finish = || match exit.is_success() {
            true => Ok(std::mem::take(&mut output[Stream::Stdout as usize])),
            false => bail!(
                "{exit}. {}",
                String::from_utf8_lossy(&output[Stream::Stderr as usize]).trim()
            ),
        };
        Poll::Ready(finish())
    }

    /// The next whole line of an errand that is still being spoken to.
    pub fn errand_line(&mut self, child: ChildId) -> Option<Vec<u8>> {
        let output = &mut self.errands.get_mut(&child)?.output[Stream::Stdout as usize];
        Some(
            output
                .drain(..=output.iter().position(|&byte| byte == b'\n')?)
                .collect(),
        )
    }

    pub fn abandon_errand(&mut self, child: ChildId) {
        self.errands.remove(&child);
        self.reactor.children.cancel(child, Signal::SIGKILL);
    }

    /// Whether everything up to `ticket` is known. By then the engine has heard of every disturbed operation.
    pub fn is_fresh(&mut self, ticket: SyncToken) -> bool {
        if !self.tracker.is_synced(ticket) {
            self.advance_tracker();
        }
        self.take_trips();
        self.tracker.is_synced(ticket)
    }

    /// However many runs wait for the tracker, it gets one slice of a turn.
    pub fn advance_tracker(&mut self) {
        let turn = crate::reactor::Turn::start();
        if self.tracker_yielded_in != Some(self.now) {
            self.tracker.advance(&mut self.reactor.children, &turn);
        }
        if turn.wants_another() {
            self.tracker_yielded_in = Some(self.now);
            self.wants_another_turn = true;
        }
        self.take_trips();
    }

    fn take_trips(&mut self) {
        for guard in self.tracker.take_invalidated() {
            self.tripped.insert(guard);
            if let Some(&key) = self.guarded_operations.get(&guard) {
                self.tell(EngineEvent::OutputsChanged { key });
            }
        }
    }

    /// Tells the engine when `guard` trips.
    pub fn report_trips(&mut self, guard: PathWatchId, key: OperationKey) -> PathWatchId {
        self.guarded_operations.insert(guard, key);
        self.wants_another_turn = true;
        guard
    }

    pub fn has_tripped(&self, guard: PathWatchId) -> bool {
        self.tripped.contains(&guard)
    }

    pub fn release_guard(&mut self, guard: PathWatchId) {
        self.tracker.close_watch(guard);
        self.guarded_operations.remove(&guard);
        self.tripped.remove(&guard);
    }
}
