//! Turns the way a process ended into the exit code that a shell would report.

use nix::sys::signal::Signal;

use crate::base::Exit;

/// A shell adds this to the number of the signal that ended a program.
const SIGNAL_OFFSET: u8 = 128;

pub fn for_signal(signal: Signal) -> u8 {
    SIGNAL_OFFSET + signal as u8
}

pub fn for_exit(exit: Exit) -> u8 {
    match exit {
        Exit::Code(code) => code as u8,
        Exit::Signal(number) => SIGNAL_OFFSET + number as u8,
    }
}
