//! Running a program on the client's own streams and in its job, so that prompts, Ctrl+C and Ctrl+Z work as without us.

use std::io;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::libc::SI_KERNEL;
use nix::poll::PollFlags;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};

use crate::base::{Context, Exit, Result};
use crate::client::connect::connection::wait;
use crate::platform::process_table::{self, Process};
use crate::reactor::{GRACE_PERIOD, STOP_SIGNALS};

/// Nothing reports the end of processes that are not our children.
const SURVIVOR_PROBE_INTERVAL: Duration = Duration::from_millis(10);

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
            Self::Finished(exit) | Self::Interrupted(_, exit) => match exit {
                Exit::Code(code) => code as u8,
                Exit::Signal(number) => 128 + number as u8,
            },
            Self::Cancelled(signal) => 128 + signal as u8,
        }
    }
}

pub fn run(mut command: Command) -> Result<ForegroundExit> {
    let terminal_settings = foreground_settings();
    let program = command.get_program().to_string_lossy().into_owned();
    let ending = supervise(&mut command).context(|| format!("cannot run {program}"));
    // A program that dies in raw mode leaves the terminal unusable.
    if let Some(settings) =
        terminal_settings.filter(|settings| foreground_settings().is_some_and(|now| now != *settings))
    {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &settings);
    }
    ending
}

/// While we are in the background the settings are another job's, and changing them would stop us.
fn foreground_settings() -> Option<Termios> {
    tcgetattr(io::stdin())
        .ok()
        .filter(|_| tcgetpgrp(io::stdin()) == Ok(getpgrp()))
}

fn supervise(command: &mut Command) -> io::Result<ForegroundExit> {
    let mut child = command.spawn()?;
    // Blocked only now, because a child inherits the mask.
    let caught: SigSet = STOP_SIGNALS
        .into_iter()
        .chain([Signal::SIGQUIT, Signal::SIGCHLD])
        .collect();
    caught.thread_block()?;
    let signals = SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let (mut from_terminal, mut cancel, mut targets) = (None, None, Vec::new());
    let ending = loop {
        let exit = child.try_wait()?.map(Exit::from);
        // Any signal may be news of an exit that came after that look, so none is followed by a sleep.
        if let Some(info) = signals.read_signal()? {
            match Signal::try_from(info.ssi_signo as i32)? {
                Signal::SIGCHLD => {}
                // The terminal has told the whole job, and the program may well carry on.
                signal if info.ssi_code == SI_KERNEL && signal != Signal::SIGHUP => from_terminal = Some(signal),
                signal => {
                    let grace = if cancel.is_none() { GRACE_PERIOD } else { Duration::ZERO };
                    cancel = Some((signal, Instant::now() + grace));
                    signal_descendants(child.id(), &mut targets, signal);
                }
            }
            continue;
        }
        targets.retain(is_alive);
        match (exit, cancel, from_terminal) {
            (Some(_), Some((signal, _)), _) if targets.is_empty() => break ForegroundExit::Cancelled(signal),
            (_, Some((_, kill_at)), _) if kill_at <= Instant::now() => {
                signal_descendants(child.id(), &mut targets, Signal::SIGKILL)
            }
            (Some(exit), None, Some(signal)) => break ForegroundExit::Interrupted(signal, exit),
            (Some(exit), None, _) => break ForegroundExit::Finished(exit),
            _ => {}
        }
        wait(
            [Some((signals.as_fd(), PollFlags::POLLIN))],
            cancel.map(|_| Instant::now() + SURVIVOR_PROBE_INTERVAL),
        );
    };
    caught.thread_unblock()?;
    Ok(ending)
}

/// The program shares its process group with us and perhaps with our caller, so the group cannot be signalled.
/// An interactive shell leaves that group, so `child` counts wherever it is.
fn signal_descendants(child: u32, targets: &mut Vec<Process>, signal: Signal) {
    let (own_pid, own_group) = (std::process::id(), getpgrp().as_raw() as u32);
    let is_ours = |process: &Process| {
        (process.group == own_group || process.pid == child)
            && process_table::ancestors(process.pid).any(|ancestor| ancestor == own_pid)
    };
    let new = |process: &Process| targets.iter().all(|known| known.pid != process.pid);
    targets.extend(process_table::all().filter(is_ours).filter(new).collect::<Vec<_>>());
    for target in targets.iter().filter(|target| is_alive(target)) {
        let _ = kill(Pid::from_raw(target.pid as i32), signal);
    }
}

fn is_alive(known: &Process) -> bool {
    Process::with_pid(known.pid).is_some_and(|now| now.start_ticks == known.start_ticks && !now.is_zombie)
}
