//! Gets from a parsed build to its plan, reusing the graphs and readings of recent requests.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use super::blueprint::Blueprint;
use super::caller::Caller;
use super::configuration::Configuration;
use super::node::{NodeQuestion, NodeVersions};
use super::reading::{Reading, Strategy, Terms};
use super::records::Records;
use super::services::Services;
use super::worker::{self, Worker};
use crate::inputs::{ChangeRequest, ChangeRequestProject, ChangeRequestSubspace, GitView, ProjectLayout, SyncToken};
use crate::workspace::{
    BuildArguments, CacheConfiguration, GraphKey, OperationGraph, ProjectId, Projects, Refusal, Repository, check_build,
};

/// A person and their tools alternate between a handful of selections.
const RECENT_GRAPHS_MAX: usize = 6;

const SLICE_TIME: Duration = Duration::from_millis(2);

/// Everything that stays warm between requests, apart from the view of the files.
pub struct Planner {
    pub configuration: Configuration,
    pub node_versions: NodeVersions,
    pub records: Records,
    recent: VecDeque<Recent>,
}

struct Recent {
    key: GraphKey,
    blueprint: Rc<Blueprint>,
    reading: Option<Rc<Reading>>,
}

/// One request's progress towards a plan.
#[derive(Default)]
pub struct Preparation {
    /// The refresh that must complete before anything is believed.
    ticket: Option<SyncToken>,
    /// The layout of projects that `ticket` was taken for.
    layout: Option<ProjectLayout>,
    view: Option<GitView>,
    /// Whether some projects had been read before `ticket` was taken, with no guard on their files yet.
    has_joined_load: bool,
    blueprint: Option<Rc<Blueprint>>,
    /// The answers for `git:` selectors, by reference.
    changed: HashMap<String, Vec<ProjectId>>,
    comparison: Option<Worker<Vec<usize>>>,
    /// The projects that `changed` and `comparison` speak of.
    compared: Option<Rc<Projects>>,
    node: NodeQuestion,
    /// How many steps have had their files listed and hashed.
    listed_count: usize,
}

impl Preparation {
    pub fn abandon(&mut self, services: &mut Services) {
        self.node.abandon(services);
        self.comparison
            .take()
            .into_iter()
            .for_each(|worker| services.abandon_errand(worker.child));
    }
}

impl Planner {
    pub fn new(temp_folder: &Path) -> Self {
        let (configuration, node_versions) = Default::default();
        Self {
            configuration,
            node_versions,
            records: Records::new(temp_folder),
            recent: VecDeque::new(),
        }
    }

    /// The graph, as of a moment after the first call. By then the tracker knows all its inputs.
    pub fn poll_blueprint(
        &mut self,
        services: &mut Services,
        preparation: &mut Preparation,
        caller: &Caller,
        repository: &Rc<Repository>,
        build: &BuildArguments,
    ) -> Poll<Result<Rc<Blueprint>, Refusal>> {
        loop {
            let layout = self.configuration.declare_layout(services, repository);
            if preparation.layout.as_ref() != Some(&layout) {
                preparation.layout = Some(layout.clone());
                preparation.ticket = None;
            }
            // git starts first, so that a cold load overlaps with it.
            let ticket = *preparation.ticket.get_or_insert_with(|| {
                preparation.has_joined_load = self.configuration.is_loading_projects();
                let view = services.tracker.view(&caller.environment);
                services.tracker.sync(preparation.view.insert(view))
            });
            let is_fresh = services.is_fresh(ticket);
            let has_records = self.records.catch_up(services).is_ready();
            let projects = ready!(self.configuration.poll_projects(services, repository))?;
            if preparation.has_joined_load {
                // Only a later refresh waits for the guard that the load has just got.
                preparation.ticket = None;
                continue;
            }
            let blueprint = match preparation.blueprint.clone().or_else(|| self.recall(caller, build)) {
                Some(blueprint) if Rc::ptr_eq(&blueprint.projects, &projects) => blueprint,
                _ => {
                    ready!(poll_changed_projects(
                        services,
                        preparation,
                        caller,
                        repository,
                        &projects,
                        build
                    ))?;
                    let graph =
                        match OperationGraph::new(repository, &projects, build, &caller.cwd, &preparation.changed) {
                            // The projects may yet turn out to be old, and mended by now.
                            Err(_) if !is_fresh => return Poll::Pending,
                            graph => graph?,
                        };
                    let (keys, tracker) = (&mut self.records.keys, &mut services.tracker);
                    let blueprint = Rc::new(Blueprint::new(
                        repository.clone(),
                        projects,
                        graph,
                        keys,
                        tracker,
                        &layout,
                    )?);
                    // The tracker has not looked for additional files that it has only just been told of.
                    preparation.ticket.take_if(|_| blueprint.has_additional_files());
                    (preparation.blueprint, preparation.listed_count) = (Some(blueprint), 0);
                    continue;
                }
            };
            preparation.blueprint = Some(blueprint.clone());
            return if is_fresh && has_records {
                let (projects, graph) = (&blueprint.projects, &blueprint.graph);
                check_build(
                    repository,
                    projects,
                    build,
                    graph,
                    &caller.environment,
                    &mut Default::default(),
                )?;
                Poll::Ready(Ok(blueprint))
            } else {
                Poll::Pending
            };
        }
    }

    fn recall(&self, caller: &Caller, build: &BuildArguments) -> Option<Rc<Blueprint>> {
        let key = build.graph_key(&caller.cwd);
        self.recent
            .iter()
            .find(|recent| recent.key == key)
            .map(|recent| recent.blueprint.clone())
    }

    pub fn poll_reading(
        &mut self,
        services: &mut Services,
        preparation: &mut Preparation,
        caller: &Caller,
        blueprint: Rc<Blueprint>,
        build: &BuildArguments,
    ) -> Poll<Result<Rc<Reading>, Refusal>> {
        let node_version = match blueprint.needs_node_version {
            true => ready!(preparation.node.poll(services, &mut self.node_versions, caller))?,
            false => None,
        };
        let value = |name: &String| Some((name.clone(), caller.environment.get(name)?.to_owned()));
        let terms = Terms {
            strategy: strategy(&blueprint.repository, caller, build)?,
            variables: blueprint.variable_names.iter().filter_map(value).collect(),
            node_version,
            changed_projects_only: build.changed_projects_only,
        };
        let view = preparation
            .view
            .clone()
            .unwrap_or_else(|| services.tracker.view(&caller.environment));
        let previous = self
            .recent
            .iter()
            .find(|recent| Rc::ptr_eq(&recent.blueprint, &blueprint));
        let reading = match previous.and_then(|recent| recent.reading.as_ref()) {
            Some(reading) if reading.is_current(&terms, &services.tracker, &view) => reading.clone(),
            previous => {
                ready!(list_files(services, preparation, &blueprint, &view));
                Rc::new(Reading::new(
                    blueprint.clone(),
                    terms,
                    &services.tracker,
                    view,
                    services.cores,
                    previous.map(Rc::as_ref),
                )?)
            }
        };
        if build.git_references().is_empty() {
            let key = build.graph_key(&caller.cwd);
            self.recent
                .retain(|recent| recent.key != key && Rc::ptr_eq(&recent.blueprint.projects, &blueprint.projects));
            self.recent.truncate(RECENT_GRAPHS_MAX - 1);
            self.recent.push_front(Recent {
                key,
                blueprint,
                reading: Some(reading.clone()),
            });
        }
        Poll::Ready(Ok(reading))
    }
}

pub fn strategy(repository: &Repository, caller: &Caller, build: &BuildArguments) -> Result<Strategy, Refusal> {
    if build.command.disable_build_cache {
        return Ok(Strategy::AlwaysRun);
    }
    match CacheConfiguration::load(repository, &caller.environment, &mut Default::default())? {
        None => Ok(Strategy::SkipFiles),

        Some(cache) => {
            let formula = repository.rush_version(&caller.environment).cache_key_version();
            Ok(Strategy::Cache(Box::new(cache), formula))
        }
    }
}

/// The tracker remembers these lists, so doing this in slices keeps the making of a reading short.
fn list_files(
    services: &mut Services,
    preparation: &mut Preparation,
    blueprint: &Blueprint,
    view: &GitView,
) -> Poll<()> {
    let deadline = Instant::now() + SLICE_TIME;
    for part in &blueprint.parts[preparation.listed_count..] {
        if Instant::now() > deadline {
            services.wants_another_turn = true;
            return Poll::Pending;
        }
        let _ = services.tracker.files(view, &part.inputs).map(|files| files.digest());
        preparation.listed_count += 1;
    }
    Poll::Ready(())
}

fn poll_changed_projects(
    services: &mut Services,
    preparation: &mut Preparation,
    caller: &Caller,
    repository: &Repository,
    projects: &Rc<Projects>,
    build: &BuildArguments,
) -> Poll<Result<(), Refusal>> {
    if !preparation
        .compared
        .replace(projects.clone())
        .is_some_and(|compared| Rc::ptr_eq(&compared, projects))
    {
        preparation.abandon(services);
        preparation.changed.clear();
    }
    for reference in build.git_references() {
        if preparation.changed.contains_key(reference) {
            continue;
        }
        let worker = match preparation.comparison.take() {
            Some(worker) => worker,
            None => worker::find_changed_projects(services, change_request(caller, repository, projects, reference))?,
        };
        let changed = ready!(preparation.comparison.insert(worker).poll(services))?;
        preparation.comparison = None;
        preparation.changed.insert(
            reference.to_owned(),
            changed.into_iter().map(|index| ProjectId(index as u32)).collect(),
        );
    }
    Poll::Ready(Ok(()))
}

fn change_request(caller: &Caller, repository: &Repository, projects: &Projects, reference: &str) -> ChangeRequest {
    let mut subspaces: Vec<_> = projects.iter().map(|project| &*project.subspace).collect();
    subspaces.sort_unstable();
    subspaces.dedup();
    let project = |project: &crate::workspace::Project| ChangeRequestProject {
        name: project.name.clone(),
        folder: project.folder.as_str().into(),
        subspace: subspaces.partition_point(|&name| name < &*project.subspace),
        ignored_globs: project.ignored_globs().to_vec(),
    };
    let subspace = |name: &&str| {
        let files = repository.subspace_files(name, &caller.environment, &mut Default::default());
        ChangeRequestSubspace {
            lockfile: files.lockfile,
            pnpm_config: files.pnpm_config,
            temp_folder: files.temp_folder,
        }
    };
    ChangeRequest {
        rush_root: repository.root.clone(),
        environment: caller.environment.clone(),
        reference: reference.to_owned(),
        projects: projects.iter().map(project).collect(),
        subspaces: subspaces.iter().map(subspace).collect(),
    }
}
