//! Checks each action against the model before it is performed. No check trusts a fingerprint.

use super::client::{ClientStage, SimClient};
use super::disk::{Product, as_interface, as_read};
use super::graph::SimPhase;
use super::runs::SimRun;
use super::simulator::{SimLockHolder, Simulator};
use crate::engine::*;

impl Simulator {
    pub fn check_action(&self, action: &Action) {
        match *action {
            Action::TakeLease | Action::ProbeLock => assert!(!self.holds_lease(), "lease taken twice"),
            Action::ReleaseLease => {
                assert!(self.holds_lease(), "released a lock that is not ours");
                assert!(!self.has_work(), "lease released under work");
                assert_eq!(self.state(), WorkspaceState::Cleanup, "released outside cleanup");
            }
            Action::EnterState(WorkspaceState::Idle) => assert!(!self.holds_lease(), "idle with the lease"),
            Action::Admit(ref batch) => self.check_admission(batch),
            Action::DropWaiter { request, reason } => self.check_rejection(self.client(request), reason),
            Action::CheckWatchInputs { request } | Action::StartWatchPass { request } => {
                assert_eq!(self.client(request).stage, ClientStage::WatchIdle, "woke a busy watch");
            }
            Action::CheckObservation { step, .. } => {
                let options = self.client_of(step.build).command.options;
                assert!(options.uses_observations, "checked an observation for Rush's rule");
                let operation = self.operation_of(step);
                let mut runs = self.runs.values();
                let is_running = runs.any(|run| run.operation == operation && !run.has_ended);
                assert!(!is_running, "checked the observation of a run");
            }
            Action::SyncCopies { step, .. } => {
                let operation = self.operation_of(step);
                let mut runs = self.runs.values();
                let is_running = runs.any(|run| run.operation == operation && !run.has_ended);
                assert!(!is_running, "synced the outputs of a run");
            }
            Action::SkipUnaffected { step, policy, .. } => self.check_unaffected(step, policy),
            Action::CheckDisk { step } | Action::RewriteSkipFile { step, .. } | Action::RemoveSkipFile { step } => {
                let operation = self.operation_of(step);
                let is_running = self.runs.values().any(|run| run.operation == operation);
                assert!(!is_running, "touched the files of a run");
            }
            Action::StartRun { step, options, .. } => {
                let client = self.client_of(step.build);
                let wants_runs = !client.is_cancelled && !client.command.options.is_dry_run;
                assert!(wants_runs, "started for a request that wants no run");
                if options.uses_incremental_script {
                    assert!(client.step(step.index).has_incremental_script, "no incremental script");
                    assert!(client.pass_count > 1, "incremental script in a first pass");
                }
                self.check_no_conflict(self.operation_of(step));
                self.check_free_slot(step);
            }
            Action::SaveEntry { step, .. } => {
                let options = self.client_of(step.build).command.options;
                assert!(
                    options.may_write_cache && !options.is_dry_run,
                    "saved for a build that may not write"
                );
                let operation = self.operation_of(step);
                let is_running = self.runs.values().any(|run| run.operation == operation);
                assert!(!is_running, "saved the outputs of a run");
            }
            Action::ResumeRun { run } => {
                let run = &self.runs[&run];
                assert!(run.is_paused && !run.is_stopped, "resumed a run that wants no slot");
                assert!(
                    load(self.runs.values()) < self.shared_slot_count(),
                    "resumed with no free slot"
                );
            }
            Action::StopRun { run, build } => self.check_stop(run, build),
            Action::Attach { step, run, .. } => self.check_attach(step, &self.runs[&run]),
            Action::Predict { step, .. } => {
                let is_dry_run = self.client_of(step.build).command.options.is_dry_run;
                assert!(is_dry_run, "predicted for a real build");
            }
            Action::OperationFinished { step, status } => self.check_result(step, status),
            Action::FailEarly { build } => check_early_failure(self.client_of(build)),
            Action::BuildFinished { build } => self.check_build_finished(self.client_of(build)),
            Action::Reply { request } => {
                assert_eq!(
                    self.client(request).stage,
                    ClientStage::Finished,
                    "not one result per request"
                );
                assert!(self.has_work() || !self.holds_lease(), "result before the release");
            }
            Action::EnterState(_)
            | Action::WarnOfRebuildLoop { .. }
            | Action::SaveRecord { .. }
            | Action::KeepResult { .. } => {}
        }
    }

    fn check_admission(&self, batch: &[RequestId]) {
        let mut waiting: Vec<_> = self.requests().collect();
        waiting.retain(|&request| self.client(request).stage == ClientStage::Waiting);
        waiting.sort_by_key(|&request| self.client(request).submission_number);
        assert!(waiting.starts_with(batch), "admitted out of order");

        let newcomers = batch.iter().map(|&request| self.client(request));
        let classes: Vec<_> = newcomers
            .chain(self.admitted())
            .map(|client| client.command.class)
            .collect();
        let all_share = classes.iter().all(|&class| class == AdmissionClass::SharedBuild);
        let is_alone = classes.len() == 1 && self.runs.is_empty();
        assert!(all_share || is_alone, "an exclusive request is not alone");

        let holder = match classes[0] {
            AdmissionClass::Native => None,
            AdmissionClass::SharedBuild | AdmissionClass::Exclusive => Some(SimLockHolder::Daemon),
        };
        assert_eq!(self.lock, holder, "admitted with the lock in the wrong hands");
    }

    fn check_rejection(&self, client: &SimClient, reason: DropReason) {
        assert_eq!(
            client.stage,
            ClientStage::Waiting,
            "rejected a request that does not wait"
        );
        match reason {
            DropReason::Cancelled => assert!(client.is_cancelled, "rejected with no cancel"),
            DropReason::TimedOut => assert!(client.has_timed_out(self.now_ms), "rejected too early"),
        }
    }

    /// `check_result` sees to the outputs.
    fn check_unaffected(&self, step: StepId, policy: CachePolicy) {
        let client = self.client_of(step.build);
        let operation = self.operation_of(step);
        let coverage = self.disk.graph.operations[operation].coverage;
        assert_eq!(
            coverage,
            Some(Coverage::Complete),
            "skipped a run that could be noticed"
        );
        if client.command.options.is_dry_run {
            assert_eq!(policy, CachePolicy::default(), "a dry run writes");
        }

        let mut planned = client.planned_inputs(&self.disk, operation);
        planned.source = as_read(planned.source);
        let output = self.disk.files[operation].output.as_ref();
        assert_eq!(
            output.map(|product| product.inputs),
            Some(planned),
            "a stale record or skip file"
        );
    }

    fn check_no_conflict(&self, operation: usize) {
        let graph = &self.disk.graph;
        for run in self.runs.values() {
            assert_ne!(run.operation, operation, "an operation runs twice at once");
            if run.has_ended {
                continue;
            }

            let is_related = graph.depends_on(operation, run.operation) || graph.depends_on(run.operation, operation);
            assert!(!is_related, "an operation runs beside its consumer");

            let wanted = &graph.operations[operation];
            let running = &graph.operations[run.operation];
            let is_other_command = (wanted.phase == SimPhase::Lint) != (running.phase == SimPhase::Lint);
            assert!(
                !is_other_command || wanted.project != running.project,
                "two commands in a project"
            );
        }
    }

    fn shared_slot_count(&self) -> u32 {
        let clients = self.builds.values().map(|&request| self.client(request));
        let limits = clients.map(|client| client.command.options.parallelism);
        limits.fold(self.slot_count, u32::max)
    }

    fn check_free_slot(&self, step: StepId) {
        let request = self.request_of(step.build);
        let options = self.client(request).command.options;
        let limit = options.parallelism;
        let needed = if options.allows_oversubscription {
            1
        } else {
            self.disk.graph.operations[self.operation_of(step)].weight.min(limit)
        };

        let own_runs = self.runs.values().filter(|run| run.request == request);
        assert!(
            load(own_runs) + needed <= limit,
            "started beyond the request's parallelism"
        );
        assert!(
            load(self.runs.values()) + needed <= self.shared_slot_count(),
            "started with no free slot"
        );
    }

    fn check_stop(&self, run: RunId, build: BuildId) {
        assert!(self.client_of(build).may_drop_work(), "stopped a run with no cancel");
        for client in self.clients_in(ClientStage::Planned) {
            let is_attached = client.attached.values().any(|&(attached, _)| attached == run);
            assert!(
                client.may_drop_work() || !is_attached,
                "stopped a run that a live client needs"
            );
        }
    }

    fn check_attach(&self, step: StepId, run: &SimRun) {
        let client = self.client_of(step.build);
        let operation = self.operation_of(step);
        assert_eq!(operation, run.operation, "joined a run of another operation");
        assert_eq!(
            client.step(step.index).kind,
            StepKind::Script,
            "joined a run that is not selected"
        );

        let settings = |client: &SimClient| {
            let parameter = client.planned_inputs(&self.disk, operation).parameter;
            (parameter, client.command.options.environment_hash)
        };
        assert_eq!(
            settings(client),
            settings(self.client(run.request)),
            "joined a run with other settings"
        );

        if let Some((earlier, _)) = client.attached.get(&operation) {
            assert!(self.outdated_runs.contains(earlier), "one step got two runs");
        }
        assert!(!run.is_stopped && !run.has_ended, "joined a run that is over");
        self.check_dependencies_first(client, operation);
    }

    fn check_dependencies_first(&self, client: &SimClient, operation: usize) {
        for dependency in self.selected_dependencies(client, operation) {
            let status = client.finished.get(&dependency);
            let has_passed = status.is_some_and(|status| status.lets_consumers_run());
            assert!(has_passed, "dependencies must come first");
        }
    }

    fn selected_dependencies(&self, client: &SimClient, operation: usize) -> impl Iterator<Item = usize> {
        let dependencies = self.disk.graph.operations[operation]
            .transitive_dependencies
            .iter()
            .copied();
        dependencies.filter(|dependency| client.selected_operations.contains(dependency))
    }

    fn check_result(&self, step: StepId, status: StepStatus) {
        let client = self.client_of(step.build);
        let operation = self.operation_of(step);
        assert!(!client.finished.contains_key(&operation), "finished twice");
        assert_ne!(
            client.step(step.index).kind,
            StepKind::Unselected,
            "result of an unselected step"
        );

        match status {
            StepStatus::Aborted => assert!(client.may_drop_work(), "aborted by somebody else's cancel"),
            StepStatus::Blocked { by } => {
                let is_dependency = self.disk.graph.depends_on(operation, client.step(by).key.0);
                assert!(is_dependency, "blocked by an unrelated operation");
            }
            StepStatus::Failure => {
                let (run, _) = client.attached.get(&operation).expect("somebody else's failure");
                let product = self.runs[run].product.as_deref();
                assert!(
                    self.is_fresh(client, operation, product),
                    "stale failure for {operation}"
                );
            }
            StepStatus::NoOp => self.check_dependencies_first(client, operation),
            StepStatus::Skipped | StepStatus::FromCache | StepStatus::Success | StepStatus::SuccessWithWarnings => {
                if client.command.options.is_dry_run || client.is_cancelled {
                    return;
                }
                self.check_dependencies_first(client, operation);
                let output = self.disk.files[operation].output.as_deref();
                assert!(
                    self.is_fresh(client, operation, output),
                    "stale result for {operation}: {output:?}"
                );
            }
        }
    }

    /// Whether the output, and all selected ones that went into it, come from the client's parameter and from
    /// sources that were on disk at some time since it read its inputs.
    fn is_fresh(&self, client: &SimClient, operation: usize, output: Option<&Product>) -> bool {
        let Some(product) = output else {
            return false;
        };
        let wanted = client.planned_inputs(&self.disk, operation);
        let project = self.disk.graph.operations[operation].project;
        let as_seen = if product.is_interface { as_interface } else { as_read };
        let gives_product = |source| as_seen(source) == product.inputs.source;
        let mut edits = client.edits.iter();
        let has_fresh_source =
            gives_product(wanted.source) || edits.any(|&(edited, source)| edited == project && gives_product(source));
        if !has_fresh_source || product.inputs.parameter != wanted.parameter {
            return false;
        }

        if client.command.ignores_dependency_changes || product.is_interface {
            return true;
        }
        if product
            .shared
            .is_some_and(|shared| !client.shared_versions.contains(&shared))
        {
            return false;
        }
        // A no-op reads nothing. Its consumers read its dependencies themselves.
        if self.disk.graph.operations[operation].is_no_op {
            return true;
        }
        self.selected_dependencies(client, operation).all(|dependency| {
            let read = product.read.get(&dependency);
            read.is_some_and(|read| self.is_fresh(client, dependency, Some(read)))
        })
    }

    fn check_build_finished(&self, client: &SimClient) {
        assert_eq!(client.stage, ClientStage::Planned, "a build finished twice");
        assert_eq!(client.unfinished_steps().count(), 0, "a build finished with steps left");
        let has_open_run = client.attached.values().any(|(run, _)| self.runs.contains_key(run));
        assert!(
            client.is_cancelled || client.has_dropped_work() || !has_open_run,
            "result before its records"
        );
    }

    pub fn check_cache_entry(&self, run: &SimRun) {
        let client = self.client(run.request);
        let clean = self
            .disk
            .clean_build(run.operation, &client.sources, client.command.parameter);
        let output = &self.disk.files[run.operation].output;
        assert!(
            output.as_ref().is_some_and(|product| product.has_same_sources(&clean)),
            "a cache entry differs from a clean build: {output:?}"
        );
    }
}

fn check_early_failure(client: &SimClient) {
    assert!(client.command.options.fails_early, "unwanted early result");
    assert!(!client.has_failed_early, "two early results");

    let is_failure = |status: &StepStatus| matches!(status, StepStatus::Failure | StepStatus::Blocked { .. });
    assert!(
        client.finished.values().any(is_failure),
        "early failure with no failure"
    );
    assert!(
        client.unfinished_steps().all(|step| !step.is_target),
        "early failure with a target left"
    );
}

/// How many slots the runs hold.
fn load<'a>(runs: impl Iterator<Item = &'a SimRun>) -> u32 {
    runs.filter(|run| run.holds_slot()).map(|run| run.weight).sum()
}
