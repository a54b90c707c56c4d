//! Cancels requests, for their clients or for the daemon's own reasons.

use nix::sys::signal::Signal;

use super::Dispatcher;
use crate::base::Error;
use crate::engine::{EngineEvent, RequestId};
use crate::protocol::RequestResult;
use crate::server::request::{Request, RequestState};

impl Dispatcher {
    /// Its client has asked for it, or has left.
    pub fn cancel_for_client(&mut self, id: RequestId, signal: Signal) {
        self.cancel_awaited_uploads(id);
        self.update_request(id, |dispatcher, request| {
            request.cancellation.get_or_insert_default().is_by_client = true;
            if let RequestState::AwaitingUploads(_, uploads) = &mut request.state {
                uploads.clear();
            }
            dispatcher.cancel(request, signal);
        });
    }

    /// Cancels it, with a result that says why.
    pub(super) fn abort(&mut self, id: RequestId, reason: Error) {
        self.update_request(id, |dispatcher, request| {
            request.cancellation.get_or_insert_default().error.get_or_insert(reason);
            dispatcher.cancel(request, Signal::SIGTERM);
        });
    }

    /// Comes before [`Self::abort_all`].
    pub fn send_watches_to_successor(&mut self) {
        for request in self.requests.values_mut() {
            if request.can_move_to_successor() {
                request.cancellation.get_or_insert_default().moves_to_successor = true;
            }
        }
    }

    pub fn abort_all(&mut self, reason: &Error) {
        self.limit_uploads_before_exit();
        let ids: Vec<_> = self.requests.keys().copied().collect();
        for id in ids {
            self.abort(id, reason.clone());
        }
    }

    /// Returns how many operations were given up. Those that a client still waits for are not.
    pub fn cancel_builds_without_client(&mut self) -> usize {
        let count_before = self.workspace_view().unfinished_operations().len();
        let requests: Vec<_> = self.builds.values().map(|build| build.request).collect();
        for id in requests {
            if !self.clients.has_client(id) {
                self.update_request(id, |dispatcher, request| dispatcher.cancel(request, Signal::SIGTERM));
            }
        }
        count_before.saturating_sub(self.workspace_view().unfinished_operations().len())
    }

    /// A second call kills the processes that the first has only signalled.
    pub(super) fn cancel(&mut self, request: &mut Request, signal: Signal) {
        let needs_last_line = match request.state {
            RequestState::Queued { .. }
            | RequestState::LoadingPlugins(..)
            | RequestState::CheckingSupport(_)
            | RequestState::RunningPreBuildHooks(..)
            | RequestState::Planning { .. }
            | RequestState::RunningPostBuildHooks(..) => true,
            RequestState::Resolving(_) => request.is_submitted,
            _ => false,
        };
        let cancellation = request.cancellation.get_or_insert_default();
        cancellation.signal = signal;
        cancellation.needs_last_line |= needs_last_line;
        self.end_watch(request);

        match &mut request.state {
            RequestState::New
            | RequestState::LoadingPlugins(..)
            | RequestState::WaitingForChanges
            | RequestState::CheckingObservedPaths(_) => self.end(request, RequestResult::aborted().into()),
            RequestState::Resolving(resolver) => {
                resolver.cancel(&mut self.helpers);
                self.end(request, RequestResult::aborted().into());
            }
            RequestState::CheckingSupport(job)
            | RequestState::Planning { job, .. }
            | RequestState::CheckingForChanges(job) => {
                job.cancel(&mut self.helpers);
                self.end(request, RequestResult::aborted().into());
            }
            RequestState::Queued { .. } | RequestState::Building(_) => {
                let request = request.context.id;
                self.tell_engine(EngineEvent::Cancelled { request });
            }
            RequestState::RunningScripts(runner)
            | RequestState::RunningPreBuildHooks(runner, _)
            | RequestState::RunningPostBuildHooks(runner, _) => runner.cancel(signal, &mut self.reactor.children),
            // This is how the client says that it is done.
            RequestState::RunningInClient => self.end(request, RequestResult::exit(0).into()),
            RequestState::WindingUp(_) => self.stop_winding_up(request),
            RequestState::Ended(_) | RequestState::AwaitingUploads(..) | RequestState::Answered => {}
        }
    }
}
