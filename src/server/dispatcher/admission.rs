//! Queues requests for the workspace, takes the lock for them, and starts or rejects them as the engine says.

use super::Dispatcher;
use crate::base::{Error, error};
use crate::engine::{AdmissionClass, DropReason, EngineEvent, RequestId};
use crate::helpers::NodeVersionQuery;
use crate::protocol::{AdmissionError, Fallback, RequestResult};
use crate::server::request::{Request, RequestState};
use crate::server::request_context::RequestContext;
use crate::server::response::Response;
use crate::workspace::temp_folder;

impl Dispatcher {
    pub(super) fn submit(&mut self, request: &mut Request, class: AdmissionClass, node_version: NodeVersionQuery) {
        if let Some(holder) = self.enclosing_holder(request.context.peer.pid) {
            self.end(request, reentrancy_error(&holder).into());
            return;
        }

        let folder = temp_folder(self.root(), &request.environment);
        if folder != self.lock.temp_folder {
            if self.lock.lease.is_some() || self.engine.waiting().len() > 0 {
                let reason = "the daemon is busy with another RUSH_TEMP_FOLDER".to_owned();
                self.end(request, Response::Declined(Fallback::PrivateDaemonWithNotice, reason));
                return;
            }
            self.history.build_log.move_to(&folder);
            self.lock.temp_folder = folder;
        }

        let wait_timeout = if request.is_later_watch_pass() {
            None
        } else {
            request.context.wait_timeout()
        };
        self.tell_engine(EngineEvent::Submitted {
            request: request.context.id,
            class,
            wait_timeout,
        });
        request.is_submitted = true;
        request.state = RequestState::Queued {
            since: self.turn.now(),
            node_version,
        };
    }

    /// With the environment and umask of the first request in the queue.
    pub(super) fn take_lease(&mut self) {
        let first = self.engine.waiting().next();
        let Some(request) = first.and_then(|id| self.requests.get(&id)) else {
            // Whoever wanted it has left.
            self.note_lock_not_taken();
            return;
        };
        let id = request.context.id;
        let umask = request.context.invocation.umask;
        match self.lock.take(&request.environment, umask, &self.reactor) {
            Ok(true) => self.tell_engine(EngineEvent::LockTried { was_free: true }),
            Ok(false) => self.note_lock_not_taken(),
            Err(error) => {
                // The next request may not have the same trouble.
                self.abort(id, error);
                self.note_lock_not_taken();
                self.tell_engine(EngineEvent::LockMayBeFree);
            }
        }
    }

    /// Two holders would write the same outputs, so our work ends once the lock is lost.
    pub(super) fn check_lease(&mut self) {
        if let Err(error) = self.lock.check_lease(self.turn.now()) {
            for id in self.engine.admitted().to_vec() {
                self.abort(id, error.clone());
            }
        }
    }

    pub(super) fn probe_lock(&mut self) {
        if self.lock.probe(&self.reactor) {
            self.tell_engine(EngineEvent::LockTried { was_free: true });
        } else {
            self.note_lock_not_taken();
        }
    }

    fn note_lock_not_taken(&mut self) {
        self.tell_engine(EngineEvent::LockTried { was_free: false });
        let waiting: Vec<_> = self.engine.waiting().collect();
        for id in waiting {
            // Only a request that has not waited yet can have been started by this holder.
            if let Some(request) = self.requests.get(&id)
                && !request.has_waited
                && let Some(holder) = self.enclosing_holder(request.context.peer.pid)
            {
                self.abort(id, reentrancy_error(&holder));
            }
        }
    }

    /// What the request has waited for may have changed the configuration, so it is resolved again.
    pub(super) fn admit(&mut self, request: &mut Request) {
        let RequestState::Queued { since, node_version } = &request.state else {
            return;
        };
        // Asking a version manager's shim takes long, and is left out only if no time has passed.
        let node_version = if *since == self.turn.now() {
            node_version.clone()
        } else {
            NodeVersionQuery::default()
        };

        if let Some(error) = self.lock.lost_error() {
            self.end(request, error.into());
            return;
        }
        if let Some(lease) = &mut self.lock.lease {
            lease.publish_for(&request.environment);
        }
        if request.context.details.runs_native_rush {
            self.announce_start(request);
            request.state = RequestState::RunningInClient;
            return;
        }
        // A build's wait is over even if it cannot be planned. A global command has started only once it is resolved.
        if request.resolved_build.is_some() {
            self.announce_start(request);
        }
        self.start_resolving(request, node_version);
        self.requests_to_poll.push(request.context.id);
    }

    /// The request never got the workspace.
    pub(super) fn drop_waiter(&mut self, id: RequestId, reason: DropReason) {
        let Some(request) = self.requests.get(&id) else { return };
        let mut result = match reason {
            DropReason::TimedOut => timeout_result(&request.context, &self.workspace_view().obstacle()),
            DropReason::Cancelled => RequestResult {
                admission_error_code: Some(AdmissionError::Aborted),
                ..RequestResult::aborted()
            },
        };
        if request.resolved_build.is_some() {
            result.scheduled = Some(false);
            result.operation_results = Some(Vec::new());
        }
        self.update_request(id, |dispatcher, request| {
            request.is_submitted = false;
            dispatcher.end(request, result.into());
        });
    }
}

fn timeout_result(context: &RequestContext, obstacle: &str) -> RequestResult {
    if context.wait_options.no_wait {
        let message = format!("The workspace is busy, and --no-wait was given. It would wait for {obstacle}.");
        return RequestResult {
            admission_error_code: Some(AdmissionError::NoWait),
            ..RequestResult::error(message)
        };
    }
    let seconds = context.wait_timeout().unwrap_or_default().as_secs_f64();
    RequestResult {
        admission_error_code: Some(AdmissionError::WaitTimeout),
        ..RequestResult::error(format!("Timed out after {seconds} s of waiting for {obstacle}."))
    }
}

fn reentrancy_error(holder: &str) -> Error {
    error!("This command was started by {holder}, which holds the repository lock, so it would wait for ever.")
}
