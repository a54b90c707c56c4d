//! The table of child processes. Every process that the daemon starts is started here.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use mio::unix::{SourceFd, pipe};
use mio::{Interest, Registry};
use nix::sys::signal::Signal;

use super::child::{Child, ChildEvent, Completion, Spawn};
use super::event_source::{ChildDescriptor, ChildId, EventSource};
use super::signals::Signals;

/// Calls about a child that has completed do nothing.
pub struct Children {
    registry: Registry,
    table: BTreeMap<ChildId, Child>,
    /// Readers that outlive us, for the output of background processes that were left alive.
    sinks: Vec<ChildId>,
    spawned_count: usize,
    /// SIGCHLD, caught only once a pidfd could not be had.
    child_signal: Option<Signals>,
}

impl Children {
    pub(super) fn new(registry: Registry) -> Self {
        Self {
            registry,
            table: BTreeMap::new(),
            sinks: Vec::new(),
            spawned_count: 0,
            child_signal: None,
        }
    }

    /// Starts a child at the head of its own process group, with its output piped.
    pub fn spawn(&mut self, spawn: Spawn) -> io::Result<ChildId> {
        self.insert(|id, registry| Child::spawn(id, spawn, registry))
    }

    fn insert(&mut self, start: impl FnOnce(ChildId, &Registry) -> io::Result<Child>) -> io::Result<ChildId> {
        self.spawned_count += 1;
        let id = ChildId(self.spawned_count);
        let mut child = start(id, &self.registry)?;
        if child.needs_child_signal() {
            self.catch_child_signal().inspect_err(|_| child.abandon())?;
        }
        self.table.insert(id, child);
        Ok(id)
    }

    fn catch_child_signal(&mut self) -> io::Result<()> {
        if self.child_signal.is_none() {
            log::info!("pidfd_open is not available; using SIGCHLD");
            let signals = Signals::catch(&[Signal::SIGCHLD])?;
            let descriptor = signals.as_fd().as_raw_fd();
            self.registry.register(
                &mut SourceFd(&descriptor),
                EventSource::ChildSignal.into(),
                Interest::READABLE,
            )?;
            self.child_signal = Some(signals);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.table.len() == self.sinks.len()
    }

    /// The child's process id, which is also its group's.
    pub fn pid(&self, child: ChildId) -> Option<u32> {
        self.table.get(&child).map(Child::pid)
    }

    /// Queues input. [`ChildEvent::InputWritten`] follows when none is left to write.
    pub fn write_input(&mut self, child: ChildId, bytes: Vec<u8>) {
        self.with(child, |child| child.write_input(bytes));
    }

    pub fn close_input(&mut self, child: ChildId) {
        self.with(child, Child::close_input);
    }

    /// Leaves the child's output in its pipes, which slows the child down to the pace of whoever reads it.
    pub fn set_paused(&mut self, child: ChildId, paused: bool) {
        self.with(child, |child| child.set_paused(Instant::now(), paused));
    }

    /// Sends `signal` to the child's group, and SIGKILL after the grace period or when called again.
    pub fn cancel(&mut self, child: ChildId, signal: Signal) {
        self.with(child, |child| child.cancel(Instant::now(), signal));
    }

    fn with(&mut self, child: ChildId, change: impl FnOnce(&mut Child)) {
        self.table.get_mut(&child).map(change);
    }

    pub(super) fn note_ready(&mut self, child: ChildId, part: ChildDescriptor) {
        self.with(child, |child| child.note_ready(part));
    }

    pub(super) fn note_child_signal(&mut self) {
        self.child_signal.as_mut().map(Signals::take);
        for child in self.table.values_mut().filter(|child| child.needs_child_signal()) {
            child.note_ready(ChildDescriptor::Exit);
        }
    }

    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.table.values().filter_map(|child| child.deadline(now)).min()
    }

    /// Moves bytes, notices exits and fires timers. A child's output always precedes its completion.
    pub fn gather(&mut self, now: Instant) -> Vec<ChildEvent> {
        let mut events = Vec::new();
        for child in self
            .table
            .values_mut()
            .filter(|child| child.deadline(now).is_some_and(|due| due <= now))
        {
            child.advance(now, &mut events);
        }
        let complete: Vec<_> = self.table.extract_if(.., |_, child| child.is_complete()).collect();
        for (id, child) in complete {
            self.sinks.retain(|&sink| sink != id);
            for pipe in child.into_open_pipes() {
                if let Err(error) = self.sink(pipe) {
                    log::warn!("a background process loses its output pipe: {error}");
                }
            }
        }
        events
    }

    /// Closing the pipe would kill its writers with SIGPIPE, and so would our exit if we read it ourselves.
    fn sink(&mut self, mut pipe: pipe::Receiver) -> io::Result<()> {
        self.registry.deregister(&mut pipe)?;
        pipe.set_nonblocking(false)?;
        let mut cat = Command::new("/bin/cat");
        cat.process_group(0)
            .stdin(OwnedFd::from(pipe))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let id = self.insert(|id, registry| Child::adopt(id, cat.spawn()?, Completion::OnClose, registry))?;
        self.sinks.push(id);
        Ok(())
    }
}
