//! The projects and operations of the simulated repository, and the edges between them.

use std::collections::BTreeSet;

use crate::engine::Coverage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SimPhase {
    Build,
    /// It follows the project's own build.
    Test,
    /// A bulk command, which no graph orders against the other two.
    Lint,
}

#[derive(Clone, Debug)]
pub struct SimProject {
    /// The earlier projects that it depends on, as far as they are listed.
    pub upstream: Vec<usize>,
    /// Whether `rush.json` has it. The operations of a project that is taken out keep their numbers and their files.
    pub is_listed: bool,
}

#[derive(Clone, Debug)]
pub struct SimOperation {
    pub name: String,
    pub project: usize,
    pub phase: SimPhase,
    pub dependencies: Vec<usize>,
    /// Its dependencies, direct or not, in order.
    pub transitive_dependencies: Vec<usize>,
    pub is_no_op: bool,
    pub is_cacheable: bool,
    pub takes_parameter: bool,
    pub has_incremental_script: bool,
    /// Whether its script changes its own project's sources each time.
    pub edits_sources: bool,
    /// Whether its script reads only the interfaces of its dependencies.
    pub reads_interfaces: bool,
    /// Whether its script reads the shared file, which Rush's rule does not see.
    pub reads_shared_file: bool,
    /// Of its observations. `None` if its script cannot be observed.
    pub coverage: Option<Coverage>,
    pub weight: u32,
    pub duration_ms: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum GraphChange {
    AddProject(usize),
    RemoveProject(usize),
    AddEdge { project: usize, upstream: usize },
    RemoveEdge { project: usize, upstream: usize },
}

/// Operations come after their dependencies, and their index is their `OperationKey`.
#[derive(Clone, Default)]
pub struct SimGraph {
    pub projects: Vec<SimProject>,
    pub operations: Vec<SimOperation>,
    /// Counts up with each change.
    pub version: u32,
}

impl SimGraph {
    /// Adds a project that depends on earlier ones, with an operation for each phase.
    pub fn push_project(&mut self, name: &str, upstream: Vec<usize>, phases: &[SimPhase]) {
        let project = self.projects.len();
        self.projects.push(SimProject {
            upstream,
            is_listed: true,
        });
        for &phase in phases {
            let name = match phase {
                SimPhase::Build => name.to_owned(),
                SimPhase::Test => format!("{name}.test"),
                SimPhase::Lint => format!("{name}.lint"),
            };
            self.operations.push(SimOperation {
                name,
                project,
                phase,
                dependencies: Vec::new(),
                transitive_dependencies: Vec::new(),
                is_no_op: false,
                is_cacheable: true,
                takes_parameter: true,
                has_incremental_script: false,
                edits_sources: false,
                reads_interfaces: false,
                reads_shared_file: false,
                coverage: Some(Coverage::Complete),
                weight: 1,
                duration_ms: 10,
            });
            self.find_dependencies(self.operations.len() - 1);
        }
    }

    pub fn apply(&mut self, change: GraphChange) {
        match change {
            GraphChange::AddProject(project) => self.projects[project].is_listed = true,
            GraphChange::RemoveProject(project) => self.projects[project].is_listed = false,
            GraphChange::AddEdge { project, upstream } => self.projects[project].upstream.push(upstream),
            GraphChange::RemoveEdge { project, upstream } => {
                self.projects[project].upstream.retain(|&other| other != upstream);
            }
        }
        for operation in 0..self.operations.len() {
            self.find_dependencies(operation);
        }
        self.version += 1;
    }

    fn find_dependencies(&mut self, operation: usize) {
        let mut direct = Vec::new();
        let mut transitive = BTreeSet::new();
        for (index, earlier) in self.operations[..operation].iter().enumerate() {
            if self.has_edge(&self.operations[operation], earlier) {
                direct.push(index);
                transitive.insert(index);
                transitive.extend(&earlier.transitive_dependencies);
            }
        }
        self.operations[operation].dependencies = direct;
        self.operations[operation].transitive_dependencies = transitive.into_iter().collect();
    }

    fn has_edge(&self, consumer: &SimOperation, dependency: &SimOperation) -> bool {
        if consumer.phase == SimPhase::Test {
            return dependency.phase == SimPhase::Build && dependency.project == consumer.project;
        }
        dependency.phase == consumer.phase
            && self.projects[dependency.project].is_listed
            && self.projects[consumer.project].upstream.contains(&dependency.project)
    }

    /// Whether `consumer` depends on `dependency`, directly or not.
    pub fn depends_on(&self, consumer: usize, dependency: usize) -> bool {
        self.operations[consumer].transitive_dependencies.contains(&dependency)
    }

    /// The operation's dependencies, direct or not, and then itself.
    pub fn closure(&self, operation: usize) -> impl Iterator<Item = usize> {
        let dependencies = self.operations[operation].transitive_dependencies.iter();
        dependencies.copied().chain([operation])
    }

    /// The projects whose sources go into the operation's outputs.
    pub fn projects_read_by(&self, operation: usize) -> impl Iterator<Item = usize> {
        self.closure(operation).map(|read| self.operations[read].project)
    }
}
