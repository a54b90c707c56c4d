//! One run, from the engine's `Start` to `RunClosed`: restore or execute, verify, record, archive.

use std::cell::OnceCell;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal;

use super::dependency_check::DependencyCheck;
use super::order::Order;
use super::records::{Records, survey_of};
use super::run_output::RunOutput;
use super::services::{Owner, Services};
use super::worker::{self, Worker};
use crate::base::{Result, now_us};
use crate::engine::{Event, Keep, RequestId, RunId, RunResult, Status};
use crate::inputs::{GuardId, Survey, Ticket};
use crate::reactor::{ChildEvent, ChildId, Completion, Exit, Input, Spawn, Stream};
use crate::store::cache::{self, Restored};
use crate::store::{ChunkReader, OperationLog};

/// How long an operation may be held open by its background processes before its clients are told.
const HELD_OPEN_NOTICE_DELAY: Duration = Duration::from_secs(3);

/// How far the log files may lag behind, for someone who follows them.
const LOG_FLUSH_DELAY: Duration = Duration::from_millis(500);

const REPLAYED_CHUNKS_PER_TURN: usize = 500;

pub struct Run {
    id: RunId,
    order: Rc<Order>,
    step: usize,
    stage: Stage,
    pub output: RunOutput,
    started_at: Instant,
    is_stopping: bool,
    /// The step whose files were seen to differ from the plan, at the start or at the end.
    changed_step: Option<usize>,
    /// The step below it whose outputs were changed after the build had accepted them.
    damaged_step: Option<usize>,
    /// Filled in as the run goes, and published in `outcome` when it ends.
    draft: Outcome,
    outcome: Rc<OnceCell<Outcome>>,
    flush_at: Option<Instant>,
    held_open_notice_at: Option<Instant>,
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
    Restoring(Worker<Restored>),
    Replaying(ChunkReader),
    Executing(ChildId),
    /// It has succeeded. Its inputs and outputs are being looked at.
    Verifying {
        status: Status,
        ticket: Ticket,
        outputs: Option<GuardId>,
    },
    CheckingDependencies {
        status: Status,
        survey: Survey,
        check: DependencyCheck,
    },
    /// The engine has the result, and will say what may be kept.
    Ended {
        status: Status,
        survey: Option<Survey>,
    },
    AwaitingSave(Survey),
    Saving(Worker<()>),
    Closed,
}

impl Run {
    pub fn start(
        services: &mut Services,
        records: &mut Records,
        id: RunId,
        order: Rc<Order>,
        step: usize,
        may_restore: bool,
    ) -> Self {
        log::debug!("starting {}", order.name(step));
        let mut run = Self {
            id,
            step,
            stage: Stage::Closed,
            output: RunOutput::new(order.name(step).clone(), &services.lock.temp_folder),
            started_at: Instant::now(),
            is_stopping: false,
            changed_step: order.reading.changed_step(step, &services.tracker),
            damaged_step: None,
            draft: Outcome::default(),
            outcome: Rc::default(),
            flush_at: None,
            held_open_notice_at: None,
            order,
        };
        if run.changed_step.is_some() && run.order.reading.files.is_ok() {
            services.tell(Event::InputsMoved { run: id });
        }
        run.proceed(services, |run, services| {
            records.stop_guarding(services, run.order.reading.blueprint.parts[step].key);
            records.revoke(&run.order.reading, step)?;
            let entry = may_restore.then(|| run.order.cache_entry(step)).flatten();
            match entry.filter(|entry| cache::contains(&entry.cache_folder, &entry.id)) {
                Some(entry) => worker::restore(services, entry).map(Stage::Restoring),
                None => run.execute(services),
            }
        });
        run
    }

    /// Moves on to the stage that `attempt` gives. Its error fails the operation.
    fn proceed(&mut self, services: &mut Services, attempt: impl FnOnce(&mut Self, &mut Services) -> Result<Stage>) {
        services.use_umask(self.order.caller.umask);
        self.stage = attempt(self, services).unwrap_or_else(|error| {
            self.draft.error_message = Some(error.to_string());
            self.draft.excerpt += &format!("{error}\n");
            self.end(services, Status::Failure, None)
        });
    }

    /// Returns the cell that holds the outcome once the request's step is settled.
    pub fn attach(&mut self, services: &mut Services, request: RequestId) -> Rc<OnceCell<Outcome>> {
        self.output.subscribe(&mut services.clients, request);
        self.outcome.clone()
    }

    fn execute(&mut self, services: &mut Services) -> Result<Stage> {
        let (Order { caller, reading, .. }, step) = (&*self.order, self.step);
        let (blueprint, operation) = (&reading.blueprint, reading.blueprint.operation(step));
        let mut script = self.order.prepare_script(step)?;
        let mut kind = " (initial)";
        if let Some(text) = operation.incremental_command.clone().filter(|_| services.engine.is_incremental(self.id)) {
            (script.text, kind) = (text, " (incremental)");
        }
        let log = self.output.log.insert(OperationLog::create(&script.folder, &operation.log_base)?);
        self.draft.log_path = Some(log.path().to_string_lossy().into_owned());
        let version = blueprint.repository.rush_version(&caller.environment);
        let kind = if (version.major(), version.minor()) < (5, 178) { "" } else { kind };
        let lines =
            operation.ignored_parameters_line.iter().cloned().chain([format!("Invoking{kind}: {}", script.text)]);
        lines.for_each(|line| self.output.write(&mut services.clients, Stream::Stdout, (line + "\n").as_bytes()));
        self.flush_at = Some(services.now + LOG_FLUSH_DELAY);
        let spawn = Spawn { command: script.command()?, input: Input::None, completion: Completion::OnClose };
        services.spawn(Owner::Run(self.id), spawn).map(Stage::Executing)
    }

    pub fn handle(&mut self, services: &mut Services, records: &mut Records, event: ChildEvent) {
        services.use_umask(self.order.caller.umask);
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
            return Ok(self.end(services, Status::Aborted, None));
        }
        if !exit.is_success() {
            self.draft.error_message = Some(exit.to_string());
            return Ok(self.end(services, Status::Failure, None));
        }
        Ok(self.verify(services, records, if wrote_stderr { Status::SuccessWithWarnings } else { Status::Success }))
    }

    fn verify(&mut self, services: &mut Services, records: &mut Records, status: Status) -> Stage {
        self.draft.exited_us = Some(now_us());
        services.tell(Event::RunExited { run: self.id });
        let ticket = services.tracker.refresh(&self.order.caller.environment);
        Stage::Verifying { status, ticket, outputs: records.guard_outputs(services, &self.order.reading, self.step) }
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
        Poll::Ready(match &mut self.stage {
            Stage::Restoring(worker) => {
                let restored = ready!(worker.poll(services)).unwrap_or_else(Restored::Bad);
                self.after_restore(services, records, restored)
            }
            Stage::Replaying(chunks) => {
                let mut count = 0;
                for chunk in chunks.take(REPLAYED_CHUNKS_PER_TURN) {
                    let stream = if chunk.is_stderr { Stream::Stderr } else { Stream::Stdout };
                    self.output.write(&mut services.clients, stream, chunk.text.as_bytes());
                    count += 1;
                }
                if count == REPLAYED_CHUNKS_PER_TURN {
                    services.wants_another_turn = true;
                    return Poll::Pending;
                }
                Ok(self.verify(services, records, Status::FromCache))
            }
            &mut Stage::Verifying { status, ticket, outputs } => {
                let is_fresh = services.is_fresh(ticket);
                let Some(survey) = survey_of(services, outputs).filter(|_| is_fresh) else { return Poll::Pending };
                if status == Status::FromCache {
                    Ok(self.after_verifying(services, status, survey))
                } else {
                    let check = DependencyCheck::start(services, records, &self.order.reading, self.step);
                    Ok(Stage::CheckingDependencies { status, survey, check })
                }
            }
            Stage::CheckingDependencies { status, survey, check } => {
                self.damaged_step = ready!(check.poll(services));
                let (status, survey) = (*status, std::mem::take(survey));
                Ok(self.after_verifying(services, status, survey))
            }
            Stage::Saving(worker) => {
                let saved = ready!(worker.poll(services));
                Ok(self.close(services, saved))
            }
            Stage::Executing(_) | Stage::Ended { .. } | Stage::AwaitingSave(_) | Stage::Closed => return Poll::Pending,
        })
    }

    fn after_restore(&mut self, services: &mut Services, records: &mut Records, restored: Restored) -> Result<Stage> {
        services.use_umask(self.order.caller.umask);
        match restored {
            _ if self.is_stopping => return Ok(self.end(services, Status::Aborted, None)),
            Restored::Hit { non_cached_duration_ms, chunk_log } => {
                self.draft.duration_ms = non_cached_duration_ms.unwrap_or_default() as u32;
                let chunks = chunk_log.and_then(|path| ChunkReader::open(&path).ok());
                return Ok(chunks.map_or_else(|| self.verify(services, records, Status::FromCache), Stage::Replaying));
            }
            Restored::Bad(error) => self.output.notify(&mut services.clients, &format!("{error}; running the script")),
            Restored::Miss => {}
        }
        self.started_at = Instant::now();
        self.execute(services)
    }

    fn after_verifying(&mut self, services: &mut Services, mut status: Status, survey: Survey) -> Stage {
        let (reading, name) = (&self.order.reading, self.order.name(self.step));
        self.changed_step = reading.changed_step(self.step, &services.tracker).or(self.changed_step);
        if self.changed_step == Some(self.step) && reading.files.is_ok() {
            let file = reading.changed_file(self.step, &services.tracker).unwrap_or_else(|| "an input".to_owned());
            let notice = format!(
                "{file} changed during the build, so {name} and its consumers will run again next time. If the build \
                 writes that file, list it in incrementalBuildIgnoredGlobs."
            );
            self.output.notify(&mut services.clients, &notice);
        }
        if let Some(damaged) = self.damaged_step.map(|step| self.order.name(step)) {
            let notice =
                format!("the outputs of {damaged} changed during the build, so {name} will run again next time");
            self.output.notify(&mut services.clients, &notice);
        }
        if let Some(link) =
            survey.first_symlink.as_ref().filter(|_| status == Status::Success && self.order.may_save(self.step))
        {
            self.draft.excerpt =
                format!("The output {link:?} is a symbolic link, which the build cache cannot hold.\n");
            self.output.write(&mut services.clients, Stream::Stderr, self.draft.excerpt.as_bytes());
            status = Status::SuccessWithWarnings;
        }
        self.end(services, status, Some(survey))
    }

    fn end(&mut self, services: &mut Services, status: Status, survey: Option<Survey>) -> Stage {
        log::debug!("{}: {status:?}", self.order.name(self.step));
        self.output.finish(&mut services.clients);
        let result = RunResult {
            status,
            inputs_held: self.changed_step.is_none() && self.damaged_step.is_none(),
            is_reusable: status != Status::SuccessWithWarnings || self.order.reuses_warnings(self.step),
            finished_ns: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64,
            duration_ms: self.draft.duration_ms,
        };
        self.draft.exited_us.get_or_insert_with(now_us);
        self.outcome.get_or_init(|| self.draft.clone());
        services.tell(Event::RunExited { run: self.id });
        services.tell(Event::RunEnded { run: self.id, result });
        Stage::Ended { status, survey }
    }

    /// Writes what the engine allows to be kept. The cache entry waits for [`Self::start_saving`].
    pub fn keep(&mut self, services: &mut Services, records: &mut Records, keep: Keep) {
        services.use_umask(self.order.caller.umask);
        self.stage = match std::mem::replace(&mut self.stage, Stage::Closed) {
            Stage::Ended { status, survey: Some(survey) } => {
                let noted = records.note_run(services, &self.order.reading, self.step, &survey, keep != Keep::Nothing);
                let saves = keep == Keep::Everywhere && status != Status::FromCache && self.order.may_save(self.step);
                if saves { Stage::AwaitingSave(survey) } else { self.close(services, noted) }
            }
            _ => self.close(services, Ok(())),
        };
    }

    pub fn start_saving(&mut self, services: &mut Services) {
        let Stage::AwaitingSave(Survey { digest, .. }) = self.stage else { return };
        services.use_umask(self.order.caller.umask);
        let save = |entry| worker::save(services, entry, self.draft.duration_ms, digest);
        self.stage = match self.order.cache_entry(self.step).map(save) {
            Some(Ok(worker)) => Stage::Saving(worker),
            other => self.close(services, other.transpose().map(drop)),
        };
    }

    fn close(&mut self, services: &mut Services, kept: Result<()>) -> Stage {
        if let Err(error) = kept {
            let notice = format!("the result of {} is not stored: {error}", self.order.name(self.step));
            self.output.notify(&mut services.clients, &notice);
        }
        services.tell(Event::RunClosed { run: self.id });
        Stage::Closed
    }

    /// A run whose processes have already exited ends as it would have.
    pub fn stop(&mut self, services: &mut Services, signal: Signal) {
        if let Stage::Executing(child) | Stage::Restoring(Worker { child, .. }) = self.stage {
            self.is_stopping = true;
            services.reactor.children.cancel(child, signal);
        }
    }

    pub fn is_saving(&self) -> bool {
        matches!(self.stage, Stage::Saving(_))
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.stage, Stage::Closed)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.flush_at.into_iter().chain(self.held_open_notice_at).min()
    }
}
