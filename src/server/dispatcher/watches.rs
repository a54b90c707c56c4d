//! Takes a watch from one pass to the next. The engine says when to look for changes, and when a pass is due.

use std::rc::Rc;
use std::time::Duration;

use super::Dispatcher;
use super::builds::PlanResult;
use crate::engine::{EngineEvent, Fingerprint, RequestId};
use crate::helpers::NodeVersionQuery;
use crate::observation::{Change, WatchedPathsCheck};
use crate::plan::{BuildContext, PlanJob, WatchChanges, WatchedInputs};
use crate::protocol::wording::{elapsed, printable};
use crate::protocol::{Progress, WatchProgress};
use crate::server::request::{Request, RequestState, Watch};
use crate::server::request_clock::RequestClock;
use crate::server::response::Response;

const NOTHING_SELECTED: &str = "No project is selected.";

impl Dispatcher {
    /// Does nothing for a later pass.
    pub(super) fn start_watch(&mut self, request: &mut Request) {
        if request.watch.is_none() {
            request.watch = Some(Watch::default());
            self.tracker.set_is_for_one_build(false);
            let request = request.context.id;
            self.tell_engine(EngineEvent::WatchStarted { request });
        }
    }

    /// Does nothing for a request that is no watch.
    pub(super) fn end_watch(&mut self, request: &mut Request) {
        if request.watch.take().is_some() {
            let request = request.context.id;
            self.tell_engine(EngineEvent::WatchEnded { request });
        }
    }

    pub(super) fn note_watch_pass_planned(&mut self, request: &mut Request, context: &Rc<BuildContext>) {
        let Some(watch) = &mut request.watch else { return };
        watch.current_pass = Some(context.clone());
        watch.choices.is_invalidated = false;
        // Only a plan makes a watch certain. A later pass is announced as soon as it is due.
        if watch.last_pass.is_none() {
            self.send_watch_progress(request.context.id, WatchProgress::PassStarted { cause: None });
        }
    }

    pub(super) fn end_watch_pass(&mut self, request: &mut Request, response: Response) {
        let (Some(watch), Some(build)) = (&mut request.watch, &request.resolved_build) else {
            return;
        };
        let id = request.context.id;
        let last_check = watch.last_check.take();
        if let Some(context) = watch.current_pass.take() {
            let progress = WatchProgress::PassEnded {
                has_succeeded: matches!(&response, Response::Result(result) if result.exit_code == 0),
                project_count: context.graph().selected_project_count,
                was_aborted: matches!(&response, Response::Result(result) if result.aborted),
            };
            self.send_watch_progress(id, progress);
            watch.last_pass = Some(WatchedInputs::Planned(context));
        } else {
            let error = unplanned_reason(response);
            watch.last_pass = match last_check {
                // A check loads no plugin. It would find the workspace mended, and start pass after pass.
                Some(inputs) if watch.has_refused_plugins => Some(inputs),
                _ => Some(WatchedInputs::Unplanned(error.clone())),
            };
            self.send_watch_progress(id, WatchProgress::PassUnplanned { error });
        }
        watch.changes = WatchChanges::default();
        watch.has_refused_plugins = false;
        watch.is_pass_cancelled = false;

        self.tell_engine(EngineEvent::WatchPassEnded {
            request: id,
            debounce: build.arguments.command.watch_debounce,
        });
        request.state = RequestState::WaitingForChanges;
        request.is_submitted = false;
        request.has_waited = false;
    }

    /// The check plans the build that a pass would now have, and compares that with the last pass.
    pub(super) fn start_checking_for_changes(&mut self, request: &mut Request) {
        let (RequestState::WaitingForChanges, Some(watch), Some(build)) =
            (&request.state, &request.watch, &request.resolved_build)
        else {
            return;
        };
        // Asking a version manager's shim takes long, so it is left to the pass unless Node.js may be what stopped that.
        let job = match watch.last_pass {
            Some(WatchedInputs::Planned(_)) => PlanJob::new(build.clone()),
            Some(WatchedInputs::Unplanned(_)) | None => PlanJob::with_new_node_check(build.clone()),
        };
        request.state = RequestState::CheckingForChanges(job);
        self.requests_to_poll.push(request.context.id);
    }

    pub(super) fn check_observed_paths(&mut self, request: &mut Request, planned: PlanResult) {
        let reason = match planned {
            Ok(Some(context)) => {
                let check = WatchedPathsCheck::new(Rc::new(context));
                request.state = RequestState::CheckingObservedPaths(Box::new(check));
                return;
            }
            Ok(None) => NOTHING_SELECTED.to_owned(),
            Err(refusal) => unplanned_reason(refusal.into()),
        };
        self.finish_checking_for_changes(request, WatchedInputs::Unplanned(reason), Vec::new());
    }

    pub(super) fn finish_checking_for_changes(
        &mut self,
        request: &mut Request,
        inputs: WatchedInputs,
        changed_paths: Vec<Change>,
    ) {
        request.state = RequestState::WaitingForChanges;
        let must_poll = match &inputs {
            WatchedInputs::Planned(context) => self.tracker.has_unwatched_inputs(&context.git_view),
            // What mends a broken workspace, such as an install, may touch no watched folder.
            WatchedInputs::Unplanned(_) => true,
        };

        let Some(watch) = &mut request.watch else { return };
        if let Some(last_pass) = &watch.last_pass {
            watch.changes = inputs.changes_since(last_pass);
        }
        watch.last_check = Some(inputs);
        watch.note_changed_paths(changed_paths);
        if let Some((operation, requestor)) = self.executor.ipc_workers.first_request(request.context.id) {
            watch.changes.add_run_request(operation, &printable(requestor));
        }
        self.tell_engine(EngineEvent::WatchInputsChecked {
            request: request.context.id,
            changes: watch.changes.for_engine(),
            must_poll,
        });
    }

    pub(super) fn start_watch_pass(&mut self, request: &mut Request) {
        let (Some(watch), Some(admission)) = (&mut request.watch, &request.queued_as) else {
            return;
        };
        watch.answered_paths = std::mem::take(&mut watch.changed_paths);
        let mut cause = watch.changes.describe_all();
        if std::mem::take(&mut watch.choices.is_pass_wanted) {
            cause.get_or_insert("you asked for it".to_owned());
        }
        let cause = cause.unwrap_or_else(|| "files changed under the last build".to_owned());
        self.send_watch_progress(request.context.id, WatchProgress::PassStarted { cause: Some(cause) });

        for key in self.executor.ipc_workers.take_requests(request.context.id) {
            self.tell_engine(EngineEvent::RunRequested { key });
        }

        // Not before now: the check for changes has compared the first pass with a plan of the same phases.
        Rc::make_mut(&mut request.context.invocation).is_later_watch_pass = true;
        let class = admission.class;
        request.clock = RequestClock::new(self.turn.now());
        self.submit(request, class, NodeVersionQuery::default());
    }

    /// An IPC worker that asks for a run has the watches look for changes, which is where its request is found.
    pub(super) fn report_run_requests(&mut self) {
        if self.executor.ipc_workers.take_has_new_request() {
            self.tell_engine(EngineEvent::FilesChanged);
        }
    }

    pub(super) fn end_unused_ipc_workers(&mut self) {
        let is_watching = |id| self.requests.get(&id).is_some_and(|request| request.watch.is_some());
        self.executor
            .ipc_workers
            .end_unused(is_watching, &mut self.reactor.children, self.turn.now());
    }

    pub(super) fn warn_of_rebuild_loop(&mut self, id: RequestId, input: Fingerprint, pause: Option<Duration>) {
        let Some(watch) = self.requests.get(&id).and_then(|request| request.watch.as_ref()) else {
            return;
        };
        let change = watch.changes.describe(input).unwrap_or("an input changed");
        let consequence = match pause {
            Some(pause) => format!("the next waits for {}", elapsed(pause)),
            None => "that starts no further one. If you made the change, save the file with another edit. If the \
                     build did, list it in incrementalBuildIgnoredGlobs"
                .to_owned(),
        };
        let message = format!("{change} during each of the last passes, so {consequence}.");
        self.send_watch_progress(id, WatchProgress::Notice { message });
    }

    pub(super) fn send_watch_progress(&mut self, request: RequestId, progress: WatchProgress) {
        self.clients.send_progress(request, Progress::Watch(progress));
    }
}

fn unplanned_reason(response: Response) -> String {
    match response {
        Response::Result(result) => result.error_message.unwrap_or_else(|| NOTHING_SELECTED.to_owned()),
        Response::Declined(_, reason) => format!("This watch cannot build, because {reason}."),
    }
}
