//! Decides when a watch checks its inputs, and when it is due for another pass.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::events::{Action, InputChanges, RequestId};
use super::plan::{Fingerprint, OperationKey, Plan};

/// One save is several file events, and a build is thousands.
const CHECK_DELAY: Duration = Duration::from_millis(30);

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Nothing tells a script's write from a person's, except that a person also saves while no script runs. So after this
/// many passes in a row for one input that changed under scripts, the next waits to give them the chance.
const PROMPT_PASSES_MAX: u32 = 3;
const PAUSE_MAX: Duration = Duration::from_secs(30);

/// After this many, the build is taken for the writer.
const PASSES_MAX: u32 = 5;

/// Stands for edits that a plan or a run has met, and that were undone before the inputs were checked.
const REVERTED_EDIT: Fingerprint = Fingerprint(0);

pub(super) struct WatchState {
    stage: WatchStage,
    /// That of the latest pass that had one.
    plan: Option<Rc<Plan>>,
    /// The number of that run, once the first pass is planned.
    last_run_before_first_pass: Option<u64>,
    debounce: Duration,
    /// How long the last pass took.
    pass_time: Duration,
    check_at: Option<Instant>,
    /// What the last check has found.
    changes: InputChanges,
    /// When a check last found something new, or the last pass ended.
    changed_at: Instant,
    /// Whether a plan or a run has met other inputs than those of the last pass.
    has_seen_edit: bool,
    /// Whether one of its operations has run since the last check began.
    has_seen_run: bool,
    /// How many passes in a row have followed a change that the input got while scripts ran.
    streaks: BTreeMap<Fingerprint, u32>,
    /// The inputs that its client has been warned of since the last pass.
    warned_inputs: BTreeSet<Fingerprint>,
    pub is_paused: bool,
    pub is_pass_wanted: bool,
}

#[derive(Clone, Copy)]
enum WatchStage {
    Building { since: Instant },
    Idle,
    CheckingInputs { follows_run: bool },
    Due,
}

/// What a check of a watch's inputs has found.
pub(super) struct WatchCheck {
    pub changes: InputChanges,
    /// Whether a change may come with no file event.
    pub must_poll: bool,
}

impl WatchState {
    pub fn new(now: Instant) -> Self {
        Self {
            stage: WatchStage::Building { since: now },
            plan: None,
            last_run_before_first_pass: None,
            debounce: Duration::ZERO,
            pass_time: Duration::ZERO,
            check_at: None,
            changes: InputChanges::new(),
            changed_at: now,
            has_seen_edit: false,
            has_seen_run: false,
            streaks: BTreeMap::new(),
            warned_inputs: BTreeSet::new(),
            is_paused: false,
            is_pass_wanted: false,
        }
    }

    /// `None` until the first pass has begun.
    pub fn last_run_before_first_pass(&self) -> Option<u64> {
        self.last_run_before_first_pass
    }

    pub fn begin_pass(&mut self, now: Instant, plan: Rc<Plan>, last_run: u64) {
        self.stage = WatchStage::Building { since: now };
        self.plan = Some(plan);
        self.has_seen_edit = false;
        if self.last_run_before_first_pass.is_none() {
            self.last_run_before_first_pass = Some(last_run);
        }
    }

    pub fn end_pass(&mut self, now: Instant, debounce: Duration) {
        if let WatchStage::Building { since } = self.stage {
            self.pass_time = now - since;
        }
        self.stage = WatchStage::Idle;
        self.debounce = debounce;
        self.check_at = Some(now);
        self.changed_at = now;
    }

    pub fn includes(&self, key: OperationKey) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.step_of(key).is_some())
    }

    /// Whether an edit that comes now is sure to bring a pass soon. A build that changes its own inputs must get to its end.
    pub fn follows_edits_promptly(&self) -> bool {
        !self.is_paused && self.streaks.values().all(|&streak| streak < PROMPT_PASSES_MAX)
    }

    pub fn note_files_changed(&mut self, now: Instant) {
        self.check_no_later_than(now + CHECK_DELAY);
    }

    /// Any build's plan may show an edit of this watch's inputs.
    pub fn note_plan(&mut self, now: Instant, other: &Plan) {
        let Some(plan) = &self.plan else {
            return;
        };
        if plan.steps.iter().any(|step| other.has_edited(step)) {
            self.note_edit(now);
        }
    }

    /// The edit brings another pass, even if it is undone before the next check.
    pub fn note_edit(&mut self, now: Instant) {
        self.has_seen_edit = true;
        self.note_files_changed(now);
    }

    /// One of its operations has run. The check that follows tells what that has written from what is saved later.
    pub fn note_run(&mut self, now: Instant) {
        self.has_seen_run = true;
        self.note_files_changed(now);
    }

    fn check_no_later_than(&mut self, time: Instant) {
        if self.check_at.is_none_or(|planned| time < planned) {
            self.check_at = Some(time);
        }
    }

    pub fn inputs_checked(&mut self, now: Instant, check: WatchCheck, mut running: impl Iterator<Item = OperationKey>) {
        let WatchStage::CheckingInputs { follows_run } = self.stage else {
            return;
        };
        let may_be_from_script = follows_run || self.has_seen_run || running.any(|key| self.includes(key));

        let mut changes = check.changes;
        if changes.is_empty() && self.has_seen_edit {
            changes.insert(REVERTED_EDIT, REVERTED_EDIT);
        }
        for (input, state) in &changes {
            if self.changes.get(input) == Some(state) {
                continue;
            }
            self.changed_at = now;
            if !may_be_from_script {
                self.streaks.remove(input);
            }
        }
        self.changes = changes;

        self.stage = WatchStage::Idle;
        if let Some(delay) = self.changes.keys().filter_map(|&input| self.delay(input)).min() {
            let due_at = self.changed_at + delay;
            if due_at <= now {
                self.stage = WatchStage::Due;
            } else {
                self.check_no_later_than(due_at);
            }
        }
        if check.must_poll {
            self.check_no_later_than(now + POLL_INTERVAL);
        }
    }

    fn streak(&self, input: Fingerprint) -> u32 {
        self.streaks.get(&input).copied().unwrap_or(0)
    }

    /// How long the inputs must be still before a change of `input` brings a pass, if it brings one.
    fn delay(&self, input: Fingerprint) -> Option<Duration> {
        match self.streak(input) {
            ..PROMPT_PASSES_MAX => Some(self.debounce),
            PROMPT_PASSES_MAX..PASSES_MAX => Some(self.debounce + (2 * self.pass_time).min(PAUSE_MAX)),
            PASSES_MAX.. => None,
        }
    }

    pub fn decide(&mut self, now: Instant, request: RequestId) -> Option<Action> {
        let is_check_due = self.check_at.is_some_and(|time| time <= now);
        match self.stage {
            WatchStage::Due if !self.is_paused => Some(self.start_pass(now, request)),
            WatchStage::Due | WatchStage::Idle if self.is_pass_wanted => {
                self.changes.clear();
                Some(self.start_pass(now, request))
            }
            WatchStage::Due | WatchStage::Idle if self.is_paused => None,
            WatchStage::Idle if is_check_due => {
                self.start_check();
                Some(Action::CheckWatchInputs { request })
            }
            WatchStage::Due | WatchStage::Idle => self.warn_of_rebuild_loop(request),
            WatchStage::Building { .. } | WatchStage::CheckingInputs { .. } => None,
        }
    }

    fn start_pass(&mut self, now: Instant, request: RequestId) -> Action {
        let changed_inputs = self.changes.keys();
        self.streaks = changed_inputs.map(|&input| (input, self.streak(input) + 1)).collect();
        self.changes.clear();
        self.warned_inputs.clear();
        self.has_seen_edit = false;
        self.is_pass_wanted = false;
        self.stage = WatchStage::Building { since: now };
        Action::StartWatchPass { request }
    }

    fn start_check(&mut self) {
        self.stage = WatchStage::CheckingInputs {
            follows_run: self.has_seen_run,
        };
        self.has_seen_run = false;
        self.check_at = None;
    }

    /// Warns once, if no changed input brings a prompt pass any more.
    fn warn_of_rebuild_loop(&mut self, request: RequestId) -> Option<Action> {
        let input = self.changes.keys().copied().min_by_key(|&input| self.streak(input))?;
        if self.streak(input) < PROMPT_PASSES_MAX || self.warned_inputs.contains(&input) {
            return None;
        }
        self.warned_inputs.insert(input);
        let pause = self.delay(input);
        Some(Action::WarnOfRebuildLoop { request, input, pause })
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            WatchStage::Idle if !self.is_paused => self.check_at,
            _ => None,
        }
    }
}
