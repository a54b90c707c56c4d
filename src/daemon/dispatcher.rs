//! Owns the requests and the runs, and performs what the engine decides.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use nix::sys::signal::Signal;

use super::ending::Ending;
use super::explain::Explainer;
use super::fleet::Fleet;
use super::lineage::enclosing_holder;
use super::order::Order;
use super::performance::Performance;
use super::planner::Planner;
use super::report::Report;
use super::request::Request;
use super::routing::Routing;
use super::run::Run;
use super::services::{Owner, Services};
use super::session::Peer;
use super::status::{StatusBoard, View};
use super::watch::Watch;
use crate::base::{Error, error};
use crate::engine::{Action, DirtyReason, EngineEvent, RejectReason, RequestId, RunId, StepId, StepStatus};
use crate::protocol::{FailedOperation, Fallback, Message, RequestStart};
use crate::reactor::ChildEvent;
use crate::workspace::temp_folder;

pub struct Dispatcher {
    pub services: Services,
    pub planner: Planner,
    pub board: StatusBoard,
    pub fleet: Fleet,
    requests: BTreeMap<RequestId, Request>,
    runs: BTreeMap<RunId, Run>,
}

impl Dispatcher {
    pub fn new(services: Services, socket_path: PathBuf) -> Self {
        let (planner, board) = (Planner::new(&services.lock.temp_folder), StatusBoard::new(socket_path));
        Self {
            services,
            planner,
            board,
            fleet: Fleet::default(),
            requests: BTreeMap::new(),
            runs: BTreeMap::new(),
        }
    }

    pub fn request_count(&self) -> usize {
        self.requests.len()
    }

    pub fn has_work(&self) -> bool {
        !self.requests.is_empty() || !self.runs.is_empty() || self.fleet.is_busy()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let own = [
            self.services.engine.deadline(),
            self.services.lock.deadline(),
            self.board.deadline(),
            self.fleet.deadline(),
        ];
        self.runs.values().map(Run::deadline).chain(own).flatten().min()
    }

    pub fn begin(&mut self, id: RequestId, peer: Peer, start: RequestStart) {
        log::debug!(
            "request {} from pid {}: {}",
            id.0,
            peer.pid,
            start.command_name.escape_debug()
        );
        match Routing::begin(&mut self.services, &mut self.planner, id, peer, start) {
            Ok((caller, routing)) => drop(
                self.requests
                    .insert(id, Request::new(caller, routing, self.services.now)),
            ),
            Err(ending) => self
                .services
                .clients
                .conclude(id, |wire_id| ending.into_message(wire_id, peer.is_extended)),
        }
    }

    pub fn cancel(&mut self, id: RequestId, signal: Signal) {
        self.fleet.cancel(&mut self.services, id);
        self.with_request(id, |request, services| {
            request.is_withdrawn = true;
            request.cancel(services, signal);
        });
    }

    pub fn abort_all(&mut self, reason: &Error) {
        self.fleet.stop(&self.services);
        self.requests
            .values_mut()
            .for_each(|request| request.abort(&mut self.services, reason.clone()));
    }

    /// Returns how many operations were given up. Those that a client still waits for are not.
    pub fn cancel_continuing(&mut self) -> usize {
        let count_before = self.view().1.unfinished().len();
        for (&id, request) in &mut self.requests {
            if !self.services.clients.is_attended(id) && request.build().and_then(|build| build.report()).is_some() {
                request.cancel(&mut self.services, Signal::SIGTERM);
            }
        }
        count_before.saturating_sub(self.view().1.unfinished().len())
    }

    pub fn with_performance(&mut self, id: RequestId, act: impl FnOnce(&mut Performance, &mut Services)) {
        if let Some(performance) = self.requests.get_mut(&id).and_then(Request::performance) {
            act(performance, &mut self.services);
        }
    }

    pub fn handle_child(&mut self, event: ChildEvent) {
        let services = &mut self.services;
        match services.route(&event) {
            Some(Owner::Run(id)) => {
                if let Some(run) = self.runs.get_mut(&id) {
                    run.handle(services, &mut self.planner.records, event);
                }
            }
            Some(Owner::Request(id)) => {
                self.with_performance(id, |performance, services| performance.handle(services, id, event))
            }
            Some(Owner::Errand) | None => {}
        }
    }

    pub fn estimate(&mut self, id: RequestId) {
        let report = self.requests.get_mut(&id).and_then(|request| request.build()?.report());
        let remaining_ms = report.and_then(|report| report.remaining_ms(&self.services.engine));
        self.services.clients.send(id, |request_id| Message::Estimate {
            request_id,
            remaining_ms,
        });
    }

    pub fn status(&mut self) -> Message {
        let (board, mut view) = self.view();
        board.answer(&mut view)
    }

    fn view(&mut self) -> (&mut StatusBoard, View<'_>) {
        let keys = &self.planner.records.keys;
        (
            &mut self.board,
            View {
                services: &mut self.services,
                requests: &mut self.requests,
                keys,
            },
        )
    }

    /// The deciding and acting of one turn.
    pub fn advance(&mut self) {
        self.services.advance_tracker();
        self.planner.records.advance(&mut self.services);
        self.runs
            .values_mut()
            .for_each(|run| run.advance(&mut self.services, &mut self.planner.records));
        for id in self.requests.keys().copied().collect::<Vec<_>>() {
            self.advance_request(id);
        }
        loop {
            self.start_saves();
            if self.services.tracker.take_files_changed() {
                self.services.tell(EngineEvent::FilesChanged);
            }
            self.advance_fleet();
            let actions = self.services.engine.decide(self.services.now);
            if actions.is_empty() {
                break;
            }
            actions.into_iter().for_each(|action| self.perform(action));
        }
        self.runs.retain(|_, run| !run.is_closed());
        self.advance_fleet();
        self.requests.retain(|_, request| !request.is_answered());
        for report in self
            .requests
            .values_mut()
            .filter_map(|request| request.build()?.report())
        {
            report.flush(&mut self.services.clients);
        }
        if self.services.engine.admitted().is_empty() {
            let turn = crate::reactor::Turn::start();
            self.services
                .tracker
                .go_idle(&mut self.services.reactor.children, &turn);
            self.services.wants_another_turn |= turn.wants_another();
        }
        let (board, mut view) = self.view();
        board.update(&mut view);
    }

    /// After the sockets are flushed, so that only a reader that really lags slows its script.
    pub fn apply_backpressure(&mut self) {
        for (&id, request) in &mut self.requests {
            if let Some(performance) = request.performance() {
                performance.apply_backpressure(&mut self.services, id);
            }
        }
    }

    fn advance_request(&mut self, id: RequestId) {
        let Some(request) = self.requests.get_mut(&id) else {
            return;
        };
        request.advance(&mut self.services, &mut self.planner);
        if request.awaits_submission() {
            let refusal = self.refusal(id);
            let Some(request) = self.requests.get_mut(&id) else {
                return;
            };
            match refusal {
                Some(ending) => request.end(&mut self.services, ending),
                None => request.submit(&mut self.services),
            }
        }
    }

    /// Why a request may not even queue. Otherwise the lock and the records move to its temp folder.
    fn refusal(&mut self, id: RequestId) -> Option<Ending> {
        let (services, caller) = (&mut self.services, &self.requests.get(&id)?.caller);
        if let Some(holder) = enclosing_holder(services, &self.requests, caller.peer.pid) {
            return Some(nesting_error(&holder).into());
        }
        let folder = temp_folder(&services.root, &caller.environment);
        if folder != services.lock.temp_folder {
            if services.lock.lease.is_some() || services.engine.waiting().len() > 0 {
                return Some(Ending::Elsewhere(
                    Fallback::NoDaemon,
                    "the daemon is busy with another RUSH_TEMP_FOLDER".into(),
                ));
            }
            self.planner.records.move_to(&folder);
            services.lock.temp_folder = folder;
        }
        None
    }

    /// Archiving takes no slot, but no more of it runs at once than there are cores.
    fn start_saves(&mut self) {
        let mut saving_count = self.runs.values().filter(|run| run.is_saving()).count();
        for run in self.runs.values_mut().filter(|run| !run.is_saving()) {
            if saving_count < self.services.cores as usize {
                run.start_saving(&mut self.services);
                saving_count += usize::from(run.is_saving());
            }
        }
    }

    fn advance_fleet(&mut self) {
        for (id, reason) in self.fleet.advance(&mut self.services) {
            self.with_request(id, |request, services| request.abort(services, reason));
            self.services.wants_another_turn = true;
        }
        for id in self.fleet.release_results() {
            self.with_request(id, Request::reply);
        }
    }

    fn perform(&mut self, action: Action) {
        let (services, records) = (&mut self.services, &mut self.planner.records);
        match action {
            Action::TakeLease => self.take_lease(),
            Action::ProbeLock => {
                let is_free = services.lock.probe(&services.reactor);
                self.answer_lock(is_free);
            }
            Action::ReleaseLease => {
                services.lock.lease = None;
                services.tell(EngineEvent::LeaseReleased);
            }
            Action::EnterState(state) => {
                let (board, mut view) = self.view();
                board.enter(state, &mut view);
            }
            Action::Admit(batch) => {
                for id in batch {
                    self.with_request(id, Request::admit);
                    self.advance_request(id);
                }
            }
            Action::Reject { request, reason } => {
                let (board, view) = self.view();
                let obstacle = (reason == RejectReason::TimedOut).then(|| board.obstacle(&view));
                self.with_request(request, |request, services| request.refuse(services, obstacle));
            }
            Action::CheckWatchInputs { request } => {
                self.with_request(request, |request, _| {
                    request.watch().into_iter().for_each(Watch::begin_look)
                });
                self.advance_request(request);
            }
            Action::StartWatchPass { request } => {
                self.with_request(request, Request::begin_pass);
                self.advance_request(request);
            }
            Action::WarnOfRebuildLoop { request, input, pause } => self.with_request(request, |request, services| {
                if let Some(watch) = request.watch() {
                    watch.suspect(services, input, pause);
                }
            }),
            Action::CheckDisk {
                step: StepId { build, index: step },
            } => {
                let request = services.builds[&build];
                records.inspect(services, order(&mut self.requests, request).reading.clone(), step)
            }
            Action::SaveRecord { key, record } => records.remember(services, key, record),
            Action::RemoveSkipFile {
                step: StepId { build, index: step },
            } => {
                let request = services.builds[&build];
                let revoked = records.revoke(&order(&mut self.requests, request).reading, step);
                revoked.unwrap_or_else(|error| log::warn!("{error}"));
            }
            Action::StartRun {
                run,
                step: StepId { build, index: step },
                may_restore,
                is_incremental,
            } => {
                let request = services.builds[&build];
                if let Some(explainer) = explainer(&mut self.requests, request) {
                    explainer.save_traces(services, records, step);
                }
                let order = order(&mut self.requests, request);
                self.board.failed.remove(&order.reading.blueprint.parts[step].key);
                self.runs.insert(
                    run,
                    Run::start(
                        services,
                        records,
                        &mut self.fleet,
                        run,
                        order,
                        step,
                        may_restore,
                        is_incremental,
                    ),
                );
            }
            Action::ResumeRun { run } => {
                if let Some(run) = self.runs.get_mut(&run) {
                    run.resume(services, records);
                }
            }
            Action::StopRun { run, build } => {
                let request = services.builds[&build];
                let signal = self
                    .requests
                    .get(&request)
                    .map_or(Signal::SIGTERM, |request| request.signal);
                if let Some(run) = self.runs.get_mut(&run) {
                    run.stop(services, signal);
                }
            }
            Action::CloseRun { run, policy } => {
                if let Some(run) = self.runs.get_mut(&run) {
                    run.keep(services, records, policy);
                }
            }
            Action::Attach {
                step: StepId { build, index: step },
                run,
                reason,
            } => {
                let request = services.builds[&build];
                self.attach(request, step, run, reason)
            }
            Action::Predict {
                step: StepId { build, index: step },
                reason,
            } => {
                let request = services.builds[&build];
                let reason =
                    explainer(&mut self.requests, request).map(|it| it.explain(services, records, step, reason));
                report(&mut self.requests, request).predicted(&mut services.clients, step, reason.unwrap_or_default())
            }
            Action::OperationFinished {
                step: StepId { build, index: step },
                status,
            } => {
                let request = services.builds[&build];
                self.settle(request, step, status)
            }
            // Nothing may stay behind a private engine's client.
            Action::FailEarly { build } if services.is_private => {
                let request = services.builds[&build];
                self.with_request(request, |request, services| request.cancel(services, Signal::SIGTERM))
            }
            Action::FailEarly { build } => self.with_request(self.services.builds[&build], Request::fail_early),
            Action::BuildFinished { build } => {
                let Some(request) = services.builds.remove(&build) else {
                    return;
                };
                if let Some(build) = self.requests.get_mut(&request).and_then(Request::build) {
                    build.conclude(services);
                }
                self.advance_request(request);
            }
            Action::Reply { request } => {
                if let Some(request) = self.requests.get_mut(&request)
                    && (request.is_withdrawn || !self.fleet.hold_result(services, &request.caller))
                {
                    request.reply(services);
                }
            }
        }
    }

    fn with_request(&mut self, id: RequestId, act: impl FnOnce(&mut Request, &mut Services)) {
        if let Some(request) = self.requests.get_mut(&id) {
            act(request, &mut self.services);
        }
    }

    fn take_lease(&mut self) {
        let first = self.services.engine.waiting().next();
        let Some(request) = first.and_then(|first| self.requests.get_mut(&first)) else {
            return self.answer_lock(false);
        };
        match self.services.lock.take(
            &request.caller.environment,
            request.caller.umask,
            &self.services.reactor,
        ) {
            Ok(is_ours) => self.answer_lock(is_ours),
            Err(error) => {
                request.abort(&mut self.services, error);
                self.answer_lock(false);
                self.services.tell(EngineEvent::LockMayBeFree);
            }
        }
    }

    fn answer_lock(&mut self, is_ours: bool) {
        self.services.tell(EngineEvent::LockTried { was_free: is_ours });
        // Only one who has not waited yet can be new to this holder.
        for id in self.services.engine.waiting().filter(|_| !is_ours).collect::<Vec<_>>() {
            let newcomer = self.requests.get(&id).filter(|request| !request.has_waited);
            if let Some(holder) =
                newcomer.and_then(|it| enclosing_holder(&self.services, &self.requests, it.caller.peer.pid))
            {
                self.with_request(id, |request, services| request.abort(services, nesting_error(&holder)));
            }
        }
    }

    fn attach(&mut self, request: RequestId, step: usize, run: RunId, reason: DirtyReason) {
        let explainer = explainer(&mut self.requests, request);
        let reason = explainer.map(|explainer| explainer.explain(&self.services, &self.planner.records, step, reason));
        let report = report(&mut self.requests, request);
        report.started(&mut self.services.clients, step, reason);
        if let Some(run) = self.runs.get_mut(&run) {
            report.await_outcome(step, run.attach(&mut self.services, request));
        }
    }

    fn settle(&mut self, request: RequestId, step: usize, status: StepStatus) {
        let report = report(&mut self.requests, request);
        report.settled(&mut self.services.clients, step, status);
        let part = &report.order.reading.blueprint.parts[step];
        if status == StepStatus::Skipped {
            // Native Rush may have built it since it failed here.
            self.board.failed.remove(&part.key);
        } else if status == StepStatus::Failure && !self.services.clients.is_attended(request) {
            let log_path = report
                .outcome(step)
                .and_then(|outcome| outcome.log_path.clone())
                .unwrap_or_default();
            self.board.failed.insert(
                part.key,
                FailedOperation {
                    name: part.name.clone(),
                    log_path,
                },
            );
        }
    }
}

fn report(requests: &mut BTreeMap<RequestId, Request>, id: RequestId) -> &mut Report {
    let report = requests.get_mut(&id).and_then(|request| request.build()?.report());
    report.expect("the engine speaks of a build only between Planned and BuildFinished")
}

fn explainer(requests: &mut BTreeMap<RequestId, Request>, id: RequestId) -> Option<&mut Explainer> {
    requests.get_mut(&id)?.build()?.explainer.as_mut()
}

fn order(requests: &mut BTreeMap<RequestId, Request>, id: RequestId) -> std::rc::Rc<Order> {
    report(requests, id).order.clone()
}

fn nesting_error(holder: &str) -> Error {
    error!("This command was started by {holder}, which holds the repository lock, so it would wait for ever.")
}
