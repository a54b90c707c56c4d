//! The operations of a build, with the keys by which the engine knows them and their input sets in the tracker.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::base::{Environment, Result};
use crate::engine::OperationKey;
use crate::history::OperationKeys;
use crate::inputs::{IgnoredGlobs, InputSet, InputSpec, ProjectLayout, Tracker};
use crate::workspace::{
    BuildArguments, CacheConfiguration, Operation, OperationGraph, Project, ProjectId, Projects, ReadSet, Refusal,
    Repository, check_build,
};

/// An operation's index here is also the index of its step in the engine's plan.
pub struct BuildGraph {
    pub repository: Rc<Repository>,
    projects: Rc<Projects>,
    graph: OperationGraph,
    /// One for each operation.
    pub operation_infos: Vec<OperationInfo>,
    pub selected_project_count: usize,
    /// The operations that a report shows, in the order of their names.
    pub visible: Vec<usize>,
    /// All operations, in the order of their projects.
    by_project: Vec<usize>,
    /// Every name in a `dependsOnEnvVars`.
    pub(super) variable_names: BTreeSet<String>,
    pub(super) needs_node_version: bool,
    pub(super) git_ignored_inputs: IgnoredGlobs,
}

pub struct OperationInfo {
    pub name: Rc<str>,
    pub key: OperationKey,
    pub(super) project_number: usize,
    pub(super) inputs: InputSet,
    /// Rush writes no cache entry for such an operation, whose id would claim that its dependencies were built.
    pub(super) depends_on_unselected: bool,
}

impl BuildGraph {
    pub(super) fn new(
        repository: Rc<Repository>,
        layout: &ProjectLayout,
        projects: Rc<Projects>,
        graph: OperationGraph,
        keys: &mut OperationKeys,
        tracker: &mut Tracker,
    ) -> Result<Self> {
        let operations = &graph.operations;
        let mut operation_infos: Vec<OperationInfo> = Vec::with_capacity(operations.len());
        let mut variable_names = BTreeSet::new();
        let mut needs_node_version = false;
        for operation in operations {
            let project = &projects[operation.project];
            let settings = &operation.hashed_settings;
            variable_names.extend(settings.depends_on_env_vars.iter().cloned());
            needs_node_version |= settings.depends_on_node_version.is_some();

            let key = keys.key_of(&project.folder, &operation.log_id, &operation.name);
            let spec = InputSpec {
                project: operation.project.index(),
                ignored_globs: project.ignored_globs().to_vec(),
                additional_files: settings.additional_files().to_vec(),
            };
            let depends_on_unselected = operation.dependencies.iter().any(|&index| {
                operations[index as usize].blocks_cache_writes || operation_infos[index as usize].depends_on_unselected
            });
            operation_infos.push(OperationInfo {
                name: keys.name(key).clone(),
                key,
                project_number: keys.project_number(&project.folder),
                inputs: tracker.declare(layout, spec)?,
                depends_on_unselected,
            });
        }

        let mut visible: Vec<_> = (0..operations.len())
            .filter(|&index| !operations[index].silent)
            .collect();
        visible.sort_unstable_by_key(|&index| &operations[index].name);
        let mut by_project: Vec<_> = (0..operations.len()).collect();
        by_project.sort_by_key(|&index| operations[index].project);
        Ok(Self {
            git_ignored_inputs: IgnoredGlobs::new(&repository.settings.git_ignored_inputs, "gitIgnoredInputs")?,
            repository,
            projects,
            selected_project_count: graph.selected_project_count,
            graph,
            operation_infos,
            visible,
            by_project,
            variable_names,
            needs_node_version,
        })
    }

    /// Returns the build cache that the build uses. An install or a variable can change the answer without changing the
    /// graph, so each build asks.
    pub(super) fn check_and_load_cache(
        &self,
        arguments: &BuildArguments,
        environment: &Environment,
    ) -> Result<Option<CacheConfiguration>, Refusal> {
        let read_set = &mut ReadSet::default();
        check_build(
            &self.repository,
            &self.projects,
            arguments,
            &self.graph,
            environment,
            read_set,
        )
    }

    pub(super) fn has_additional_files(&self) -> bool {
        let mut operations = self.graph.operations.iter();
        operations.any(|operation| !operation.hashed_settings.additional_files().is_empty())
    }

    pub fn name(&self, step: usize) -> &Rc<str> {
        &self.operation_infos[step].name
    }

    pub fn key(&self, step: usize) -> OperationKey {
        self.operation_infos[step].key
    }

    pub fn operation(&self, step: usize) -> &Operation {
        &self.graph.operations[step]
    }

    pub fn project(&self, step: usize) -> &Project {
        &self.projects[self.operation(step).project]
    }

    pub fn steps_of(&self, project: ProjectId) -> impl Iterator<Item = usize> {
        let start = self
            .by_project
            .partition_point(|&step| self.operation(step).project < project);
        let onwards = self.by_project[start..].iter().copied();
        onwards.take_while(move |&step| self.operation(step).project == project)
    }

    pub fn project_folder(&self, step: usize) -> PathBuf {
        self.folder_of(self.operation(step).project)
    }

    pub fn folder_of(&self, project: ProjectId) -> PathBuf {
        let folder = self.repository.root.join(&self.projects[project].folder);
        // Collecting the components drops a trailing slash and any `.`.
        folder.components().collect()
    }

    /// Whether the `incrementalBuildIgnoredGlobs` of the step's project match the absolute `path`.
    pub fn is_ignored_by_glob(&self, step: usize, path: &Path, tracker: &Tracker) -> bool {
        if self.project(step).ignored_globs().is_empty() {
            return false;
        }
        path.strip_prefix(self.project_folder(step))
            .is_ok_and(|file| tracker.is_ignored_by_glob(&self.operation_infos[step].inputs, file))
    }
}
