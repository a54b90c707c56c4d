//! Everything that the engine is told, and everything that it answers.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::plan::{BuildOptions, Fingerprint, OperationKey, Plan};
use super::records::{Record, RecordState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

/// One execution or restoration of an operation, for any number of requests. Ids count up from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub(super) u64);

/// How a watch's inputs differ from those of its last pass: the present state of each source, such as a file.
pub type InputChanges = BTreeMap<Fingerprint, Fingerprint>;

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
        plan: Rc<Plan>,
        options: BuildOptions,
    },
    /// Withdraws a waiting request, or stops a planned build. A second one stops its runs again.
    Cancelled {
        request: RequestId,
    },
    /// An admitted request, which has no plan or is concluded, has no child left.
    Finished {
        request: RequestId,
    },

    /// The request stands: it is submitted once for each pass, and this is the first.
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
    /// The run's record and cache entry are written, so its outputs can be replaced.
    RunClosed {
        run: RunId,
    },
}

#[derive(Debug, PartialEq)]
pub enum Action {
    TakeLease,
    /// Find out whether the lock is free, without keeping it.
    ProbeLock,
    ReleaseLease,
    EnterState(WorkspaceState),

    /// These requests have the workspace. Each is answered with `Planned` or `Finished`.
    Admit(Vec<RequestId>),
    /// The request never got the workspace, and the engine has forgotten it.
    Reject {
        request: RequestId,
        reason: RejectReason,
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

    /// Compare the step's record with the disk, and answer with `DiskChecked` even if the request has gone.
    CheckDisk {
        request: RequestId,
        step: usize,
    },
    /// Store the record.
    SaveRecord {
        key: OperationKey,
        record: Record,
    },
    /// Remove the skip file of an unselected step that is out of date, as Rush does.
    RemoveSkipFile {
        request: RequestId,
        step: usize,
    },

    /// Restore or execute the step. `RunExited`, `RunEnded` and `RunClosed` must follow.
    StartRun {
        run: RunId,
        request: RequestId,
        step: usize,
        may_restore: bool,
    },
    /// The paused run has a slot again.
    ResumeRun {
        run: RunId,
    },
    /// Nobody needs the run now that `request` is cancelled.
    StopRun {
        run: RunId,
        request: RequestId,
    },
    /// Write the skip file and cache entry that `keep` allows, and answer with `RunClosed`.
    CloseRun {
        run: RunId,
        keep: Keep,
    },

    /// The request gets the run's output so far, and all that follows until the step is settled.
    Attach {
        request: RequestId,
        step: usize,
        run: RunId,
        reason: DirtyReason,
    },
    /// A dry run would have run the step.
    Predict {
        request: RequestId,
        step: usize,
        reason: DirtyReason,
    },
    OperationFinished {
        request: RequestId,
        step: usize,
        status: StepStatus,
    },
    /// The request's failure is settled, so its client can leave. Its work goes on until `BuildFinished`.
    FailEarly {
        request: RequestId,
    },
    /// Every step is settled and recorded. Answer with `Finished`.
    BuildFinished {
        request: RequestId,
    },
    /// Send the result. If no other work remains, the lease is released by now.
    Reply {
        request: RequestId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdmissionClass {
    SharedBuild,
    Exclusive,
    /// Exclusive, and takes Rush's lock by itself.
    Native,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectReason {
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
    /// Somebody else's skip file vouches for the step's inputs.
    SkipFile { written_ns: i64 },
    /// The record does not hold, for this reason.
    Invalid(RecordState),
}

#[derive(Clone, Copy, Debug)]
pub struct RunResult {
    pub status: StepStatus,
    /// Whether the inputs of the step and of all its dependencies still are what the plan says.
    pub inputs_unchanged: bool,
    /// Whether Rush's rules on warnings let the result be reused.
    pub is_reusable: bool,
    pub finished_ns: i64,
    pub duration_ms: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keep {
    Nothing,
    /// The result holds for the dependencies' outputs as they are here.
    Locally,
    /// The result holds wherever the inputs are the same.
    Everywhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepStatus {
    Skipped,
    NoOp,
    FromCache,
    Success,
    SuccessWithWarnings,
    Aborted,
    /// The step `by` has failed, for this request or, after it had passed here, for another.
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
    NotIncremental,
    NeverReused,
    Record(RecordState),
    Inputs,
    /// With the dependency that was built last, behind any no-ops, if one was built after the step.
    Dependency(Option<usize>),
}
