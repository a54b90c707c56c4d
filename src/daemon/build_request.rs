//! An admitted bulk or phased command: its hooks, its plan, and its report.

use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Instant;

use nix::sys::signal::Signal;

use super::caller::Caller;
use super::ending::Ending;
use super::explain::Explainer;
use super::order::Order;
use super::parsed_build::ParsedBuild;
use super::performance::Performance;
use super::planner::{Planner, Preparation, strategy};
use super::reading::{Reading, Strategy};
use super::report::Report;
use super::services::Services;
use crate::base::Stream;
use crate::engine::{BuildId, BuildOptions, EngineEvent};
use crate::protocol::wording::printable;
use crate::protocol::{Progress, RequestResult, WatchProgress};
use crate::reactor::Completion;
use crate::workspace::{HookEvent, Refusal, ScriptSequence};

pub struct BuildRequest {
    caller: Rc<Caller>,
    pub parsed: ParsedBuild,
    /// Known once it is planned.
    pub reading: Option<Rc<Reading>>,
    /// Only for a client that has asked why operations run.
    pub explainer: Option<Explainer>,
    stage: Stage,
    admitted_at: Instant,
    is_later_pass: bool,
}

enum Stage {
    /// Looks for a reason to hand over, which must be found before a hook has had an effect.
    Surveying(Preparation),
    PreHooks(Performance),
    Preparing(Preparation),
    Building(Report),
    PostHooks(Performance, RequestResult),
    Over(Option<Ending>),
}

impl BuildRequest {
    pub fn new(caller: Rc<Caller>, parsed: ParsedBuild, is_later_pass: bool) -> Self {
        let (stage, admitted_at) = (Stage::Over(None), Instant::now());
        let mut request = Self {
            caller,
            parsed,
            reading: None,
            explainer: None,
            stage,
            admitted_at,
            is_later_pass,
        };
        let has_hooks = request.runs_hooks(HookEvent::PreRushBuild) && !is_later_pass;
        request.stage = if has_hooks { Stage::Surveying } else { Stage::Preparing }(Preparation::default());
        request
    }

    fn runs_hooks(&self, event: HookEvent) -> bool {
        let ever_comes = !(self.parsed.build.watch && event == HookEvent::PostRushBuild);
        ever_comes
            && self.parsed.build.command.runs_build_hooks
            && self.parsed.repository.has_hooks(event)
            && !self.caller.details.dry_run
    }

    fn hooks(&self, event: HookEvent) -> Performance {
        let Caller {
            environment, cwd, argv, ..
        } = &*self.caller;
        let is_wanted = self.runs_hooks(event) && !self.parsed.build.ignore_hooks;
        let scripts = if is_wanted {
            self.parsed.repository.hook_scripts(event, environment, cwd, argv)
        } else {
            Vec::new()
        };
        Performance::new(
            ScriptSequence::hooks(
                event,
                scripts,
                self.parsed.repository.shows_hook_output(self.parsed.build.debug),
            ),
            Completion::OnClose,
        )
    }

    pub fn poll(&mut self, services: &mut Services, planner: &mut Planner) -> Poll<Ending> {
        loop {
            if let Stage::Over(ending) = &mut self.stage {
                return ending.take().map_or(Poll::Pending, Poll::Ready);
            }
            match ready!(self.poll_stage(services, planner)) {
                Ok(stage) => self.stage = stage,
                Err(ending) => self.end(services, ending),
            }
        }
    }

    fn poll_stage(&mut self, services: &mut Services, planner: &mut Planner) -> Poll<Result<Stage, Ending>> {
        let caller = &self.caller;
        Poll::Ready(Ok(match &mut self.stage {
            Stage::Surveying(preparation) => {
                self.parsed.follow_configuration(services, planner, caller)?;
                let ParsedBuild { repository, build, .. } = &self.parsed;
                strategy(repository, caller, build)?;
                // The hook may yet mend what is merely wrong.
                if let Err(error @ Refusal::HandOver(_)) =
                    ready!(planner.poll_blueprint(services, preparation, caller, repository, build))
                {
                    return Poll::Ready(Err(error.into()));
                }
                if build.ignore_hooks {
                    services
                        .clients
                        .print(caller.request, Stream::Stdout, HookEvent::PreRushBuild.skipped_line());
                }
                Stage::PreHooks(self.hooks(HookEvent::PreRushBuild))
            }
            Stage::PreHooks(hooks) => match ready!(hooks.poll(services, caller)) {
                result if result.exit_code != 0 => return Poll::Ready(Err(Ending::from(result))),
                _ => Stage::Preparing(Preparation::default()),
            },
            Stage::Preparing(preparation) => {
                let Some(reading) = ready!(self.parsed.poll_reading(services, planner, preparation, caller))? else {
                    let line = "The command line selection parameters did not match any projects.\n";
                    services.clients.print(caller.request, Stream::Stdout, line);
                    return Poll::Ready(Err(Ending::from(RequestResult::exit(0))));
                };
                let is_asked_why = caller.details.explain || caller.details.dry_run;
                self.explainer = is_asked_why.then(|| Explainer::new(reading.clone()));
                self.reading = Some(reading.clone());
                Stage::Building(self.begin(services, reading))
            }
            Stage::PostHooks(hooks, result) => {
                let aborted = ready!(hooks.poll(services, caller)).aborted;
                Stage::Over(Some(Ending::from(if aborted {
                    RequestResult::aborted()
                } else {
                    std::mem::take(result)
                })))
            }
            Stage::Building(_) | Stage::Over(_) => return Poll::Pending,
        }))
    }

    fn begin(&self, services: &mut Services, reading: Rc<Reading>) -> Report {
        let (request, command) = (self.caller.request, &self.parsed.build.command);
        let has_post_hooks = self.runs_hooks(HookEvent::PostRushBuild) && !self.parsed.build.ignore_hooks;
        let options = BuildOptions {
            environment_hash: self.caller.context(&self.parsed.build),
            parallelism: self.parsed.build.parallelism(services.cores),
            allows_oversubscription: command.allow_oversubscription,
            is_incremental: command.incremental,
            fails_early: self.caller.fails_early && !has_post_hooks && !self.parsed.build.watch,
            is_dry_run: self.caller.details.dry_run,
        };
        services.build_count += 1;
        let build = BuildId(services.build_count);
        services.builds.insert(build, request);
        services.tell(EngineEvent::Planned {
            request,
            build,
            plan: reading.plan.clone(),
            options,
        });
        let mut notices = services.tracker.take_notices();
        match (&reading.files, &reading.terms.strategy) {
            (Err(reason), Strategy::SkipFiles) => {
                notices.push(format!("everything runs, because the inputs are unknown: {reason}"))
            }
            (_, Strategy::Cache(_, formula)) if !formula.is_shared() && services.is_news("private cache ids") => {
                let version = self.parsed.repository.rush_version(&self.caller.environment);
                notices.push(format!(
                    "the cache ids of Rush {version} are unknown here, so the two share no entries"
                ));
            }
            _ => {}
        }
        let order = Rc::new(Order {
            caller: self.caller.clone(),
            build: self.parsed.build.clone(),
            reading,
            environment: Default::default(),
        });
        // Only a plan makes a watch certain. A later pass is announced as soon as it is due.
        if self.parsed.build.watch && !self.is_later_pass && !options.is_dry_run {
            services
                .clients
                .report(request, Progress::Watch(WatchProgress::PassStarted { cause: None }));
        }
        let report = Report::open(&mut services.clients, order, options.parallelism);
        for notice in notices {
            log::info!("{notice}");
            services
                .clients
                .print(request, Stream::Stderr, format!("rushd: {}\n", printable(&notice)));
        }
        report
    }

    pub fn report(&mut self) -> Option<&mut Report> {
        if let Stage::Building(report) = &mut self.stage {
            Some(report)
        } else {
            None
        }
    }

    pub fn performance(&mut self) -> Option<&mut Performance> {
        if let Stage::PreHooks(hooks) | Stage::PostHooks(hooks, _) = &mut self.stage {
            Some(hooks)
        } else {
            None
        }
    }

    /// The result for a client that leaves while its work goes on.
    pub fn fail_early(&mut self, services: &mut Services) -> Option<RequestResult> {
        let (request, time) = (self.caller.request, self.admitted_at.elapsed());
        let report = self.report()?;
        let (result, unfinished) = (report.close(&mut services.clients, time), report.unfinished());
        let (verbs, them) = if unfinished.count == 1 {
            ("operation continues and holds", "it")
        } else {
            ("operations continue and hold", "them")
        };
        let notice = format!(
            "rushd: {} {verbs} the repository lock: {}.\nrushd: follow {them} with: rushd-client daemon status --watch\n",
            unfinished.count,
            printable(&unfinished.list(usize::MAX)),
        );
        if unfinished.count > 0 {
            services.clients.print(request, Stream::Stderr, notice);
        }
        Some(result)
    }

    pub fn conclude(&mut self, services: &mut Services) {
        let time = self.admitted_at.elapsed();
        let Some(result) = self.report().map(|report| report.close(&mut services.clients, time)) else {
            return;
        };
        self.stage = match result.aborted || !services.clients.is_attended(self.caller.request) {
            true => Stage::Over(Some(Ending::from(result))),
            false => Stage::PostHooks(self.hooks(HookEvent::PostRushBuild), result),
        };
    }

    pub fn cancel(&mut self, services: &mut Services, signal: Signal) {
        match &mut self.stage {
            Stage::Surveying(_) | Stage::Preparing(_) => self.end(services, Ending::from(RequestResult::aborted())),
            Stage::PreHooks(hooks) | Stage::PostHooks(hooks, _) => hooks.cancel(services, signal),
            Stage::Building(_) => services.tell(EngineEvent::Cancelled {
                request: self.caller.request,
            }),
            Stage::Over(_) => {}
        }
    }

    fn end(&mut self, services: &mut Services, ending: Ending) {
        if let Stage::Surveying(preparation) | Stage::Preparing(preparation) = &mut self.stage {
            preparation.abandon(services);
        }
        self.stage = Stage::Over(Some(ending));
    }
}
