//! The plan of one build: its operations, with their inputs as they were when it was planned.

use std::cell::Cell;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::base::Digest;

/// An operation's identity across requests and reloads. Keys are dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationKey(pub usize);

/// Stands for some content. Equal fingerprints mean equal content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint(pub u128);

impl Fingerprint {
    pub fn combine(self, other: Self) -> Self {
        Digest::of([self.0.to_le_bytes(), other.0.to_le_bytes()].as_flattened()).into()
    }
}

impl From<Digest> for Fingerprint {
    fn from(Digest(bytes): Digest) -> Self {
        Self(u128::from_le_bytes(std::array::from_fn(|index| bytes[index])))
    }
}

/// Joins a set, whose order must not matter, without hashing.
impl AddAssign for Fingerprint {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

/// One operation within a plan.
#[derive(Clone, Debug)]
pub struct Step {
    pub key: OperationKey,
    /// Equal for the operations of one project.
    pub project: usize,
    /// Indexes of earlier steps.
    pub dependencies: Vec<usize>,
    pub kind: StepKind,
    pub reuse: ReuseStrategy,
    /// The command, the declared variables, the output folders and the cache's salt: what two requests can disagree on
    /// without any edit.
    pub settings_hash: Fingerprint,
    /// The settings and the operation's own files.
    pub inputs: Fingerprint,
    /// The part of `inputs` that counts whether or not the script is seen to use it: the settings, the additional
    /// files and the installed packages.
    pub declared_inputs: Fingerprint,
    /// What counts in that way for its consumers: its variables, Node.js version, additional files and packages.
    pub inherited_inputs: Fingerprint,
    pub weight: u32,
    /// Whether a change in its dependencies alone is no reason to run it.
    pub ignores_dependency_changes: bool,
    /// Whether its project is selected and has no selected consumer.
    pub is_target: bool,
    /// Whether it has another script for the later passes of a watch.
    pub has_incremental_script: bool,
    /// Whether Rush would write no cache entry for it, because a dependency, direct or not, is not selected.
    pub depends_on_unselected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    Script,
    NoOp,
    /// It has a script that this request does not run. It still orders and blocks its consumers.
    Unselected,
}

/// How an earlier result may stand in for a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReuseStrategy {
    Never,
    SkipFile,
    Cache,
}

#[derive(Debug)]
pub struct Plan {
    pub steps: Vec<Step>,
    consumers: Vec<Vec<usize>>,
    expected: Vec<ExpectedHashes>,
    /// The index of each operation's step, by its key.
    indexes: Vec<Option<usize>>,
    /// For each step, the last argument and result of [`Self::unobserved_with_self`].
    last_unobserved: Vec<Cell<Option<(Fingerprint, Fingerprint)>>>,
}

/// The fingerprints that a step has when it and all its dependencies are built from the plan's inputs.
#[derive(Clone, Copy, Debug)]
pub(super) struct ExpectedHashes {
    pub dependencies_hash: Fingerprint,
    pub made_from: Fingerprint,
}

/// How a request wants its plan carried out.
#[derive(Clone, Copy, Debug)]
pub struct BuildOptions {
    /// The environment and umask. Runs are shared only between requests that agree on it.
    pub environment_hash: Fingerprint,
    /// If this is more than the daemon's slots, it has that many for as long as the build lasts.
    pub parallelism: u32,
    pub allows_oversubscription: bool,
    pub is_incremental: bool,
    pub fails_early: bool,
    pub is_dry_run: bool,
    /// The build cache is writable, and the build is no watch.
    pub may_write_cache: bool,
    /// Without it, Rush's rule alone decides.
    pub uses_observations: bool,
    /// Whether an operation with no complete observation runs again, without its state.
    pub resets_state: bool,
    /// Whether projects may have injected copies, which must be current before a step is skipped.
    pub uses_pnpm_sync: bool,
    /// Whether every operation runs, in a pass of a watch whose user has asked for that.
    pub is_invalidated: bool,
}

impl Plan {
    pub fn new(steps: Vec<Step>) -> Self {
        let key_count = steps.iter().map(|step| step.key.0 + 1).max().unwrap_or_default();
        let mut indexes = vec![None; key_count];
        let mut consumers = vec![Vec::new(); steps.len()];
        let mut expected: Vec<ExpectedHashes> = Vec::with_capacity(steps.len());

        for (index, step) in steps.iter().enumerate() {
            indexes[step.key.0] = Some(index);
            let mut dependencies_hash = Fingerprint::default();
            for &dependency in &step.dependencies {
                consumers[dependency].push(index);
                dependencies_hash += expected[dependency].made_from;
            }
            expected.push(ExpectedHashes {
                dependencies_hash,
                made_from: step.inputs.combine(dependencies_hash),
            });
        }

        Self {
            last_unobserved: vec![Cell::new(None); steps.len()],
            steps,
            consumers,
            expected,
            indexes,
        }
    }

    /// Stands for the inputs of the step and of all its dependencies.
    pub fn transitive_inputs(&self, step: usize) -> Fingerprint {
        self.expected[step].made_from
    }

    pub(super) fn consumers(&self, step: usize) -> &[usize] {
        &self.consumers[step]
    }

    pub(super) fn expected(&self, step: usize) -> ExpectedHashes {
        self.expected[step]
    }

    /// Adds the step's inherited inputs to what its dependencies pass on. A build with nothing to do hashes none of it.
    pub(super) fn unobserved_with_self(&self, step: usize, of_dependencies: Fingerprint) -> Fingerprint {
        if let Some((argument, result)) = self.last_unobserved[step].get()
            && argument == of_dependencies
        {
            return result;
        }
        let result = of_dependencies.combine(self.steps[step].inherited_inputs);
        self.last_unobserved[step].set(Some((of_dependencies, result)));
        result
    }

    pub fn step_of(&self, key: OperationKey) -> Option<usize> {
        *self.indexes.get(key.0)?
    }

    /// Whether this plan has the step of another plan with other files.
    pub(super) fn has_edited(&self, theirs: &Step) -> bool {
        let Some(index) = self.step_of(theirs.key) else {
            return false;
        };
        let ours = &self.steps[index];
        ours.settings_hash == theirs.settings_hash && ours.inputs != theirs.inputs
    }

    /// The dependencies of `step`, direct or not.
    pub fn transitive_dependencies(&self, step: usize) -> impl Iterator<Item = usize> {
        self.reachable(step, |step| &self.steps[step].dependencies)
    }

    /// The consumers of `step`, direct or not.
    pub(super) fn transitive_consumers(&self, step: usize) -> impl Iterator<Item = usize> {
        self.reachable(step, |step| &self.consumers[step])
    }

    pub(super) fn depends_on(&self, step: usize, key: OperationKey) -> bool {
        let Some(wanted) = self.step_of(key) else {
            return false;
        };
        wanted < step && self.transitive_dependencies(step).any(|found| found == wanted)
    }

    /// The steps that `edges` lead to from `start`, which is not among them.
    fn reachable<'a>(&self, start: usize, edges: impl Fn(usize) -> &'a [usize]) -> impl Iterator<Item = usize> {
        let mut seen = vec![false; self.steps.len()];
        let mut stack = vec![start];
        let walk = std::iter::from_fn(move || {
            let step = stack.pop()?;
            for &next in edges(step) {
                if !seen[next] {
                    seen[next] = true;
                    stack.push(next);
                }
            }
            Some(step)
        });
        walk.skip(1)
    }
}
