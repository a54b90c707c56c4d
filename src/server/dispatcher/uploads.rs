//! Passes on what the remote sessions report, and decides who waits for uploads that outlast their build.

use std::time::Duration;

use super::Dispatcher;
use crate::engine::RequestId;
use crate::exec::RemoteEvent;
use crate::protocol::wording::counted;
use crate::server::request::{Request, RequestState};

/// How long uploads may keep a daemon that was told to stop.
const GRACE_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct UploadState {
    /// A warning that came after its client had left. The next build that uses the remote cache gets it.
    unseen_warning: Option<String>,
    has_had_grace_time: bool,
}

impl Dispatcher {
    pub(super) fn advance_remote(&mut self) {
        self.executor
            .advance_remote(&self.engine, &mut self.helpers, &self.turn);
        self.handle_remote_events();
    }

    pub(super) fn handle_remote_events(&mut self) {
        for event in self.executor.remote.take_events() {
            match event {
                RemoteEvent::Opened(request) => {
                    if let Some(warning) = self.uploads.unseen_warning.take() {
                        let notice = format!("after an earlier build had returned, {warning}");
                        self.clients.notify(request, &notice);
                    }
                }
                RemoteEvent::Notice(request, notice) => self.clients.notify(request, &notice),
                RemoteEvent::Warning(request, warning) => {
                    log::warn!("{warning}");
                    if self.clients.has_client(request) {
                        self.clients.notify(request, &warning);
                    } else {
                        self.uploads.unseen_warning = Some(warning);
                    }
                }
                RemoteEvent::CobuildLost(request, error) => self.abort(request, error),
                RemoteEvent::UploadsGivenUp(count) => self.report_uploads_given_up(count),
            }
        }
    }

    fn report_uploads_given_up(&mut self, count: usize) {
        let warning = format!("the daemon is stopping, and gives up {}", counted(count, "upload"));
        log::warn!("{warning}");
        for (&id, request) in &self.requests {
            if matches!(request.state, RequestState::AwaitingUploads(..)) {
                self.clients.notify(id, &warning);
            }
        }
    }

    /// Holds the response back for a client whose machine or daemon may go away as soon as it has it.
    pub(super) fn reply_or_await_uploads(&mut self, request: &mut Request) {
        let is_cancelled_by_client = request.cancellation.as_ref().is_some_and(|cancel| cancel.is_by_client);
        let may_go_away = request.watch.is_none() && (self.is_private || request.environment.is_ci());
        // The build may have joined runs of others, whose uploads count too.
        let uploads = self.executor.remote.unfinished_uploads();
        if uploads.is_empty() || is_cancelled_by_client || !may_go_away {
            self.reply(request);
        } else if let Some(response) = request.take_response() {
            let notice = format!("waiting for {} to the remote cache", counted(uploads.len(), "upload"));
            self.clients.notify(request.context.id, &notice);
            request.state = RequestState::AwaitingUploads(response, uploads);
        }
    }

    /// In a cobuild the runs wait for their uploads, and a private daemon's client waits for it to exit.
    pub(super) fn cancel_awaited_uploads(&mut self, request: RequestId) {
        if self.is_private || self.executor.remote.is_in_cobuild(request) {
            self.executor.remote.cancel_uploads(request, &mut self.helpers);
        }
    }

    /// Uploads get a grace time, unless nobody is left to want them or this is the second call.
    pub(super) fn limit_uploads_before_exit(&mut self) {
        let grace = if self.is_private || self.uploads.has_had_grace_time {
            Duration::ZERO
        } else {
            GRACE_TIME
        };
        self.uploads.has_had_grace_time = true;
        self.executor.remote.give_up_uploads_at(self.turn.now() + grace);
    }

    pub fn upload_count(&self) -> usize {
        self.executor.remote.unfinished_uploads().len()
    }
}
