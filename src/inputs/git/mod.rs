//! Runs git as a child of the reactor, and hands its output over record by record.

pub mod blob;
mod environment;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::BufRead;
use std::path::Path;
use std::rc::Rc;

use nix::sys::signal::Signal;

pub use self::environment::{GitIdentity, command};
use super::release::{ReleaseOnDrop, ReleaseQueue};
use crate::base::{Context, Environment, Error, Exit, Result, Stream, error};
use crate::reactor::{ChildEvent, ChildId, ChildInput, Children, Spawn};

/// Enough for git's reason, while a git that lives through a long build cannot pile up warnings.
const STDERR_BYTES_MAX: usize = 4096;

/// The git processes of one view.
pub struct Git {
    environment: Environment,
    running: Vec<(ChildId, Rc<RefCell<GitOutput>>)>,
    /// The children whose [`GitProcess`] has been dropped.
    abandoned: ReleaseQueue<ChildId>,
}

impl Git {
    pub fn new(environment: Environment) -> Self {
        Self {
            environment,
            running: Vec::new(),
            abandoned: ReleaseQueue::default(),
        }
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// `environment` must have the same [`GitIdentity`] as the one that it replaces.
    pub fn set_environment(&mut self, environment: Environment) {
        self.environment = environment;
    }

    /// `arguments` are separated by spaces.
    pub fn start(
        &mut self,
        children: &mut Children,
        folder: &Path,
        arguments: &'static str,
        input: ChildInput,
    ) -> Result<GitProcess> {
        let name = arguments.split(' ').next().unwrap_or_default();
        let mut command = command(&self.environment, folder)?;
        command.args(arguments.split(' '));
        let spawn = Spawn {
            input,
            kill_on_daemon_exit: false,
            ..Spawn::new(command)
        };
        let child = children.spawn(spawn).context(|| format!("cannot start git {name}"))?;
        log::debug!("started git {name}");

        let output: Rc<RefCell<GitOutput>> = Rc::default();
        self.running.push((child, output.clone()));
        Ok(GitProcess {
            child: self.abandoned.handle(child),
            name,
            output,
        })
    }

    /// Passes over the events of other children.
    pub fn handle(&mut self, event: &ChildEvent) {
        let Some(position) = self.position_of(event.child()) else {
            return;
        };
        let (_, output) = &self.running[position];
        output.borrow_mut().note_event(event);
        if matches!(event, ChildEvent::Completed { .. }) {
            self.running.swap_remove(position);
        }
    }

    fn position_of(&self, child: ChildId) -> Option<usize> {
        self.running.iter().position(|(running, _)| *running == child)
    }

    /// Ends every process. Whatever waits for their output waits for ever.
    pub fn end_all(&mut self, children: &mut Children) {
        for (child, _) in self.running.drain(..) {
            children.cancel(child, Signal::SIGTERM);
        }
    }

    /// Ends the processes whose [`GitProcess`] was dropped.
    pub fn end_abandoned(&mut self, children: &mut Children) {
        for child in self.abandoned.take() {
            if let Some(position) = self.position_of(child) {
                self.running.swap_remove(position);
                children.cancel(child, Signal::SIGTERM);
            }
        }
    }
}

#[derive(Default)]
struct GitOutput {
    stdout: VecDeque<u8>,
    stderr: Vec<u8>,
    exit: Option<Exit>,
}

impl GitOutput {
    fn note_event(&mut self, event: &ChildEvent) {
        match event {
            ChildEvent::Output { stream, bytes, .. } => match stream {
                Stream::Stdout => self.stdout.extend(bytes),
                Stream::Stderr => {
                    self.stderr.extend(bytes);
                    let excess = self.stderr.len().saturating_sub(STDERR_BYTES_MAX);
                    self.stderr.drain(..excess);
                }
            },
            ChildEvent::Completed { exit, .. } => self.exit = Some(*exit),
            _ => {}
        }
    }
}

/// One git process, whose output is read as it arrives. Dropping it ends the process.
pub struct GitProcess {
    child: ReleaseOnDrop<ChildId>,
    name: &'static str,
    output: Rc<RefCell<GitOutput>>,
}

pub enum NextRecord {
    Record(Vec<u8>),
    Waiting,
    /// git has succeeded, and all that it wrote has been read.
    End,
}

impl GitProcess {
    pub fn child(&self) -> ChildId {
        self.child.id()
    }

    pub fn has_exited(&self) -> bool {
        self.output.borrow().exit.is_some()
    }

    /// The next record, without its terminator.
    pub fn next(&self, terminator: u8) -> Result<NextRecord> {
        let mut output = self.output.borrow_mut();
        if output.stdout.contains(&terminator) {
            let mut record = Vec::new();
            output
                .stdout
                .read_until(terminator, &mut record)
                .context(|| "cannot read git's output")?;
            record.pop();
            return Ok(NextRecord::Record(record));
        }

        let Some(exit) = output.exit else {
            return Ok(NextRecord::Waiting);
        };
        if !exit.is_success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let reason = if stderr.is_empty() {
                "it gave no reason"
            } else {
                stderr.trim()
            };
            return Err(error!("git {} failed: {reason}", self.name));
        }
        if !output.stdout.is_empty() {
            return Err(self.bad_output());
        }
        Ok(NextRecord::End)
    }

    /// Every record of a process that has exited.
    pub fn records(&self, terminator: u8) -> Result<Vec<Vec<u8>>> {
        let mut records = Vec::new();
        while let NextRecord::Record(record) = self.next(terminator)? {
            records.push(record);
        }
        Ok(records)
    }

    pub fn bad_output(&self) -> Error {
        error!("the output of git {} is cut off or not understood", self.name)
    }
}
