//! Takes a watch on to the next daemon, after `daemon restart` or an upgrade.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::{RETRY_DELAY, RushInvocation};
use crate::client::connect::query;
use crate::client::connect::request_sender::take_stop_signal;
use crate::client::foreground::native_rush::is_this_executable;
use crate::protocol::Endpoint;

/// Whoever has stopped the daemon is about to start the next, from their executable and with their limits.
const SUCCESSOR_WAIT: Duration = Duration::from_secs(5);

impl RushInvocation<'_> {
    /// Returns once the command is to be sent again, unless a newer executable at `installed_at` takes it over.
    ///
    /// With a signal, the user has ended the watch meanwhile.
    pub(super) fn await_successor(&mut self, endpoint: &Endpoint, old_pid: u32, installed_at: &Path) -> Option<Signal> {
        let message = "the daemon is being replaced, and this watch goes on with the next";
        self.event_log.stop_pass();
        self.notify(message);
        // It is for the first pass only.
        let has_reset_state = std::mem::take(&mut self.options.reset_state);

        let started_at = Instant::now();
        loop {
            let has_successor = matches!(query::get_status(endpoint), Ok(Some(status)) if status.pid != old_pid);
            if let Some(signal) = take_stop_signal() {
                return Some(signal);
            }
            if has_successor || started_at.elapsed() >= SUCCESSOR_WAIT {
                break;
            }
            std::thread::sleep(RETRY_DELAY);
        }

        // A stream of events or a trace cannot begin again. That watch goes on in an engine of its own.
        if !self.event_log.is_enabled() && !is_this_executable(installed_at) {
            let mut words = std::env::args_os();
            let name = words.next().unwrap_or_default();
            let words = words.filter(|word| !has_reset_state || word != "--reset-state");
            let _ = Command::new(installed_at).arg0(name).args(words).exec();
        }
        None
    }
}
