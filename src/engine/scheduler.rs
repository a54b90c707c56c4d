//! Moves every build forward: skips what is up to date, shares runs, and hands out the slots.

use std::collections::VecDeque;
use std::rc::Rc;

use super::build::{ActiveBuild, BuildStage, Conflict, StepState};
use super::events::{Action, DirtyReason, DiskCheck, Keep, RequestId, RunId, RunResult, StepStatus};
use super::plan::{BuildOptions, Fingerprint, OperationKey, Plan, ReuseStrategy, StepKind};
use super::records::{Record, RecordEntry, RecordState, RecordTable};
use super::work::{ActiveRun, ActiveWork, RunPhase};

pub(super) struct Scheduler {
    pub work: ActiveWork,
    pub records: RecordTable,
    pub actions: VecDeque<Action>,
    slot_count: u32,
    plan_count: u64,
    pub run_count: u64,
}

/// What a build would do with a slot.
#[derive(Clone, Copy)]
enum SlotCandidate {
    Paused(RunId),
    Queued(usize, DirtyReason),
}

impl Scheduler {
    pub fn new(slot_count: u32, seed: Fingerprint) -> Self {
        let (work, records, actions) = (ActiveWork::default(), RecordTable::new(seed), VecDeque::new());
        Self {
            work,
            records,
            actions,
            slot_count,
            plan_count: 0,
            run_count: 0,
        }
    }

    pub fn add(&mut self, request: RequestId, plan: Rc<Plan>, options: BuildOptions) {
        // The new plan may have seen an edit that is undone before the run ends.
        for run in self.work.runs.values_mut() {
            let has_changed = |step: usize| plan.has_edited(&run.plan.steps[step]);
            run.inputs_changed |= has_changed(run.step) || run.plan.transitive_dependencies(run.step).any(has_changed);
        }
        self.work.builds.values_mut().for_each(|older| older.note_edits(&plan));
        self.plan_count += 1;
        self.work.builds.insert(
            request,
            ActiveBuild::new(request, plan, options, self.plan_count, self.run_count),
        );
    }

    pub fn cancel(&mut self, request: RequestId) {
        let Some(build) = self.work.builds.get_mut(&request) else {
            return;
        };
        build.stage = BuildStage::Cancelled;
        let own = self
            .work
            .runs
            .iter()
            .filter(|(_, run)| run.phase != RunPhase::Ended && run.serves(request));
        for id in own.map(|(&id, _)| id).collect::<Vec<_>>() {
            let remaining_subscribers = self.work.remaining_subscribers(&self.work.runs[&id]);
            let Some(run) = self.work.runs.get_mut(&id) else {
                continue;
            };
            if remaining_subscribers.is_empty() {
                // The client stays for the run's last words, and until its ports and files are free.
                run.is_stopping = true;
                self.actions.push_back(Action::StopRun { run: id, request });
            } else {
                run.subscribers = remaining_subscribers;
            }
        }
        for step in self.work.builds[&request].unfinished_steps().collect::<Vec<_>>() {
            let state = self.work.builds[&request].state(step);
            if !matches!(state, StepState::Attached(id) if self.work.runs[&id].serves(request)) {
                self.work
                    .build(request)
                    .fail(step, StepStatus::Aborted, &mut self.actions);
            }
        }
    }

    pub fn decide(&mut self) {
        loop {
            self.examine_ready();
            if !self.undefer() && !self.fill_slot() {
                break;
            }
        }
        let ActiveWork {
            builds, runs, queued, ..
        } = &mut self.work;
        builds.retain(|&request, build| {
            let awaits = |phase| runs.values().any(|run| run.phase == phase && run.serves(request));
            if build.is_finished() && !runs.values().any(|run| run.serves(request)) {
                self.actions.push_back(Action::BuildFinished { request });
                return false;
            }
            if build.can_fail_early() && !awaits(RunPhase::Exited) && !awaits(RunPhase::Ended) {
                build.stage = BuildStage::Background;
                self.actions.push_back(Action::FailEarly { request });
            }
            true
        });
        if builds.is_empty() {
            queued.clear();
        }
    }

    fn examine_ready(&mut self) {
        for request in self.work.builds.keys().copied().collect::<Vec<_>>() {
            while let Some(step) = self.work.build(request).take_ready() {
                self.examine(request, step);
            }
        }
    }

    fn examine(&mut self, request: RequestId, step: usize) {
        let build = &self.work.builds[&request];
        let planned = &build.plan.steps[step];
        let (key, kind) = (planned.key, planned.kind);
        if kind == StepKind::NoOp {
            return self.pass(request, step, StepStatus::NoOp, None, None);
        }
        if !build.options.is_dry_run
            && let Some(conflict) = self.work.older_settings_conflict(build, step)
        {
            return self.work.build(request).set_state(step, StepState::Deferred(conflict));
        }
        let entry = self.records.get(key);
        let reason = build.dirty_reason(step, &entry);
        if let Some((id, run)) = self.work.run_of(key) {
            let is_usable = run.phase == RunPhase::Ended && reason.is_none() && entry.is_verified;
            match reason {
                Some(reason) if build.options.is_dry_run => {
                    return self.apply_dirty_reason(request, step, Some(reason));
                }
                Some(reason) if kind == StepKind::Script && run.can_be_joined_by(build, step) => {
                    return self.attach(request, step, id, reason);
                }
                _ if is_usable => {}
                _ => {
                    return self
                        .work
                        .build(request)
                        .set_state(step, StepState::Deferred(Conflict::Run(id)));
                }
            }
        }
        if self.work.disk_checks.contains_key(&key) {
            return self
                .work
                .build(request)
                .set_state(step, StepState::Deferred(Conflict::DiskCheck(key)));
        }
        let runs_anyway =
            kind == StepKind::Script && matches!(reason, Some(DirtyReason::NotIncremental | DirtyReason::NeverReused));
        // Builds that took turns at inspecting one void record would keep each other from ever starting.
        let is_known_invalid =
            reason.is_some() && entry.record.state != RecordState::Reusable && self.work.queued.contains_key(&key);
        if entry.is_verified || runs_anyway || is_known_invalid {
            return self.apply_dirty_reason(request, step, reason);
        }
        self.work.disk_checks.insert(key, (request, step));
        self.work.note_record_may_change(key);
        self.work.build(request).set_state(step, StepState::CheckingDisk);
        self.actions.push_back(Action::CheckDisk { request, step });
    }

    pub fn disk_checked(&mut self, key: OperationKey, result: DiskCheck) {
        let Some((request, step)) = self.work.disk_checks.remove(&key) else {
            return;
        };
        let build = self
            .work
            .builds
            .get(&request)
            .filter(|build| build.state(step) == StepState::CheckingDisk);
        let known = self.records.get(key).record;
        match (result, build) {
            (DiskCheck::Intact, _) => {}
            (DiskCheck::SkipFile { written_ns }, Some(build)) => {
                // A skip file knows nothing of dependencies, so only its age can tell whether it has seen them.
                let below = build.dependency_summary(step);
                let dependencies_hash = if written_ns >= below.finished_ns {
                    below.dependencies_hash
                } else {
                    self.records.unique()
                };
                let inputs = build.plan.steps[step].inputs;
                let record = Record {
                    inputs,
                    dependencies_hash,
                    state: RecordState::Reusable,
                    finished_ns: written_ns,
                    ..known
                };
                self.records.set(key, record, 0);
                self.actions.push_back(Action::SaveRecord { key, record });
            }
            (DiskCheck::SkipFile { .. }, None) => return,
            (DiskCheck::Invalid(state), _) if known.state != state => {
                self.actions.push_back(Action::SaveRecord {
                    key,
                    record: self.records.invalidate(key, state),
                });
            }
            (DiskCheck::Invalid(_), _) => {}
        }
        let entry = self.records.get_mut(key);
        // Other inputs may yet match a skip file that these do not.
        entry.is_verified = !matches!(result, DiskCheck::Invalid(_));
        if let Some(build) = build {
            let reason = build.dirty_reason(step, entry);
            self.apply_dirty_reason(request, step, reason);
        }
    }

    fn apply_dirty_reason(&mut self, request: RequestId, step: usize, reason: Option<DirtyReason>) {
        let build = self.work.build(request);
        let planned = &build.plan.steps[step];
        let (key, entry) = (planned.key, self.records.get(planned.key));
        match (planned.kind, reason) {
            (StepKind::Script, Some(reason)) if build.options.is_dry_run => {
                self.actions.push_back(Action::Predict { request, step, reason });
                // Outputs that do not exist yet count like those of a no-op, and are newer than any record.
                return self.pass(request, step, StepStatus::Success, None, Some(RunId(u64::MAX)));
            }
            (StepKind::Script, Some(reason)) => {
                build.enqueue(step, reason, &self.records);
                let queued = self.work.queued.entry(key).or_default();
                if !queued.contains(&(request, step)) {
                    queued.push((request, step));
                }
                return self.work.note_record_may_change(key);
            }
            (StepKind::Unselected, Some(_))
                if planned.reuse == ReuseStrategy::SkipFile
                    && !build.options.is_dry_run
                    && entry.run_number <= build.last_earlier_run =>
            {
                self.actions.push_back(Action::RemoveSkipFile { request, step });
                if entry.record.state == RecordState::Reusable {
                    let record = Record {
                        state: RecordState::OutOfDate,
                        ..entry.record
                    };
                    self.records.set(key, record, entry.run_number);
                    self.actions.push_back(Action::SaveRecord { key, record });
                }
            }
            _ => {}
        }
        self.pass(request, step, StepStatus::Skipped, Some(&entry), None);
        self.work.build(request).may_have_dependency_rebuilt |= self.work.queued.contains_key(&key);
    }

    fn pass(
        &mut self,
        request: RequestId,
        step: usize,
        status: StepStatus,
        entry: Option<&RecordEntry>,
        run: Option<RunId>,
    ) {
        let build = self.work.build(request);
        build.report(step, status, &mut self.actions);
        build.pass(step, entry, run);
    }

    fn attach(&mut self, request: RequestId, step: usize, run: RunId, reason: DirtyReason) {
        self.work
            .runs
            .entry(run)
            .and_modify(|run| run.subscribers.push((request, step)));
        self.work.build(request).set_state(step, StepState::Attached(run));
        self.actions.push_back(Action::Attach {
            request,
            step,
            run,
            reason,
        });
    }

    /// Returns whether any step was freed.
    fn undefer(&mut self) -> bool {
        let deferred = self
            .work
            .builds
            .values()
            .flat_map(|build| build.deferred().map(|deferred| (build.request, deferred)));
        let freed: Vec<_> = deferred
            .filter(|&(_, (_, conflict))| !self.work.still_conflicts(conflict))
            .collect();
        for &(request, (step, _)) in &freed {
            self.work.build(request).undefer(step);
        }
        !freed.is_empty()
    }

    /// Resumes, starts or parks one step of the build that has the least so far. Returns whether there was one.
    fn fill_slot(&mut self) -> bool {
        let total_load = self.work.load(None);
        if total_load >= self.slot_count {
            return false;
        }
        let queued = |build: &mut ActiveBuild| (build.request, build.first_queued());
        let heads: Vec<_> = self.work.builds.values_mut().map(queued).collect();
        let candidates = heads.into_iter().filter_map(|(request, head)| {
            let paused = self.work.first_resumable(request).map(SlotCandidate::Paused);
            let candidate = paused.or(head.map(|(step, reason)| SlotCandidate::Queued(step, reason)))?;
            let (build, load) = (&self.work.builds[&request], self.work.load(Some(request)));
            let limit = build.options.parallelism.clamp(1, self.slot_count);
            let (weight, reserved) = match candidate {
                SlotCandidate::Paused(run) => (self.work.runs[&run].weight, 0),
                SlotCandidate::Queued(step, _) => (build.plan.steps[step].weight, self.work.reserved_load(build, step)),
            };
            let weight = weight.min(limit);
            let room = limit
                .saturating_sub(load)
                .min(self.slot_count - total_load)
                .saturating_sub(reserved);
            let rank = (
                build.stage == BuildStage::Background,
                load,
                build.last_started_run,
                build.sequence,
            );
            (room > 0 && (weight <= room || build.options.allows_oversubscription))
                .then_some((rank, request, candidate, weight))
        });
        let Some((_, request, candidate, weight)) = candidates.min_by_key(|&(rank, ..)| rank) else {
            return false;
        };
        match candidate {
            SlotCandidate::Paused(id) => {
                self.set_phase(id, RunPhase::Active);
                self.actions.push_back(Action::ResumeRun { run: id });
            }
            SlotCandidate::Queued(step, reason) => match self.work.conflict(&self.work.builds[&request], step) {
                Some(conflict) => self.work.build(request).set_state(step, StepState::Deferred(conflict)),
                None => self.start(request, step, reason, weight),
            },
        }
        true
    }

    fn start(&mut self, request: RequestId, step: usize, reason: DirtyReason, weight: u32) {
        self.run_count += 1;
        let id = RunId(self.run_count);
        let build = self.work.build(request);
        build.last_started_run = Some(id);
        let planned = &build.plan.steps[step];
        let key = planned.key;
        // A script reads the files as they are, but an old plan's cache entry would undo a newer build's work.
        let may_restore =
            planned.reuse == ReuseStrategy::Cache && build.options.is_incremental && !build.is_outdated(step);
        let is_incremental = planned.has_incremental_script && build.has_run_during_watch(&self.records.get(key));
        let run = ActiveRun {
            is_incremental,
            is_provisional: is_incremental
                || (build.last_run_before_watch.is_some() && build.dependency_summary(step).is_provisional),
            plan: build.plan.clone(),
            step,
            sequence: build.sequence,
            environment_hash: build.options.environment_hash,
            dependencies_hash: build.dependency_summary(step).dependencies_hash,
            weight,
            subscribers: Vec::new(),
            phase: RunPhase::Active,
            is_stopping: false,
            inputs_changed: build.is_dependency_rebuilt(step, &self.records),
        };
        self.work.runs.insert(id, run);
        self.actions.push_back(Action::SaveRecord {
            key,
            record: self.records.invalidate(key, RecordState::Unfinished),
        });
        self.records.get_mut(key).is_verified = true;
        self.actions.push_back(Action::StartRun {
            run: id,
            request,
            step,
            may_restore,
        });
        self.attach(request, step, id, reason);

        // Whoever else was queued for the operation now adopts this run or waits for it.
        for (request, step) in self.work.queued.remove(&key).unwrap_or_default() {
            if let Some(build) = self.work.builds.get_mut(&request)
                && matches!(build.state(step), StepState::Queued(_) | StepState::Deferred(_))
            {
                build.undefer(step);
            }
        }
    }

    pub fn set_phase(&mut self, id: RunId, phase: RunPhase) {
        self.work.runs.entry(id).and_modify(|run| run.phase = phase);
    }

    pub fn run_ended(&mut self, id: RunId, result: RunResult) {
        let Some(run) = self.work.runs.get_mut(&id) else { return };
        run.phase = RunPhase::Ended;
        let (key, expected) = (run.planned().key, run.plan.expected(run.step));
        let is_sound = result.status.lets_consumers_run() && result.inputs_unchanged && !run.inputs_changed;
        let dependencies_hash = if result.status == StepStatus::FromCache {
            expected.dependencies_hash
        } else {
            run.dependencies_hash
        };
        let mut record = Record {
            finished_ns: result.finished_ns,
            ..self.records.get(key).record
        };
        if is_sound {
            // Rush writes the usual skip file after an `:incremental` script, but no cache entry.
            let is_provisional = run.is_provisional
                && run.planned().reuse != ReuseStrategy::SkipFile
                && result.status != StepStatus::FromCache;
            let state = match (result.is_reusable, is_provisional) {
                (false, _) => RecordState::Warned,
                (true, true) => RecordState::Provisional,
                (true, false) => RecordState::Reusable,
            };
            record = Record {
                inputs: run.planned().inputs,
                dependencies_hash,
                state,
                duration_ms: result.duration_ms,
                ..record
            };
        }
        self.records.set(key, record, id.0);
        // Native Rush may run an operation that we keep nothing of, and no guard would tell us.
        self.records.get_mut(key).is_verified &= is_sound;
        let keep = match record.state {
            RecordState::Reusable if dependencies_hash == expected.dependencies_hash => Keep::Everywhere,
            RecordState::Reusable => Keep::Locally,
            _ => Keep::Nothing,
        };
        self.actions.push_back(Action::CloseRun { run: id, keep });
        self.actions.push_back(Action::SaveRecord { key, record });

        let entry = self.records.get(key);
        let subscribers = run.subscribers.clone();
        if result.status == StepStatus::Failure {
            for (request, step) in self.work.readers(key).collect::<Vec<_>>() {
                self.work.build(request).block_consumers(step, &mut self.actions);
            }
        }
        for (request, step) in subscribers {
            if self.work.builds[&request].state(step) == StepState::Finished {
                continue;
            }
            if result.status.lets_consumers_run() {
                self.pass(request, step, result.status, Some(&entry), Some(id));
            } else {
                self.work.build(request).fail(step, result.status, &mut self.actions);
            }
        }
    }
}
