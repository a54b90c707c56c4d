//! Takes a build through its hooks and its planning, gives it to the engine, and reports its end.

use std::path::Path;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Dispatcher;
use crate::base::{Stream, error, now_us};
use crate::engine::{BuildId, BuildOptions, EngineEvent, RequestId};
use crate::exec::SequenceRunner;
use crate::plan::{BuildContext, Explainer, PlanJob, ResolvedBuild};
use crate::protocol::{Message, RequestResult};
use crate::reactor::Completion;
use crate::report::{BuildReport, CANCELLED, ReportOptions};
use crate::server::request::{AfterPlugins, Request, RequestState};
use crate::workspace::{HookEvent, Refusal, phantom_folders};

/// A build that the engine has. Each pass of a watch is one.
pub(super) struct ClientBuild {
    pub request: RequestId,
    pub context: Rc<BuildContext>,
    pub report: BuildReport,
    pub explainer: Explainer,
    /// Set once `daemon history` has it, which after an early failure is before its end.
    past_build_id: Option<u64>,
}

impl ClientBuild {
    fn add_to_history(&mut self, temp_folder: &Path, time: Duration, result: &RequestResult) {
        let Some(past_build) = self.report.past_build(time, result) else {
            return;
        };
        match past_build.add_to(temp_folder, self.past_build_id, self.context.umask()) {
            Ok(id) => self.past_build_id = Some(id),
            Err(error) => log::info!("{error}"),
        }
    }
}

/// `None` if no project is selected.
pub(super) type PlanResult = Result<Option<BuildContext>, Refusal>;

impl Dispatcher {
    pub(super) fn start_build_task(&mut self, request: &mut Request, resolved: Rc<ResolvedBuild>) {
        if resolved.arguments.watch && !resolved.invocation.is_dry_run {
            self.start_watch(request);
        }
        let has_hooks = resolved.has_hooks(HookEvent::PreRushBuild) && !request.is_later_watch_pass();
        let job = PlanJob::new(resolved);
        request.state = if has_hooks {
            RequestState::CheckingSupport(job)
        } else {
            RequestState::Planning {
                job,
                has_run_hooks: false,
            }
        };
    }

    pub(super) fn start_pre_build_hooks(&mut self, request: &mut Request, resolved: Rc<ResolvedBuild>) {
        if resolved.arguments.ignore_hooks {
            let line = HookEvent::PreRushBuild.skipped_line();
            self.clients.print(request.context.id, Stream::Stdout, line);
        }
        let runner = hook_runner(request, &resolved, HookEvent::PreRushBuild);
        request.state = RequestState::RunningPreBuildHooks(runner, resolved);
    }

    pub(super) fn finish_pre_build_hooks(
        &mut self,
        request: &mut Request,
        resolved: Rc<ResolvedBuild>,
        result: RequestResult,
    ) {
        if result.exit_code != 0 {
            self.end(request, result.into());
            return;
        }
        request.state = RequestState::Planning {
            has_run_hooks: resolved.runs_hooks(HookEvent::PreRushBuild),
            job: PlanJob::new(resolved),
        };
    }

    /// The build log is read meanwhile, since a plan is of no use without the records.
    pub(super) fn poll_plan(&mut self, job: &mut PlanJob) -> Poll<PlanResult> {
        let keys = &mut self.history.keys;
        let planned = job.poll(
            &mut self.planner,
            &mut self.tracker,
            &mut self.helpers,
            keys,
            &self.turn,
        );
        let has_all_records = self.read_build_log();
        match planned {
            Poll::Ready(Ok(Some(_))) if !has_all_records => Poll::Pending,
            planned => planned,
        }
    }

    /// Returns whether it has come to the end.
    fn read_build_log(&mut self) -> bool {
        for (key, record) in self.history.build_log.read_records(&mut self.history.keys) {
            self.tell_engine(EngineEvent::RecordFound { key, record });
        }
        if self.history.build_log.has_unread_records() {
            self.turn.request_another();
            return false;
        }
        if let Some(lease) = &self.lock.lease {
            self.history
                .build_log
                .write_pending(&self.engine, &self.history.keys, lease);
        }
        true
    }

    pub(super) fn finish_planning(&mut self, request: &mut Request, planned: PlanResult, has_run_hooks: bool) {
        match planned {
            Ok(Some(mut build_context)) => {
                let build = build_context.resolved.clone();
                if let Some(setup) = request.plugins_to_load(build.plugins.as_ref()) {
                    self.load_plugins(request, setup, AfterPlugins::Planning { build, has_run_hooks });
                    return;
                }
                build_context.plugin_host = request.plugin_host.clone();
                self.start_build(request, Rc::new(build_context));
            }
            Ok(None) => {
                let line = "The command line selection parameters did not match any projects.\n";
                self.clients.print(request.context.id, Stream::Stdout, line);
                self.end(request, RequestResult::exit(0).into());
            }
            Err(refusal) if has_run_hooks => self.end(request, forbid_hand_over(refusal).into()),
            Err(refusal) => self.end(request, refusal.into()),
        }
    }

    fn start_build(&mut self, request: &mut Request, build_context: Rc<BuildContext>) {
        let id = request.context.id;
        self.build_count += 1;
        let build_id = BuildId(self.build_count);
        let options = build_options(request, &build_context);
        let report_options = report_options(request, &build_context, &options);
        self.tell_engine(EngineEvent::Planned {
            request: id,
            build: build_id,
            plan: build_context.plan().clone(),
            options,
        });
        request.state = RequestState::Building(build_id);
        request.resolved_build = Some(build_context.resolved.clone());
        self.note_watch_pass_planned(request, &build_context);

        let waited = request.clock.since_arrival(Instant::now());
        let arrived_us = now_us().saturating_sub(waited.as_micros() as u64);
        let mut report = BuildReport::new(build_context.clone(), report_options, arrived_us);
        self.clients.send_report(id, report.take_messages());
        for notice in self.take_planning_notices(&build_context) {
            log::info!("{notice}");
            self.clients.notify(id, &notice);
        }

        let details = &request.context.details;
        if details.reset_state && !build_context.observes() && !request.is_later_watch_pass() {
            let notice = "--reset-state does nothing, because this command is not observed";
            self.clients.notify(id, notice);
        }
        let active = ClientBuild {
            request: id,
            explainer: Explainer::new(build_context.clone()),
            past_build_id: None,
            context: build_context,
            report,
        };
        self.builds.insert(build_id, active);
    }

    fn take_planning_notices(&mut self, build_context: &BuildContext) -> Vec<String> {
        let mut notices = self.tracker.take_notices();
        if let Some(reason) = build_context.unknown_inputs_reason() {
            notices.push(format!("everything runs, because the inputs are unknown: {reason}"));
        }
        notices.extend(build_context.hashed.tracked_output_notices());
        notices.extend(phantom_folder_notices(&build_context.resolved));
        if build_context.has_private_cache_ids() && !self.has_warned_of_private_cache_ids {
            self.has_warned_of_private_cache_ids = true;
            let version = &build_context.arguments().rush_version;
            notices.push(format!(
                "the cache ids of Rush {version} are unknown here, so the two share no entries"
            ));
        }
        notices
    }

    /// Sends what the reports have held back, at the end of a turn.
    pub(super) fn flush_reports(&mut self) {
        for build in self.builds.values_mut() {
            build.report.flush();
            self.clients.send_report(build.request, build.report.take_messages());
        }
    }

    pub fn send_estimate(&mut self, id: RequestId) {
        let mut remaining_ms = None;
        // Nothing here tells how long the operations of other builds will take.
        if !self.engine.stalled().any(|stalled| stalled == id)
            && let Some(request) = self.requests.get(&id)
            && let RequestState::Building(build_id) = request.state
            && let Some(build) = self.builds.get(&build_id)
        {
            remaining_ms = build.report.remaining_ms(&self.engine);
        }
        self.clients.send(id, |request_id| Message::Estimate {
            request_id,
            remaining_ms,
        });
    }

    /// The client gets its result and leaves, while the rest of the build goes on.
    pub(super) fn fail_early(&mut self, id: BuildId) {
        let Some(request) = self.builds.get(&id).map(|build| build.request) else {
            return;
        };
        self.update_request(request, |dispatcher, request| {
            if dispatcher.is_private {
                // Nothing may stay behind a private daemon's client.
                dispatcher.cancel(request, Signal::SIGTERM);
            } else if let Some(build) = dispatcher.builds.get_mut(&id) {
                let time = request.clock.since_start(Instant::now());
                let result = build.report.finish_early(time);
                build.add_to_history(&dispatcher.lock.temp_folder, time, &result);
                dispatcher
                    .clients
                    .send_report(build.request, build.report.take_messages());
                dispatcher.send_response(request, result.into());
            }
        });
    }

    pub(super) fn finish_build(&mut self, id: BuildId) {
        self.cancel_pnpm_syncs(id);
        self.cancel_observation_checks(id);
        self.executor.finish_build(id);
        let Some(mut build) = self.builds.remove(&id) else {
            return;
        };
        self.update_request(build.request, |dispatcher, request| {
            let time = request.clock.since_start(Instant::now());
            let result = build.report.finish(time, abort_reason(request));
            build.add_to_history(&dispatcher.lock.temp_folder, time, &result);
            dispatcher
                .clients
                .send_report(build.request, build.report.take_messages());
            // The hooks may read it.
            if let Some(entry) = build.report.telemetry_entry(time, &result) {
                dispatcher.log_telemetry(request, &entry);
            }
            let runs_hooks = build.context.resolved.runs_hooks(HookEvent::PostRushBuild);
            if !runs_hooks || result.aborted || !dispatcher.clients.has_client(build.request) {
                dispatcher.end(request, result.into());
            } else {
                let runner = hook_runner(request, &build.context.resolved, HookEvent::PostRushBuild);
                request.state = RequestState::RunningPostBuildHooks(runner, result);
                dispatcher.requests_to_poll.push(build.request);
            }
        });
    }
}

/// Rush looks for them in the commands that have build hooks.
fn phantom_folder_notices(build: &ResolvedBuild) -> Vec<String> {
    if !build.arguments.command.runs_build_hooks || build.arguments.is_later_watch_pass {
        return Vec::new();
    }
    let repository = &build.config.repository;
    let mut notices = Vec::new();
    for folder in phantom_folders(&repository.root, &repository.temp_folder(&build.environment)) {
        notices.push(format!(
            "{} is a phantom folder, where projects can find packages that they do not declare; best delete it",
            folder.display()
        ));
    }
    notices
}

fn build_options(request: &Request, build_context: &BuildContext) -> BuildOptions {
    let arguments = build_context.arguments();
    // The hooks come after the last operation, and their output needs the client.
    let has_post_build_hooks = build_context.resolved.runs_hooks(HookEvent::PostRushBuild);
    let choices = request.watch_choices();
    BuildOptions {
        environment_hash: build_context.environment_hash(),
        parallelism: choices.parallelism.unwrap_or(build_context.parallelism()),
        is_invalidated: choices.is_invalidated,
        allows_oversubscription: arguments.command.allow_oversubscription,
        is_incremental: arguments.command.incremental,
        fails_early: request.context.fails_early && !has_post_build_hooks && !arguments.watch,
        is_dry_run: request.context.details.dry_run,
        may_write_cache: build_context.is_cache_writable(),
        uses_observations: build_context.observes(),
        resets_state: request.context.details.reset_state && !request.is_later_watch_pass(),
        uses_pnpm_sync: build_context.graph().repository.uses_pnpm_sync(),
    }
}

fn report_options(request: &Request, build_context: &BuildContext, options: &BuildOptions) -> ReportOptions {
    let choices = request.watch_choices();
    let context = &request.context;
    ReportOptions {
        palette: context.palette,
        columns: context.columns,
        parallelism: options.parallelism,
        is_verbose: choices.is_verbose.unwrap_or(build_context.arguments().verbose),
        is_short: context.details.wants_short_report,
        shows_causes: choices.shows_causes.unwrap_or(context.details.explain),
    }
}

/// Unless somebody has asked for it, only a watch aborts operations, when their inputs have changed again.
fn abort_reason(request: &Request) -> &'static str {
    match &request.watch {
        Some(watch) if !watch.is_pass_cancelled => "stopped, because its inputs have changed again",
        _ => CANCELLED,
    }
}

fn hook_runner(request: &Request, resolved: &ResolvedBuild, event: HookEvent) -> SequenceRunner {
    SequenceRunner::new(
        resolved.hooks(event),
        request.context.script_options(Completion::OnClose),
    )
}

/// For a build whose `preRushBuild` hooks have run. Native Rush would run them a second time.
pub(super) fn forbid_hand_over(refusal: Refusal) -> Refusal {
    let Refusal::HandOver(hand_over) = refusal else {
        return refusal;
    };
    error!(
        "Since the preRushBuild hooks ran, only native Rush can do this build: {}. Run the command again.",
        hand_over.reason
    )
    .into()
}
