//! A client's command, and the plan that the daemon makes of it.

use std::collections::BTreeSet;

use super::disk::Disk;
use super::graph::{SimGraph, SimOperation, SimPhase};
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

/// What git says when a build is planned.
#[derive(Clone, Copy)]
pub enum SimSnapshot {
    Known,
    /// It gives no snapshot, so a number that occurs nowhere else stands for all files.
    Unknown {
        unique: u64,
    },
}

impl SimCommand {
    /// Builds everything.
    pub fn new(graph: &SimGraph, parallelism: u32) -> Self {
        Self {
            class: AdmissionClass::SharedBuild,
            phase: SimPhase::Build,
            selection: vec![true; graph.projects.len()],
            parameter: 0,
            uses_cache: false,
            ignores_dependency_changes: false,
            wait_timeout_ms: None,
            watches: false,
            options: BuildOptions {
                uses_observations: false,
                resets_state: false,
                uses_pnpm_sync: false,
                is_invalidated: false,
                environment_hash: Fingerprint(0),
                parallelism,
                allows_oversubscription: true,
                is_incremental: true,
                fails_early: false,
                is_dry_run: false,
                may_write_cache: true,
            },
        }
    }

    pub fn select_dependencies(&mut self, graph: &SimGraph) {
        for (index, operation) in graph.operations.iter().enumerate().rev() {
            if self.selection[operation.project] {
                for project in graph.projects_read_by(index) {
                    self.selection[project] = true;
                }
            }
        }
    }

    pub fn selected_operations(&self, graph: &SimGraph) -> BTreeSet<usize> {
        let mut selected = BTreeSet::new();
        for (index, operation) in graph.operations.iter().enumerate() {
            let has_phase =
                operation.phase == self.phase || (operation.phase == SimPhase::Build && self.phase == SimPhase::Test);
            if has_phase && self.selection[operation.project] && graph.projects[operation.project].is_listed {
                selected.insert(index);
            }
        }
        selected
    }

    /// The selected operations and all that they depend on, in order.
    pub fn planned_operations(&self, graph: &SimGraph) -> Vec<usize> {
        let mut planned = BTreeSet::new();
        for selected in self.selected_operations(graph) {
            planned.extend(graph.closure(selected));
        }
        planned.into_iter().collect()
    }

    pub fn plan(&self, disk: &Disk, snapshot: SimSnapshot) -> Plan {
        let selected = self.selected_operations(&disk.graph);
        let planned = self.planned_operations(&disk.graph);
        let is_target = self.targets(&disk.graph);

        let mut steps = Vec::new();
        for &key in &planned {
            let operation = &disk.graph.operations[key];
            let kind = if operation.is_no_op {
                StepKind::NoOp
            } else if selected.contains(&key) {
                StepKind::Script
            } else {
                StepKind::Unselected
            };

            let inputs = disk.inputs(key, &disk.sources, self.parameter);
            let settings = (key as u128) << 32 | u128::from(inputs.parameter);
            let (files, reuse) = match snapshot {
                SimSnapshot::Known => (u64::from(inputs.source), self.reuse_strategy(operation)),
                SimSnapshot::Unknown { unique } => (unique << 32, ReuseStrategy::Never),
            };

            let is_unselected = |other: &usize| !disk.graph.operations[*other].is_no_op && !selected.contains(other);
            let index_in_plan = |dependency: &usize| planned.binary_search(dependency).unwrap();
            steps.push(Step {
                declared_inputs: Fingerprint(settings),
                inherited_inputs: Fingerprint::default(),
                key: OperationKey(key),
                project: operation.project,
                dependencies: operation.dependencies.iter().map(index_in_plan).collect(),
                kind,
                reuse,
                settings_hash: Fingerprint(settings),
                inputs: Fingerprint(u128::from(files) << 64 | settings),
                weight: operation.weight,
                ignores_dependency_changes: self.ignores_dependency_changes,
                is_target: is_target[operation.project],
                has_incremental_script: self.watches && operation.has_incremental_script,
                depends_on_unselected: operation.transitive_dependencies.iter().any(is_unselected),
            });
        }
        Plan::new(steps)
    }

    /// For each project, whether it is selected and has no selected consumer.
    fn targets(&self, graph: &SimGraph) -> Vec<bool> {
        let mut is_target = self.selection.clone();
        for selected in self.selected_operations(graph) {
            let consumer = &graph.operations[selected];
            for &dependency in &consumer.dependencies {
                let project = graph.operations[dependency].project;
                if project != consumer.project {
                    is_target[project] = false;
                }
            }
        }
        is_target
    }

    fn reuse_strategy(&self, operation: &SimOperation) -> ReuseStrategy {
        if !self.uses_cache {
            ReuseStrategy::SkipFile
        } else if operation.is_cacheable {
            ReuseStrategy::Cache
        } else {
            ReuseStrategy::Never
        }
    }
}
