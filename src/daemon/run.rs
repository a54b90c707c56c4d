//! One run, from the engine's `Start` to `RunClosed`: restore or execute, verify, record, archive.

use std::cell::OnceCell;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal;

use super::fleet::Fleet;
use super::order::Order;
use super::records::Records;
use super::restoring::{Original, Restoring};
use super::run_output::RunOutput;
use super::services::{Owner, Services};
use super::sourcing::{Source, Sourcing};
use super::storing::{Draft, Storing};
use super::verifier::{Verifier, Verifying};
use crate::base::{Exit, Result, Stream, now_us};
use crate::engine::{CachePolicy, CacheRules, EngineEvent, RequestId, RunId, RunResult, StepStatus};
use crate::inputs::OutputStat;
use crate::reactor::{ChildEvent, ChildId, GRACE_PERIOD, Spawn};
use crate::store::OperationLog;

/// How long an operation may be held open by its background processes before its clients are told.
const HELD_OPEN_NOTICE_DELAY: Duration = Duration::from_secs(3);

/// How far the log files may lag behind, for someone who follows them.
const LOG_FLUSH_DELAY: Duration = Duration::from_millis(500);

pub struct Run {
    id: RunId,
    order: Rc<Order>,
    step: usize,
    stage: Stage,
    sourcing: Sourcing,
    verifier: Verifier,
    pub output: RunOutput,
    started_at: Instant,
    is_stopping: bool,
    has_executed: bool,
    is_incremental: bool,
    /// Filled in as the run goes, and published in `outcome` when it ends.
    draft: Outcome,
    outcome: Rc<OnceCell<Outcome>>,
    flush_at: Option<Instant>,
    held_open_notice_at: Option<Instant>,
    /// When a run that was stopped after its exit ceases to be verified.
    give_up_at: Option<Instant>,
}

#[derive(Clone, Default)]
pub struct Outcome {
    pub duration_ms: u32,
    /// When it gave up its slot.
    pub exited_us: Option<u64>,
    pub error_message: Option<String>,
    pub excerpt: String,
    pub log_path: Option<String>,
}

enum Stage {
    Sourcing,
    /// The entry stands for a run with that status.
    Restoring(Restoring, StepStatus),
    Executing(ChildId),
    /// It has a result that may be kept or published. Its inputs and outputs are being looked at.
    Verifying(Verifying, StepStatus),
    /// The engine has the result, and will say what may be kept.
    Ended {
        status: StepStatus,
        survey: Option<OutputStat>,
    },
    Storing(Storing),
    Closed,
}

impl Run {
    #[allow(clippy::too_many_arguments)]
    pub fn start(
        services: &mut Services,
        records: &mut Records,
        fleet: &mut Fleet,
        id: RunId,
        order: Rc<Order>,
        step: usize,
        may_restore: bool,
        is_incremental: bool,
    ) -> Self {
        log::debug!("starting {}", order.name(step));
        let mut verifier = Verifier::new(order.clone(), step);
        verifier.look_before(services, id);
        let outpost = fleet.outpost(services, &order);
        let mut run = Self {
            id,
            step,
            stage: Stage::Closed,
            sourcing: Sourcing::new(
                services,
                id,
                order.clone(),
                step,
                outpost,
                may_restore,
                verifier.do_inputs_hold(),
            ),
            verifier,
            output: RunOutput::new(order.name(step).clone(), &services.lock.temp_folder),
            started_at: Instant::now(),
            is_stopping: false,
            has_executed: false,
            is_incremental,
            draft: Outcome::default(),
            outcome: Rc::default(),
            flush_at: None,
            held_open_notice_at: None,
            give_up_at: None,
            order,
        };
        run.proceed(services, |run, services| {
            records.stop_guarding(services, run.order.reading.blueprint.parts[step].key);
            records.revoke(&run.order.reading, step).map(|()| Stage::Sourcing)
        });
        run.advance(services, records);
        run
    }

    pub fn resume(&mut self, services: &mut Services, records: &mut Records) {
        self.sourcing.resume();
        self.verifier.look_before(services, self.id);
        self.advance(services, records);
    }

    /// Moves on to the stage that `attempt` gives. Its error fails the operation.
    fn proceed(&mut self, services: &mut Services, attempt: impl FnOnce(&mut Self, &mut Services) -> Result<Stage>) {
        self.stage = attempt(self, services).unwrap_or_else(|error| {
            self.draft.error_message = Some(error.to_string());
            self.draft.excerpt += &format!("{error}\n");
            self.end(services, StepStatus::Failure, None)
        });
    }

    /// Returns the cell that holds the outcome once the request's step is settled.
    pub fn attach(&mut self, services: &mut Services, request: RequestId) -> Rc<OnceCell<Outcome>> {
        self.output.subscribe(&mut services.clients, request);
        self.outcome.clone()
    }

    fn execute(&mut self, services: &mut Services) -> Result<Stage> {
        (self.started_at, self.has_executed) = (Instant::now(), true);
        let (Order { caller, reading, .. }, step) = (&*self.order, self.step);
        let (blueprint, operation) = (&reading.blueprint, reading.blueprint.operation(step));
        let mut script = self.order.prepare_script(step)?;
        let mut kind = " (initial)";
        if let Some(text) = operation.incremental_command.clone().filter(|_| self.is_incremental) {
            (script.text, kind) = (text, " (incremental)");
        }
        let log = self
            .output
            .log
            .insert(OperationLog::create(&script.folder, &operation.log_base, caller.umask)?);
        self.draft.log_path = Some(log.path().to_string_lossy().into_owned());
        let version = blueprint.repository.rush_version(&caller.environment);
        let kind = if !version.labels_script_kind() { "" } else { kind };
        let lines = operation
            .ignored_parameters_line
            .iter()
            .cloned()
            .chain([format!("Invoking{kind}: {}", script.text)]);
        lines.for_each(|line| {
            self.output
                .write(&mut services.clients, Stream::Stdout, (line + "\n").as_bytes())
        });
        self.flush_at = Some(services.now + LOG_FLUSH_DELAY);
        let spawn = Spawn {
            umask: Some(caller.umask),
            ..Spawn::new(script.command()?)
        };
        services.spawn(Owner::Run(self.id), spawn).map(Stage::Executing)
    }

    pub fn handle(&mut self, services: &mut Services, records: &mut Records, event: ChildEvent) {
        match event {
            ChildEvent::Output { stream, bytes, .. } => {
                self.output.write(&mut services.clients, stream, &bytes);
                self.flush_at.get_or_insert(services.now + LOG_FLUSH_DELAY);
            }
            ChildEvent::HeldOpen { .. } => self.held_open_notice_at = Some(services.now + HELD_OPEN_NOTICE_DELAY),
            ChildEvent::Completed { exit, .. } => {
                self.proceed(services, |run, services| run.judge(services, records, exit))
            }
            ChildEvent::InputWritten { .. } => {}
        }
    }

    fn judge(&mut self, services: &mut Services, records: &mut Records, exit: Exit) -> Result<Stage> {
        self.held_open_notice_at = None;
        self.draft.duration_ms = (self.started_at.elapsed().as_millis() as u32).max(1);
        if let Some(log) = self.output.log.as_mut().filter(|_| !exit.is_success()) {
            log.failure_line = Some(format!("{exit}\n"));
        }
        let log = self.output.finish(&mut services.clients).transpose()?;
        let wrote_stderr = log.as_ref().is_some_and(|log| log.wrote_stderr);
        self.draft.excerpt = log.map(|log| log.excerpt).unwrap_or_default();
        if self.is_stopping {
            return Ok(self.end(services, StepStatus::Aborted, None));
        }
        if !exit.is_success() {
            self.draft.error_message = Some(exit.to_string());
            return Ok(match self.sourcing.claimed() {
                Some(_) => self.verify(services, records, StepStatus::Failure),
                None => self.end(services, StepStatus::Failure, None),
            });
        }
        Ok(self.verify(
            services,
            records,
            if wrote_stderr {
                StepStatus::SuccessWithWarnings
            } else {
                StepStatus::Success
            },
        ))
    }

    fn verify(&mut self, services: &mut Services, records: &mut Records, status: StepStatus) -> Stage {
        self.draft.exited_us = Some(now_us());
        services.tell(EngineEvent::RunExited { run: self.id });
        Stage::Verifying(self.verifier.look_after(services, records, self.has_executed), status)
    }

    pub fn advance(&mut self, services: &mut Services, records: &mut Records) {
        if self.flush_at.take_if(|time| *time <= services.now).is_some() {
            self.output.log.iter_mut().for_each(OperationLog::flush);
        }
        if self.held_open_notice_at.take_if(|time| *time <= services.now).is_some() && !self.is_stopping {
            let name = self.order.name(self.step);
            let notice =
                format!("the script of {name} has exited, but a process that it started holds its output open");
            self.output.notify(&mut services.clients, &notice);
        }
        while let Poll::Ready(next) = self.poll_stage(services, records) {
            self.proceed(services, |_, _| next);
        }
    }

    fn poll_stage(&mut self, services: &mut Services, records: &mut Records) -> Poll<Result<Stage>> {
        let is_given_up = self.give_up_at.take_if(|time| *time <= services.now).is_some();
        Poll::Ready(match &mut self.stage {
            Stage::Sourcing => {
                let source = ready!(self.sourcing.poll(services));
                source.and_then(|source| self.draw_on(services, records, source))
            }
            Stage::Restoring(restoring, status) => {
                let (restored, status) = (ready!(restoring.poll(services, &mut self.output)), *status);
                self.after_restore(services, records, restored, status)
            }
            Stage::Verifying(Verifying::Surveying { .. }, _) if is_given_up => {
                Ok(self.end(services, StepStatus::Aborted, None))
            }
            Stage::Verifying(verifying, status) => {
                let (survey, status) = (ready!(self.verifier.poll(services, records, verifying)), *status);
                Ok(self.after_verifying(services, status, survey))
            }
            Stage::Storing(storing) => {
                let stored = ready!(storing.poll(services));
                Ok(self.close(services, stored))
            }
            Stage::Executing(_) | Stage::Ended { .. } | Stage::Closed => return Poll::Pending,
        })
    }

    fn draw_on(&mut self, services: &mut Services, records: &mut Records, source: Source) -> Result<Stage> {
        match source {
            Source::Entry { id, status } if let Some(entry) = self.order.cache_entry(self.step, id.clone()) => {
                Ok(Stage::Restoring(Restoring::start(services, entry)?, status))
            }
            Source::StatusAlone(status) => Ok(self.adopt(services, records, status)),
            Source::Entry { .. } | Source::Script => self.execute(services),
        }
    }

    fn after_restore(
        &mut self,
        services: &mut Services,
        records: &mut Records,
        restored: Result<Option<Original>>,
        status: StepStatus,
    ) -> Result<Stage> {
        match restored {
            _ if self.is_stopping => return Ok(self.end(services, StepStatus::Aborted, None)),
            Ok(Some(Original { duration_ms, excerpt })) => {
                (self.draft.duration_ms, self.draft.excerpt) = (duration_ms, excerpt);
                return Ok(self.adopt(services, records, status));
            }
            Err(error) => self
                .output
                .notify(&mut services.clients, &format!("{error}; running the script")),
            Ok(None) => {}
        }
        self.execute(services)
    }

    /// Takes over the result of a run that happened earlier or elsewhere.
    fn adopt(&mut self, services: &mut Services, records: &mut Records, status: StepStatus) -> Stage {
        if status != StepStatus::Failure {
            return self.verify(services, records, status);
        }
        let message = self
            .draft
            .error_message
            .insert("It has failed on a runner of the cobuild".to_owned());
        self.draft.excerpt += &format!("{message}\n");
        self.end(services, status, None)
    }

    fn after_verifying(&mut self, services: &mut Services, mut status: StepStatus, survey: OutputStat) -> Stage {
        self.verifier
            .notices(services)
            .iter()
            .for_each(|notice| self.output.notify(&mut services.clients, notice));
        if let Some(link) = survey
            .first_symlink
            .as_ref()
            .filter(|_| status == StepStatus::Success && self.order.may_save(self.step))
        {
            self.draft.excerpt =
                format!("The output {link:?} is a symbolic link, which the build cache cannot hold.\n");
            self.output
                .write(&mut services.clients, Stream::Stderr, self.draft.excerpt.as_bytes());
            status = StepStatus::SuccessWithWarnings;
        }
        self.end(services, status, Some(survey))
    }

    fn end(&mut self, services: &mut Services, status: StepStatus, survey: Option<OutputStat>) -> Stage {
        log::debug!("{}: {status:?}", self.order.name(self.step));
        self.output.finish(&mut services.clients);
        let result = RunResult {
            status,
            inputs_unchanged: self.verifier.do_inputs_hold(),
            has_executed: self.has_executed,
            holds_cobuild_lock: self.sourcing.claimed().is_some() && survey.is_some(),
            rules: CacheRules {
                may_write_cache: self.order.may_write(self.step),
                keeps_warnings: self.order.reuses_warnings(self.step),
                cobuild_needs_entry: self.sourcing.claimed().is_some_and(|share| share.has_entry),
            },
            finished_ns: SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos() as i64,
            duration_ms: self.draft.duration_ms,
        };
        self.draft.exited_us.get_or_insert_with(now_us);
        self.outcome.get_or_init(|| self.draft.clone());
        services.tell(EngineEvent::RunExited { run: self.id });
        services.tell(EngineEvent::RunEnded { run: self.id, result });
        Stage::Ended { status, survey }
    }

    /// Writes what the engine allows to be kept. The cache entry waits for [`Self::start_saving`].
    pub fn keep(&mut self, services: &mut Services, records: &mut Records, policy: CachePolicy) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Closed) {
            Stage::Ended {
                status,
                survey: Some(survey),
            } => {
                let noted = records.note_run(
                    services,
                    self.order.caller.umask,
                    &self.order.reading,
                    self.step,
                    &survey,
                    policy,
                );
                match self.storing(services, status, &survey, policy) {
                    Some(storing) => Stage::Storing(storing),
                    None => self.close(services, noted),
                }
            }
            _ => self.close(services, Ok(())),
        };
    }

    /// `None` if there is nothing to pass on.
    fn storing(
        &self,
        services: &mut Services,
        status: StepStatus,
        survey: &OutputStat,
        policy: CachePolicy,
    ) -> Option<Storing> {
        let (order, step) = (&self.order, self.step);
        let publication = self.sourcing.publication(status).filter(|_| policy.publish);
        let id = match &publication {
            Some((_, completed)) => policy.cache_entry.then(|| completed.entry_id.clone()),
            None if policy.cache_entry => Some(order.reading.cache_entry(step)?.1),
            None => return None,
        };
        let (duration_ms, outputs) = (self.draft.duration_ms, survey.digest);
        let draft = id.map(|id| Draft {
            order: order.clone(),
            step,
            id,
            duration_ms,
            outputs,
        });
        services.wants_another_turn |= draft.is_none();
        Some(Storing::new(draft, publication, self.sourcing.outpost.clone()))
    }

    pub fn start_saving(&mut self, services: &mut Services) {
        if let Stage::Storing(storing) = &mut self.stage {
            storing.start_saving(services);
        }
    }

    fn close(&mut self, services: &mut Services, kept: Result<()>) -> Stage {
        if let Err(error) = kept {
            let notice = format!("the result of {} is not stored: {error}", self.order.name(self.step));
            self.output.notify(&mut services.clients, &notice);
        }
        self.sourcing.release(services);
        services.tell(EngineEvent::RunClosed { run: self.id });
        Stage::Closed
    }

    /// A run whose processes have already exited ends as it would have, if it is verified within the grace period.
    pub fn stop(&mut self, services: &mut Services, signal: Signal) {
        let child = match &self.stage {
            Stage::Sourcing => return self.stage = self.end(services, StepStatus::Aborted, None),
            Stage::Restoring(restoring, _) => restoring.child(),
            &Stage::Executing(child) => Some(child),
            Stage::Verifying(..) => {
                let grace = if self.give_up_at.is_some() {
                    Duration::ZERO
                } else {
                    GRACE_PERIOD
                };
                return self.give_up_at = Some(services.now + grace);
            }
            _ => None,
        };
        if let Some(child) = child {
            self.is_stopping = true;
            services.reactor.children.cancel(child, signal);
        }
    }

    pub fn is_saving(&self) -> bool {
        matches!(&self.stage, Stage::Storing(storing) if storing.is_saving())
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.stage, Stage::Closed)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let sourcing = self
            .sourcing
            .deadline()
            .filter(|_| matches!(self.stage, Stage::Sourcing));
        [self.flush_at, self.held_open_notice_at, self.give_up_at, sourcing]
            .into_iter()
            .flatten()
            .min()
    }
}
