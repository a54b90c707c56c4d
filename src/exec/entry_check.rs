//! Checks the observation of a cache entry that has been unpacked, before it may replace the outputs.

use std::path::Path;
use std::task::Poll;

use crate::base::{Result, bail};
use crate::observation::{ChangeKind, Comparison, ComparisonMode, Disk, Scope};
use crate::store::{Observation, ObservationFile, Role, files};

/// How the entry was found, and what it holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum EntryKind {
    ArchiveById,
    ArchiveByObservation,
    Learned,
}

pub(super) struct EntryCheck {
    kind: EntryKind,
    comparison: Comparison,
    /// Whether the operation has run or been restored in this checkout before.
    has_earlier_outputs: bool,
}

impl EntryCheck {
    /// `None` for an entry that has no observation and needs none, as native Rush's.
    pub fn start(
        file: &ObservationFile,
        kind: EntryKind,
        scope: Scope,
        has_earlier_outputs: bool,
    ) -> Result<Option<Self>> {
        let (observation, mode) = match kind {
            EntryKind::ArchiveById => (file.read()?, ComparisonMode::CacheEntry),
            EntryKind::ArchiveByObservation => (file.read_with_any_id()?, ComparisonMode::UndeclaredOutputs),
            EntryKind::Learned => (file.read()?, ComparisonMode::LearnedEntry),
        };
        let Some(observation) = observation else {
            if kind == EntryKind::ArchiveById {
                return Ok(None);
            }
            bail!("it has no observation");
        };
        check_stays_in_checkout(&observation)?;
        Ok(Some(Self {
            kind,
            comparison: Comparison::new(scope, observation, mode),
            has_earlier_outputs,
        }))
    }

    /// An error says why the entry is a miss. `Pending` only when the budget is spent.
    pub fn poll(&mut self, disk: &mut Disk) -> Poll<Result<Observation>> {
        self.comparison.poll(disk).map(|()| self.verdict())
    }

    fn verdict(&mut self) -> Result<Observation> {
        if self.comparison.has_new_dependency_output {
            bail!("a dependency now writes a file that its run used");
        }
        for change in &self.comparison.changes {
            match self.kind {
                EntryKind::ArchiveById if change.kind == ChangeKind::Doubt => {}
                EntryKind::ArchiveById => bail!("since it was made, {change}"),
                EntryKind::Learned => bail!("{} holds an ignored file that its run did not see", change.path),
                // A fresh checkout lacks it after any hit. Elsewhere the run that Rush asks for would bring it back.
                EntryKind::ArchiveByObservation if change.is_removal() && !self.has_earlier_outputs => {}
                EntryKind::ArchiveByObservation => {
                    bail!("it would not bring {}, which is in no output folder", change.path)
                }
            }
        }
        Ok(std::mem::take(&mut self.comparison.observation))
    }
}

/// No run records anything else, so such an entry is damaged or forged.
fn check_stays_in_checkout(observation: &Observation) -> Result<()> {
    for observed in &observation.paths {
        let name = observed.path.as_str();
        let may_be_outside = !matches!(observed.role, Role::Input | Role::Output) && Path::new(name).is_absolute();
        if !name.is_empty() && files::inner_path(name).is_none() && !may_be_outside {
            bail!("its observation has the path {name:?}, which is not in the checkout");
        }
    }
    Ok(())
}
