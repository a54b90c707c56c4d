//! Hands a command over to native Rush. If it needs the repository lock, it first waits for the daemon's builds.

use std::io;
use std::process::Command;

use super::RushInvocation;
use super::exchange::{ExchangeEvent, RequestExchange};
use super::request::RequestPurpose;
use crate::base::{Error, Result, bail};
use crate::client::connect::connection::DaemonConnection;
use crate::client::foreground::child::run_in_foreground;
use crate::client::foreground::native_rush::{native_command, replace_process};
use crate::client::render::json_event::JsonEvent;
use crate::workspace::{HandOver, HandOverReason, ReadSet, Refusal, Repository, built_in_hand_over};

impl RushInvocation<'_> {
    /// `Some` for a command that only Rush has, such as `install`. No daemon needs to be asked about those.
    pub(super) fn built_in_hand_over(&self) -> Option<HandOver> {
        if self.is_rushx() {
            return None;
        }
        built_in_hand_over(self.command_name())
    }

    /// Says why, and runs native Rush. Returns the exit code.
    pub(super) fn hand_over(&mut self, hand_over: HandOver) -> Result<u8> {
        let reason = &hand_over.reason;
        if self.options.dry_run {
            bail!("--dry-run has no plan to show, because native Rush would run this: {reason}");
        }
        if self.options.reset_state {
            bail!("--reset-state cannot be used, because native Rush would run this: {reason}");
        }
        let event = JsonEvent::HandOver { reason };
        if self.options.is_shim && self.built_in_hand_over().is_some() {
            self.event_log.print_now(&event);
        } else {
            self.print_notice(&format!("handing over to native Rush: {reason}"), &event);
        }
        self.run_native_rush(&hand_over)
    }

    /// `error` is about an option before the command. Under a known release it stands.
    pub(super) fn hand_over_unknown_option(&mut self, error: Error) -> Result<u8> {
        let Some(root) = &self.root else {
            return Err(error);
        };
        let refusal = match Repository::load(root, &mut ReadSet::default()) {
            Ok(repository) => Refusal::from(error).for_release(&repository.rush_version(&self.environment)),
            Err(refusal @ Refusal::HandOver(_)) => refusal,
            Err(_) => error.into(),
        };
        match refusal {
            Refusal::HandOver(hand_over) => self.hand_over(hand_over),
            refusal => Err(refusal.into()),
        }
    }

    /// For `--native`, whose user needs no notice.
    pub(super) fn hand_over_as_asked(&mut self) -> Result<u8> {
        let reason = HandOverReason::NativeOption.to_string();
        self.event_log.print_now(&JsonEvent::HandOver { reason: &reason });

        let takes_lock = match self.built_in_hand_over() {
            Some(built_in) => built_in.takes_lock,
            // No daemon has looked at the command, and most of a repository's commands take the lock.
            None => !self.is_rushx(),
        };
        self.run_native_rush(&HandOver { reason, takes_lock })
    }

    fn run_native_rush(&mut self, hand_over: &HandOver) -> Result<u8> {
        let root = self.root.as_deref();
        let mut command = native_command(self.kind, &self.argv, root, &self.cwd, &self.environment)?;
        if self.options.json {
            // Stdout is for the events.
            command.stdout(io::stderr());
        }

        if hand_over.takes_lock
            && let Some(connection) = self.ask_for_admission()?
        {
            let mut exchange = RequestExchange::new(connection, self.style(), self.event_log)?;
            match exchange.next_event()? {
                ExchangeEvent::Started => {
                    let outcome = run_as_child(command);
                    exchange.release_admission(None);
                    return outcome;
                }
                ExchangeEvent::Finished { exit_code } => return exchange.finish(exit_code),
                // Without a daemon, Rush's own lock is all that there is to wait for.
                ExchangeEvent::RunScript(_) | ExchangeEvent::Rejected(_) | ExchangeEvent::ConnectionLost => {}
            }
        }

        // The last events and the trace are written after Rush has exited, so the client must still be there.
        if self.event_log.is_enabled() {
            return run_as_child(command);
        }

        Err(replace_process(command))
    }

    /// `None` if no daemon can be reached. None is started for this.
    fn ask_for_admission(&self) -> Result<Option<DaemonConnection>> {
        if let Some(endpoint) = self.endpoint()
            && let Ok(Some(socket)) = endpoint.connect()
        {
            let request = self.request(RequestPurpose::AdmitNativeRush);
            return Ok(Some(DaemonConnection::open(socket, &request)?));
        }
        Ok(None)
    }
}

/// Returns the exit code.
fn run_as_child(command: Command) -> Result<u8> {
    let exit = run_in_foreground(command)?;
    Ok(exit.exit_code())
}
