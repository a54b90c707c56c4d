//! The events that the engine is told of, and the actions that it answers with.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::plan::{BuildOptions, Fingerprint, OperationKey, Plan};
use super::records::{Coverage, Record, RecordState};

/// One command of a client. A watch is one request, however many passes it makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

/// One planned build, so each pass of a watch has its own. The daemon chooses it, and never uses it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId(pub u64);

/// One operation within one build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId {
    pub build: BuildId,
    /// Its place in the build's [`Plan::steps`].
    pub index: usize,
}

/// One execution or restoration of an operation, for any number of builds. Ids count up from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub u64);

/// How a watch's inputs differ from those of its last pass: the present state of each input, such as a file.
pub type InputChanges = BTreeMap<Fingerprint, Fingerprint>;

/// Something that has happened in the daemon.
#[derive(Debug)]
pub enum EngineEvent {
    /// A request wants the workspace. It waits no longer than `wait_timeout`.
    Submitted {
        request: RequestId,
        class: AdmissionClass,
        wait_timeout: Option<Duration>,
    },
    /// The inputs of an admitted build have been read. A dry run needs no admission.
    Planned {
        request: RequestId,
        build: BuildId,
        plan: Rc<Plan>,
        options: BuildOptions,
    },
    /// Withdraws a waiting request, or stops a planned build. A second one stops its runs again.
    Cancelled {
        request: RequestId,
    },
    /// An admitted request, which has no build or has had its `BuildFinished`, has no child left.
    RequestFinished {
        request: RequestId,
    },

    /// The request is a watch: it is submitted once for each pass, and this is the first.
    WatchStarted {
        request: RequestId,
    },
    /// The pass has had its `Reply`, and the watch goes on.
    WatchPassEnded {
        request: RequestId,
        debounce: Duration,
    },
    /// Some file may have changed.
    FilesChanged,
    /// The answer to [`Action::CheckWatchInputs`]. With `must_poll`, a change may come with no `FilesChanged`.
    WatchInputsChecked {
        request: RequestId,
        changes: InputChanges,
        must_poll: bool,
    },
    /// The operation's IPC worker has seen a change, so the next build that has the operation runs it.
    RunRequested {
        key: OperationKey,
    },
    /// A paused watch starts only the passes that are asked for.
    WatchPaused {
        request: RequestId,
        is_paused: bool,
    },
    /// The watch makes a pass as soon as it can, whether or not anything has changed.
    WatchPassWanted {
        request: RequestId,
    },
    /// The watch makes no more passes.
    WatchEnded {
        request: RequestId,
    },

    /// The answer to [`Action::TakeLease`] and [`Action::ProbeLock`].
    LockTried {
        was_free: bool,
    },
    /// Whoever kept us from the lock may have gone.
    LockMayBeFree,
    LeaseReleased,

    /// A record that an earlier or another daemon left.
    RecordFound {
        key: OperationKey,
        record: Record,
    },
    /// The operation's skip file or outputs may have changed.
    OutputsChanged {
        key: OperationKey,
    },
    DiskChecked {
        key: OperationKey,
        result: DiskCheck,
    },
    /// A path of the operation's observation may have changed.
    ObservedPathsChanged {
        key: OperationKey,
    },
    ObservationChecked {
        key: OperationKey,
        result: ObservationCheck,
    },
    CopiesSynced {
        key: OperationKey,
        has_succeeded: bool,
    },

    /// The run has started on other inputs than its plan's. It must come before any plan that is read later.
    RunInputsChanged {
        run: RunId,
    },
    /// The run waits for another machine, with no process, so its slot is free meanwhile.
    RunPaused {
        run: RunId,
    },
    /// A paused run needs a slot again, and is answered with [`Action::ResumeRun`] unless it is stopped first.
    RunWantsSlot {
        run: RunId,
    },
    /// The run's processes are gone, so its slot is free.
    RunExited {
        run: RunId,
    },
    /// The run's result is known, so its consumers can go ahead.
    RunEnded {
        run: RunId,
        result: RunResult,
    },
    /// The run's cache entry could not be made. `RunClosed` follows.
    EntryNotSaved {
        run: RunId,
    },
    /// The run's record and cache entry are written, so its outputs can be replaced.
    RunClosed {
        run: RunId,
    },
}

/// Something that the daemon must do.
///
/// No action names a build, or a step of it, after its [`Action::BuildFinished`].
#[derive(Debug, PartialEq)]
pub enum Action {
    TakeLease,
    /// Find out whether the lock is free, without keeping it.
    ProbeLock,
    ReleaseLease,
    EnterState(WorkspaceState),

    /// These requests have the workspace. Each is answered with `Planned` or `RequestFinished`.
    Admit(Vec<RequestId>),
    /// The request never got the workspace, and the engine has forgotten it.
    DropWaiter {
        request: RequestId,
        reason: DropReason,
    },

    /// Compare the watch's inputs with those of its last pass, and answer with `WatchInputsChecked`.
    CheckWatchInputs {
        request: RequestId,
    },
    /// Submit the watch again.
    StartWatchPass {
        request: RequestId,
    },
    /// The build itself seems to change `input`. The next pass waits for `pause`, or without one for another change.
    WarnOfRebuildLoop {
        request: RequestId,
        input: Fingerprint,
        pause: Option<Duration>,
    },

    /// Compare the step's record with the disk, and answer with `DiskChecked` even if the build has finished.
    CheckDisk {
        step: StepId,
    },
    /// Compare the step's observation with the disk, and answer with `ObservationChecked` even if the build has finished.
    CheckObservation {
        step: StepId,
        purpose: CheckPurpose,
    },
    /// Update any injected copies for a step that is about to be skipped, and answer with `CopiesSynced` even if the
    /// build has finished.
    SyncCopies {
        step: StepId,
        /// The copies may hold files that the script does not use, so these may have changed.
        is_unaffected: bool,
    },
    /// Rush would have run the step, but nothing that it used has changed. Write what `policy` asks for.
    SkipUnaffected {
        step: StepId,
        policy: CachePolicy,
        /// As in the new record, for the skip file.
        dependencies_hash: Fingerprint,
    },
    /// Store the record.
    SaveRecord {
        key: OperationKey,
        record: Record,
    },
    /// Replace the skip file that has just been adopted with one of ours, which no later copy can make look newer.
    RewriteSkipFile {
        step: StepId,
        dependencies_hash: Fingerprint,
    },
    /// Remove the skip file of an unselected step that is out of date, as Rush does.
    RemoveSkipFile {
        step: StepId,
    },

    /// Restore or execute the step. `RunExited`, `RunEnded` and `RunClosed` must follow.
    StartRun {
        run: RunId,
        step: StepId,
        options: RunOptions,
    },
    /// The paused run has a slot again.
    ResumeRun {
        run: RunId,
    },
    /// Nobody needs the run now that `build` is cancelled.
    StopRun {
        run: RunId,
        build: BuildId,
    },
    /// Write what `policy` asks for, and answer with `RunClosed`.
    KeepResult {
        run: RunId,
        policy: CachePolicy,
        /// As in the new record, for the skip file.
        dependencies_hash: Fingerprint,
    },

    /// Make a cache entry of a skipped step's outputs, as a run that has already ended. Answer with `RunClosed`.
    SaveEntry {
        run: RunId,
        step: StepId,
    },

    /// The step's build gets the run's output so far, and all that follows until the step has finished.
    Attach {
        step: StepId,
        run: RunId,
        reason: DirtyReason,
    },
    /// A dry run would have run the step.
    Predict {
        step: StepId,
        reason: DirtyReason,
    },
    OperationFinished {
        step: StepId,
        status: StepStatus,
    },
    /// The build is certain to fail, so its client can leave. Its other steps go on until `BuildFinished`.
    FailEarly {
        build: BuildId,
    },
    /// Every step is finished and recorded. Answer with `RequestFinished`.
    BuildFinished {
        build: BuildId,
    },
    /// Send the result. If no other work remains, the lease is released by now.
    Reply {
        request: RequestId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdmissionClass {
    /// Runs beside other requests of this class.
    SharedBuild,
    /// Runs alone, under the lease.
    Exclusive,
    /// Exclusive, and takes Rush's lock by itself.
    Native,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    TimedOut,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkspaceState {
    Executing,
    /// Only work whose client has left.
    Draining,
    /// No operation is left, and the lease is not released yet.
    Cleanup,
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskCheck {
    /// The disk is as the record says.
    Intact,
    /// Somebody else's skip file matches the step's inputs.
    SkipFile { written_ns: i64 },
    /// One of ours, which the record does not know, matches the step's inputs and the outputs on disk.
    OwnSkipFile {
        dependencies_hash: Fingerprint,
        /// It has not been in its place for longer than since then.
        changed_ns: i64,
    },
    /// The record does not hold, for this reason.
    Invalid(RecordState),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckPurpose {
    /// Rush's rule would skip the step.
    FindReasonToRun,
    /// Rush's rule would run it, so any doubt counts too.
    ProveUnaffected,
}

/// Where several of these apply, the first is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObservationCheck {
    /// A path that it used or a learned output has changed, or the observation is lost.
    Changed,
    /// What a dependency wrote has changed.
    DependencyOutputChanged,
    /// There is no reason to run it, but no proof that a run would give the same.
    Doubtful,
    Holds {
        checked_ns: i64,
    },
}

/// How a run is to get its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunOptions {
    /// From the entry with its cache id.
    pub may_restore_by_id: bool,
    /// From the entry of a run that used the same files.
    pub may_restore_by_observation: bool,
    /// Whether it only repeats the output of its last run, which had warnings.
    pub repeats_warnings: bool,
    /// Whether to execute the operation's `:incremental` script.
    pub uses_incremental_script: bool,
    /// Whether the outputs were changed behind our back, so that no IPC worker may build on what it remembers.
    pub were_outputs_changed: bool,
    /// Whether to move the state of its last observation aside first.
    pub resets_state: bool,
    /// As in [`super::records::ObservationRecord`].
    pub unobserved_inputs: Fingerprint,
}

/// What has made a run's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultOrigin {
    Script,
    /// The entry of a run that used the same files. It is as good as the script's own result.
    EntryByObservation,
    /// The entry with its cache id, or another runner of its cobuild. Both stand for clean dependencies.
    CacheId,
    /// The last run here, whose warnings it has repeated.
    LastRun,
}

#[derive(Clone, Copy, Debug)]
pub struct RunResult {
    pub status: StepStatus,
    /// Whether the inputs of the step and of all its dependencies still are what the plan says, and nothing has touched
    /// those dependencies' outputs.
    pub inputs_unchanged: bool,
    /// Whether no other process has run the operation meanwhile, as one that takes no lock may.
    pub has_run_alone: bool,
    pub origin: ResultOrigin,
    /// Whether the run has claimed the operation for its cobuild. A run that ends before its inputs and outputs are
    /// checked says no, since it has nothing that other runners could rely on.
    pub holds_cobuild_lock: bool,
    /// `None` if the run has left no observation.
    pub coverage: Option<Coverage>,
    /// Whether its warnings are in logs that its observation vouches for.
    pub can_repeat_warnings: bool,
    /// Whether the script has left a damaged output as it was.
    pub has_damaged_output: bool,
    /// Whether an input of its observation has changed since the run used it. No plan need know of such a file.
    pub has_observed_input_changed: bool,
    pub rules: CacheRules,
    pub finished_ns: i64,
    pub duration_ms: u32,
}

impl RunResult {
    /// A cache entry was made from clean dependencies, whatever those here are.
    pub(super) fn is_from_clean_build(&self) -> bool {
        self.status == StepStatus::FromCache && self.origin == ResultOrigin::CacheId
    }
}

/// What the configuration says about keeping the results of one step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheRules {
    /// The build cache is writable, the build is no watch, and the step depends on no unselected operation.
    pub may_write_cache: bool,
    /// The same for the cache of learned outputs, and the run took long enough to be worth it.
    pub may_write_learned_entry: bool,
    /// Rush would reuse a result that has warnings.
    pub keeps_warnings: bool,
    /// The cobuild passes the step's result on with a cache entry, and not as a status alone.
    pub cobuild_needs_entry: bool,
}

/// What is to be written for one run's result, in the cache and elsewhere. [`CacheRules`] are among its causes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CachePolicy {
    /// Write Rush's skip file.
    pub skip_file: bool,
    /// Write the list of inputs, by which a later build explains what has changed.
    pub input_manifest: bool,
    /// Make a cache entry. With `publish`, it gets the id that the cobuild has for a result with this status.
    pub cache_entry: bool,
    /// Let the result be found by its observation: that cache entry, or else one of its learned outputs.
    pub entry_by_observation: bool,
    /// Leave the cache entry to a later build that may write.
    pub cache_entry_later: bool,
    /// Publish the result to the other runners of the cobuild.
    pub publish: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepStatus {
    Skipped,
    NoOp,
    FromCache,
    Success,
    SuccessWithWarnings,
    Aborted,
    /// The step with the index `by` has failed, in this build or, after it had passed here, in another.
    Blocked {
        by: usize,
    },
    Failure,
}

impl StepStatus {
    pub fn lets_consumers_run(self) -> bool {
        !matches!(self, Self::Aborted | Self::Blocked { .. } | Self::Failure)
    }
}

/// Why a step is not up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirtyReason {
    /// The command runs everything, as `rebuild` does.
    NotIncremental,
    /// The step has neither a skip file nor a cache entry to go by.
    NeverReused,
    /// The record is in a state that cannot be reused.
    Record(RecordState),
    /// Its own files or settings have changed.
    Inputs,
    /// With the index of the dependency that was built last, behind any no-ops, if one was built after the step.
    Dependency(Option<usize>),
    /// Rush's rule would skip it, but its observation does not hold.
    Observation,
    /// The user of a watch has asked for all operations to run.
    Invalidated,
    /// Its last run had warnings, and nothing that it used has changed.
    Warnings,
    /// The request resets the state of operations that have no complete observation.
    StateReset,
    /// Only in a dry run: it runs if this dependency changes something that it uses.
    MayBeAffected(Option<usize>),
}

impl DirtyReason {
    /// The cache id knows nothing of some reasons, so its entry would bring the same outputs back.
    pub fn allows_restore_by_id(self) -> bool {
        self != Self::Observation && self.allows_restore_by_observation()
    }

    pub fn allows_restore_by_observation(self) -> bool {
        !matches!(self, Self::StateReset | Self::Warnings | Self::Invalidated)
    }
}
