//! Plays the daemon around the real engine: gathers events by a virtual clock, and performs the actions.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use super::client::{Client, Stage};
use super::disk::{BROKEN, Disk, Output, Source, WARNING};
use super::random::Random;
use super::request::Command;
use crate::engine::*;

pub struct Daemon {
    pub engine: Engine,
    pub disk: Disk,
    pub slot_count: u32,
    pub now_ms: u64,
    epoch: Instant,
    timers: BTreeMap<(u64, u64), Task>,
    timer_count: u64,
    /// Makes delays vary and scripts flaky. Without it only scripts and the death of a stopped one take time.
    pub chaos: Option<Random>,
    pub clients: Vec<Client>,
    submission_count: usize,
    /// The runs that are not closed yet.
    pub runs: BTreeMap<RunId, Run>,
    /// How long the next run of an operation waits for another machine before its script starts.
    pub pauses_ms: BTreeMap<usize, u64>,
    pub inspection_count: usize,
    pub lock: Option<Holder>,
    /// The time and operation of every start, and every state entered.
    pub starts: Vec<(u64, usize)>,
    pub states: Vec<(u64, WorkspaceState)>,
    pub trace: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Daemon,
    NativeRush,
}

pub struct Run {
    pub operation: usize,
    pub request: RequestId,
    pub reuse: Reuse,
    pub weight: u32,
    may_restore: bool,
    started_ms: u64,
    pub inputs_held: bool,
    /// Whether a plan has seen other inputs than the run's.
    pub is_exposed: bool,
    /// What the script makes of what it has read.
    pub product: Output,
    pub is_stopped: bool,
    pub is_paused: bool,
    /// Known once it has exited.
    pub status: Option<Status>,
    pub has_ended: bool,
}

#[derive(Debug)]
pub enum Task {
    Look(RequestId),
    Plan(RequestId),
    Finish(RequestId),
    Inspect(RequestId, usize),
    WantSlot(RunId),
    Read(RunId),
    Exit(RunId),
    End(RunId),
    Close(RunId, Keep),
    EndNativeRush(Command),
}

pub const DYING_MS: u64 = 3;

impl Daemon {
    pub fn new(disk: Disk, slot_count: u32) -> Self {
        Self {
            engine: Engine::new(slot_count, Fingerprint(u128::MAX)),
            disk,
            slot_count,
            now_ms: 0,
            epoch: Instant::now(),
            timers: BTreeMap::new(),
            timer_count: 0,
            chaos: None,
            clients: Vec::new(),
            submission_count: 0,
            runs: BTreeMap::new(),
            pauses_ms: BTreeMap::new(),
            inspection_count: 0,
            lock: None,
            starts: Vec::new(),
            states: vec![(0, WorkspaceState::Idle)],
            trace: None,
        }
    }

    pub fn client(&self, request: RequestId) -> &Client {
        &self.clients[request.0 as usize]
    }

    pub fn client_mut(&mut self, request: RequestId) -> &mut Client {
        &mut self.clients[request.0 as usize]
    }

    pub fn submit(&mut self, command: Command) -> RequestId {
        let request = RequestId(self.clients.len() as u64);
        let client = self.submit_as(request, command);
        self.clients.push(client);
        request
    }

    pub fn submit_as(&mut self, request: RequestId, command: Command) -> Client {
        self.note(&command);
        let patience = command.patience_ms.map(Duration::from_millis);
        self.tell(Event::Submitted { request, class: command.class, patience });
        self.submission_count += 1;
        Client::new(command, self.now_ms, self.submission_count)
    }

    pub fn cancel(&mut self, request: RequestId) {
        self.client_mut(request).is_cancelled = true;
        self.end_watch(request);
        if matches!(self.client(request).stage, Stage::Waiting | Stage::Planned) {
            self.tell(Event::Cancelled { request });
        }
    }

    pub fn edit(&mut self, project: usize, source: Source) {
        self.note(&format_args!("project {project} is edited to {source}"));
        self.disk.sources[project] = source;
        let planned = self.clients.iter_mut().filter(|client| client.stage == Stage::Planned);
        planned.for_each(|client| client.edits.push((project, source)));
        self.tell(Event::Stirred);
    }

    pub fn damage(&mut self, operation: usize) {
        self.disk.write_output(operation, None);
        self.tell(Event::Disturbed { key: OperationKey(operation) });
    }

    pub fn start_native_rush(&mut self, command: Command, duration_ms: u64) {
        if self.lock.is_none() {
            self.lock = Some(Holder::NativeRush);
            self.schedule(duration_ms, Task::EndNativeRush(command));
        }
    }

    /// Kills the daemon and its children, and starts another on the records that are on disk.
    pub fn restart(&mut self) {
        self.note(&"restart");
        self.engine = Engine::new(self.slot_count, Fingerprint(self.disk.now_ns() as u128));
        self.timers.retain(|_, task| matches!(task, Task::EndNativeRush(_)));
        self.runs.clear();
        self.inspection_count = 0;
        self.lock.take_if(|holder| *holder == Holder::Daemon);
        self.states.push((self.now_ms, WorkspaceState::Idle));
        let unanswered = |client: &&mut Client| !matches!(client.stage, Stage::Replied | Stage::Refused(_));
        self.clients.iter_mut().filter(unanswered).for_each(|client| client.stage = Stage::Lost);
        for operation in 0..self.disk.files.len() {
            if let Some(stored) = self.disk.files[operation].record {
                self.tell(Event::RecordFound { key: OperationKey(operation), record: stored.record });
            }
        }
    }

    /// Takes every turn up to that much later.
    pub fn advance(&mut self, duration_ms: u64) {
        let end_ms = self.now_ms + duration_ms;
        self.turn();
        while let Some(next_ms) = self.next_turn_ms().filter(|&next_ms| next_ms <= end_ms) {
            self.now_ms = next_ms;
            self.turn();
        }
        self.now_ms = end_ms;
    }

    /// Takes turns until nothing more will happen.
    pub fn finish(&mut self) {
        self.turn();
        for _ in 0..10_000 {
            let Some(next_ms) = self.next_turn_ms() else { return self.check_everything_ended() };
            self.now_ms = next_ms;
            self.turn();
        }
        panic!("livelock: the turns never end");
    }

    fn next_turn_ms(&self) -> Option<u64> {
        let deadline_ms = self.engine.deadline().map(|deadline| (deadline - self.epoch).as_millis() as u64);
        let timer_ms = self.timers.keys().next().map(|&(due_ms, _)| due_ms);
        deadline_ms.into_iter().chain(timer_ms).min().map(|next_ms| next_ms.max(self.now_ms))
    }

    fn turn(&mut self) {
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= self.now_ms) {
            let task = timer.remove();
            self.complete(task);
        }
        for _ in 0..1000 {
            let actions = self.engine.decide(self.now());
            if actions.is_empty() {
                return self.check_turn();
            }
            for action in actions {
                self.note(&action);
                self.check_action(&action);
                self.perform(action);
            }
        }
        panic!("livelock: one turn never ends");
    }

    fn perform(&mut self, action: Action) {
        let now_ms = self.now_ms;
        match action {
            Action::TakeLease => {
                let is_ours = *self.lock.get_or_insert(Holder::Daemon) == Holder::Daemon;
                self.tell(Event::LockAnswered { is_ours });
            }
            Action::ProbeLock => self.tell(Event::LockAnswered { is_ours: self.lock.is_none() }),
            Action::ReleaseLease => {
                self.lock = None;
                self.tell(Event::LeaseReleased);
            }
            Action::EnterState(state) => self.states.push((now_ms, state)),
            Action::Admit(batch) => {
                for request in batch {
                    self.client_mut(request).stage = Stage::Admitted;
                    let command = self.client(request).command.clone();
                    if command.watches && self.client(request).pass_count == 1 {
                        self.tell(Event::WatchBegan { request });
                    }
                    if command.class == Class::Native {
                        self.start_native_rush(command, 10);
                        self.schedule(10, Task::Finish(request));
                    } else {
                        self.soon(Task::Plan(request));
                    }
                }
            }
            Action::Refuse { request, refusal } => self.answer(request, Stage::Refused(refusal)),
            Action::Look { request } => self.soon(Task::Look(request)),
            Action::Pass { request } => self.begin_pass(request),
            Action::Suspect { .. } => {}
            Action::Inspect { request, step } => {
                self.inspection_count += 1;
                self.soon(Task::Inspect(request, step));
            }
            Action::Remember { key, record } => self.disk.remember(key.0, record),
            Action::Revoke { request, step } => {
                let operation = self.client(request).step(step).key.0;
                self.disk.files[operation].skip_file = None;
            }
            Action::Start { run, request, step, may_restore } => self.start(run, request, step, may_restore),
            Action::Resume { run } => self.pause_or_execute(run),
            Action::Stop { run: id, .. } => {
                let run = self.runs.get_mut(&id).unwrap();
                if run.status.is_none() {
                    run.is_stopped = true;
                    self.schedule(DYING_MS, Task::Exit(id));
                }
            }
            Action::Close { run: id, keep } => {
                let Run { operation, request, reuse, .. } = self.runs[&id];
                if keep != Keep::Nothing && reuse == Reuse::SkipFile {
                    let client = self.client(request);
                    let inputs = self.disk.inputs(operation, &client.sources, client.command.parameter);
                    self.disk.write_skip_file(operation, inputs);
                }
                self.soon(Task::Close(id, keep));
            }
            Action::Attach { request, step, run, cause } => {
                let client = self.client_mut(request);
                client.attached.insert(client.step(step).key.0, (run, cause));
            }
            Action::Predict { request, step, cause } => {
                let client = self.client_mut(request);
                client.predicted.insert(client.step(step).key.0, cause);
            }
            Action::Settle { request, step, status } => {
                let client = self.client_mut(request);
                client.settled.insert(client.step(step).key.0, status);
            }
            Action::FailEarly { request } => {
                self.client_mut(request).has_failed_early = true;
                self.answer(request, Stage::Planned);
            }
            Action::Conclude { request } => {
                self.client_mut(request).stage = Stage::Concluded;
                self.soon(Task::Finish(request));
            }
            Action::Reply { request } => {
                self.answer(request, Stage::Replied);
                self.end_pass(request);
            }
        }
    }

    fn answer(&mut self, request: RequestId, stage: Stage) {
        let client = &mut self.clients[request.0 as usize];
        client.stage = stage;
        client.answered_ms.get_or_insert(self.now_ms);
    }

    fn start(&mut self, id: RunId, request: RequestId, step: usize, may_restore: bool) {
        let client = self.client(request);
        let Step { key: OperationKey(operation), reuse, weight, .. } = *client.step(step);
        let run = Run {
            operation,
            request,
            reuse,
            weight: weight.min(client.command.policy.parallelism).min(self.slot_count),
            may_restore,
            started_ms: self.now_ms,
            inputs_held: self.inputs_hold(request, operation),
            is_exposed: false,
            product: None,
            is_stopped: false,
            is_paused: false,
            status: None,
            has_ended: false,
        };
        if !run.inputs_held {
            self.tell(Event::InputsMoved { run: id });
        }
        self.runs.insert(id, run);
        self.disk.files[operation].skip_file = None;
        self.disk.write_output(operation, None);
        self.pause_or_execute(id);
    }

    fn pause_or_execute(&mut self, id: RunId) {
        let operation = self.runs[&id].operation;
        let by_chance_ms = self.happens(15).then_some(id.0 % 4 * 7);
        let pause_ms = self.pauses_ms.remove(&operation).or(by_chance_ms);
        self.runs.get_mut(&id).unwrap().is_paused = pause_ms.is_some();
        if let Some(pause_ms) = pause_ms {
            self.tell(Event::RunPaused { run: id });
            return self.schedule(pause_ms, Task::WantSlot(id));
        }
        self.starts.push((self.now_ms, operation));
        let duration_ms = self.disk.operations[operation].duration_ms;
        let reading_ms = self.chaos.as_mut().map_or(0, |random| random.next_u64() % duration_ms);
        self.schedule(reading_ms, Task::Read(id));
        self.schedule(duration_ms, Task::Exit(id));
    }

    fn inputs_hold(&self, request: RequestId, operation: usize) -> bool {
        let mut projects = self.projects_read_by(operation);
        projects.all(|project| self.client(request).sources[project] == self.disk.sources[project])
    }

    pub fn projects_read_by(&self, operation: usize) -> impl Iterator<Item = usize> {
        let below = self.disk.operations[operation].below.iter().copied();
        below.chain([operation]).map(|it| self.disk.operations[it].project)
    }

    fn complete(&mut self, task: Task) {
        match task {
            Task::Look(request) => self.look(request),
            Task::Plan(request) if self.client(request).is_cancelled || self.happens(2) => {
                self.complete(Task::Finish(request));
            }
            Task::Plan(request) => self.plan(request),
            Task::Finish(request) => {
                self.client_mut(request).stage = Stage::Finished;
                self.tell(Event::Finished { request });
            }
            Task::Inspect(request, step) => {
                let client = self.client(request);
                let Step { key, reuse, .. } = *client.step(step);
                let inputs = self.disk.inputs(key.0, &client.sources, client.command.parameter);
                let evidence = self.disk.inspect(key.0, (reuse == Reuse::SkipFile).then_some(inputs));
                self.inspection_count -= 1;
                self.tell(Event::Inspected { key, evidence });
            }
            Task::WantSlot(id) if self.runs.get(&id).is_some_and(|run| run.status.is_none()) => {
                self.tell(Event::RunWantsSlot { run: id });
            }
            Task::WantSlot(_) => {}
            Task::Read(id) => {
                let Some(run) = self.runs.get_mut(&id) else { return };
                let parameter = self.clients[run.request.0 as usize].command.parameter;
                run.product = Some(self.disk.execute(run.operation, parameter));
            }
            Task::Exit(id) if self.runs.get(&id).is_some_and(|run| run.status.is_none()) => self.exit(id),
            Task::Exit(_) => {}
            Task::End(id) => {
                let run = &self.runs[&id];
                let result = RunResult {
                    status: run.status.unwrap(),
                    inputs_held: run.inputs_held && self.inputs_hold(run.request, run.operation),
                    is_reusable: run.status != Some(Status::SuccessWithWarnings),
                    duration_ms: (self.now_ms - run.started_ms) as u32,
                    finished_ns: self.disk.now_ns(),
                };
                self.runs.get_mut(&id).unwrap().has_ended = true;
                self.tell(Event::RunEnded { run: id, result });
            }
            Task::Close(id, keep) => {
                let run = self.runs.remove(&id).unwrap();
                if keep == Keep::Everywhere && run.reuse == Reuse::Cache && !self.client(run.request).command.watches {
                    self.check_cache_entry(&run);
                    let client = self.client(run.request);
                    let inputs = self.disk.all_inputs(run.operation, &client.sources, client.command.parameter);
                    self.disk.cache.insert((run.operation, inputs), self.disk.files[run.operation].output.clone());
                }
                self.tell(Event::RunClosed { run: id });
            }
            Task::EndNativeRush(command) => {
                self.note(&format_args!("native Rush ends {command:?}"));
                for operation in command.run_natively(&mut self.disk) {
                    self.tell(Event::Disturbed { key: OperationKey(operation) });
                }
                self.lock = None;
                self.tell(Event::LockMayBeFree);
            }
        }
    }

    fn plan(&mut self, request: RequestId) {
        let unreadable = (self.happens(2) && !self.client(request).command.watches).then_some(request.0 + 1);
        let Command { policy, parameter, .. } = self.client(request).command;
        let plan = self.client(request).command.plan(&self.disk, unreadable);
        for run in self.runs.values_mut() {
            let owner = &self.clients[run.request.0 as usize];
            let is_seen_to_differ = |&it: &usize| {
                let then = self.disk.inputs(it, &owner.sources, owner.command.parameter);
                let now = self.disk.inputs(it, &self.disk.sources, parameter);
                then.parameter == now.parameter && then != now && plan.step_of(OperationKey(it)).is_some()
            };
            let below = &self.disk.operations[run.operation].below;
            run.is_exposed |= below.iter().chain([&run.operation]).any(is_seen_to_differ);
        }
        let client = &mut self.clients[request.0 as usize];
        (client.stage, client.plan, client.sources) = (Stage::Planned, Some(plan.clone()), self.disk.sources.clone());
        self.tell(Event::Planned { request, plan, policy });
    }

    fn exit(&mut self, id: RunId) {
        let is_flaky = self.happens(3);
        let run = &self.runs[&id];
        let (operation, client) = (run.operation, self.client(run.request));
        let cache_id = || (operation, self.disk.all_inputs(operation, &client.sources, client.command.parameter));
        let entry = run.may_restore.then(|| self.disk.cache.get(&cache_id())).flatten();
        let (status, output) = match (entry, run.product.clone()) {
            _ if run.is_stopped => (Status::Aborted, None),
            (Some(entry), _) => (Status::FromCache, entry.clone()),
            (None, Some(product)) if product.inputs.source == WARNING => (Status::SuccessWithWarnings, Some(product)),
            (None, Some(product)) if product.inputs.source != BROKEN && !is_flaky => (Status::Success, Some(product)),
            (None, _) => (Status::Failure, None),
        };
        self.disk.write_output(operation, output);
        self.runs.get_mut(&id).unwrap().status = Some(status);
        self.apply_own_edit(operation);
        self.tell(Event::RunExited { run: id });
        self.soon(Task::End(id));
    }

    fn happens(&mut self, percent: usize) -> bool {
        self.chaos.as_mut().is_some_and(|random| random.chance(percent))
    }

    pub fn soon(&mut self, task: Task) {
        let delay_ms = self.chaos.as_mut().map_or(0, |random| *random.pick(&[0, 0, 0, 0, 1, 2, 5, 20]));
        self.schedule(delay_ms, task);
    }

    fn schedule(&mut self, delay_ms: u64, task: Task) {
        self.timer_count += 1;
        self.timers.insert((self.now_ms + delay_ms, self.timer_count), task);
    }

    fn now(&self) -> Instant {
        self.epoch + Duration::from_millis(self.now_ms)
    }

    pub fn tell(&mut self, event: Event) {
        match &event {
            Event::Planned { request, plan, .. } => {
                let steps = plan.steps.iter().map(|step| (step.key.0, step.role, step.reuse));
                self.note(&("Planned", request, steps.collect::<Vec<_>>()));
            }
            _ => self.note(&event),
        }
        self.engine.handle(self.now(), event);
    }

    pub fn note(&mut self, what: &dyn Debug) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>4} {what:?}", self.now_ms));
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.trace.iter().flatten().for_each(|line| eprintln!("{line}"));
        }
    }
}
