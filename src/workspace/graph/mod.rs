//! The operations that one build consists of, in an order in which they could run.

pub mod operation;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use self::operation::{Operation, OperationBuilder};
use crate::base::{Error, Result, bail, error};
use crate::workspace::command::build::BuildArguments;
use crate::workspace::config::projects::Projects;
use crate::workspace::config::repository::Repository;
use crate::workspace::config::rush_json::ProjectId;
use crate::workspace::config::rush_project::OperationSettings;
use crate::workspace::support::{HandOverReason, Refusal};

#[derive(Clone, Debug)]
pub struct OperationGraph {
    /// Dependencies come before their consumers.
    pub operations: Vec<Operation>,
    pub selected_projects: usize,
}

impl OperationGraph {
    /// `changed` holds the changed projects for each of the build's `git_references`.
    pub fn new(
        repository: &Repository,
        projects: &Projects,
        build: &BuildArguments,
        cwd: &Path,
        changed: &HashMap<String, Vec<ProjectId>>,
    ) -> Result<Self, Refusal> {
        let selected = build.selection.resolve(repository, projects, cwd, changed)?;
        let phases = build.selected_phases();
        let mut builder = GraphBuilder {
            projects,
            build,
            selected: &selected,
            phases: &phases,
            no_settings: Rc::default(),
            visits: HashMap::new(),
            operations: Vec::new(),
        };
        for &project in &selected {
            for &phase in &phases {
                builder
                    .visit(ProjectPhase { project, phase })
                    .map_err(|refusal| refusal.with_takes_lock(build.command.takes_lock))?;
            }
        }
        let mut operations = builder.operations;
        check_settings(&operations, projects, build)?;
        operations.shrink_to_fit();
        Ok(Self {
            operations,
            selected_projects: selected.len(),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ProjectPhase {
    project: ProjectId,
    phase: usize,
}

enum Visit {
    /// On the path being walked, so meeting it again closes a cycle.
    Open,
    /// Holds the index of the operation that consumers wait for.
    Done(u32),
}

/// A node on the path being walked.
struct OpenVisit {
    node: ProjectPhase,
    unvisited: Vec<ProjectPhase>,
    dependencies: Vec<u32>,
}

struct GraphBuilder<'a> {
    projects: &'a Projects,
    build: &'a BuildArguments,
    selected: &'a BTreeSet<ProjectId>,
    phases: &'a [usize],
    no_settings: Rc<OperationSettings>,
    visits: HashMap<ProjectPhase, Visit>,
    operations: Vec<Operation>,
}

impl GraphBuilder<'_> {
    /// Walks depth first with a stack of its own, since a chain of projects can be longer than ours allows.
    fn visit(&mut self, start: ProjectPhase) -> Result<(), Refusal> {
        if self.visits.contains_key(&start) {
            return Ok(());
        }
        let mut path = vec![self.open(start)];
        while let Some(mut visit) = path.pop() {
            let Some(&next) = visit.unvisited.last() else {
                self.close(visit)?;
                continue;
            };
            match self.visits.get(&next) {
                Some(&Visit::Done(index)) => {
                    visit.unvisited.pop();
                    visit.dependencies.push(index);
                    path.push(visit);
                }
                Some(Visit::Open) => {
                    path.push(visit);
                    return Err(self.cycle(&path, next).into());
                }
                None => path.extend([visit, self.open(next)]),
            }
        }
        Ok(())
    }

    fn open(&mut self, node: ProjectPhase) -> OpenVisit {
        self.visits.insert(node, Visit::Open);
        let (phase, dependencies) = (
            &self.build.command.phases[node.phase],
            &self.projects[node.project].dependencies,
        );
        let own = phase
            .self_dependencies
            .iter()
            .map(|&phase| ProjectPhase { phase, ..node });
        let in_each_dependency = |&phase| dependencies.iter().map(move |&project| ProjectPhase { project, phase });
        let unvisited: Vec<ProjectPhase> = own
            .chain(phase.upstream_dependencies.iter().flat_map(in_each_dependency))
            .rev()
            .collect();
        OpenVisit {
            node,
            dependencies: Vec::with_capacity(unvisited.len()),
            unvisited,
        }
    }

    fn close(&mut self, OpenVisit { node, dependencies, .. }: OpenVisit) -> Result<(), Refusal> {
        let (project, phase) = (&self.projects[node.project], &self.build.command.phases[node.phase]);
        let settings = project.settings.as_ref().map_err(Refusal::clone)?.as_ref();
        let is_selected = self.selected.contains(&node.project);
        let builder = OperationBuilder {
            build: self.build,
            phase,
            id: node.project,
            project,
            settings: settings
                .and_then(|settings| settings.operation(&phase.name))
                .unwrap_or(&self.no_settings),
            enabled: self.build.include_phase_deps || is_selected && self.phases.contains(&node.phase),
            is_target: is_selected
                && !project
                    .consumers
                    .iter()
                    .any(|consumer| self.selected.contains(consumer)),
        };
        if let Some(glob) = builder.settings.unsupported_glob() {
            return Err(HandOverReason::ExtendedGlob {
                project: &project.name,
                glob,
            }
            .into());
        }
        builder.append_to(&mut self.operations, dependencies)?;
        self.visits.insert(node, Visit::Done(self.operations.len() as u32 - 1));
        Ok(())
    }

    fn cycle(&self, path: &[OpenVisit], repeated: ProjectPhase) -> Error {
        let nodes = path
            .iter()
            .map(|visit| visit.node)
            .skip_while(|&node| node != repeated)
            .chain([repeated]);
        let mut names: Vec<&str> = nodes.map(|node| self.projects[node.project].name.as_str()).collect();
        names.dedup();
        if let [only] = names[..] {
            names.push(only);
        }
        error!(
            "Projects depend on each other in a cycle: {}\n\
             Remove one of these dependencies, or list it in decoupledLocalDependencies in rush.json.",
            names.join(" -> ")
        )
    }
}

/// Rush checks the settings of those phases that have work to do, whether or not they are enabled.
fn check_settings(operations: &[Operation], projects: &Projects, build: &BuildArguments) -> Result<()> {
    let mut outputs = Vec::new();
    for operation in operations.iter().filter(|operation| operation.command.is_some()) {
        let Operation {
            project,
            phase_name,
            hashed_settings,
            ..
        } = operation;
        for name in hashed_settings.ignored_parameters() {
            let mut parameters = build.parameters.iter().map(|(parameter, _)| parameter);
            if !parameters
                .any(|parameter| parameter.long_name == *name && parameter.associated_phases.contains(phase_name))
            {
                bail!(
                    "The project {:?} has {name} in the parameterNamesToIgnore of {phase_name:?}, \
                     but \"{}\" passes no such parameter to it.",
                    projects[*project].name,
                    build.command.name
                );
            }
        }
        let folders = hashed_settings.output_folders().iter().enumerate();
        outputs.extend(folders.map(|(index, folder)| (*project, Path::new(folder), phase_name, index)));
    }
    // Paths sort by component, so a folder comes right before what lies in it. Shards repeat their phase's folders.
    outputs.sort_unstable();
    outputs.dedup();
    for pair in outputs.windows(2) {
        if let [(project, outer, first, _), (other, inner, second, _)] = pair
            && project == other
            && inner.starts_with(outer)
        {
            let name = &projects[*project].name;
            bail!("The outputFolderNames of {name:?} overlap: {outer:?} of {first:?} and {inner:?} of {second:?}.");
        }
    }
    Ok(())
}
