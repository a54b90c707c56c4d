//! Logs the telemetry entry of each build and global command that comes to its end.

use std::task::{Poll, ready};
use std::time::Instant;

use serde::de::IgnoredAny;

use super::Dispatcher;
use crate::engine::RequestId;
use crate::server::request::{Request, RequestState};
use crate::store::TelemetryEntry;
use crate::workspace::temp_folder;

impl Dispatcher {
    /// Every entry passes through here. One that cannot be written does not fail its command.
    pub(super) fn log_telemetry(&mut self, request: &mut Request, entry: &TelemetryEntry) {
        let folder = temp_folder(self.root(), &request.environment);
        if let Err(error) = entry.write(&folder, request.context.invocation.umask) {
            let notice = format!("no telemetry was saved: {error}");
            log::warn!("{notice}");
            self.clients.notify(request.context.id, &notice);
        }
        if let Some(host) = &request.plugin_host
            && host.takes_telemetry()
            && let Ok(entries) = serde_json::to_value([entry])
        {
            request.telemetry_calls.push(host.call("flushTelemetry", entries));
        }
    }

    /// Ready once the plugins have taken every entry. Their failure does not fail the command either.
    pub(super) fn poll_telemetry_calls(&mut self, request: &mut Request) -> Poll<()> {
        while let (Some(host), Some(&call)) = (&request.plugin_host, request.telemetry_calls.first()) {
            if let Err(error) = ready!(host.poll_reply::<IgnoredAny>(call)) {
                let notice = format!("a plugin has not taken the telemetry: {error}");
                self.clients.notify(request.context.id, &notice);
            }
            request.telemetry_calls.remove(0);
        }
        Poll::Ready(())
    }

    /// Does nothing for `rushx`, of which Rush keeps no telemetry.
    pub(super) fn log_global_command(&mut self, request: &mut Request, exit_code: u8) {
        if let Some(command) = request.global_telemetry.take() {
            let entry = TelemetryEntry::new(&command, request.clock.since_start(Instant::now()), exit_code);
            self.log_telemetry(request, &entry);
        }
    }

    /// The client has run the script on its terminal.
    pub fn note_script_exit(&mut self, id: RequestId, exit_code: u8) {
        self.update_request(id, |dispatcher, request| {
            if matches!(request.state, RequestState::RunningInClient) {
                dispatcher.log_global_command(request, exit_code);
            }
        });
    }
}
