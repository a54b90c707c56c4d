//! One request, from its arrival through admission to its last message.

use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::build_request::BuildRequest;
use super::caller::Caller;
use super::ending::Ending;
use super::parsed_build::ParsedBuild;
use super::performance::Performance;
use super::planner::Planner;
use super::reading::Reading;
use super::routing::{Route, Routing, Task};
use super::services::Services;
use super::watch::Watch;
use crate::base::{Error, Stream};
use crate::engine::{AdmissionClass, EngineEvent};
use crate::protocol::wording::printable;
use crate::protocol::{AdmissionError, Message, RequestOutcome, RequestResult, RequestStart};
use crate::workspace::Script;

pub struct Request {
    pub caller: Rc<Caller>,
    stage: Stage,
    /// Whether the engine knows it, and so decides when it is answered.
    is_submitted: bool,
    pub clock: Clock,
    /// Whether it was told that it waits.
    pub has_waited: bool,
    /// Whether it was cancelled with no report open, whose last line would have said so.
    owes_last_line: bool,
    /// Whether its own client has cancelled it, or has left.
    pub is_withdrawn: bool,
    /// For the processes that its cancel stops.
    pub signal: Signal,
    /// Why the daemon itself has ended it.
    fault: Option<Error>,
    /// Set for a watch from its first pass until it is cancelled.
    standing: Option<Standing>,
}

/// What a watch takes from one pass to the next.
struct Standing {
    parsed: ParsedBuild,
    /// That of the pass that has just ended.
    reading: Option<Rc<Reading>>,
    has_rested: bool,
}

enum Stage {
    Routing(Routing),
    /// It is about to be submitted, once it is known not to wait for its own ancestor.
    Routed(Task, AdmissionClass),
    Queued(Task),
    Performing(Performance),
    Building(Box<BuildRequest>),
    /// A watch between two passes, which the engine's admission knows nothing of.
    Resting(Box<Watch>),
    InClient,
    /// The engine says when the ending is sent.
    Ended(Ending),
    Answered,
}

/// Tells a request's waiting from its working.
pub struct Clock {
    arrived_at: Instant,
    started_at: Option<Instant>,
    /// An admitted build is stalled while only the operations of others run.
    stalled_since: Option<Instant>,
    earlier_stalls: Duration,
}

impl Clock {
    fn new(now: Instant) -> Self {
        Self {
            arrived_at: now,
            started_at: None,
            stalled_since: None,
            earlier_stalls: Duration::ZERO,
        }
    }

    pub fn set_stalled(&mut self, is_stalled: bool, now: Instant) {
        if is_stalled {
            self.stalled_since.get_or_insert(now);
        } else if let Some(since) = self.stalled_since.take() {
            self.earlier_stalls += now - since;
        }
    }

    pub fn current_stall(&self, now: Instant) -> Duration {
        self.stalled_since.map_or(Duration::ZERO, |since| now - since)
    }

    /// The time spent waiting and the time spent working. `None` if it never started.
    fn split(&self, now: Instant) -> Option<[Duration; 2]> {
        let waited = self.started_at? - self.arrived_at + self.earlier_stalls + self.current_stall(now);
        Some([waited, (now - self.arrived_at).saturating_sub(waited)])
    }
}

impl Request {
    pub fn new(caller: Caller, routing: Routing, now: Instant) -> Self {
        Self {
            caller: Rc::new(caller),
            stage: Stage::Routing(routing),
            is_submitted: false,
            clock: Clock::new(now),
            has_waited: false,
            owes_last_line: false,
            is_withdrawn: false,
            signal: Signal::SIGTERM,
            fault: None,
            standing: None,
        }
    }

    pub fn advance(&mut self, services: &mut Services, planner: &mut Planner) {
        if let Stage::Routing(routing) = &mut self.stage {
            match routing.poll(services, planner, &self.caller) {
                Poll::Pending => {}
                Poll::Ready(Err(ending)) => self.end(services, ending),
                Poll::Ready(Ok(Route {
                    task,
                    class: Some(class),
                })) if !self.is_submitted => self.stage = Stage::Routed(task, class),
                Poll::Ready(Ok(Route { task, .. })) => self.start(services, task),
            }
        }
        let ending = match &mut self.stage {
            Stage::Performing(performance) => performance.poll(services, &self.caller).map(Ending::from),
            Stage::Building(build) => build.poll(services, planner),
            Stage::Resting(watch) => return watch.advance(services, planner),
            _ => Poll::Pending,
        };
        if let Poll::Ready(ending) = ending {
            self.end(services, ending);
        }
    }

    pub fn watch(&mut self) -> Option<&mut Watch> {
        if let Stage::Resting(watch) = &mut self.stage {
            Some(watch)
        } else {
            None
        }
    }

    pub fn begin_pass(&mut self, services: &mut Services) {
        if let Some(parsed) = self.watch().map(|watch| watch.announce_pass(services)) {
            let class = if parsed.build.command.incremental {
                AdmissionClass::SharedBuild
            } else {
                AdmissionClass::Exclusive
            };
            (self.stage, self.clock) = (Stage::Routed(Task::Build(parsed), class), Clock::new(services.now));
        }
    }

    fn is_later_pass(&self) -> bool {
        self.standing.as_ref().is_some_and(|standing| standing.has_rested)
    }

    pub fn awaits_submission(&self) -> bool {
        matches!(self.stage, Stage::Routed(..))
    }

    pub fn submit(&mut self, services: &mut Services) {
        if let Stage::Routed(task, class) = std::mem::replace(&mut self.stage, Stage::Answered) {
            let wait_timeout = self.caller.wait_timeout().filter(|_| !self.is_later_pass());
            services.tell(EngineEvent::Submitted {
                request: self.caller.request,
                class,
                wait_timeout,
            });
            (self.stage, self.is_submitted) = (Stage::Queued(task), true);
        }
    }

    pub fn admit(&mut self, services: &mut Services) {
        services
            .lock
            .lease
            .iter_mut()
            .for_each(|lease| lease.publish_for(&self.caller.environment));
        match std::mem::replace(&mut self.stage, Stage::Answered) {
            Stage::Queued(task) => self.start(services, task),
            other => self.stage = other,
        }
    }

    fn start(&mut self, services: &mut Services, task: Task) {
        let request = self.caller.request;
        // Our client takes the message for the end of a wait. Others expect it once, also of a watch.
        if !matches!(task, Task::Reroute(_)) && (self.caller.peer.is_extended || !self.is_later_pass()) {
            self.clock.started_at = Some(services.now);
            services
                .clients
                .send(request, |request_id| Message::RequestStarted { request_id });
        }
        self.stage = match task {
            Task::Reroute(routing) => Stage::Routing(routing),
            Task::Perform(routine, completion) => Stage::Performing(Performance::new(routine, completion)),
            Task::Build(parsed) => {
                if parsed.build.watch && !self.caller.details.dry_run && self.standing.is_none() {
                    self.standing = Some(Standing {
                        parsed: parsed.clone(),
                        reading: None,
                        has_rested: false,
                    });
                    services.tell(EngineEvent::WatchStarted { request });
                }
                Stage::Building(Box::new(BuildRequest::new(
                    self.caller.clone(),
                    parsed,
                    self.is_later_pass(),
                )))
            }
            Task::InClient(script) => {
                if let Some(Script {
                    text,
                    folder,
                    environment,
                }) = script
                {
                    let folder = folder.to_string_lossy().into_owned();
                    services.clients.send(request, |request_id| Message::RunScript {
                        request_id,
                        text,
                        folder,
                        environment,
                    });
                }
                Stage::InClient
            }
        };
    }

    pub fn performance(&mut self) -> Option<&mut Performance> {
        match &mut self.stage {
            Stage::Performing(performance) => Some(performance),
            Stage::Building(build) => build.performance(),
            _ => None,
        }
    }

    pub fn build(&mut self) -> Option<&mut BuildRequest> {
        if let Stage::Building(build) = &mut self.stage {
            Some(build)
        } else {
            None
        }
    }

    pub fn is_script(&self) -> bool {
        !self.is_submitted && matches!(self.stage, Stage::Performing(_))
    }

    pub fn is_resting(&self) -> bool {
        matches!(self.stage, Stage::Resting(_))
    }

    pub fn is_in_client(&self) -> bool {
        matches!(self.stage, Stage::InClient)
    }

    pub fn is_answered(&self) -> bool {
        matches!(self.stage, Stage::Answered)
    }

    pub fn cancel(&mut self, services: &mut Services, signal: Signal) {
        self.signal = signal;
        self.owes_last_line |=
            matches!(self.stage, Stage::Queued(_)) || self.build().is_some_and(|build| build.report().is_none());
        self.stop_watching(services);
        match &mut self.stage {
            Stage::Routing(routing) => {
                routing.abandon(services);
                self.end(services, Ending::from(RequestResult::aborted()));
            }
            Stage::Resting(watch) => {
                watch.abandon(services);
                self.end(services, Ending::from(RequestResult::aborted()));
            }
            Stage::Routed(..) => self.end(services, Ending::from(RequestResult::aborted())),
            Stage::Queued(_) => services.tell(EngineEvent::Cancelled {
                request: self.caller.request,
            }),
            Stage::Performing(performance) => performance.cancel(services, signal),
            Stage::Building(build) => build.cancel(services, signal),
            Stage::InClient => self.end(services, Ending::from(RequestResult::exit(0))),
            Stage::Ended(_) | Stage::Answered => {}
        }
    }

    fn stop_watching(&mut self, services: &mut Services) {
        if self.standing.take().is_some() {
            services.tell(EngineEvent::WatchEnded {
                request: self.caller.request,
            });
        }
    }

    /// Cancels it, with a result that says why.
    pub fn abort(&mut self, services: &mut Services, reason: Error) {
        self.fault.get_or_insert(reason);
        self.cancel(services, Signal::SIGTERM);
    }

    /// It never got the workspace. `obstacle` is what it would have waited for, unless it was cancelled.
    pub fn refuse(&mut self, services: &mut Services, obstacle: Option<String>) {
        let mut result = match (obstacle, self.caller.wait_timeout()) {
            (Some(obstacle), _) if self.caller.admission.no_wait => RequestResult {
                admission_error_code: Some(AdmissionError::NoWait),
                ..RequestResult::error(format!(
                    "The workspace is busy, and --no-wait was given. It would wait for {obstacle}."
                ))
            },
            (Some(obstacle), Some(wait_timeout)) => RequestResult {
                admission_error_code: Some(AdmissionError::WaitTimeout),
                ..RequestResult::error(format!(
                    "Timed out after {} s of waiting for {obstacle}.",
                    wait_timeout.as_secs_f64()
                ))
            },
            _ => RequestResult {
                admission_error_code: Some(AdmissionError::Aborted),
                ..RequestResult::aborted()
            },
        };
        if matches!(self.stage, Stage::Queued(Task::Build(..))) {
            (result.scheduled, result.operation_results) = (Some(false), Some(Vec::new()));
        }
        self.stage = Stage::Ended(Ending::from(result));
        self.reply(services);
    }

    pub fn end(&mut self, services: &mut Services, ending: Ending) {
        if let (Stage::Building(build), Some(standing)) = (&self.stage, &mut self.standing) {
            (standing.parsed, standing.reading) = (build.parsed.clone(), build.reading.clone());
        }
        self.stage = Stage::Ended(ending);
        if self.is_submitted {
            services.tell(EngineEvent::Finished {
                request: self.caller.request,
            })
        } else {
            self.reply(services)
        }
    }

    pub fn reply(&mut self, services: &mut Services) {
        let Stage::Ended(ending) = std::mem::replace(&mut self.stage, Stage::Answered) else {
            return;
        };
        // What keeps the first pass from being planned is most likely a mistake on the command line.
        if let Some(standing) = self
            .standing
            .as_mut()
            .filter(|it| it.has_rested || it.reading.is_some())
        {
            let (parsed, reading) = (standing.parsed.clone(), standing.reading.take());
            let watch = Watch::after_pass(services, self.caller.clone(), parsed, reading, ending);
            (self.stage, self.is_submitted, self.has_waited) = (Stage::Resting(Box::new(watch)), false, false);
            standing.has_rested = true;
        } else {
            self.stop_watching(services);
            self.send(services, ending);
        }
    }

    pub fn fail_early(&mut self, services: &mut Services) {
        if let Some(result) = self.build().and_then(|build| build.fail_early(services)) {
            self.send(services, Ending::from(result));
        }
    }

    fn send(&mut self, services: &mut Services, mut ending: Ending) {
        let (request, is_extended) = (self.caller.request, self.caller.peer.is_extended);
        if let Ending::Result(result) = &mut ending {
            log::debug!(
                "request {}: {:?} after {:?}",
                request.0,
                result.outcome,
                self.clock.arrived_at.elapsed()
            );
            if let Some(fault) = self.fault.take().filter(|_| result.aborted) {
                (result.outcome, result.error_message) = (RequestOutcome::Failure, Some(fault.to_string()));
            } else if result.aborted && self.owes_last_line && is_extended {
                let name = printable(RequestStart::command_name_of(&self.caller.argv));
                services
                    .clients
                    .print(request, Stream::Stdout, format!("rush {name}: cancelled\n"));
            }
            if let Some(times) = self
                .clock
                .split(Instant::now())
                .filter(|_| self.has_waited && is_extended)
            {
                [result.waited_ms, result.executed_ms] = times.map(|time| Some(time.as_millis() as u64));
            }
        }
        services
            .clients
            .conclude(request, |request_id| ending.into_message(request_id, is_extended));
    }
}
