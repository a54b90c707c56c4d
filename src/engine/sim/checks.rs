//! What must hold for every action and after every turn, judged by the model and never by a fingerprint.

use super::client::{ClientStage, SimClient};
use super::disk::{SimOutput, SimPhase};
use super::simulator::{LockHolder, SimRun, Simulator};
use crate::engine::*;

impl Simulator {
    /// Looks at an action before it is performed.
    pub fn check_action(&self, action: &Action) {
        match *action {
            Action::TakeLease | Action::ProbeLock => {
                assert_ne!(self.lock, Some(LockHolder::Daemon), "lease taken twice")
            }
            Action::ReleaseLease => {
                assert_eq!(self.lock, Some(LockHolder::Daemon), "released a lock that is not ours");
                assert!(!self.has_work(), "lease released under work");
                assert_eq!(
                    self.state(),
                    WorkspaceState::Cleanup,
                    "a release must pass through cleanup"
                );
            }
            Action::EnterState(WorkspaceState::Idle) => {
                assert_ne!(self.lock, Some(LockHolder::Daemon), "idle with lease")
            }
            Action::Admit(ref batch) => self.check_admission(batch),
            Action::Reject { request, reason } => {
                let client = self.client(request);
                assert_eq!(
                    client.stage,
                    ClientStage::Waiting,
                    "refused a request that does not wait"
                );
                assert!(if reason == RejectReason::Cancelled {
                    client.is_cancelled
                } else {
                    self.is_late(client)
                });
            }
            Action::CheckDisk { step } | Action::RemoveSkipFile { step } => {
                let request = self.request_of(step.build);
                let step = step.index;
                let operation = self.client(request).step(step).key.0;
                assert!(
                    self.runs.values().all(|run| run.operation != operation),
                    "touched the files of a run"
                );
            }
            Action::StartRun { step, .. } => self.check_start(self.request_of(step.build), step.index),
            Action::ResumeRun { run } => {
                let run = &self.runs[&run];
                assert!(run.is_paused && !run.is_stopped, "resumed a run that wants no slot");
                let load: u32 = self.active_runs().map(|run| run.weight).sum();
                assert!(load < self.slot_count, "resumed with no free slot");
            }
            Action::StopRun { run, build } => {
                assert!(
                    self.client(self.request_of(build)).is_cancelled,
                    "stopped a run with no cancel"
                );
                let wants = |client: &SimClient| !client.is_cancelled && client.attached.values().any(|it| it.0 == run);
                let mut planned = self
                    .clients
                    .iter()
                    .filter(|client| client.stage == ClientStage::Planned);
                assert!(!planned.any(wants), "stopped a run that a live client needs");
            }
            Action::Attach { step, run, .. } => {
                let request = self.request_of(step.build);
                let step = step.index;
                let (client, run) = (self.client(request), &self.runs[&run]);
                let terms = |client: &SimClient, operation| {
                    let inputs = self.disk.inputs(operation, &client.sources, client.command.parameter);
                    (operation, inputs.parameter, client.command.options.environment_hash)
                };
                let owner = self.client(run.request);
                assert_eq!(
                    terms(client, client.step(step).key.0),
                    terms(owner, run.operation),
                    "foreign output"
                );
                assert_eq!(client.step(step).kind, StepKind::Script, "foreign output");
                assert!(!client.attached.contains_key(&run.operation), "one step got two runs");
                assert!(!run.is_stopped && !run.has_ended, "adopted a run that is over");
                self.check_dependencies_first(client, run.operation);
            }
            Action::OperationFinished { step, status } => {
                let request = self.request_of(step.build);
                let step = step.index;
                self.check_result(self.client(request), step, status)
            }
            Action::FailEarly { build } => {
                let request = self.request_of(build);
                let client = self.client(request);
                assert!(
                    client.command.options.fails_early && !client.has_failed_early,
                    "unwanted early result"
                );
                let is_failure =
                    |status: &StepStatus| matches!(status, StepStatus::Failure | StepStatus::Blocked { .. });
                assert!(
                    client.finished.values().any(is_failure),
                    "early failure with no failure"
                );
                assert!(
                    unfinished_steps(client).all(|step| !step.is_target),
                    "failure is not finished"
                );
            }
            Action::BuildFinished { build } => {
                let request = self.request_of(build);
                let client = self.client(request);
                assert_eq!(client.stage, ClientStage::Planned, "concluded twice");
                assert_eq!(unfinished_steps(client).count(), 0, "concluded with steps left");
                let mut own = client.attached.values().filter_map(|(run, _)| self.runs.get(run));
                assert!(client.is_cancelled || own.next().is_none(), "result before its records");
            }
            Action::Reply { request } => {
                assert_eq!(
                    self.client(request).stage,
                    ClientStage::Finished,
                    "not one result per request"
                );
                assert!(
                    self.has_work() || self.lock != Some(LockHolder::Daemon),
                    "result before the release"
                );
            }
            Action::CheckWatchInputs { request } | Action::StartWatchPass { request } => {
                assert_eq!(
                    self.client(request).stage,
                    ClientStage::WatchIdle,
                    "a watch is woken that does not rest"
                );
            }
            _ => {}
        }
    }

    fn check_admission(&self, batch: &[RequestId]) {
        let waiting = (0..self.clients.len() as u64)
            .map(RequestId)
            .filter(|&it| self.client(it).stage == ClientStage::Waiting);
        let mut waiting: Vec<_> = waiting.collect();
        waiting.sort_by_key(|&request| self.client(request).submission_number);
        assert!(waiting.starts_with(batch), "admitted out of order");
        let together: Vec<_> = batch
            .iter()
            .map(|&request| self.client(request))
            .chain(self.admitted())
            .collect();
        let all_share = together
            .iter()
            .all(|client| client.command.class == AdmissionClass::SharedBuild);
        assert!(
            all_share || (together.len() == 1 && self.runs.is_empty()),
            "an exclusive request is not alone"
        );
        let needs_lease = together[0].command.class != AdmissionClass::Native;
        assert_eq!(
            self.lock,
            needs_lease.then_some(LockHolder::Daemon),
            "admitted with the lock in the wrong hands"
        );
    }

    fn check_start(&self, request: RequestId, step: usize) {
        let client = self.client(request);
        let (key, options) = (client.step(step).key.0, client.command.options);
        assert!(
            !client.is_cancelled && !options.is_dry_run,
            "started for a request that wants no run"
        );
        let wanted = &self.disk.operations[key];
        for run in self.runs.values() {
            let running = &self.disk.operations[run.operation];
            assert_ne!(run.operation, key, "an operation runs twice at once");
            let is_related = wanted.transitive_dependencies.contains(&run.operation)
                || running.transitive_dependencies.contains(&key);
            assert!(run.has_ended || !is_related, "an operation runs beside its consumer");
            let is_other_command = (wanted.phase == SimPhase::Lint) != (running.phase == SimPhase::Lint);
            assert!(
                run.has_ended || !is_other_command || wanted.project != running.project,
                "two commands in a project"
            );
        }
        let load: u32 = self.active_runs().map(|run| run.weight).sum();
        let own_load: u32 = self
            .active_runs()
            .filter(|run| run.request == request)
            .map(|run| run.weight)
            .sum();
        let limit = options.parallelism.min(self.slot_count);
        let needed = if options.allows_oversubscription {
            1
        } else {
            wanted.weight.min(limit)
        };
        assert!(
            load + needed <= self.slot_count && own_load + needed <= limit,
            "started with no free slot"
        );
    }

    fn active_runs(&self) -> impl Iterator<Item = &SimRun> {
        self.runs.values().filter(|run| run.status.is_none() && !run.is_paused)
    }

    fn check_dependencies_first(&self, client: &SimClient, operation: usize) {
        for transitive_dependencies in self.disk.operations[operation]
            .transitive_dependencies
            .iter()
            .filter(|&&it| client.command.selects(&self.disk, it))
        {
            let status = client.finished.get(transitive_dependencies);
            assert!(
                status.is_some_and(|status| status.lets_consumers_run()),
                "dependencies must come first"
            );
        }
    }

    fn check_result(&self, client: &SimClient, step: usize, status: StepStatus) {
        let operation = client.step(step).key.0;
        assert!(
            client.stage == ClientStage::Planned && !client.finished.contains_key(&operation),
            "finished twice"
        );
        assert_ne!(client.step(step).kind, StepKind::Unselected, "foreign output");
        match status {
            StepStatus::Aborted => assert!(client.is_cancelled, "aborted by somebody else's cancel"),
            StepStatus::Blocked { by } => {
                let by = client.step(by).key.0;
                assert!(
                    self.disk.operations[operation].transitive_dependencies.contains(&by),
                    "blocked by a stranger"
                );
            }
            StepStatus::Failure => {
                let (run, _) = client.attached.get(&operation).expect("somebody else's failure");
                assert!(
                    self.is_fresh(client, operation, &self.runs[run].product),
                    "stale failure for {operation}"
                );
            }
            StepStatus::NoOp => self.check_dependencies_first(client, operation),
            _ if client.command.options.is_dry_run || client.is_cancelled => {}
            _ => {
                self.check_dependencies_first(client, operation);
                let output = &self.disk.files[operation].output;
                assert!(
                    self.is_fresh(client, operation, output),
                    "stale result for {operation}: {output:?}"
                );
            }
        }
    }

    /// Whether the output, and all selected ones that went into it, come from the client's parameter and from
    /// sources that were on disk at some time since it read its inputs.
    fn is_fresh(&self, client: &SimClient, operation: usize, output: &SimOutput) -> bool {
        let Some(product) = output else { return false };
        let (planned, project) = (
            &self.disk.operations[operation],
            self.disk.operations[operation].project,
        );
        let wanted = self.disk.inputs(operation, &client.sources, client.command.parameter);
        let mut read = planned
            .transitive_dependencies
            .iter()
            .zip(&product.read)
            .filter(|it| client.command.selects(&self.disk, *it.0));
        product.inputs.parameter == wanted.parameter
            && (product.inputs.source == wanted.source || client.edits.contains(&(project, product.inputs.source)))
            && (client.command.ignores_dependency_changes
                || read
                    .all(|(&transitive_dependencies, output)| self.is_fresh(client, transitive_dependencies, output)))
    }

    pub fn check_cache_entry(&self, run: &SimRun) {
        let client = self.client(run.request);
        let clean = self
            .disk
            .clean_build(run.operation, &client.sources, client.command.parameter);
        assert_eq!(
            self.disk.files[run.operation].output, clean,
            "a cache entry differs from a clean build"
        );
    }

    pub fn check_turn(&self) {
        let holds_lease = self.lock == Some(LockHolder::Daemon);
        let is_handed_over = self
            .admitted()
            .any(|client| client.command.class == AdmissionClass::Native);
        assert_eq!(
            holds_lease,
            self.has_work() && !is_handed_over,
            "the lease must be held just while there is work"
        );
        let working = || {
            self.admitted()
                .filter(|client| client.stage != ClientStage::BuildFinished)
        };
        let state = if working().any(|client| !client.has_failed_early) {
            WorkspaceState::Executing
        } else if working().any(|client| !client.is_cancelled) {
            WorkspaceState::Draining
        } else if holds_lease {
            WorkspaceState::Cleanup
        } else {
            WorkspaceState::Idle
        };
        let is_ending = working().any(|client| client.is_cancelled);
        assert!(
            is_ending || self.state() == state,
            "the state is {:?} and not {state:?}",
            self.state()
        );
        for client in &self.clients {
            assert_ne!(client.stage, ClientStage::Finished, "a result is held back");
            assert!(
                client.stage != ClientStage::Waiting || !(client.is_cancelled || self.is_late(client)),
                "waits too long"
            );
        }
        let has_live_build = self
            .admitted()
            .any(|client| client.stage == ClientStage::Planned && !client.is_cancelled);
        let is_over = |run: &SimRun| run.is_stopped || run.status.is_some();
        assert!(
            has_live_build || self.runs.values().all(is_over),
            "a run goes on for nobody"
        );
    }

    pub fn check_everything_ended(&self) {
        let is_answered = |client: &SimClient| {
            matches!(
                client.stage,
                ClientStage::Replied | ClientStage::WatchIdle | ClientStage::Rejected(_) | ClientStage::Lost
            )
        };
        assert_eq!(
            self.clients.iter().position(|client| !is_answered(client)),
            None,
            "deadlock"
        );
        self.check_watches();
        assert_eq!((self.lock, self.state()), (None, WorkspaceState::Idle));
        assert_eq!(
            self.engine.running().count() + self.engine.queued().len() + self.engine.waiting().len(),
            0
        );
    }

    pub fn admitted(&self) -> impl Iterator<Item = &SimClient> {
        self.clients.iter().filter(|client| {
            matches!(
                client.stage,
                ClientStage::Admitted | ClientStage::Planned | ClientStage::BuildFinished
            )
        })
    }

    fn has_work(&self) -> bool {
        !self.runs.is_empty() || self.disk_check_count > 0 || self.admitted().next().is_some()
    }

    fn is_late(&self, client: &SimClient) -> bool {
        client
            .command
            .wait_timeout_ms
            .is_some_and(|wait_timeout_ms| client.submitted_ms + wait_timeout_ms <= self.now_ms)
    }

    fn state(&self) -> WorkspaceState {
        self.states.last().unwrap().1
    }
}

fn unfinished_steps(client: &SimClient) -> impl Iterator<Item = &Step> {
    let steps = client.plan.iter().flat_map(|plan| &plan.steps);
    steps.filter(|step| step.kind != StepKind::Unselected && !client.finished.contains_key(&step.key.0))
}
