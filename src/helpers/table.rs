//! The table of helper processes: it starts them, collects their output, and ends them.

use std::collections::HashMap;
use std::process::Command;
use std::task::Poll;

use nix::sys::signal::Signal;

use crate::base::{Error, Exit, Result, Stream, Umask, error};
use crate::reactor::{ChildEvent, ChildId, ChildInput, Completion, Spawn, Turn};
use crate::store::Spawner;
use crate::workspace::Script;

/// The longest answers are lists of a few thousand paths.
const OUTPUT_BYTES_MAX: usize = 16 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct HelperId(u64);

/// What is asked of a helper takes effect in [`Self::flush`], so that those who ask need no access to processes.
#[derive(Default)]
pub struct Helpers {
    helpers: HashMap<HelperId, Helper>,
    by_child: HashMap<ChildId, HelperId>,
    pending_calls: Vec<(HelperId, Call)>,
    started_count: u64,
}

#[derive(Default)]
struct Helper {
    child: Option<ChildId>,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// The error says why it could not be started.
    exit: Option<Result<Exit>>,
}

enum Call {
    Start(Box<Spawn>),
    FailToStart(Error),
    Write(Vec<u8>),
    CloseInput,
    Signal(Signal),
    /// Kill it, and forget its output.
    Cancel,
}

impl Helpers {
    pub(super) fn start(&mut self, command: Command, input: ChildInput) -> HelperId {
        let spawn = Spawn {
            input,
            ..Spawn::new(command)
        };
        self.add(Call::Start(Box::new(spawn)))
    }

    /// For one of our programs in Node.js, which gets its requests by [`Self::send`].
    pub(super) fn start_script(&mut self, script: &Script, umask: Umask) -> HelperId {
        match script.command() {
            Ok(command) => self.add(Call::Start(Box::new(Spawn {
                input: ChildInput::Open,
                completion: Completion::OnExit,
                umask: Some(umask),
                ..Spawn::new(command)
            }))),
            Err(error) => self.fail_to_start(error),
        }
    }

    /// For a helper whose input cannot be made. It fails as one that cannot be started does.
    pub(super) fn fail_to_start(&mut self, error: Error) -> HelperId {
        self.add(Call::FailToStart(error))
    }

    fn add(&mut self, first_call: Call) -> HelperId {
        self.started_count += 1;
        let id = HelperId(self.started_count);
        self.helpers.insert(id, Helper::default());
        self.pending_calls.push((id, first_call));
        id
    }

    pub(super) fn send(&mut self, id: HelperId, bytes: Vec<u8>) {
        self.pending_calls.push((id, Call::Write(bytes)));
    }

    pub(super) fn close_input(&mut self, id: HelperId) {
        self.pending_calls.push((id, Call::CloseInput));
    }

    /// Its end is still reported by [`Self::poll_output`].
    pub(super) fn signal(&mut self, id: HelperId, signal: Signal) {
        self.pending_calls.push((id, Call::Signal(signal)));
    }

    pub(super) fn cancel(&mut self, id: HelperId) {
        self.pending_calls.push((id, Call::Cancel));
    }

    /// Starts, feeds and signals the processes, in the order in which that was asked for.
    pub fn flush(&mut self, spawner: &mut Spawner<'_>, turn: &Turn) {
        for (id, call) in std::mem::take(&mut self.pending_calls) {
            let Some(helper) = self.helpers.get_mut(&id) else {
                continue;
            };
            match (call, helper.child) {
                (Call::Start(spawn), _) => match spawner.spawn(*spawn) {
                    Ok(child) => {
                        helper.child = Some(child);
                        self.by_child.insert(child, id);
                    }
                    Err(error) => helper.fail(error, turn),
                },
                (Call::FailToStart(error), _) => helper.fail(error, turn),
                (Call::Write(bytes), Some(child)) => spawner.children.write_input(child, bytes),
                (Call::CloseInput, Some(child)) => spawner.children.close_input(child),
                (Call::Signal(signal), Some(child)) => spawner.children.cancel(child, signal),
                (Call::Write(_) | Call::CloseInput | Call::Signal(_), None) => {}
                (Call::Cancel, child) => {
                    self.helpers.remove(&id);
                    if let Some(child) = child {
                        spawner.children.cancel(child, Signal::SIGKILL);
                    }
                }
            }
        }
    }

    pub fn owns(&self, child: ChildId) -> bool {
        self.by_child.contains_key(&child)
    }

    pub fn handle(&mut self, event: ChildEvent) {
        let Some(&id) = self.by_child.get(&event.child()) else {
            return;
        };
        if let ChildEvent::Completed { child, .. } = event {
            self.by_child.remove(&child);
        }
        let Some(helper) = self.helpers.get_mut(&id) else {
            return;
        };
        match event {
            ChildEvent::Output { stream, bytes, .. } => helper.collect(stream, &bytes),
            ChildEvent::Completed { exit, .. } => helper.exit = Some(Ok(exit)),
            ChildEvent::InputWritten { .. } | ChildEvent::Reply { .. } | ChildEvent::HeldOpen { .. } => {}
        }
    }

    /// The stdout of a helper that has succeeded. Once this is ready, the helper is forgotten.
    pub(super) fn poll_output(&mut self, id: HelperId) -> Poll<Result<Vec<u8>>> {
        let Some(exit) = self.helpers.get(&id).and_then(|helper| helper.exit.clone()) else {
            return Poll::Pending;
        };
        let helper = self.helpers.remove(&id).unwrap_or_default();
        let exit = exit?;
        if exit.is_success() {
            Poll::Ready(Ok(helper.stdout))
        } else {
            let stderr = String::from_utf8_lossy(&helper.stderr);
            Poll::Ready(Err(error!("{exit}. {}", stderr.trim())))
        }
    }

    pub(super) fn take_stderr(&mut self, id: HelperId) -> Vec<u8> {
        let helper = self.helpers.get_mut(&id);
        helper
            .map(|helper| std::mem::take(&mut helper.stderr))
            .unwrap_or_default()
    }

    pub(super) fn has_exited(&self, id: HelperId) -> bool {
        self.helpers.get(&id).is_none_or(|helper| helper.exit.is_some())
    }

    pub(super) fn is_next_line_empty(&self, id: HelperId) -> bool {
        self.helpers
            .get(&id)
            .is_some_and(|helper| helper.stdout.starts_with(b"\n"))
    }

    /// The next whole line on the stdout of a helper that may still be running.
    pub(super) fn take_line(&mut self, id: HelperId) -> Option<Vec<u8>> {
        let stdout = &mut self.helpers.get_mut(&id)?.stdout;
        let line_end = stdout.iter().position(|&byte| byte == b'\n')?;
        Some(stdout.drain(..=line_end).collect())
    }
}

impl Helper {
    fn fail(&mut self, error: Error, turn: &Turn) {
        self.exit = Some(Err(error));
        turn.request_another();
    }

    fn collect(&mut self, stream: Stream, bytes: &[u8]) {
        let output = match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        };
        let room = OUTPUT_BYTES_MAX - output.len();
        output.extend(bytes.iter().take(room));
    }
}
