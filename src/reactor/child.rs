//! One child process. Its exit, the end of its output and its clean-up are separate steps.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use mio::unix::{SourceFd, pipe};
use mio::{Interest, Registry};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::drain::Drain;
use super::event_source::{ChildDescriptor, ChildId, EventSource};
use crate::base::{Exit, Stream};
use crate::platform::descriptor::unread_bytes;
use crate::platform::process::{open_pidfd, peek_exit};
use crate::platform::process_table;

/// The default size of a pipe on Linux.
const PIPE_BYTES: usize = 64 * 1024;

/// In one turn. Few enough that a noisy compiler cannot delay a cancel.
const PIPE_READS_MAX: usize = 2;

/// The time between a cancel's signal and SIGKILL.
pub const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// Killed processes die in their own time, and nothing reports when the last of a group is gone.
const GROUP_PROBE_INTERVAL: Duration = Duration::from_millis(5);

/// The same for a group that is cleaning up, where each look reads the whole process table.
const GRACE_PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// A process stuck in the kernel survives SIGKILL, and must not hold the workspace for ever.
const GROUP_WAIT_MAX: Duration = Duration::from_secs(2);

pub struct Spawn {
    /// Its program must be an absolute path, as [`crate::base::Environment::command`] makes it.
    pub command: Command,
    pub input: ChildInput,
    pub completion: Completion,
}

pub enum ChildInput {
    None,
    /// These bytes, then the end of the file.
    Bytes(Vec<u8>),
    /// A pipe for [`super::Children::write_input`].
    Open,
}

/// When a child that exits by itself is complete. One that fails or is cancelled always loses its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "they read as \"complete on exit\"")]
pub enum Completion {
    /// Once it has exited, its group is killed, and its pipes are drained.
    OnExit,
    /// The same, but the group lives on and may keep writing, whatever the exit code.
    OnExitKeepingGroup,
    /// Once it has exited and both pipes have closed.
    OnClose,
}

#[derive(Debug)]
pub enum ChildEvent {
    Output {
        child: ChildId,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// All input so far is in the pipe. A child that has closed its end is like one that never reads.
    InputWritten { child: ChildId },
    /// The child has exited, but other processes hold its pipes open.
    HeldOpen { child: ChildId },
    /// The last event of a child.
    Completed { child: ChildId, exit: Exit },
}

impl ChildEvent {
    pub fn child(&self) -> ChildId {
        let (Self::Output { child, .. }
        | Self::InputWritten { child }
        | Self::HeldOpen { child }
        | Self::Completed { child, .. }) = self;
        *child
    }
}

enum ChildStage {
    Running,
    /// It has exited, and its group runs on until the pipes close or a cancel's grace period ends.
    AwaitingClose(Exit),
    /// It was cancelled and its pipes have closed, but a process that writes elsewhere may still be cleaning up.
    InGrace {
        exit: Exit,
        probe_at: Instant,
    },
    /// Nothing that is still meant to write is left.
    Draining(Exit, Drain),
    /// The leader is reaped, so the group's id must not be signalled any more.
    AwaitingGroup {
        exit: Exit,
        probe_at: Instant,
        give_up_at: Instant,
    },
    Complete,
}

struct OutputPipe {
    receiver: pipe::Receiver,
    readable: bool,
}

#[derive(Default)]
struct InputPipe {
    sender: Option<pipe::Sender>,
    /// `Some` until [`ChildEvent::InputWritten`] has answered for these bytes.
    unwritten: Option<io::Cursor<Vec<u8>>>,
    writable: bool,
    closes_when_written: bool,
}

pub struct Child {
    id: ChildId,
    process: process::Child,
    pidfd: Option<OwnedFd>,
    may_have_exited: bool,
    input: InputPipe,
    output: [Option<OutputPipe>; 2],
    paused: bool,
    completion: Completion,
    /// Set by a cancel: when the group gets SIGKILL.
    kill_at: Option<Instant>,
    killed: bool,
    stage: ChildStage,
}

impl Child {
    pub fn spawn(id: ChildId, spawn: Spawn, registry: &Registry) -> io::Result<Self> {
        let Spawn {
            mut command,
            input,
            completion,
        } = spawn;
        let stdin = if matches!(input, ChildInput::None) {
            Stdio::null()
        } else {
            Stdio::piped()
        };
        let process = command
            .process_group(0)
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut child = Self::adopt(id, process, completion, registry)?;
        if let ChildInput::Bytes(bytes) = input {
            child.write_input(bytes);
            child.close_input();
        }
        Ok(child)
    }

    /// Takes over a process that leads its own group, with whichever pipes it has.
    pub fn adopt(
        id: ChildId,
        process: process::Child,
        completion: Completion,
        registry: &Registry,
    ) -> io::Result<Self> {
        let mut child = Self {
            id,
            pidfd: open_pidfd(process.id()).ok(),
            process,
            may_have_exited: false,
            input: InputPipe::default(),
            output: [None, None],
            paused: false,
            completion,
            kill_at: None,
            killed: false,
            stage: ChildStage::Running,
        };
        child.may_have_exited = child.pidfd.is_none();
        child.register(registry).inspect_err(|_| child.abandon())?;
        Ok(child)
    }

    fn register(&mut self, registry: &Registry) -> io::Result<()> {
        let token = |part| EventSource::Child(self.id, part).into();
        if let Some(pidfd) = &self.pidfd {
            registry.register(
                &mut SourceFd(&pidfd.as_raw_fd()),
                token(ChildDescriptor::Exit),
                Interest::READABLE,
            )?;
        }
        if let Some(mut sender) = self.process.stdin.take().map(pipe::Sender::from) {
            sender.set_nonblocking(true)?;
            registry.register(&mut sender, token(ChildDescriptor::Stdin), Interest::WRITABLE)?;
            self.input = InputPipe {
                sender: Some(sender),
                writable: true,
                ..InputPipe::default()
            };
        }
        let stdout = self
            .process
            .stdout
            .take()
            .map(|stdout| (pipe::Receiver::from(stdout), ChildDescriptor::Stdout));
        let stderr = self
            .process
            .stderr
            .take()
            .map(|stderr| (pipe::Receiver::from(stderr), ChildDescriptor::Stderr));
        for (slot, pipe) in self.output.iter_mut().zip([stdout, stderr]) {
            if let Some((mut receiver, part)) = pipe {
                receiver.set_nonblocking(true)?;
                registry.register(&mut receiver, token(part), Interest::READABLE)?;
                *slot = Some(OutputPipe {
                    receiver,
                    readable: false,
                });
            }
        }
        Ok(())
    }

    /// Ends a child that has just started and cannot be looked after.
    pub fn abandon(&mut self) {
        self.signal_group(Signal::SIGKILL);
        let _ = self.process.wait();
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn needs_child_signal(&self) -> bool {
        self.pidfd.is_none()
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.stage, ChildStage::Complete)
    }

    pub fn note_ready(&mut self, part: ChildDescriptor) {
        let [stdout, stderr] = &mut self.output;
        match part {
            ChildDescriptor::Stdin => self.input.writable = true,
            ChildDescriptor::Stdout => stdout.iter_mut().for_each(|pipe| pipe.readable = true),
            ChildDescriptor::Stderr => stderr.iter_mut().for_each(|pipe| pipe.readable = true),
            ChildDescriptor::Exit => self.may_have_exited = true,
        }
    }

    pub fn write_input(&mut self, bytes: Vec<u8>) {
        match &mut self.input.unwritten {
            Some(unwritten) => unwritten.get_mut().extend(bytes),
            None => self.input.unwritten = Some(io::Cursor::new(bytes)),
        }
    }

    pub fn close_input(&mut self) {
        self.input.closes_when_written = true;
        if self.input.unwritten.is_none() {
            self.input.sender = None;
        }
    }

    pub fn set_paused(&mut self, now: Instant, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) != paused
            && let ChildStage::Draining(_, drain) = &mut self.stage
        {
            drain.set_paused(now, paused);
        }
    }

    /// Sends `signal` to the group, and SIGKILL after the grace period or when called again.
    pub fn cancel(&mut self, now: Instant, signal: Signal) {
        if self.kill_at.is_some() {
            self.kill_at = Some(now);
        } else {
            self.kill_at = Some(now + GRACE_PERIOD);
            self.signal_group(signal);
            // A stopped process would not see the signal until SIGKILL.
            self.signal_group(Signal::SIGCONT);
            // A group that was to be spared gets the whole grace period too.
            if let ChildStage::Draining(exit, _) = self.stage
                && !self.killed
            {
                self.stage = ChildStage::AwaitingClose(exit);
            }
        }
    }

    fn signal_group(&self, signal: Signal) {
        if !matches!(self.stage, ChildStage::AwaitingGroup { .. } | ChildStage::Complete) {
            // It fails only when nobody is left whom we may signal.
            let _ = killpg(self.group(), signal);
        }
    }

    fn kill_group(&mut self) {
        self.signal_group(Signal::SIGKILL);
        self.killed = true;
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.pid() as i32)
    }

    /// When [`Self::advance`] next has something to do without a new event.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let can_read = self.may_read() && self.output.iter().flatten().any(|pipe| pipe.readable);
        let can_write = self.input.unwritten.is_some() && (self.input.writable || self.input.sender.is_none());
        if can_read || can_write || self.may_have_exited {
            return Some(now);
        }
        let stage = match &self.stage {
            ChildStage::Draining(_, drain) => drain.deadline(),
            ChildStage::InGrace { probe_at, .. } | ChildStage::AwaitingGroup { probe_at, .. } => Some(*probe_at),
            _ => None,
        };
        stage.into_iter().chain(self.kill_at.filter(|_| !self.killed)).min()
    }

    /// What an exited child left in its pipes is little, and its completion must not wait for a slow reader.
    fn may_read(&self) -> bool {
        !self.paused || matches!(&self.stage, ChildStage::Draining(_, drain) if drain.is_owed_bytes())
    }

    pub fn advance(&mut self, now: Instant, events: &mut Vec<ChildEvent>) {
        self.flush_input(events);
        if self.may_read() {
            self.read_output(now, events);
        }
        if !self.killed && self.kill_at.is_some_and(|kill_at| kill_at <= now) {
            self.kill_group();
        }
        while let Some(stage) = self.next_stage(now, events) {
            self.stage = stage;
        }
    }

    fn next_stage(&mut self, now: Instant, events: &mut Vec<ChildEvent>) -> Option<ChildStage> {
        let may_have_exited = std::mem::take(&mut self.may_have_exited);
        let closed = self.output.iter().all(Option::is_none);
        match self.stage {
            ChildStage::Running if may_have_exited => {
                let exit = peek_exit(self.pid()).ok()??;
                if !closed && self.awaits_close(exit) {
                    events.push(ChildEvent::HeldOpen { child: self.id });
                }
                Some(ChildStage::AwaitingClose(exit))
            }
            ChildStage::AwaitingClose(exit) if closed && self.kill_at.is_some() => {
                Some(ChildStage::InGrace { exit, probe_at: now })
            }
            ChildStage::AwaitingClose(exit) if closed || self.killed || !self.awaits_close(exit) => {
                Some(self.start_draining(now, exit))
            }
            ChildStage::InGrace { exit, probe_at } if probe_at <= now => {
                Some(match !self.killed && self.group_is_alive() {
                    true => ChildStage::InGrace {
                        exit,
                        probe_at: now + GRACE_PROBE_INTERVAL,
                    },
                    false => self.start_draining(now, exit),
                })
            }
            ChildStage::Draining(exit, ref drain)
                if closed || drain.deadline().is_some_and(|deadline| deadline <= now) =>
            {
                self.read_output(now, events);
                if self.output.iter().any(Option::is_some) {
                    log::debug!(
                        "the drain timer of pid {} fired: another process holds its output open",
                        self.pid()
                    );
                }
                if self.killed {
                    self.output = [None, None];
                }
                // It has exited, so this does not wait.
                let _ = self.process.wait();
                Some(ChildStage::AwaitingGroup {
                    exit,
                    probe_at: now,
                    give_up_at: now + GROUP_WAIT_MAX,
                })
            }
            ChildStage::AwaitingGroup {
                exit,
                probe_at,
                give_up_at,
            } if probe_at <= now => {
                if self.killed && now < give_up_at && self.group_is_alive() {
                    return Some(ChildStage::AwaitingGroup {
                        exit,
                        probe_at: now + GROUP_PROBE_INTERVAL,
                        give_up_at,
                    });
                }
                events.push(ChildEvent::Completed { child: self.id, exit });
                Some(ChildStage::Complete)
            }
            _ => None,
        }
    }

    fn start_draining(&mut self, now: Instant, exit: Exit) -> ChildStage {
        if !self.spares_group(exit) {
            self.kill_group();
        }
        let unread = |pipe: &OutputPipe| unread_bytes(pipe.receiver.as_fd()).unwrap_or_default();
        let owed_bytes = self.output.each_ref().map(|pipe| pipe.as_ref().map_or(0, unread));
        ChildStage::Draining(exit, Drain::new(now, owed_bytes, self.paused))
    }

    /// A shell dies of a cancel's signal at once, while the program under it is still cleaning up.
    fn awaits_close(&self, exit: Exit) -> bool {
        self.kill_at.is_some() || (self.completion == Completion::OnClose && exit.is_success())
    }

    fn spares_group(&self, exit: Exit) -> bool {
        self.kill_at.is_none() && (self.completion == Completion::OnExitKeepingGroup || self.awaits_close(exit))
    }

    fn group_is_alive(&self) -> bool {
        // The probe is cheap but counts zombies, which nobody reaps in some containers.
        killpg(self.group(), None).is_ok()
            && process_table::all().any(|process| process.group == self.pid() && !process.is_zombie)
    }

    /// The pipes that a spared group still holds.
    pub fn into_open_pipes(self) -> impl Iterator<Item = pipe::Receiver> {
        self.output.into_iter().flatten().map(|pipe| pipe.receiver)
    }

    fn read_output(&mut self, now: Instant, events: &mut Vec<ChildEvent>) {
        for (index, stream) in [Stream::Stdout, Stream::Stderr].into_iter().enumerate() {
            for _ in 0..PIPE_READS_MAX {
                let Some(pipe) = self.output[index].as_mut().filter(|pipe| pipe.readable) else {
                    break;
                };
                let mut bytes = vec![0; PIPE_BYTES];
                match pipe.receiver.read(&mut bytes) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => pipe.readable = false,
                    Ok(0) | Err(_) => self.output[index] = None,
                    Ok(count) => {
                        if let ChildStage::Draining(_, drain) = &mut self.stage {
                            drain.note_read(now, index, count);
                        }
                        bytes.truncate(count);
                        events.push(ChildEvent::Output {
                            child: self.id,
                            stream,
                            bytes,
                        });
                    }
                }
            }
        }
    }

    fn flush_input(&mut self, events: &mut Vec<ChildEvent>) {
        let input = &mut self.input;
        let Some(unwritten) = &mut input.unwritten else { return };
        while let Some(sender) = &mut input.sender {
            let rest = &unwritten.get_ref()[unwritten.position() as usize..];
            if rest.is_empty() {
                break;
            }
            match sender.write(rest) {
                Ok(count) => unwritten.set_position(unwritten.position() + count as u64),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return input.writable = false,
                Err(_) => input.sender = None,
            }
        }
        input.unwritten = None;
        events.extend(
            input
                .sender
                .is_some()
                .then_some(ChildEvent::InputWritten { child: self.id }),
        );
        if input.closes_when_written {
            input.sender = None;
        }
    }
}
