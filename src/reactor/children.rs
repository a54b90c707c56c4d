//! The table of child processes. Every process that the daemon starts is started here.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use mio::unix::{SourceFd, pipe};
use mio::{Interest, Registry};
use nix::sys::signal::Signal;

use super::adopted::AdoptedChild;
use super::child::Child;
use super::event_source::{ChildDescriptor, ChildId, EventSource};
use super::signals::Signals;
use super::spawn::{ChildEvent, Completion, Spawn};
use super::table::Table;

/// Calls about a child that has completed do nothing.
pub struct Children {
    registry: Registry,
    table: Table<ChildId, Child>,
    /// Children that discard the output of background processes which were left alive. They outlive the daemon.
    discarders: Vec<ChildId>,
    adopted: Vec<AdoptedChild>,
    /// SIGCHLD, caught only once a child's exit could not be watched otherwise.
    child_signal: Option<Signals>,
}

impl Children {
    pub(super) fn new(registry: Registry) -> Self {
        Self {
            registry,
            table: Table::new(),
            discarders: Vec::new(),
            adopted: Vec::new(),
            child_signal: None,
        }
    }

    /// Starts a child at the head of its own process group, with its output piped.
    pub fn spawn(&mut self, spawn: Spawn) -> io::Result<ChildId> {
        self.insert(|id, registry| Child::spawn(id, spawn, registry))
    }

    fn insert(&mut self, start: impl FnOnce(ChildId, &Registry) -> io::Result<Child>) -> io::Result<ChildId> {
        self.table.try_insert_with(|id| {
            let child = start(id, &self.registry)?;
            if child.needs_child_signal() && self.child_signal.is_none() {
                match catch_child_signal(&self.registry) {
                    Ok(signals) => self.child_signal = Some(signals),
                    Err(error) => {
                        child.kill_and_wait();
                        return Err(error);
                    }
                }
            }
            Ok(child)
        })
    }

    /// Reaps, whenever it exits, a process that one of our children has started as a child of ours.
    pub fn adopt(&mut self, pid: u32) {
        let child = AdoptedChild::new(pid, &self.registry);
        if child.needs_child_signal() && self.child_signal.is_none() {
            // Without the signal, it is reaped along with a later one.
            self.child_signal = catch_child_signal(&self.registry).ok();
        }
        if !child.try_reap() {
            self.adopted.push(child);
        }
    }

    /// Does nothing if it is reaped.
    pub fn kill_adopted(&self, pid: u32) {
        if let Some(child) = self.adopted.iter().find(|child| child.pid == pid) {
            child.kill();
        }
    }

    /// Whether no child is left that the daemon must wait for.
    pub fn is_empty(&self) -> bool {
        self.table.len() == self.discarders.len()
    }

    /// The child's process id, which is also its group's.
    pub fn pid(&self, child: ChildId) -> Option<u32> {
        self.table.get(child).map(Child::pid)
    }

    /// The child that has this process id.
    pub fn with_pid(&self, pid: u32) -> Option<ChildId> {
        let (id, _) = self.table.iter().find(|(_, child)| child.pid() == pid)?;
        Some(id)
    }

    /// Queues input. [`ChildEvent::InputWritten`] follows when none is left to write to a pipe.
    pub fn write_input(&mut self, child: ChildId, bytes: Vec<u8>) {
        if let Some(child) = self.table.get_mut(child) {
            child.write_input(bytes);
        }
    }

    /// Closes the child's stdin once all queued input is written.
    pub fn close_input(&mut self, child: ChildId) {
        if let Some(child) = self.table.get_mut(child) {
            child.input.close();
        }
    }

    /// Whether its pipes hold bytes that no event has brought yet.
    pub fn has_unread_output(&self, child: ChildId) -> bool {
        self.table.get(child).is_some_and(Child::has_unread_output)
    }

    /// Leaves the child's output in its pipes, which slows the child down to the pace of whoever reads it.
    pub fn pause_output(&mut self, child: ChildId) {
        if let Some(child) = self.table.get_mut(child) {
            child.pause_output();
        }
    }

    /// Does nothing if the output is not paused.
    pub fn resume_output(&mut self, child: ChildId) {
        if let Some(child) = self.table.get_mut(child) {
            child.resume_output(Instant::now());
        }
    }

    /// Sends `signal` to the child's group, and SIGKILL after the grace period or when called again.
    pub fn cancel(&mut self, child: ChildId, signal: Signal) {
        if let Some(child) = self.table.get_mut(child) {
            child.cancel(Instant::now(), signal);
        }
    }

    pub(super) fn note_ready(&mut self, child: ChildId, descriptor: ChildDescriptor) {
        if let Some(child) = self.table.get_mut(child) {
            child.note_ready(descriptor);
        }
    }

    pub(super) fn note_child_signal(&mut self) {
        if let Some(signals) = &mut self.child_signal {
            signals.take();
        }
        // The signal does not say which children have exited.
        self.adopted.retain(|child| !child.try_reap());
        for child in self.table.values_mut() {
            if child.needs_child_signal() {
                child.note_ready(ChildDescriptor::ExitWatch);
            }
        }
    }

    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.table.values().filter_map(|child| child.deadline(now)).min()
    }

    /// Moves bytes, notices exits and fires timers. A child's output always precedes its completion.
    pub fn gather(&mut self, now: Instant) -> Vec<ChildEvent> {
        let mut events = Vec::new();
        let mut completed = Vec::new();
        for (id, child) in self.table.iter_mut() {
            if child.deadline(now).is_some_and(|deadline| deadline <= now) {
                child.advance(now, &mut events);
            }
            if child.is_complete() {
                completed.push(id);
            }
        }

        for id in completed {
            self.remove_completed(id);
        }
        events
    }

    fn remove_completed(&mut self, id: ChildId) {
        let Some(child) = self.table.remove(id) else {
            return;
        };
        self.discarders.retain(|&discarder| discarder != id);
        for pipe in child.into_open_pipes() {
            if let Err(error) = self.start_discarder(pipe) {
                log::warn!("a background process loses its output pipe: {error}");
            }
        }
    }

    /// Closing the pipe would kill its writers with SIGPIPE, and so would our exit if we read it ourselves.
    fn start_discarder(&mut self, mut pipe: pipe::Receiver) -> io::Result<()> {
        self.registry.deregister(&mut pipe)?;
        pipe.set_nonblocking(false)?;

        let mut cat = Command::new("/bin/cat");
        cat.process_group(0)
            .stdin(OwnedFd::from(pipe))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let id = self.insert(|id, registry| Child::follow(id, cat.spawn()?, Completion::OnClose, registry))?;
        self.discarders.push(id);
        Ok(())
    }
}

fn catch_child_signal(registry: &Registry) -> io::Result<Signals> {
    log::info!("pidfd_open is not available; using SIGCHLD");
    let signals = Signals::catch(&[Signal::SIGCHLD])?;
    let number = signals.as_fd().as_raw_fd();
    registry.register(
        &mut SourceFd(&number),
        EventSource::ChildSignal.into(),
        Interest::READABLE,
    )?;
    Ok(signals)
}
