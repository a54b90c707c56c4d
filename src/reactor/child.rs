//! Follows one child process. Its exit, the end of its output and its clean-up are separate steps.

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Stdio};
use std::time::{Duration, Instant};
use std::{io, mem};

use mio::unix::{SourceFd, pipe};
use mio::{Interest, Registry, Token};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::drain::Drain;
use super::event_source::{ChildDescriptor, ChildId, EventSource};
use super::pipes::{InputPipe, OutputPipe, StdinSocket};
use super::spawn::{ChildEvent, ChildInput, Completion, Spawn};
use crate::base::{Exit, Stream};
use crate::platform::descriptor_signals::KillOnDaemonExit;
use crate::platform::process::{ProcessExitWatch, peek_exit};
use crate::platform::process_table;
use crate::platform::umask::with_umask;

/// For each pipe in one turn. Few enough that a noisy compiler cannot delay a cancel.
const PIPE_READS_MAX: usize = 2;

/// The time between a cancel's signal and SIGKILL.
pub const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// Killed processes die in their own time, and nothing reports when the last of a group is gone.
const GROUP_PROBE_INTERVAL: Duration = Duration::from_millis(5);

/// The same for a group that is cleaning up, where each look reads the whole process table.
const GRACE_PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// A process stuck in the kernel survives SIGKILL, and must not hold the workspace for ever.
const GROUP_WAIT_MAX: Duration = Duration::from_secs(2);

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
    /// All that is left is the end of the reply on its stdin socket.
    AwaitingReply(Exit),
    Complete,
}

pub struct Child {
    id: ChildId,
    process: process::Child,
    /// `None` where the system refuses one. SIGCHLD then tells of the exit.
    exit_watch: Option<ProcessExitWatch>,
    may_have_exited: bool,
    kill_on_daemon_exit: Option<KillOnDaemonExit>,
    pub input: InputPipe,
    socket: Option<StdinSocket>,
    awaits_reply: bool,
    /// By [`Stream::index`].
    output: [OutputPipe; 2],
    paused: bool,
    completion: Completion,
    /// Set by a cancel: when the group gets SIGKILL.
    kill_at: Option<Instant>,
    killed: bool,
    stage: ChildStage,
}

impl Child {
    pub fn spawn(id: ChildId, mut spawn: Spawn, registry: &Registry) -> io::Result<Self> {
        let mut socket = None;
        let mut open_socket = |request| {
            let token = EventSource::Child(id, ChildDescriptor::Stdin).into();
            let (ours, childs) = StdinSocket::open(request, registry, token)?;
            socket = Some(ours);
            io::Result::Ok(Stdio::from(childs))
        };
        let stdin = match &mut spawn.input {
            ChildInput::None => Stdio::null(),
            ChildInput::Bytes(_) | ChildInput::Open => Stdio::piped(),
            ChildInput::Socket(request) => open_socket(mem::take(request))?,
            ChildInput::Channel => open_socket(Vec::new())?,
        };
        let mut command = spawn.command;
        command
            .process_group(0)
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        spawn.limits.apply_to(&mut command);
        let process = match spawn.umask {
            Some(umask) => with_umask(umask, || command.spawn())?,
            None => command.spawn()?,
        };

        let mut child = Self::follow(id, process, spawn.completion, registry)?;
        child.socket = socket;
        child.awaits_reply = matches!(spawn.input, ChildInput::Socket(_));
        if spawn.kill_on_daemon_exit {
            match KillOnDaemonExit::to_group(child.pid()) {
                Ok(kill) => child.kill_on_daemon_exit = Some(kill),
                Err(error) => log::warn!("pid {} may outlive a crash: {error}", child.pid()),
            }
        }
        if let ChildInput::Bytes(bytes) = spawn.input {
            child.input.queue(bytes);
            child.input.close();
        }
        Ok(child)
    }

    /// Takes over a process that leads its own group, with whichever pipes it has.
    pub fn follow(
        id: ChildId,
        process: process::Child,
        completion: Completion,
        registry: &Registry,
    ) -> io::Result<Self> {
        let exit_watch = ProcessExitWatch::open(process.id()).ok();
        let mut child = Self {
            id,
            process,
            // Its SIGCHLD may come before we catch that signal.
            may_have_exited: exit_watch.is_none(),
            exit_watch,
            kill_on_daemon_exit: None,
            input: InputPipe::default(),
            socket: None,
            awaits_reply: false,
            output: Default::default(),
            paused: false,
            completion,
            kill_at: None,
            killed: false,
            stage: ChildStage::Running,
        };
        if let Err(error) = child.register(registry) {
            child.kill_and_wait();
            return Err(error);
        }
        Ok(child)
    }

    fn register(&mut self, registry: &Registry) -> io::Result<()> {
        let token = |descriptor| Token::from(EventSource::Child(self.id, descriptor));
        if let Some(exit_watch) = &self.exit_watch {
            let number = exit_watch.as_fd().as_raw_fd();
            registry.register(
                &mut SourceFd(&number),
                token(ChildDescriptor::ExitWatch),
                Interest::READABLE,
            )?;
        }
        if let Some(stdin) = self.process.stdin.take() {
            self.input = InputPipe::register(stdin.into(), registry, token(ChildDescriptor::Stdin))?;
        }
        if let Some(stdout) = self.process.stdout.take() {
            let pipe = OutputPipe::register(stdout.into(), registry, token(ChildDescriptor::Stdout))?;
            self.output[Stream::Stdout.index()] = pipe;
        }
        if let Some(stderr) = self.process.stderr.take() {
            let pipe = OutputPipe::register(stderr.into(), registry, token(ChildDescriptor::Stderr))?;
            self.output[Stream::Stderr.index()] = pipe;
        }
        Ok(())
    }

    /// Ends a child that has just started and cannot be followed.
    pub fn kill_and_wait(mut self) {
        self.signal_group(Signal::SIGKILL);
        let _ = self.process.wait();
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn needs_child_signal(&self) -> bool {
        self.exit_watch.is_none()
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.stage, ChildStage::Complete)
    }

    pub fn note_ready(&mut self, descriptor: ChildDescriptor) {
        match descriptor {
            ChildDescriptor::Stdin => match &mut self.socket {
                Some(socket) => socket.note_ready(),
                None => self.input.note_writable(),
            },
            ChildDescriptor::Stdout => self.output[Stream::Stdout.index()].note_readable(),
            ChildDescriptor::Stderr => self.output[Stream::Stderr.index()].note_readable(),
            ChildDescriptor::ExitWatch => self.may_have_exited = true,
        }
    }

    pub fn write_input(&mut self, bytes: Vec<u8>) {
        match &mut self.socket {
            Some(socket) => socket.queue(bytes),
            None => self.input.queue(bytes),
        }
    }

    pub fn has_unread_output(&self) -> bool {
        self.output.iter().any(|pipe| pipe.unread_bytes() > 0)
    }

    pub fn pause_output(&mut self) {
        self.paused = true;
        if let ChildStage::Draining(_, drain) = &mut self.stage {
            drain.pause();
        }
    }

    pub fn resume_output(&mut self, now: Instant) {
        if !self.paused {
            return;
        }
        self.paused = false;
        if let ChildStage::Draining(_, drain) = &mut self.stage {
            drain.resume(now);
        }
    }

    /// Sends `signal` to the group, and SIGKILL after the grace period or when called again.
    pub fn cancel(&mut self, now: Instant, signal: Signal) {
        if self.is_cancelled() {
            self.kill_at = Some(now);
            return;
        }
        self.kill_at = Some(now + GRACE_PERIOD);
        self.signal_group(signal);
        // A stopped process would not see the signal until SIGKILL.
        self.signal_group(Signal::SIGCONT);

        // A group that was to be kept gets the whole grace period too.
        if let ChildStage::Draining(exit, _) = self.stage
            && !self.killed
        {
            self.stage = ChildStage::AwaitingClose(exit);
        }
    }

    fn is_cancelled(&self) -> bool {
        self.kill_at.is_some()
    }

    fn signal_group(&self, signal: Signal) {
        let is_reaped = matches!(
            self.stage,
            ChildStage::AwaitingGroup { .. } | ChildStage::AwaitingReply(_) | ChildStage::Complete
        );
        if !is_reaped {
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
        let can_read = self.may_read() && self.output.iter().any(OutputPipe::can_read);
        let can_exchange = self.socket.as_ref().is_some_and(StdinSocket::has_work);
        if can_read || can_exchange || self.input.can_flush() || self.may_have_exited {
            return Some(now);
        }

        let stage_deadline = match &self.stage {
            ChildStage::Draining(_, drain) => drain.deadline(),
            ChildStage::InGrace { probe_at, .. } | ChildStage::AwaitingGroup { probe_at, .. } => Some(*probe_at),
            ChildStage::Running
            | ChildStage::AwaitingClose(_)
            | ChildStage::AwaitingReply(_)
            | ChildStage::Complete => None,
        };
        let kill_deadline = if self.killed { None } else { self.kill_at };
        [stage_deadline, kill_deadline].into_iter().flatten().min()
    }

    fn may_read(&self) -> bool {
        match &self.stage {
            // What an exited child left in its pipes is little, and its completion must not wait for a slow reader.
            ChildStage::Draining(_, drain) if drain.has_unread_bytes() => true,
            _ => !self.paused,
        }
    }

    pub fn advance(&mut self, now: Instant, events: &mut Vec<ChildEvent>) {
        let is_input_written = self.input.flush();
        if is_input_written {
            events.push(ChildEvent::InputWritten { child: self.id });
        }
        if self.may_read() {
            self.read_output(now, events);
        }
        if let Some(bytes) = self.socket.as_mut().and_then(StdinSocket::exchange) {
            events.push(ChildEvent::Reply { child: self.id, bytes });
        }
        if !self.killed && self.kill_at.is_some_and(|kill_at| kill_at <= now) {
            self.kill_group();
        }
        while let Some(stage) = self.next_stage(now, events) {
            self.stage = stage;
        }
    }

    fn read_output(&mut self, now: Instant, events: &mut Vec<ChildEvent>) {
        for stream in Stream::BOTH {
            for _ in 0..PIPE_READS_MAX {
                let Some(bytes) = self.output[stream.index()].read() else {
                    break;
                };
                if let ChildStage::Draining(_, drain) = &mut self.stage {
                    drain.note_read(now, stream, bytes.len());
                }
                events.push(ChildEvent::Output {
                    child: self.id,
                    stream,
                    bytes,
                });
            }
        }
    }

    /// `None` if the child must stay in its stage for now.
    fn next_stage(&mut self, now: Instant, events: &mut Vec<ChildEvent>) -> Option<ChildStage> {
        let may_have_exited = mem::take(&mut self.may_have_exited);
        match self.stage {
            ChildStage::Running if may_have_exited => self.check_exit(events),
            ChildStage::AwaitingClose(exit) => self.check_close(now, exit),
            ChildStage::InGrace { exit, probe_at } if probe_at <= now => Some(self.probe_in_grace(now, exit)),
            ChildStage::Draining(exit, ref drain) if self.is_output_closed() || drain.has_timed_out(now) => {
                Some(self.finish_draining(now, exit, events))
            }
            ChildStage::AwaitingGroup {
                exit,
                probe_at,
                give_up_at,
            } if probe_at <= now => Some(self.probe_after_reaping(now, exit, give_up_at)),
            ChildStage::AwaitingReply(exit)
                if !self.awaits_reply || self.socket.as_ref().is_none_or(StdinSocket::is_closed) =>
            {
                events.push(ChildEvent::Completed {
                    child: self.id,
                    pid: self.pid(),
                    exit,
                });
                Some(ChildStage::Complete)
            }
            _ => None,
        }
    }

    fn check_exit(&self, events: &mut Vec<ChildEvent>) -> Option<ChildStage> {
        let Ok(Some(exit)) = peek_exit(self.pid()) else {
            return None;
        };
        if !self.is_output_closed() && self.awaits_close(exit) {
            events.push(ChildEvent::HeldOpen { child: self.id });
        }
        Some(ChildStage::AwaitingClose(exit))
    }

    fn check_close(&mut self, now: Instant, exit: Exit) -> Option<ChildStage> {
        let is_closed = self.is_output_closed();
        if is_closed && self.is_cancelled() {
            Some(ChildStage::InGrace { exit, probe_at: now })
        } else if is_closed || self.killed || !self.awaits_close(exit) {
            Some(self.start_draining(now, exit))
        } else {
            None
        }
    }

    fn probe_in_grace(&mut self, now: Instant, exit: Exit) -> ChildStage {
        if !self.killed && self.is_group_alive() {
            ChildStage::InGrace {
                exit,
                probe_at: now + GRACE_PROBE_INTERVAL,
            }
        } else {
            self.start_draining(now, exit)
        }
    }

    fn start_draining(&mut self, now: Instant, exit: Exit) -> ChildStage {
        if !self.keeps_group(exit) {
            self.kill_group();
        }
        let mut drain = Drain::new(now, self.output.each_ref().map(OutputPipe::unread_bytes));
        if self.paused {
            drain.pause();
        }
        ChildStage::Draining(exit, drain)
    }

    fn finish_draining(&mut self, now: Instant, exit: Exit, events: &mut Vec<ChildEvent>) -> ChildStage {
        self.read_output(now, events);
        if !self.is_output_closed() {
            log::debug!(
                "the drain timer of pid {} fired: another process holds its output open",
                self.pid()
            );
        }
        if self.killed {
            // Closes both pipes.
            self.output = Default::default();
        }

        // It has exited, so this does not wait.
        let _ = self.process.wait();
        ChildStage::AwaitingGroup {
            exit,
            probe_at: now,
            give_up_at: now + GROUP_WAIT_MAX,
        }
    }

    fn probe_after_reaping(&mut self, now: Instant, exit: Exit, give_up_at: Instant) -> ChildStage {
        if self.killed && now < give_up_at && self.is_group_alive() {
            return ChildStage::AwaitingGroup {
                exit,
                probe_at: now + GROUP_PROBE_INTERVAL,
                give_up_at,
            };
        }

        if self.killed {
            self.reap_group();
        }
        // Whatever is left of the group is meant to live on, even after the daemon.
        if let Some(kill) = self.kill_on_daemon_exit.take() {
            kill.release();
        }
        if let Some(socket) = &self.socket {
            socket.end_request();
        }
        ChildStage::AwaitingReply(exit)
    }

    /// The leader may have started a child of ours, and have been killed before it could tell us.
    fn reap_group(&self) {
        let any_in_group = Pid::from_raw(-self.group().as_raw());
        while waitpid(any_in_group, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status != WaitStatus::StillAlive) {}
    }

    fn is_output_closed(&self) -> bool {
        self.output.iter().all(OutputPipe::is_closed)
    }

    /// A shell dies of a cancel's signal at once, while the program under it is still cleaning up.
    fn awaits_close(&self, exit: Exit) -> bool {
        self.is_cancelled() || (self.completion == Completion::OnClose && exit.is_success())
    }

    fn keeps_group(&self, exit: Exit) -> bool {
        if self.is_cancelled() {
            return false;
        }
        match self.completion {
            Completion::OnExit => false,
            Completion::OnExitKeepingGroup => true,
            Completion::OnClose => exit.is_success(),
        }
    }

    fn is_group_alive(&self) -> bool {
        // The probe is cheap but counts zombies, which nobody reaps in some containers.
        killpg(self.group(), None).is_ok()
            && process_table::all().any(|process| process.group == self.pid() && !process.is_zombie)
    }

    /// The pipes that a kept group still holds.
    pub fn into_open_pipes(self) -> impl Iterator<Item = pipe::Receiver> {
        self.output.into_iter().filter_map(OutputPipe::into_receiver)
    }
}
