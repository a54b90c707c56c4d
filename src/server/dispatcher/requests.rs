//! Takes a request from its arrival to its task, and from the end of that to its response.

use std::task::{Poll, ready};
use std::time::Instant;

use super::Dispatcher;
use crate::base::{Result, Stream};
use crate::engine::{AdmissionClass, EngineEvent};
use crate::exec::SequenceRunner;
use crate::helpers::{NodeVersionQuery, PluginHost};
use crate::plan::{AdmissionKey, Resolved, Resolver, Task, WatchedInputs};
use crate::protocol::{Fallback, InvocationKind, Message, RequestOutcome, RequestResult, RequestStart};
use crate::server::request::{AfterPlugins, Request, RequestState};
use crate::server::request_context::RequestContext;
use crate::server::response::Response;
use crate::workspace::{Refusal, ScriptSequence, find_root};

impl Dispatcher {
    /// It is first polled in this turn's `advance`.
    pub fn add_request(&mut self, context: RequestContext) {
        let name = RequestStart::command_name_of(&context.invocation.argv);
        log::debug!(
            "request {} from pid {}: {}",
            context.id.0,
            context.peer.pid,
            name.escape_debug()
        );
        let request = Request::new(context, self.turn.now());
        self.requests.insert(request.context.id, Box::new(request));
    }

    pub(super) fn poll_requests(&mut self) {
        for id in std::mem::take(&mut self.requests_to_poll) {
            self.update_request(id, Self::advance_request);
        }
    }

    /// Takes the request through its states until it must wait.
    fn advance_request(&mut self, request: &mut Request) {
        loop {
            if self.poll_state(request).is_pending() {
                return;
            }
        }
    }

    /// Ready when the request has gone on to another state.
    fn poll_state(&mut self, request: &mut Request) -> Poll<()> {
        match &mut request.state {
            // Native Rush may be what mends a broken configuration, so nothing is resolved for it.
            RequestState::New if request.context.details.runs_native_rush => {
                self.submit(request, AdmissionClass::Native, NodeVersionQuery::default());
            }
            RequestState::New => self.start_resolving(request, NodeVersionQuery::default()),
            RequestState::Resolving(resolver) => match ready!(resolver.poll(&mut self.planner, &mut self.helpers)) {
                Ok(resolved) => self.follow_resolution(request, resolved),
                Err(refusal) => self.end(request, refusal.into()),
            },
            RequestState::LoadingPlugins(..) => ready!(self.poll_plugins(request)),
            RequestState::RunningScripts(runner) => {
                let result = ready!(self.poll_scripts(request.context.id, runner));
                if !result.aborted {
                    self.log_global_command(request, result.exit_code);
                }
                self.end(request, result.into());
            }

            RequestState::CheckingSupport(job) => {
                let checked = ready!(job.poll_support(
                    &mut self.planner,
                    &mut self.tracker,
                    &mut self.helpers,
                    &mut self.history.keys,
                    &self.turn
                ));
                match checked {
                    Ok(build) => self.start_pre_build_hooks(request, build),
                    Err(refusal) => self.end(request, refusal.into()),
                }
            }
            RequestState::RunningPreBuildHooks(runner, build) => {
                let result = ready!(self.poll_scripts(request.context.id, runner));
                let build = build.clone();
                self.finish_pre_build_hooks(request, build, result);
            }
            RequestState::Planning { job, has_run_hooks } => {
                let planned = ready!(self.poll_plan(job));
                let has_run_hooks = *has_run_hooks;
                self.finish_planning(request, planned, has_run_hooks);
            }
            RequestState::RunningPostBuildHooks(runner, build_result) => {
                let hooks_result = ready!(self.poll_scripts(request.context.id, runner));
                if let Some(error) = &hooks_result.error_message
                    && !hooks_result.aborted
                {
                    self.clients.notify(
                        request.context.id,
                        &format!("a postRushBuild hook did not run: {error}"),
                    );
                }
                let result = if hooks_result.aborted {
                    hooks_result
                } else {
                    std::mem::take(build_result)
                };
                self.end(request, result.into());
            }
            RequestState::CheckingForChanges(job) => {
                let planned = ready!(self.poll_plan(job));
                self.check_observed_paths(request, planned);
            }
            RequestState::CheckingObservedPaths(check) => {
                let changed_paths = ready!(check.poll(&self.history, &mut self.tracker, &self.turn));
                let context = check.context.clone();
                request.resolved_build = Some(context.resolved.clone());
                self.finish_checking_for_changes(request, WatchedInputs::Planned(context), changed_paths);
            }

            RequestState::AwaitingUploads(_, uploads) => {
                if !uploads.iter().all(|&upload| self.executor.remote.is_finished(upload)) {
                    return Poll::Pending;
                }
                self.reply(request);
            }

            RequestState::WindingUp(_) => {
                ready!(self.poll_winding_up(request));
                self.stop_winding_up(request);
            }

            RequestState::WaitingForChanges => {
                // Only for its notices.
                let _ = self.poll_telemetry_calls(request);
                return Poll::Pending;
            }

            // These wait for the engine or for the client.
            RequestState::Queued { .. }
            | RequestState::RunningInClient
            | RequestState::Building(_)
            | RequestState::Ended(_)
            | RequestState::Answered => return Poll::Pending,
        }
        Poll::Ready(())
    }

    /// `node_version` is kept if it is already answered.
    pub(super) fn start_resolving(&mut self, request: &mut Request, node_version: NodeVersionQuery) {
        match self.new_resolver(request) {
            Ok(resolver) => request.state = RequestState::Resolving(resolver.with_node_version(node_version)),
            Err(refusal) if request.context.invocation.kind == InvocationKind::Rushx => {
                self.end(request, refusal.without_lock().into());
            }
            Err(refusal) => self.end(request, refusal.into()),
        }
    }

    fn new_resolver(&mut self, request: &Request) -> Result<Resolver, Refusal> {
        // Only a private daemon can be outside a repository, for `rushx`.
        let config = if self.is_private && find_root(self.root()).is_none() {
            None
        } else {
            Some(self.planner.config_loader.current(&mut self.tracker)?)
        };
        let invocation = request.context.invocation.clone();
        Ok(Resolver::new(invocation, config, request.queued_as.clone()))
    }

    /// A request that needs admission comes here twice: first to be queued, and once it is admitted to start its task.
    fn follow_resolution(&mut self, request: &mut Request, resolved: Resolved) {
        request.environment = resolved.environment.clone();
        if let Task::Build(build) = &resolved.task {
            request.resolved_build = Some(build.clone());
        }
        if let Some(warning) = &resolved.warning
            && request.node_warning != resolved.warning
        {
            self.clients
                .print(request.context.id, Stream::Stderr, format!("{warning}\n"));
            request.node_warning = resolved.warning.clone();
        }

        let is_admitted = request.is_submitted;
        match &resolved.admission {
            Some(admission) if !is_admitted && self.must_queue(request, admission) => {
                self.queue(request, admission.clone(), resolved.node_version);
            }
            _ => {
                let is_announced = is_admitted && matches!(resolved.task, Task::Build(_));
                if !is_announced && !matches!(resolved.task, Task::Help(_)) {
                    self.announce_start(request);
                }
                // Each pass of a watch gives plugins whose process has failed another try.
                if request.plugin_host.as_ref().is_some_and(PluginHost::has_failed) {
                    request.forget_plugin_host();
                }
                match request.plugins_to_load(resolved.task.plugins()) {
                    Some(setup) => self.load_plugins(request, setup, AfterPlugins::Task(Box::new(resolved))),
                    None => self.start_task(request, resolved),
                }
            }
        }
    }

    /// A dry run only reads. It queues if that is the way to another daemon, or to another temp folder's build log.
    fn must_queue(&self, request: &Request, admission: &AdmissionKey) -> bool {
        !request.context.details.dry_run
            || admission.temp_folder != self.lock.temp_folder
            || (!admission.takes_lock && !self.is_private)
    }

    fn queue(&mut self, request: &mut Request, admission: AdmissionKey, node_version: NodeVersionQuery) {
        if !admission.takes_lock && !self.is_private {
            // It must neither wait for the slots and operations of others, nor hold them up.
            let reason = "the command is safe beside others, and takes no lock".to_owned();
            self.end(request, Response::Declined(Fallback::PrivateDaemon, reason));
            return;
        }
        self.lock.is_waived = !admission.takes_lock;
        let class = admission.class;
        request.queued_as = Some(admission);
        self.submit(request, class, node_version);
    }

    pub(super) fn announce_start(&mut self, request: &mut Request) {
        request.clock.start(self.turn.now());
        self.clients
            .send(request.context.id, |request_id| Message::RequestStarted { request_id });
    }

    pub(super) fn start_task(&mut self, request: &mut Request, resolved: Resolved) {
        let id = request.context.id;
        let options = request.context.script_options(resolved.completion);
        match resolved.task {
            Task::Help(text) => {
                self.clients.print(id, Stream::Stdout, text);
                self.end(request, RequestResult::exit(0).into());
            }
            Task::Rushx(rushx) => {
                request.state =
                    RequestState::RunningScripts(SequenceRunner::new(ScriptSequence::rushx(*rushx), options));
            }
            Task::GlobalCommand(global) if request.context.details.runs_scripts => {
                request.global_telemetry = global.telemetry;
                let script = global.script;
                self.clients.send(id, |request_id| Message::RunScript {
                    request_id,
                    text: script.text,
                    folder: script.folder.to_string_lossy().into_owned(),
                    environment: script.environment,
                });
                request.state = RequestState::RunningInClient;
            }
            Task::GlobalCommand(global) => {
                request.global_telemetry = global.telemetry;
                request.state =
                    RequestState::RunningScripts(SequenceRunner::new(ScriptSequence::global(global.script), options));
            }
            Task::Build(build) => self.start_build_task(request, build),
        }
    }

    /// The response of a request that the engine knows waits for the release of the lease.
    pub(super) fn end(&mut self, request: &mut Request, response: Response) {
        request.state = RequestState::Ended(response);
        if request.is_submitted {
            let request = request.context.id;
            self.tell_engine(EngineEvent::RequestFinished { request });
        } else {
            self.reply(request);
        }
    }

    /// Sends the response of a request that has ended, or lets a watch go on.
    pub(super) fn reply(&mut self, request: &mut Request) {
        let Some(response) = request.take_response() else {
            return;
        };
        // What keeps the first pass from being planned is most likely a mistake on the command line.
        if let Some(watch) = &request.watch
            && (watch.last_pass.is_some() || watch.current_pass.is_some())
        {
            self.end_watch_pass(request, response);
        } else {
            self.end_watch(request);
            request.state = RequestState::WindingUp(response);
            if self.poll_winding_up(request).is_ready() {
                self.stop_winding_up(request);
            }
        }
    }

    fn poll_winding_up(&mut self, request: &mut Request) -> Poll<()> {
        // The next command may need a worker's port.
        if self.executor.ipc_workers.has_idle_worker_of(request.context.id) {
            return Poll::Pending;
        }
        self.poll_telemetry_calls(request)
    }

    pub(super) fn stop_winding_up(&mut self, request: &mut Request) {
        if let Some(response) = request.take_response() {
            self.send_response(request, response);
        }
    }

    pub(super) fn send_response(&mut self, request: &Request, mut response: Response) {
        if request
            .cancellation
            .as_ref()
            .is_some_and(|cancellation| cancellation.moves_to_successor)
        {
            response = Response::Declined(Fallback::NextDaemon, "the daemon is being replaced".to_owned());
        } else if let Response::Result(result) = &mut response {
            self.complete_result(request, result);
        }
        self.clients
            .send_last(request.context.id, |wire_id| response.into_message(wire_id));
    }

    /// Adds why the request was cancelled, and how long it has waited.
    fn complete_result(&mut self, request: &Request, result: &mut RequestResult) {
        let id = request.context.id;
        let now = Instant::now();
        let total_time = request.clock.since_arrival(now);
        log::debug!("request {}: {:?} after {total_time:?}", id.0, result.outcome);

        if result.aborted
            && let Some(cancellation) = &request.cancellation
        {
            if let Some(error) = &cancellation.error {
                result.outcome = RequestOutcome::Failure;
                result.error_message = Some(error.to_string());
            } else if cancellation.needs_last_line {
                let command = RequestStart::command_name_of(&request.context.invocation.argv);
                self.clients.print_cancelled(id, command);
            }
        }
        if request.has_waited
            && let Some(waited) = request.clock.waited(now)
        {
            result.waited_ms = Some(waited.as_millis() as u64);
            result.executed_ms = Some(total_time.saturating_sub(waited).as_millis() as u64);
        }
    }
}
