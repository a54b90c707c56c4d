//! An operation graph with the names and ids by which the engine and the tracker know its parts.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use crate::base::Result;
use crate::engine::OperationKey;
use crate::inputs::{InputSet, InputSpec, ProjectLayout, Tracker};
use crate::workspace::{Operation, OperationGraph, Project, Projects, Repository};

pub struct Blueprint {
    pub repository: Rc<Repository>,
    pub projects: Rc<Projects>,
    pub graph: OperationGraph,
    /// One for each operation of the graph.
    pub parts: Vec<Part>,
    /// The steps that a report shows, in the order of their names.
    pub visible: Vec<usize>,
    /// Every name in a `dependsOnEnvVars`.
    pub variable_names: BTreeSet<String>,
    pub needs_node_version: bool,
}

pub struct Part {
    pub name: Rc<str>,
    pub key: OperationKey,
    /// Stands for the project across reloads.
    pub project: usize,
    pub inputs: InputSet,
    /// Rush writes no cache entry for such an operation, whose id would claim that its dependencies were built.
    pub is_above_unselected: bool,
}

/// Gives operations their keys. An operation is known by what it writes: its project's folder and its log id.
#[derive(Default)]
pub struct Keys {
    by_text: HashMap<Rc<str>, OperationKey>,
    /// The text and the latest name of each key.
    known: Vec<(Rc<str>, Rc<str>)>,
    folders: HashMap<String, usize>,
}

impl Keys {
    pub fn intern(&mut self, text: &str) -> OperationKey {
        self.by_text.get(text).copied().unwrap_or_else(|| {
            let (text, key) = (Rc::<str>::from(text), OperationKey(self.known.len()));
            self.by_text.insert(text.clone(), key);
            self.known.push((text.clone(), text));
            key
        })
    }

    pub fn text(&self, key: OperationKey) -> &str {
        &self.known[key.0].0
    }

    pub fn name(&self, key: OperationKey) -> &Rc<str> {
        &self.known[key.0].1
    }
}

impl Blueprint {
    pub fn new(
        repository: Rc<Repository>,
        projects: Rc<Projects>,
        graph: OperationGraph,
        keys: &mut Keys,
        tracker: &mut Tracker,
        layout: &ProjectLayout,
    ) -> Result<Self> {
        let operations = &graph.operations;
        let mut parts: Vec<Part> = Vec::with_capacity(operations.len());
        for operation in operations {
            let project = &projects[operation.project];
            let key = keys.intern(&format!("{}//{}", project.folder, operation.log_id));
            let (_, name) = &mut keys.known[key.0];
            if **name != operation.name {
                *name = operation.name.as_str().into();
            }
            let folder_count = keys.folders.len();
            let is_unselected = |step: usize| !operations[step].enabled && operations[step].command.is_some();
            let mut dependencies = operation.dependencies.iter().map(|&step| step as usize);
            parts.push(Part {
                name: name.clone(),
                key,
                project: *keys.folders.entry(project.folder.clone()).or_insert(folder_count),
                inputs: tracker.declare(
                    layout,
                    InputSpec {
                        project: operation.project.index(),
                        ignored_globs: project.ignored_globs().to_vec(),
                        additional_files: operation.hashed_settings.additional_files().to_vec(),
                    },
                )?,
                is_above_unselected: dependencies.any(|step| is_unselected(step) || parts[step].is_above_unselected),
            });
        }
        let mut visible: Vec<_> = (0..operations.len()).filter(|&step| !operations[step].silent).collect();
        visible.sort_unstable_by_key(|&step| &operations[step].name);
        let settings = || operations.iter().map(|operation| &operation.hashed_settings);
        let variable_names = settings()
            .flat_map(|settings| &settings.depends_on_env_vars)
            .cloned()
            .collect();
        let needs_node_version = settings().any(|settings| settings.depends_on_node_version.is_some());
        Ok(Self {
            repository,
            projects,
            graph,
            parts,
            visible,
            variable_names,
            needs_node_version,
        })
    }

    pub fn has_additional_files(&self) -> bool {
        self.graph
            .operations
            .iter()
            .any(|operation| !operation.hashed_settings.additional_files().is_empty())
    }

    pub fn operation(&self, step: usize) -> &Operation {
        &self.graph.operations[step]
    }

    pub fn project(&self, step: usize) -> &Project {
        &self.projects[self.operation(step).project]
    }

    pub fn project_folder(&self, step: usize) -> PathBuf {
        self.repository
            .root
            .join(&self.project(step).folder)
            .components()
            .collect()
    }
}
