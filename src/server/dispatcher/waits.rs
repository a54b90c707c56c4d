//! Tells a client what its request is waiting for, once that has taken a while and no script is the reason.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Dispatcher;
use crate::engine::RequestId;
use crate::protocol::QueuePosition;
use crate::server::request::{Request, RequestState};

const NOTICE_DELAY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Waits(HashMap<RequestId, Wait>);

struct Wait {
    /// Completes "waiting for".
    subject: String,
    /// `None` once the client has been told.
    tell_at: Option<Instant>,
}

impl Waits {
    pub fn deadline(&self) -> Option<Instant> {
        self.0.values().filter_map(|wait| wait.tell_at).min()
    }
}

fn stall(explanation: String) -> QueuePosition {
    QueuePosition {
        request_id: String::new(),
        position: 1,
        native_lock_holder: None,
        continuing_operations: None,
        explanation: Some(explanation),
    }
}

impl Dispatcher {
    /// At the end of a turn.
    pub(super) fn explain_long_waits(&mut self) {
        let now = self.turn.now();
        let mut earlier_waits = std::mem::take(&mut self.waits.0);
        for (&id, request) in &self.requests {
            let Some(subject) = self.awaited_by(request) else {
                continue;
            };
            let mut tell_at = match earlier_waits.remove(&id) {
                Some(earlier) if earlier.subject == subject => earlier.tell_at,
                _ => Some(now + NOTICE_DELAY),
            };
            if tell_at.is_some_and(|time| time <= now) {
                tell_at = None;
                let explanation = format!("waiting for {subject}");
                if request.is_between_passes() {
                    // The client repeats a stall until the next message, and there may be none.
                    self.clients.notify(id, &explanation);
                } else {
                    self.clients.send_stall(id, stall(explanation));
                }
            }
            self.waits.0.insert(id, Wait { subject, tell_at });
        }
    }

    /// The queue, other builds and uploads have notices of their own.
    fn awaited_by(&self, request: &Request) -> Option<String> {
        match &request.state {
            RequestState::Resolving(_) => Some("node --version".to_owned()),
            RequestState::LoadingPlugins(host, _) => Some(host.setup().code.describe()),
            RequestState::WindingUp(_) if !request.telemetry_calls.is_empty() => {
                let plugins = request.plugin_host.as_ref()?.setup().code.describe();
                Some(format!("{plugins} to take the telemetry"))
            }
            RequestState::CheckingSupport(job)
            | RequestState::Planning { job, .. }
            | RequestState::CheckingForChanges(job) => Some(job.awaited(&self.tracker)),
            RequestState::Building(build) => self
                .executor
                .awaited_by(*build)
                .or_else(|| self.awaited_pnpm_sync(*build)),
            _ => None,
        }
    }
}
