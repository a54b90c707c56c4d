//! Plays the daemon around the real engine: its state, what the world does to it, and its turns by a virtual clock.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::{Duration, Instant};

use super::client::{ClientStage, SimClient};
use super::command::SimCommand;
use super::disk::{Disk, SourceVersion};
use super::graph::{GraphChange, SimGraph};
use super::random::Random;
use super::runs::SimRun;
use super::timers::SimTimer;
use crate::engine::*;

pub struct Simulator {
    pub engine: Engine,
    pub disk: Disk,
    pub slot_count: u32,
    pub now_ms: u64,
    epoch: Instant,
    /// By the time when each is due, and then in the order in which they were set.
    timers: BTreeMap<(u64, u64), SimTimer>,
    timer_count: u64,
    /// Makes delays vary and scripts flaky. Without it only scripts and the death of a stopped one take time.
    pub chaos: Option<Random>,
    /// By request id.
    pub clients: Vec<SimClient>,
    submission_count: usize,
    /// The builds between their plan and their `BuildFinished`.
    pub builds: BTreeMap<BuildId, RequestId>,
    /// The runs that are not closed yet.
    pub runs: BTreeMap<RunId, SimRun>,
    /// The runs that have reported a change to an observed input.
    pub outdated_runs: BTreeSet<RunId>,
    /// How long the next run of an operation waits for another machine before its script starts.
    pub pauses_ms: BTreeMap<usize, u64>,
    /// The least time that a check of files takes.
    pub file_check_ms: u64,
    /// How many checks of the disk are unanswered.
    pub disk_check_count: usize,
    pub lock: Option<SimLockHolder>,
    /// The time and operation of every start.
    pub starts: Vec<(u64, usize)>,
    /// Every state entered, with its time.
    pub states: Vec<(u64, WorkspaceState)>,
    /// A line for each event and action, printed if the test fails.
    pub trace: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SimLockHolder {
    Daemon,
    NativeRush,
}

impl Simulator {
    pub fn new(graph: SimGraph, slot_count: u32) -> Self {
        Self {
            engine: Engine::new(slot_count, Fingerprint(u128::MAX)),
            disk: Disk::new(graph),
            slot_count,
            now_ms: 0,
            epoch: Instant::now(),
            timers: BTreeMap::new(),
            timer_count: 0,
            chaos: None,
            clients: Vec::new(),
            submission_count: 0,
            builds: BTreeMap::new(),
            runs: BTreeMap::new(),
            outdated_runs: BTreeSet::new(),
            pauses_ms: BTreeMap::new(),
            file_check_ms: 0,
            disk_check_count: 0,
            lock: None,
            starts: Vec::new(),
            states: vec![(0, WorkspaceState::Idle)],
            trace: None,
        }
    }

    pub fn requests(&self) -> impl Iterator<Item = RequestId> + use<> {
        (0..self.clients.len() as u64).map(RequestId)
    }

    pub fn client(&self, request: RequestId) -> &SimClient {
        &self.clients[request.0 as usize]
    }

    pub fn client_mut(&mut self, request: RequestId) -> &mut SimClient {
        &mut self.clients[request.0 as usize]
    }

    pub fn clients_in(&self, stage: ClientStage) -> impl Iterator<Item = &SimClient> {
        self.clients.iter().filter(move |client| client.stage == stage)
    }

    pub fn admitted(&self) -> impl Iterator<Item = &SimClient> {
        let stages = [ClientStage::Admitted, ClientStage::Planned, ClientStage::BuildFinished];
        self.clients.iter().filter(move |client| stages.contains(&client.stage))
    }

    /// Every action that names a build comes through here.
    pub fn request_of(&self, build: BuildId) -> RequestId {
        let request = self.builds.get(&build);
        *request.expect("an action names a build after its BuildFinished")
    }

    pub fn client_of(&self, build: BuildId) -> &SimClient {
        self.client(self.request_of(build))
    }

    pub fn operation_of(&self, step: StepId) -> usize {
        self.client_of(step.build).step(step.index).key.0
    }

    pub fn submit(&mut self, command: SimCommand) -> RequestId {
        let request = RequestId(self.clients.len() as u64);
        let client = self.submit_as(request, command);
        self.clients.push(client);
        request
    }

    pub fn submit_as(&mut self, request: RequestId, command: SimCommand) -> SimClient {
        self.note(&command);
        self.tell(EngineEvent::Submitted {
            request,
            class: command.class,
            wait_timeout: command.wait_timeout_ms.map(Duration::from_millis),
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
        for client in &mut self.clients {
            if client.stage == ClientStage::Planned {
                client.edits.push((project, source));
            }
        }
        self.report_project_changed(project);
        self.tell(EngineEvent::FilesChanged);
    }

    /// The checks know only one graph, so no build or run under way may have an operation whose edges change.
    pub fn change_graph(&mut self, change: GraphChange) {
        self.note(&change);
        self.disk.graph.apply(change);
        for operation in 0..self.disk.files.len() {
            self.report_observed_path_changed(operation);
        }
        self.tell(EngineEvent::FilesChanged);
    }

    pub fn damage(&mut self, operation: usize) {
        self.disk.write_output(operation, None);
        self.report_outputs_changed(operation);
    }

    pub fn report_outputs_changed(&mut self, operation: usize) {
        let key = OperationKey(operation);
        self.tell(EngineEvent::OutputsChanged { key });
        self.report_project_changed(self.disk.graph.operations[operation].project);
    }

    pub fn start_native_rush(&mut self, command: SimCommand, duration_ms: u64) {
        if self.lock.is_none() {
            self.lock = Some(SimLockHolder::NativeRush);
            self.schedule(duration_ms, SimTimer::EndNativeRush(command));
        }
    }

    pub fn holds_lease(&self) -> bool {
        self.lock == Some(SimLockHolder::Daemon)
    }

    /// Kills the daemon and its children, and starts another on the records that are on disk.
    pub fn restart(&mut self) {
        self.note(&"restart");
        self.timers
            .retain(|_, timer| matches!(timer, SimTimer::EndNativeRush(_)));
        self.builds.clear();
        self.runs.clear();
        self.outdated_runs.clear();
        self.disk_check_count = 0;
        if self.holds_lease() {
            self.lock = None;
        }
        for client in &mut self.clients {
            if !matches!(client.stage, ClientStage::Replied | ClientStage::Rejected(_)) {
                client.stage = ClientStage::Lost;
            }
        }

        self.engine = Engine::new(self.slot_count, Fingerprint(self.disk.now_ns() as u128));
        self.states.push((self.now_ms, WorkspaceState::Idle));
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
        while let Some(next_ms) = self.next_turn_ms()
            && next_ms <= end_ms
        {
            self.now_ms = next_ms;
            self.turn();
        }
        self.now_ms = end_ms;
    }

    /// Takes turns until nothing more will happen.
    pub fn finish(&mut self) {
        for _ in 0..10_000 {
            self.turn();
            let Some(next_ms) = self.next_turn_ms() else {
                self.check_everything_ended();
                return;
            };
            self.now_ms = next_ms;
        }
        panic!("livelock: the turns never end");
    }

    fn next_turn_ms(&self) -> Option<u64> {
        let deadline_ms = self
            .engine
            .deadline()
            .map(|deadline| (deadline - self.epoch).as_millis() as u64);
        let next_ms = deadline_ms.into_iter().chain(self.next_timer_ms()).min()?;
        Some(next_ms.max(self.now_ms))
    }

    fn next_timer_ms(&self) -> Option<u64> {
        self.timers.keys().next().map(|&(due_ms, _)| due_ms)
    }

    fn turn(&mut self) {
        while self.next_timer_ms().is_some_and(|due_ms| due_ms <= self.now_ms) {
            let (_, timer) = self.timers.pop_first().unwrap();
            self.fire(timer);
        }

        for _ in 0..1000 {
            let actions = self.engine.decide(self.now());
            if actions.is_empty() {
                self.check_turn();
                return;
            }
            for action in actions {
                self.note(&action);
                self.check_action(&action);
                self.perform(action);
            }
        }
        panic!("livelock: one turn never ends");
    }

    /// Never without `chaos`.
    pub fn happens(&mut self, percent: usize) -> bool {
        self.chaos.as_mut().is_some_and(|random| random.chance(percent))
    }

    /// Sets a timer for something that takes no time, or under `chaos` a little.
    pub fn soon(&mut self, timer: SimTimer) {
        let mut delay_ms = match &mut self.chaos {
            Some(random) => *random.pick(&[0, 0, 0, 0, 1, 2, 5, 20]),
            None => 0,
        };
        if matches!(
            timer,
            SimTimer::CheckDisk { .. }
                | SimTimer::CheckObservation { .. }
                | SimTimer::SyncCopies(_)
                | SimTimer::EndRun(_)
        ) {
            delay_ms += self.file_check_ms;
        }
        self.schedule(delay_ms, timer);
    }

    pub fn schedule(&mut self, delay_ms: u64, timer: SimTimer) {
        self.timer_count += 1;
        self.timers.insert((self.now_ms + delay_ms, self.timer_count), timer);
    }

    fn now(&self) -> Instant {
        self.epoch + Duration::from_millis(self.now_ms)
    }

    pub fn tell(&mut self, event: EngineEvent) {
        if let EngineEvent::Planned {
            request, build, plan, ..
        } = &event
        {
            // A whole plan would drown the trace.
            let steps: Vec<_> = plan
                .steps
                .iter()
                .map(|step| (step.key.0, step.kind, step.reuse))
                .collect();
            self.note(&("Planned", request, build, steps));
        } else {
            self.note(&event);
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
            for line in self.trace.iter().flatten() {
                eprintln!("{line}");
            }
        }
    }
}
