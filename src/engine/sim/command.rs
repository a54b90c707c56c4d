//! A client's command, and what the daemon and native Rush each make of it.

use std::rc::Rc;

use super::disk::{BROKEN, Disk, SimInputs, SimPhase, WARNING};
use crate::engine::{AdmissionClass, BuildOptions, Fingerprint, OperationKey, Plan, ReuseStrategy, Step, StepKind};

#[derive(Clone, Debug)]
pub struct SimCommand {
    pub class: AdmissionClass,
    pub phase: SimPhase,
    /// A flag for each project.
    pub selection: Vec<bool>,
    pub parameter: u32,
    pub uses_cache: bool,
    pub ignores_dependency_changes: bool,
    pub wait_timeout_ms: Option<u64>,
    pub watches: bool,
    pub options: BuildOptions,
}

impl SimCommand {
    /// Builds everything.
    pub fn new(disk: &Disk) -> Self {
        Self {
            class: AdmissionClass::SharedBuild,
            phase: SimPhase::Build,
            selection: vec![true; disk.sources.len()],
            parameter: 0,
            uses_cache: false,
            ignores_dependency_changes: false,
            wait_timeout_ms: None,
            watches: false,
            options: BuildOptions {
                environment_hash: Fingerprint(0),
                parallelism: u32::MAX,
                allows_oversubscription: true,
                is_incremental: true,
                fails_early: false,
                is_dry_run: false,
            },
        }
    }

    pub fn select_dependencies(&mut self, disk: &Disk) {
        for operation in disk.operations.iter().rev() {
            if self.selection[operation.project] {
                operation
                    .transitive_dependencies
                    .iter()
                    .for_each(|&transitive_dependencies| {
                        self.selection[disk.operations[transitive_dependencies].project] = true
                    });
            }
        }
    }

    pub fn selects(&self, disk: &Disk, operation: usize) -> bool {
        let operation = &disk.operations[operation];
        self.selection[operation.project]
            && (operation.phase == self.phase || (operation.phase, self.phase) == (SimPhase::Build, SimPhase::Test))
    }

    /// The selected operations and all below them, in order.
    fn operations(&self, disk: &Disk) -> Vec<usize> {
        let mut is_included = vec![false; disk.operations.len()];
        for selected in (0..disk.operations.len()).filter(|&it| self.selects(disk, it)) {
            disk.operations[selected]
                .transitive_dependencies
                .iter()
                .chain([&selected])
                .for_each(|&it| is_included[it] = true);
        }
        (0..disk.operations.len()).filter(|&it| is_included[it]).collect()
    }

    /// `unreadable` is a unique number that stands for the inputs when git gives no snapshot.
    pub fn plan(&self, disk: &Disk, unreadable: Option<u64>) -> Rc<Plan> {
        let operations = self.operations(disk);
        let mut is_target = self.selection.clone();
        for &selected in operations.iter().filter(|&&it| self.selects(disk, it)) {
            let consumer = &disk.operations[selected];
            for &dependency in &consumer.dependencies {
                is_target[disk.operations[dependency].project] &=
                    disk.operations[dependency].project == consumer.project;
            }
        }
        let step = |&key: &usize| {
            let operation = &disk.operations[key];
            let SimInputs { source, parameter } = disk.inputs(key, &disk.sources, self.parameter);
            let settings = (key as u128) << 32 | u128::from(parameter);
            let files = unreadable.map_or(source.into(), |unique| unique << 32);
            Step {
                key: OperationKey(key),
                project: operation.project,
                dependencies: operation
                    .dependencies
                    .iter()
                    .map(|it| operations.binary_search(it).unwrap())
                    .collect(),
                kind: match (operation.is_no_op, self.selects(disk, key)) {
                    (true, _) => StepKind::NoOp,
                    (false, true) => StepKind::Script,
                    (false, false) => StepKind::Unselected,
                },
                reuse: match self.uses_cache {
                    _ if unreadable.is_some() => ReuseStrategy::Never,
                    true if operation.is_cacheable => ReuseStrategy::Cache,
                    true => ReuseStrategy::Never,
                    false => ReuseStrategy::SkipFile,
                },
                settings: Fingerprint(settings),
                inputs: Fingerprint(u128::from(files) << 64 | settings),
                weight: operation.weight,
                ignores_dependency_changes: self.ignores_dependency_changes,
                is_target: is_target[operation.project],
                has_incremental_script: self.watches && operation.has_incremental_script,
            }
        };
        Rc::new(Plan::new(operations.iter().map(step).collect()))
    }

    /// Builds as native Rush does, and returns the operations whose files it changed.
    pub fn run_natively(&self, disk: &mut Disk) -> Vec<usize> {
        let (mut changed, mut ran, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        disk.was_built_natively = true;
        for operation in self.operations(disk) {
            let is_above = |others: &[usize]| {
                others
                    .iter()
                    .any(|it| disk.operations[operation].transitive_dependencies.contains(it))
            };
            let inputs = disk.inputs(operation, &disk.sources, self.parameter);
            let is_skipped = self.options.is_incremental
                && (self.ignores_dependency_changes || !is_above(&ran))
                && disk.files[operation]
                    .skip_file
                    .is_some_and(|file| file.inputs == inputs);
            if is_skipped || is_above(&failed) || disk.operations[operation].is_no_op {
                continue;
            }
            changed.push(operation);
            disk.files[operation].skip_file = None;
            if self.selects(disk, operation) {
                let output = (inputs.source != BROKEN).then(|| disk.execute(operation, self.parameter));
                if output.is_some() { &mut ran } else { &mut failed }.push(operation);
                disk.write_output(operation, output);
                if !self.uses_cache && ![BROKEN, WARNING].contains(&inputs.source) {
                    disk.write_skip_file(operation, inputs);
                }
            }
        }
        changed
    }
}
