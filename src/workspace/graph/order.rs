//! Puts the phases of the selected projects, and all that they depend on, in an order in which they could run.

use std::collections::HashMap;

use crate::base::{Error, Result, error};
use crate::workspace::command::definition::Phase;
use crate::workspace::config::projects::Projects;
use crate::workspace::config::rush_json::ProjectId;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProjectPhase {
    pub project: ProjectId,
    /// An index into the command's phases.
    pub phase: usize,
}

pub struct OrderedPhase {
    pub id: ProjectPhase,
    /// Indexes into the order, all smaller than its own.
    pub dependencies: Vec<u32>,
}

enum VisitState {
    /// On the path being walked, so meeting it again closes a cycle.
    Open,
    /// Holds its index in the order.
    Done(u32),
}

/// An element of the path being walked.
struct OpenVisit {
    id: ProjectPhase,
    /// The next one to visit is last.
    unvisited: Vec<ProjectPhase>,
    dependencies: Vec<u32>,
}

struct DependencyWalk<'a> {
    projects: &'a Projects,
    phases: &'a [Phase],
    states: HashMap<ProjectPhase, VisitState>,
    order: Vec<OrderedPhase>,
}

/// Dependencies come before their consumers. A cycle is an error.
pub fn dependency_order(projects: &Projects, phases: &[Phase], roots: &[ProjectPhase]) -> Result<Vec<OrderedPhase>> {
    let mut walk = DependencyWalk {
        projects,
        phases,
        states: HashMap::new(),
        order: Vec::new(),
    };
    for &root in roots {
        if !walk.states.contains_key(&root) {
            walk.visit(root)?;
        }
    }
    Ok(walk.order)
}

impl DependencyWalk<'_> {
    /// Walks depth first with a stack of its own, since a chain of projects can be longer than ours allows.
    fn visit(&mut self, root: ProjectPhase) -> Result<()> {
        let mut path = vec![self.open(root)];
        while let Some(mut visit) = path.pop() {
            let Some(&next) = visit.unvisited.last() else {
                self.close(visit);
                continue;
            };
            match self.states.get(&next) {
                None => {
                    path.push(visit);
                    path.push(self.open(next));
                }
                Some(&VisitState::Done(index)) => {
                    visit.unvisited.pop();
                    visit.dependencies.push(index);
                    path.push(visit);
                }
                Some(VisitState::Open) => {
                    path.push(visit);
                    return Err(self.cycle_error(&path, next));
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, id: ProjectPhase) -> OpenVisit {
        self.states.insert(id, VisitState::Open);

        let definition = &self.phases[id.phase];
        let mut unvisited = Vec::new();
        for &phase in &definition.self_dependencies {
            unvisited.push(ProjectPhase { phase, ..id });
        }
        for &phase in &definition.upstream_dependencies {
            for &project in &self.projects[id.project].dependencies {
                unvisited.push(ProjectPhase { project, phase });
            }
        }
        unvisited.reverse();

        OpenVisit {
            id,
            dependencies: Vec::with_capacity(unvisited.len()),
            unvisited,
        }
    }

    fn close(&mut self, visit: OpenVisit) {
        self.states.insert(visit.id, VisitState::Done(self.order.len() as u32));
        self.order.push(OrderedPhase {
            id: visit.id,
            dependencies: visit.dependencies,
        });
    }

    fn cycle_error(&self, path: &[OpenVisit], repeated: ProjectPhase) -> Error {
        let ids = path.iter().map(|visit| visit.id);
        let cycle = ids.skip_while(|&id| id != repeated).chain([repeated]);
        let mut names: Vec<&str> = cycle.map(|id| self.projects[id.project].name.as_str()).collect();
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
