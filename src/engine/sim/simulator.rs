//! Plays the daemon around the real engine: its state, what the world does to it, and its turns by a virtual clock.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use super::client::{ClientStage, SimClient};
use super::command::SimCommand;
use super::disk::{Disk, SimInputs, SimOutput, SourceVersion};
use super::random::Random;
use crate::engine::*;

pub struct Simulator {
    pub engine: Engine,
    pub disk: Disk,
    pub slot_count: u32,
    pub now_ms: u64,
    epoch: Instant,
    timers: BTreeMap<(u64, u64), Timer>,
    timer_count: u64,
    /// Makes delays vary and scripts flaky. Without it only scripts and the death of a stopped one take time.
    pub chaos: Option<Random>,
    pub clients: Vec<SimClient>,
    submission_count: usize,
    /// The runs that are not closed yet.
    pub runs: BTreeMap<RunId, SimRun>,
    /// How long the next run of an operation waits for another machine before its script starts.
    pub pauses_ms: BTreeMap<usize, u64>,
    /// The least time that a look at files takes.
    pub file_check_ms: u64,
    pub disk_check_count: usize,
    /// The builds between their plan and their `BuildFinished`.
    pub builds: BTreeMap<BuildId, RequestId>,
    pub lock: Option<LockHolder>,
    /// The time and operation of every start, and every state entered.
    pub starts: Vec<(u64, usize)>,
    pub states: Vec<(u64, WorkspaceState)>,
    pub trace: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockHolder {
    Daemon,
    NativeRush,
}

pub struct SimRun {
    pub operation: usize,
    pub request: RequestId,
    pub weight: u32,
    pub may_restore: bool,
    pub started_ms: u64,
    pub inputs_unchanged: bool,
    /// Whether a plan has seen other inputs than the run's.
    pub plan_saw_edit: bool,
    /// What the script makes of what it has read.
    pub product: SimOutput,
    pub is_stopped: bool,
    pub is_paused: bool,
    /// Known once it has exited.
    pub status: Option<StepStatus>,
    pub has_ended: bool,
}

#[derive(Debug)]
pub enum Timer {
    CheckWatchInputs(RequestId),
    Plan(RequestId),
    Finish(RequestId),
    CheckDisk(OperationKey, Option<SimInputs>),
    WantSlot(RunId),
    Read(RunId),
    Exit(RunId),
    End(RunId),
    Close(RunId, CachePolicy),
    EndNativeRush(SimCommand),
}

pub const STOP_DELAY_MS: u64 = 3;

impl Simulator {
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
            file_check_ms: 0,
            disk_check_count: 0,
            builds: BTreeMap::new(),
            lock: None,
            starts: Vec::new(),
            states: vec![(0, WorkspaceState::Idle)],
            trace: None,
        }
    }

    pub fn client(&self, request: RequestId) -> &SimClient {
        &self.clients[request.0 as usize]
    }

    pub fn request_of(&self, build: BuildId) -> RequestId {
        *self
            .builds
            .get(&build)
            .expect("an action names a build that has finished")
    }

    pub fn client_mut(&mut self, request: RequestId) -> &mut SimClient {
        &mut self.clients[request.0 as usize]
    }

    pub fn submit(&mut self, command: SimCommand) -> RequestId {
        let request = RequestId(self.clients.len() as u64);
        let client = self.submit_as(request, command);
        self.clients.push(client);
        request
    }

    pub fn submit_as(&mut self, request: RequestId, command: SimCommand) -> SimClient {
        self.note(&command);
        let wait_timeout = command.wait_timeout_ms.map(Duration::from_millis);
        self.tell(EngineEvent::Submitted {
            request,
            class: command.class,
            wait_timeout,
        });
        self.submission_count += 1;
        SimClient::new(command, self.now_ms, self.submission_count)
    }

    pub fn cancel(&mut self, request: RequestId) {
        self.client_mut(request).is_cancelled = true;
        self.end_watch(request);
        if matches!(self.client(request).stage, ClientStage::Waiting | ClientStage::Planned) {
            self.tell(EngineEvent::Cancelled { request });
        }
    }

    pub fn edit(&mut self, project: usize, source: SourceVersion) {
        self.note(&format_args!("project {project} is edited to {source}"));
        self.disk.sources[project] = source;
        let planned = self
            .clients
            .iter_mut()
            .filter(|client| client.stage == ClientStage::Planned);
        planned.for_each(|client| client.edits.push((project, source)));
        self.tell(EngineEvent::FilesChanged);
    }

    pub fn damage(&mut self, operation: usize) {
        self.disk.write_output(operation, None);
        self.tell(EngineEvent::OutputsChanged {
            key: OperationKey(operation),
        });
    }

    pub fn start_native_rush(&mut self, command: SimCommand, duration_ms: u64) {
        if self.lock.is_none() {
            self.lock = Some(LockHolder::NativeRush);
            self.schedule(duration_ms, Timer::EndNativeRush(command));
        }
    }

    /// Kills the daemon and its children, and starts another on the records that are on disk.
    pub fn restart(&mut self) {
        self.note(&"restart");
        self.engine = Engine::new(self.slot_count, Fingerprint(self.disk.now_ns() as u128));
        self.timers.retain(|_, task| matches!(task, Timer::EndNativeRush(_)));
        self.runs.clear();
        self.builds.clear();
        self.disk_check_count = 0;
        self.lock.take_if(|holder| *holder == LockHolder::Daemon);
        self.states.push((self.now_ms, WorkspaceState::Idle));
        let unanswered =
            |client: &&mut SimClient| !matches!(client.stage, ClientStage::Replied | ClientStage::Rejected(_));
        self.clients
            .iter_mut()
            .filter(unanswered)
            .for_each(|client| client.stage = ClientStage::Lost);
        for operation in 0..self.disk.files.len() {
            if let Some(stored) = self.disk.files[operation].record {
                self.tell(EngineEvent::RecordFound {
                    key: OperationKey(operation),
                    record: stored.record,
                });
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
            let Some(next_ms) = self.next_turn_ms() else {
                return self.check_everything_ended();
            };
            self.now_ms = next_ms;
            self.turn();
        }
        panic!("livelock: the turns never end");
    }

    fn next_turn_ms(&self) -> Option<u64> {
        let deadline_ms = self
            .engine
            .deadline()
            .map(|deadline| (deadline - self.epoch).as_millis() as u64);
        let timer_ms = self.timers.keys().next().map(|&(due_ms, _)| due_ms);
        deadline_ms
            .into_iter()
            .chain(timer_ms)
            .min()
            .map(|next_ms| next_ms.max(self.now_ms))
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

    pub fn inputs_hold(&self, request: RequestId, operation: usize) -> bool {
        let mut projects = self.projects_read_by(operation);
        projects.all(|project| self.client(request).sources[project] == self.disk.sources[project])
    }

    pub fn projects_read_by(&self, operation: usize) -> impl Iterator<Item = usize> {
        let transitive_dependencies = self.disk.operations[operation].transitive_dependencies.iter().copied();
        transitive_dependencies
            .chain([operation])
            .map(|it| self.disk.operations[it].project)
    }

    pub fn happens(&mut self, percent: usize) -> bool {
        self.chaos.as_mut().is_some_and(|random| random.chance(percent))
    }

    pub fn soon(&mut self, task: Timer) {
        let delay_ms = self
            .chaos
            .as_mut()
            .map_or(0, |random| *random.pick(&[0, 0, 0, 0, 1, 2, 5, 20]));
        let is_look = matches!(task, Timer::CheckDisk(..) | Timer::End(_));
        self.schedule(delay_ms + if is_look { self.file_check_ms } else { 0 }, task);
    }

    pub fn schedule(&mut self, delay_ms: u64, task: Timer) {
        self.timer_count += 1;
        self.timers.insert((self.now_ms + delay_ms, self.timer_count), task);
    }

    fn now(&self) -> Instant {
        self.epoch + Duration::from_millis(self.now_ms)
    }

    pub fn tell(&mut self, event: EngineEvent) {
        match &event {
            EngineEvent::Planned { request, plan, .. } => {
                let steps = plan.steps.iter().map(|step| (step.key.0, step.kind, step.reuse));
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

impl Drop for Simulator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.trace.iter().flatten().for_each(|line| eprintln!("{line}"));
        }
    }
}
