//! Plans one build over several turns: current configuration, command line, graph, sync of the inputs, hashes.

use std::rc::Rc;
use std::task::{Poll, ready};

use super::build_context::BuildContext;
use super::build_graph::BuildGraph;
use super::changed_projects::ChangedProjectsQuery;
use super::config::Config;
use super::hash_parameters::HashParameters;
use super::hashed_graph::HashedGraph;
use super::planner::Planner;
use super::resolve::{ResolvedBuild, Resolver, Task, redefined_error};
use crate::base::{Environment, Result, error};
use crate::helpers::{Helpers, NodeVersionQuery};
use crate::history::OperationKeys;
use crate::inputs::{GitView, SyncToken, Tracker};
use crate::reactor::{TimeBudget, Turn};
use crate::workspace::{OperationGraph, ReadSet, Refusal, load_cache};

/// All that it gives was on disk at some moment after it was first polled.
///
/// Each poll goes through the parts in order, and passes over those that are done.
pub struct PlanJob {
    /// How the request was last resolved.
    previous: Rc<ResolvedBuild>,
    /// For `nodeSupportedVersionRange`.
    checked_node_version: NodeVersionQuery,
    config: ConfigCheck,
    resolver: Option<Resolver>,
    /// For `dependsOnNodeVersion`.
    node_version: NodeVersionQuery,
    build: Option<Rc<ResolvedBuild>>,
    sync: Option<InputSync>,
    changed_projects: ChangedProjectsQuery,
    graph: Option<Rc<BuildGraph>>,
    /// From the graph cache.
    earlier_hashes: Option<Rc<HashedGraph>>,
    /// How many operations have had their files listed and hashed.
    listed_count: usize,
}

/// A change to a project's files is known only after a sync, so projects that were read earlier need one.
enum ConfigCheck {
    NotStarted,
    /// The projects' files are not watched before the last of them is read.
    LoadingProjects(Rc<Config>),
    Syncing(InputSync),
    /// The job keeps to this one. A newer one would be the next job's.
    Current(Rc<Config>),
}

/// Has the tracker catch up with all that has happened so far.
#[derive(Clone)]
struct InputSync {
    view: GitView,
    token: SyncToken,
    config_generation: u64,
    /// How many graphs that configuration had declared to the tracker.
    graph_count: u64,
    environment: Rc<Environment>,
}

impl PlanJob {
    pub fn new(previous: Rc<ResolvedBuild>) -> Self {
        Self {
            checked_node_version: previous.node_version.clone(),
            previous,
            config: ConfigCheck::NotStarted,
            resolver: None,
            node_version: NodeVersionQuery::default(),
            build: None,
            sync: None,
            changed_projects: ChangedProjectsQuery::default(),
            graph: None,
            earlier_hashes: None,
            listed_count: 0,
        }
    }

    /// Asks for the version of Node.js again, where [`Self::new`] takes the answer that the request last got.
    pub fn with_new_node_check(previous: Rc<ResolvedBuild>) -> Self {
        Self {
            checked_node_version: NodeVersionQuery::default(),
            ..Self::new(previous)
        }
    }

    /// Goes only as far as is needed to know whether the build must be handed to native Rush.
    pub fn poll_support(
        &mut self,
        planner: &mut Planner,
        tracker: &mut Tracker,
        helpers: &mut Helpers,
        keys: &mut OperationKeys,
        turn: &Turn,
    ) -> Poll<Result<Rc<ResolvedBuild>, Refusal>> {
        let build = ready!(self.poll_resolved(planner, tracker, helpers, turn))?;
        match ready!(self.poll_graph(&build, planner, tracker, helpers, keys, turn)) {
            Ok(graph) => {
                graph.check_and_load_cache(&build.arguments, &build.environment)?;
            }
            Err(refusal @ Refusal::HandOver(_)) => return Poll::Ready(Err(refusal)),
            // A hook may yet mend a project, but not the cache's provider.
            Err(_) => {
                let repository = &build.config.repository;
                load_cache(
                    repository,
                    &build.arguments,
                    &build.environment,
                    &mut ReadSet::default(),
                )?;
            }
        }
        Poll::Ready(Ok(build))
    }

    /// `None` if no project is selected. It may be polled again after it has succeeded.
    pub fn poll(
        &mut self,
        planner: &mut Planner,
        tracker: &mut Tracker,
        helpers: &mut Helpers,
        keys: &mut OperationKeys,
        turn: &Turn,
    ) -> Poll<Result<Option<BuildContext>, Refusal>> {
        let build = ready!(self.poll_resolved(planner, tracker, helpers, turn))?;
        let graph = ready!(self.poll_graph(&build, planner, tracker, helpers, keys, turn))?;
        if graph.selected_project_count == 0 {
            return Poll::Ready(Ok(None));
        }
        let view = ready!(self.start_sync(&build, tracker, turn).poll(tracker));

        let mut node_version = None;
        if graph.needs_node_version {
            let cwd = &build.invocation.cwd;
            let versions = &mut planner.node_versions;
            node_version = ready!(self.node_version.poll(&build.environment, cwd, versions, helpers))?;
        }
        let cache = graph.check_and_load_cache(&build.arguments, &build.environment)?;
        let parameters = HashParameters::new(
            &graph,
            &build.arguments,
            &build.environment,
            cache,
            node_version,
            planner.cores,
        );
        let hashed = ready!(self.poll_hashes(graph, parameters, &view, tracker, turn))?;

        // What a `git:` selector selects can change while the configuration does not.
        if build.arguments.git_references().is_empty() {
            let key = build.arguments.graph_key(&build.invocation.cwd);
            build.config.graphs.borrow_mut().insert(key, hashed.clone());
        }
        if let Err(reason) = &hashed.files
            && build.arguments.watch
        {
            return Poll::Ready(Err(
                error!("Cannot watch, because the inputs are unknown: {reason}").into()
            ));
        }
        Poll::Ready(Ok(Some(BuildContext::new(build, hashed, view, tracker))))
    }

    /// What a job that is pending waits for, in words.
    pub fn awaited(&self, tracker: &Tracker) -> String {
        let sync = match &self.config {
            ConfigCheck::Syncing(sync) => Some(sync),
            _ => self.sync.as_ref(),
        };
        let is_resolving = self.resolver.is_some() && self.build.is_none();
        if is_resolving || self.node_version.is_running() {
            "node --version".to_owned()
        } else if let Some(build) = &self.build
            && let Some(reference) = self.changed_projects.awaited_reference(build)
        {
            format!("git to find the projects of git:{reference}")
        } else if sync.is_some_and(|sync| !tracker.is_synced(&sync.token)) {
            "git to list and hash the input files".to_owned()
        } else {
            "the build to be planned".to_owned()
        }
    }

    pub fn cancel(&mut self, helpers: &mut Helpers) {
        if let Some(resolver) = &mut self.resolver {
            resolver.cancel(helpers);
        }
        self.node_version.cancel(helpers);
        self.changed_projects.cancel(helpers);
    }

    fn poll_config(
        &mut self,
        planner: &mut Planner,
        tracker: &mut Tracker,
        turn: &Turn,
    ) -> Poll<Result<Rc<Config>, Refusal>> {
        let loader = &mut planner.config_loader;
        loop {
            self.config = match &self.config {
                ConfigCheck::NotStarted => {
                    let config = loader.current(tracker)?;
                    if config.has_read_projects() {
                        ConfigCheck::LoadingProjects(config)
                    } else {
                        ConfigCheck::Current(config)
                    }
                }
                ConfigCheck::LoadingProjects(config) => {
                    // An error is not kept, and comes again if its cause is still there.
                    let _ = ready!(loader.poll_projects(config, tracker, turn));
                    ConfigCheck::Syncing(InputSync::start(config, &self.previous.environment, tracker, turn))
                }
                ConfigCheck::Syncing(sync) => {
                    ready!(sync.poll(tracker));
                    self.sync = Some(sync.clone());
                    // This is either the same configuration, or one that was loaded after the job began.
                    ConfigCheck::Current(loader.current(tracker)?)
                }
                ConfigCheck::Current(config) => return Poll::Ready(Ok(config.clone())),
            };
        }
    }

    fn poll_resolved(
        &mut self,
        planner: &mut Planner,
        tracker: &mut Tracker,
        helpers: &mut Helpers,
        turn: &Turn,
    ) -> Poll<Result<Rc<ResolvedBuild>, Refusal>> {
        if let Some(build) = &self.build {
            return Poll::Ready(Ok(build.clone()));
        }
        let config = ready!(self.poll_config(planner, tracker, turn))?;
        let resolver = self.resolver.get_or_insert_with(|| {
            let invocation = self.previous.invocation.clone();
            Resolver::new(invocation, Some(config), Some(self.previous.admission_key()))
                .with_node_version(self.checked_node_version.clone())
        });
        let Task::Build(build) = ready!(resolver.poll(planner, helpers))?.task else {
            return Poll::Ready(Err(redefined_error().into()));
        };
        build
            .config
            .repository
            .check_install(&build.environment, &mut ReadSet::default())?;
        self.build = Some(build.clone());
        Poll::Ready(Ok(build))
    }

    /// Keeps the sync that the job already has, if that serves the build.
    fn start_sync(&mut self, build: &ResolvedBuild, tracker: &mut Tracker, turn: &Turn) -> &InputSync {
        if let Some(sync) = &self.sync
            && (sync.config_generation != build.config.generation || sync.environment != build.environment)
        {
            self.sync = None;
        }
        self.sync
            .get_or_insert_with(|| InputSync::start(&build.config, &build.environment, tracker, turn))
    }

    fn poll_graph(
        &mut self,
        build: &ResolvedBuild,
        planner: &mut Planner,
        tracker: &mut Tracker,
        helpers: &mut Helpers,
        keys: &mut OperationKeys,
        turn: &Turn,
    ) -> Poll<Result<Rc<BuildGraph>, Refusal>> {
        if let Some(graph) = &self.graph {
            return Poll::Ready(Ok(graph.clone()));
        }
        // git starts first, so that a cold load overlaps with it.
        self.start_sync(build, tracker, turn);

        let config = &build.config;
        let cwd = &build.invocation.cwd;
        self.earlier_hashes = config.graphs.borrow().get(&build.arguments.graph_key(cwd));
        let graph = if let Some(earlier) = &self.earlier_hashes {
            earlier.graph.clone()
        } else {
            let projects = ready!(planner.config_loader.poll_projects(config, tracker, turn))
                .map_err(|error| build.arguments.refuse_configuration(error))?;
            let changed = ready!(self.changed_projects.poll(build, &projects, helpers))?;
            let operations = OperationGraph::new(&config.repository, &projects, &build.arguments, cwd, changed)?;
            let layout = config.layout(tracker);
            let graph = BuildGraph::new(config.repository.clone(), layout, projects, operations, keys, tracker)?;
            config.graph_count.update(|count| count + 1);
            Rc::new(graph)
        };
        planner.last_graph = Some(graph.clone());

        // A sync looks only for the additional files that were declared before it began, by this job or by another.
        if let Some(sync) = &self.sync
            && sync.graph_count != config.graph_count.get()
            && graph.has_additional_files()
        {
            self.sync = None;
        }
        self.graph = Some(graph.clone());
        Poll::Ready(Ok(graph))
    }

    fn poll_hashes(
        &mut self,
        graph: Rc<BuildGraph>,
        parameters: HashParameters,
        view: &GitView,
        tracker: &Tracker,
        turn: &Turn,
    ) -> Poll<Result<Rc<HashedGraph>>> {
        if let Some(earlier) = &self.earlier_hashes
            && earlier.is_current(&parameters, view, tracker)
        {
            return Poll::Ready(Ok(earlier.clone()));
        }

        // The tracker remembers the lists and their digests, so this spreads the slow part of hashing over turns.
        let budget = TimeBudget::start();
        for operation in &graph.operation_infos[self.listed_count..] {
            if budget.is_spent() {
                turn.request_another();
                return Poll::Pending;
            }
            if let Ok(files) = tracker.files(view, &operation.inputs) {
                // Fills the list's own cache.
                files.digest();
            }
            self.listed_count += 1;
        }
        let hashed = HashedGraph::new(graph, parameters, view, tracker, self.earlier_hashes.as_deref())?;
        Poll::Ready(Ok(self.earlier_hashes.insert(Rc::new(hashed)).clone()))
    }
}

impl InputSync {
    fn start(config: &Config, environment: &Rc<Environment>, tracker: &mut Tracker, turn: &Turn) -> Self {
        config.layout(tracker);
        let view = tracker.view(environment);
        let token = tracker.sync(&view);
        if !tracker.is_synced(&token) {
            turn.request_another();
        }
        Self {
            view,
            token,
            config_generation: config.generation,
            graph_count: config.graph_count.get(),
            environment: environment.clone(),
        }
    }

    fn poll(&self, tracker: &Tracker) -> Poll<GitView> {
        if tracker.is_synced(&self.token) {
            Poll::Ready(self.view.clone())
        } else {
            Poll::Pending
        }
    }
}
