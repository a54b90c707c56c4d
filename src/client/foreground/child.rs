//! Runs a program on the client's own streams and in its job, so that prompts, Ctrl+C and Ctrl+Z work as without us.

use std::io;
use std::os::fd::AsFd;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::libc::SI_KERNEL;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp};

use crate::base::{Context, Exit, Result};
use crate::client::exit_code;
use crate::client::job_control::is_in_foreground;
use crate::client::poll::{WaitFor, wait_for};
use crate::platform::process::set_signal_mask;
use crate::platform::process_table::{self, Process};
use crate::reactor::{GRACE_PERIOD, STOP_SIGNALS};

/// Nothing reports the end of processes that are not our children, so after a cancel we look this often.
const DESCENDANT_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub enum ForegroundExit {
    Finished(Exit),
    /// It ended in its own way, after the terminal had sent this signal to the whole job.
    Interrupted(Signal, Exit),
    /// A signal to the client ended it.
    Cancelled(Signal),
}

impl ForegroundExit {
    /// What a shell would report, had it started the program itself.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Finished(exit) | Self::Interrupted(_, exit) => exit_code::for_exit(exit),
            Self::Cancelled(signal) => exit_code::for_signal(signal),
        }
    }
}

pub fn run_in_foreground(mut command: Command) -> Result<ForegroundExit> {
    let settings_before = terminal_settings();
    let result = run_with_signals_caught(&mut command);

    // A program that dies in raw mode leaves the terminal unusable.
    if let Some(settings_before) = settings_before
        && let Some(settings_after) = terminal_settings()
        && settings_after != settings_before
    {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &settings_before);
    }

    result.context(|| format!("cannot run {}", command.get_program().display()))
}

/// `None` while we are in the background, where the settings are another job's and changing them would stop us.
fn terminal_settings() -> Option<Termios> {
    let settings = tcgetattr(io::stdin()).ok()?;
    is_in_foreground(io::stdin()).then_some(settings)
}

fn run_with_signals_caught(command: &mut Command) -> io::Result<ForegroundExit> {
    let mut caught = SigSet::from_iter(STOP_SIGNALS);
    caught.add(Signal::SIGQUIT);
    caught.add(Signal::SIGCHLD);
    // Before the child starts, or a signal just after that would end us and leave it running.
    let earlier_mask = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    set_signal_mask(command, earlier_mask);

    let exit = spawn_and_wait(command, &caught);
    earlier_mask.thread_set_mask()?;
    exit
}

fn spawn_and_wait(command: &mut Command, caught: &SigSet) -> io::Result<ForegroundExit> {
    let signals = SignalFd::with_flags(caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mut child = ForegroundChild {
        child: command.spawn()?,
        terminal_signal: None,
        cancellation: None,
        signalled: Vec::new(),
    };

    child.wait(&signals)
}

struct ForegroundChild {
    child: Child,
    /// The latest signal that the terminal sent to the whole job.
    terminal_signal: Option<Signal>,
    cancellation: Option<ChildCancellation>,
    /// The descendants that we have passed a signal on to, and that may still be alive.
    signalled: Vec<Process>,
}

/// The latest signal that was sent to the client alone.
#[derive(Clone, Copy)]
struct ChildCancellation {
    signal: Signal,
    kill_at: Instant,
}

impl ForegroundChild {
    fn wait(&mut self, signals: &SignalFd) -> io::Result<ForegroundExit> {
        loop {
            let exit = self.child.try_wait()?.map(Exit::from);
            // Any signal may stand for an exit that came after that look, so none is followed by a sleep.
            if let Some(info) = signals.read_signal()? {
                self.handle_signal(&info)?;
                continue;
            }

            let mut deadline = None;
            if let Some(cancellation) = self.cancellation {
                self.signalled.retain(is_alive);
                if exit.is_some() && self.signalled.is_empty() {
                    return Ok(ForegroundExit::Cancelled(cancellation.signal));
                }
                if cancellation.kill_at <= Instant::now() {
                    self.signal_descendants(Signal::SIGKILL);
                }
                deadline = Some(Instant::now() + DESCENDANT_POLL_INTERVAL);
            } else if let Some(exit) = exit {
                return Ok(match self.terminal_signal {
                    Some(signal) => ForegroundExit::Interrupted(signal, exit),
                    None => ForegroundExit::Finished(exit),
                });
            }
            wait_for(WaitFor::Readable(signals.as_fd()), deadline);
        }
    }

    fn handle_signal(&mut self, info: &siginfo) -> io::Result<()> {
        let signal = Signal::try_from(info.ssi_signo as i32)?;
        if signal == Signal::SIGCHLD {
            return Ok(());
        }

        // The terminal has told the whole job, and the program may well carry on.
        let is_from_terminal = info.ssi_code == SI_KERNEL && signal != Signal::SIGHUP;
        if is_from_terminal {
            self.terminal_signal = Some(signal);
            return Ok(());
        }

        // A second signal ends the grace period.
        let kill_at = match self.cancellation {
            None => Instant::now() + GRACE_PERIOD,
            Some(_) => Instant::now(),
        };
        self.cancellation = Some(ChildCancellation { signal, kill_at });
        self.signal_descendants(signal);
        Ok(())
    }

    /// The program shares its process group with us and perhaps with our caller, so the group cannot be signalled.
    fn signal_descendants(&mut self, signal: Signal) {
        let own_pid = std::process::id();
        let own_group = getpgrp().as_raw() as u32;
        for process in process_table::all() {
            // An interactive shell leaves our group, so the child itself counts wherever it is.
            let is_in_job = process.group == own_group || process.pid == self.child.id();
            let is_known = self.signalled.iter().any(|known| known.pid == process.pid);
            if is_in_job && !is_known && is_descendant(&process, own_pid) {
                self.signalled.push(process);
            }
        }

        for process in &self.signalled {
            if is_alive(process) {
                let _ = kill(Pid::from_raw(process.pid as i32), signal);
            }
        }
    }
}

fn is_descendant(process: &Process, ancestor_pid: u32) -> bool {
    process_table::ancestors(process.pid).any(|pid| pid == ancestor_pid)
}

/// The start time tells `known` from a later process with the same pid.
fn is_alive(known: &Process) -> bool {
    Process::with_pid(known.pid).is_some_and(|current| current.start_ticks == known.start_ticks && !current.is_zombie)
}
