//! Running git as a child of the reactor, with the environment of the latest request.

pub mod blob;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::{Rc, Weak};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::signal::Signal;

use crate::base::{Context, Environment, Error, Exit, Result, Stream, error};
use crate::reactor::{ChildEvent, ChildId, ChildInput, Children, Completion, Spawn};

/// Enough for git's reason, while a helper that lives through a long build cannot pile up warnings.
const STDERR_BYTES_MAX: usize = 4096;

/// Hooks set the first two, and Rush removes them too. The others would change the meaning of our paths.
const REMOVED_VARIABLES: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
];

/// How the names start of the variables that bear on git's view of a checkout.
const RELEVANT_VARIABLES: [&str; 8] = [
    "HOME",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG",
    "GIT_ATTR",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_CEILING_DIRECTORIES",
    "GIT_DISCOVERY_ACROSS_FILESYSTEM",
];

fn program(environment: &Environment) -> &str {
    environment.non_empty("RUSH_GIT_BINARY_PATH").unwrap_or("git")
}

/// git, told to write nothing: it must not race the user for `index.lock`, nor cause a scan by its own scan.
pub fn command(environment: &Environment, folder: &Path) -> Result<Command> {
    let mut command = environment.command(program(environment), folder)?;
    for name in REMOVED_VARIABLES {
        command.env_remove(name);
    }
    command
        .env("GIT_FLUSH", "1")
        .args(["--no-optional-locks", "-c", "maintenance.auto=false"]);
    // git dies when the stacks of its twenty threads do not fit into a limited address space.
    if getrlimit(Resource::RLIMIT_AS).is_ok_and(|(soft, _)| soft != RLIM_INFINITY) {
        command.args(["-c", "core.preloadIndex=false"]);
    }
    Ok(command)
}

#[derive(Default)]
pub struct Git {
    environment: Environment,
    running: Vec<(ChildId, Weak<RefCell<Output>>)>,
}

impl Git {
    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// Returns whether git may now give other answers.
    pub fn set_environment(&mut self, environment: &Environment, folder: &Path) -> bool {
        if *environment == self.environment {
            return false;
        }
        let view = |environment: &Environment| -> (Option<PathBuf>, Vec<(String, String)>) {
            let is_relevant = |name: &str| RELEVANT_VARIABLES.iter().any(|start| name.starts_with(start));
            let variables = environment.0.iter().filter(|(name, _)| is_relevant(name));
            let path = environment.programs(program(environment), folder).next();
            (
                path,
                variables.map(|(name, value)| (name.clone(), value.clone())).collect(),
            )
        };
        let differs = view(environment) != view(&self.environment);
        self.environment = environment.clone();
        differs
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
            command,
            input,
            completion: Completion::OnClose,
            umask: None,
            kill_on_daemon_exit: false,
        };
        let child = children.spawn(spawn).context(|| format!("cannot start git {name}"))?;
        log::debug!("started git {name}");
        let output = Rc::default();
        self.running.push((child, Rc::downgrade(&output)));
        Ok(GitProcess { child, name, output })
    }

    pub fn handle_child_event(&mut self, event: &ChildEvent) {
        let Some((_, output)) = self.running.iter().find(|(child, _)| *child == event.child()) else {
            return;
        };
        if let Some(output) = output.upgrade() {
            output.borrow_mut().note(event);
        }
        if let ChildEvent::Completed { child, .. } = event {
            self.running.retain(|(running, _)| running != child);
        }
    }

    /// Ends every process. Their jobs never finish.
    pub fn end_all(&mut self, children: &mut Children) {
        self.running
            .drain(..)
            .for_each(|(child, _)| children.cancel(child, Signal::SIGTERM));
    }

    /// Ends the processes whose [`GitProcess`] was dropped.
    pub fn end_abandoned(&mut self, children: &mut Children) {
        for (child, _) in self.running.extract_if(.., |(_, output)| output.strong_count() == 0) {
            children.cancel(child, Signal::SIGTERM);
        }
    }
}

#[derive(Default)]
struct Output {
    stdout: VecDeque<u8>,
    stderr: Vec<u8>,
    exit: Option<Exit>,
}

impl Output {
    fn note(&mut self, event: &ChildEvent) {
        match event {
            ChildEvent::Output {
                stream: Stream::Stdout,
                bytes,
                ..
            } => self.stdout.extend(bytes),
            ChildEvent::Output {
                stream: Stream::Stderr,
                bytes,
                ..
            } => {
                self.stderr.extend(bytes);
                self.stderr.drain(..self.stderr.len().saturating_sub(STDERR_BYTES_MAX));
            }
            ChildEvent::Completed { exit, .. } => self.exit = Some(*exit),
            _ => {}
        }
    }
}

/// One git process, whose output is read as it arrives.
pub struct GitProcess {
    pub child: ChildId,
    name: &'static str,
    output: Rc<RefCell<Output>>,
}

pub enum NextRecord {
    Record(Vec<u8>),
    Waiting,
    /// git has succeeded, and all that it wrote has been read.
    End,
}

impl GitProcess {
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
        match output.exit {
            None => Ok(NextRecord::Waiting),
            Some(exit) if !exit.is_success() => {
                let stderr = String::from_utf8_lossy(&output.stderr);
                let reason = if stderr.is_empty() {
                    "it gave no reason"
                } else {
                    stderr.trim()
                };
                Err(error!("git {} failed: {reason}", self.name))
            }
            Some(_) if output.stdout.is_empty() => Ok(NextRecord::End),
            Some(_) => Err(self.garbled()),
        }
    }

    /// Every record of a job that has exited.
    pub fn records(&self, terminator: u8) -> Result<Vec<Vec<u8>>> {
        let mut records = Vec::new();
        while let NextRecord::Record(record) = self.next(terminator)? {
            records.push(record);
        }
        Ok(records)
    }

    pub fn garbled(&self) -> Error {
        error!("the output of git {} is cut off or not understood", self.name)
    }
}
