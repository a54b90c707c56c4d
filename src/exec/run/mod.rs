//! One run, from the engine's `StartRun` until it is closed. Its stages are in `start`, `restore`, `finish` and `keep`.

mod finish;
mod keep;
mod restore;
mod start;

use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::base::Error;
use crate::engine::{BuildId, ResultOrigin, StepStatus};
use crate::exec::cache_lookup::CacheLookup;
use crate::exec::cache_save::{CacheSave, RecordedOutputs};
use crate::exec::events::{RunDetails, RunEvent, RunEvents};
use crate::exec::input_check::{FinalCheck, InputCheck};
use crate::exec::observed_lookup::ObservedLookup;
use crate::exec::overlap_check::OverlapCheck;
use crate::exec::removal_check::RemovalCheck;
use crate::exec::run_observation::RunObservation;
use crate::exec::run_spec::RunSpec;
use crate::exec::runner::Runner;
use crate::helpers::Helpers;
use crate::inputs::OutputStat;
use crate::plan::BuildContext;
use crate::reactor::{ChildId, Children, GRACE_PERIOD, Turn};

pub(super) struct Run {
    spec: RunSpec,
    stage: RunStage,
    lookup: CacheLookup,
    input_check: InputCheck,
    removal_check: RemovalCheck,
    overlap_check: OverlapCheck,
    observation: RunObservation,
    origin: ResultOrigin,
    /// Why the first entry that it has found could not be restored.
    miss_reason: Option<Error>,
    /// Whether its runner was told to stop.
    is_stopping: bool,
    /// When a run that was stopped after its exit ceases to be checked or saved.
    give_up_at: Option<Instant>,
    /// The turn in which it was prepared with changed inputs. It starts in the next, unless the engine stops it.
    held_in_turn: Option<Instant>,
    /// Filled in as the run goes.
    details: RunDetails,
    events: RunEvents,
}

enum RunStage {
    New,
    LookingUp,
    LookingUpByObservation(Box<ObservedLookup>),
    /// It waits to learn whether the logs may be replaced.
    AboutToExecute,
    Running(Box<Runner>),
    /// It has succeeded, and its project's injected copies are yet to be updated.
    AboutToSync(StepStatus),
    Syncing(StepStatus),
    /// It has a result that may be kept, once its inputs and outputs are checked.
    Exited(StepStatus),
    Checking(StepStatus, FinalCheck),
    /// Its observation is being made. It has outputs only if it was checked.
    Recording(StepStatus, Option<OutputStat>),
    /// The engine has the result, and will say what may be kept.
    Ended {
        status: StepStatus,
        outputs: Option<OutputStat>,
    },
    Saving(CacheSave),
    Closed,
}

impl Run {
    pub fn new(spec: RunSpec) -> Self {
        Self {
            stage: RunStage::New,
            lookup: CacheLookup::new(spec.context.clone(), spec.step.index),
            input_check: InputCheck::new(spec.context.clone(), spec.step.index),
            removal_check: RemovalCheck::new(spec.context.clone(), spec.step.index),
            overlap_check: OverlapCheck::Off,
            observation: RunObservation::new(spec.context.clone(), spec.step.index),
            origin: ResultOrigin::CacheId,
            miss_reason: None,
            is_stopping: false,
            give_up_at: None,
            held_in_turn: None,
            details: RunDetails::default(),
            events: RunEvents::default(),
            spec,
        }
    }

    /// A run that only makes a cache entry, of outputs that an earlier run has left.
    pub fn saving(spec: RunSpec, outputs: RecordedOutputs) -> Self {
        let mut save = CacheSave::new(spec.context.clone(), spec.step.index, outputs);
        if let Some(id) = spec.context.cache_id_if_cacheable(spec.step.index) {
            save.store_as(id);
        }
        Self {
            stage: RunStage::Saving(save),
            ..Self::new(spec)
        }
    }

    /// A run whose processes have already exited ends as it would have, if that takes less than the grace period.
    pub fn stop(&mut self, signal: Signal, children: &mut Children, helpers: &mut Helpers, turn: &Turn) {
        match &mut self.stage {
            RunStage::New | RunStage::LookingUp | RunStage::LookingUpByObservation(_) | RunStage::AboutToExecute => {
                self.end(StepStatus::Aborted, None);
            }
            RunStage::Running(runner) => {
                if runner.stop(signal, children, helpers) {
                    self.is_stopping = true;
                } else {
                    self.give_up_at.get_or_insert(turn.now() + GRACE_PERIOD);
                }
            }
            RunStage::AboutToSync(_)
            | RunStage::Syncing(_)
            | RunStage::Exited(_)
            | RunStage::Checking(..)
            | RunStage::Recording(..)
            | RunStage::Ended { .. }
            | RunStage::Saving(_) => {
                let is_second_stop = self.give_up_at.is_some();
                let grace = if is_second_stop { Duration::ZERO } else { GRACE_PERIOD };
                self.give_up_at = Some(turn.now() + grace);
            }
            RunStage::Closed => {}
        }
    }

    fn name(&self) -> &str {
        self.spec.context.graph().name(self.spec.step.index)
    }

    pub fn context(&self) -> &Rc<BuildContext> {
        &self.spec.context
    }

    pub fn build(&self) -> BuildId {
        self.spec.step.build
    }

    /// The process of its script.
    pub fn child(&self) -> Option<ChildId> {
        match &self.stage {
            RunStage::Running(runner) => runner.child(),
            _ => None,
        }
    }

    /// What it waits for, in words, unless that is its script or another machine.
    pub fn awaited(&self) -> Option<String> {
        let name = self.name();
        match &self.stage {
            RunStage::New | RunStage::AboutToExecute | RunStage::Checking(..) | RunStage::Recording(..) => {
                Some(format!("git and the check of the files of {name}"))
            }
            RunStage::Running(runner) if matches!(**runner, Runner::Restore(_)) => {
                Some(format!("the restore of {name} from the build cache"))
            }
            RunStage::Syncing(_) => Some(format!("pnpm-sync of {name}")),
            RunStage::Saving(save) if save.is_archiving() => Some(format!("the cache entry of {name} to be written")),
            _ => None,
        }
    }

    pub fn is_archiving(&self) -> bool {
        matches!(&self.stage, RunStage::Saving(save) if save.is_archiving())
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.stage, RunStage::Closed)
    }

    pub fn take_events(&mut self) -> Vec<RunEvent> {
        self.events.take()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        match &self.stage {
            RunStage::New if self.input_check.is_waiting_for_watches() => None,
            RunStage::New | RunStage::AboutToExecute if self.removal_check.is_waiting() => None,
            RunStage::New
            | RunStage::AboutToExecute
            | RunStage::AboutToSync(_)
            | RunStage::Exited(_)
            | RunStage::Recording(..) => Some(now),
            RunStage::LookingUp => self.lookup.deadline(),
            RunStage::LookingUpByObservation(lookup) if lookup.is_downloading() => self.lookup.wait_notice_at(),
            // It waits for its slot.
            RunStage::LookingUpByObservation(lookup) if lookup.is_done() => None,
            RunStage::LookingUpByObservation(_) => Some(now),
            RunStage::Running(runner) => runner.deadline(),
            RunStage::Syncing(_) | RunStage::Checking(..) | RunStage::Saving(_) => self.give_up_at,
            RunStage::Ended { .. } | RunStage::Closed => None,
        }
    }
}
