//! Catches signals, and offers them as a descriptor that can be polled.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

/// The signals with which people and supervisors ask a program to stop.
pub const STOP_SIGNALS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

pub struct Signals(SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        let numbers = signals.iter().map(|&signal| signal as i32);

        // signal-hook installs its handler before the action, and a signal between the two would be lost.
        let blocked = SigSet::from_iter(signals.iter().copied());
        let previous_mask = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let delivery = SignalDelivery::with_pipe(reader, writer, SignalOnly, numbers);
        previous_mask.thread_set_mask()?;

        Ok(Self(delivery?))
    }

    /// The signals that arrived since the last call.
    pub fn take(&mut self) -> Vec<Signal> {
        self.0
            .pending()
            .filter_map(|number| Signal::try_from(number).ok())
            .collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}
