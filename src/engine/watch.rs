//! When a standing request must look at its inputs, and when it is due for another pass.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::events::{Action, InputChanges, RequestId};
use super::plan::{Fingerprint, OperationKey, Plan};

/// One save is several file events, and a build is thousands.
const CHECK_DELAY: Duration = Duration::from_millis(30);

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Nothing tells a script's write from a person's, except that a person also saves while no script runs. So after this
/// many passes in a row for one source that changed under scripts, the next waits to give them the chance.
const PROMPT_PASSES_MAX: u32 = 3;
const PAUSE_MAX: Duration = Duration::from_secs(30);

/// After this many, the build is taken for the writer.
const PASSES_MAX: u32 = 5;

/// Stands for edits that a plan or a run has met, and that were undone before we looked.
const REVERTED_EDIT: Fingerprint = Fingerprint(0);

pub(super) struct WatchState {
    stage: WatchStage,
    /// That of the latest pass that had one.
    plan: Option<Rc<Plan>>,
    /// The number of the last run before its first pass.
    last_earlier_run: Option<u64>,
    debounce: Duration,
    pass_time: Duration,
    check_at: Option<Instant>,
    changes: InputChanges,
    changed_at: Instant,
    has_seen_edit: bool,
    /// Whether one of its operations has run since the last look began.
    has_seen_run: bool,
    /// How many passes in a row have followed a change that the source got while scripts ran.
    streaks: BTreeMap<Fingerprint, u32>,
    /// The sources that its client has been warned of since the last pass.
    warned_inputs: BTreeSet<Fingerprint>,
}

#[derive(Clone, Copy)]
enum WatchStage {
    Building { since: Instant },
    Idle,
    CheckingInputs { follows_run: bool },
    Due,
}

impl WatchState {
    pub fn new(now: Instant) -> Self {
        Self {
            stage: WatchStage::Building { since: now },
            plan: None,
            last_earlier_run: None,
            debounce: Duration::ZERO,
            pass_time: Duration::ZERO,
            check_at: None,
            changes: InputChanges::new(),
            changed_at: now,
            has_seen_edit: false,
            has_seen_run: false,
            streaks: BTreeMap::new(),
            warned_inputs: BTreeSet::new(),
        }
    }

    /// For any pass but the first, returns the number of the last run before the first.
    pub fn begin_pass(&mut self, now: Instant, plan: Rc<Plan>, run_count: u64) -> Option<u64> {
        (self.stage, self.plan, self.has_seen_edit) = (WatchStage::Building { since: now }, Some(plan), false);
        let earlier = self.last_earlier_run;
        self.last_earlier_run.get_or_insert(run_count);
        earlier
    }

    pub fn end_pass(&mut self, now: Instant, debounce: Duration) {
        if let WatchStage::Building { since } = self.stage {
            self.pass_time = now - since;
        }
        (self.stage, self.debounce, self.check_at, self.changed_at) = (WatchStage::Idle, debounce, Some(now), now);
    }

    pub fn note_files_changed(&mut self, now: Instant) {
        self.check_by(now + CHECK_DELAY);
    }

    fn check_by(&mut self, time: Instant) {
        self.check_at = Some(self.check_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn note_plan(&mut self, now: Instant, other: &Plan) {
        if self
            .plan
            .iter()
            .flat_map(|plan| &plan.steps)
            .any(|step| other.has_edited(step))
        {
            self.has_seen_edit = true;
            self.note_files_changed(now);
        }
    }

    /// The look that follows tells what a run has written from what is saved after it.
    pub fn note_run(&mut self, now: Instant, key: OperationKey, has_seen_edit: bool) {
        if self.includes(key) {
            self.has_seen_run = true;
            self.has_seen_edit |= has_seen_edit;
            self.note_files_changed(now);
        }
    }

    fn includes(&self, key: OperationKey) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.step_of(key).is_some())
    }

    pub fn inputs_checked(&mut self, now: Instant, mut changes: InputChanges, must_poll: bool, runs: &[OperationKey]) {
        let WatchStage::CheckingInputs { follows_run } = self.stage else {
            return;
        };
        let may_be_scripted = follows_run || self.has_seen_run || runs.iter().any(|&key| self.includes(key));
        if changes.is_empty() && self.has_seen_edit {
            changes.insert(REVERTED_EDIT, REVERTED_EDIT);
        }
        for (input, _) in changes
            .iter()
            .filter(|&(input, state)| self.changes.get(input) != Some(state))
        {
            self.changed_at = now;
            if !may_be_scripted {
                self.streaks.remove(input);
            }
        }
        (self.changes, self.stage) = (changes, WatchStage::Idle);
        match self.changes.keys().filter_map(|input| self.delay(input)).min() {
            Some(delay) if self.changed_at + delay <= now => self.stage = WatchStage::Due,
            Some(delay) => self.check_by(self.changed_at + delay),
            None => {}
        }
        if must_poll {
            self.check_by(now + POLL_INTERVAL);
        }
    }

    fn streak(&self, input: &Fingerprint) -> u32 {
        self.streaks.get(input).copied().unwrap_or(0)
    }

    /// How long the inputs must be still before a change of `source` brings a pass, if it brings one.
    fn delay(&self, input: &Fingerprint) -> Option<Duration> {
        match self.streak(input) {
            ..PROMPT_PASSES_MAX => Some(self.debounce),
            PROMPT_PASSES_MAX..PASSES_MAX => Some(self.debounce + (2 * self.pass_time).min(PAUSE_MAX)),
            PASSES_MAX.. => None,
        }
    }

    pub fn decide(&mut self, now: Instant, request: RequestId) -> Option<Action> {
        match self.stage {
            WatchStage::Due => {
                self.streaks = self
                    .changes
                    .keys()
                    .map(|&input| (input, self.streak(&input) + 1))
                    .collect();
                self.changes.clear();
                self.warned_inputs.clear();
                (self.stage, self.has_seen_edit) = (WatchStage::Building { since: now }, false);
                Some(Action::StartWatchPass { request })
            }
            WatchStage::Idle if self.check_at.take_if(|time| *time <= now).is_some() => {
                self.stage = WatchStage::CheckingInputs {
                    follows_run: std::mem::take(&mut self.has_seen_run),
                };
                Some(Action::CheckWatchInputs { request })
            }
            WatchStage::Idle => {
                let &input = self.changes.keys().min_by_key(|input| self.streak(input))?;
                let is_news = self.streak(&input) >= PROMPT_PASSES_MAX && self.warned_inputs.insert(input);
                is_news.then(|| Action::WarnOfRebuildLoop {
                    request,
                    input,
                    pause: self.delay(&input),
                })
            }
            WatchStage::Building { .. } | WatchStage::CheckingInputs { .. } => None,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.check_at.filter(|_| matches!(self.stage, WatchStage::Idle))
    }
}
