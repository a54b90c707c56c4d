//! Works out what a command line means under one configuration. A request does this again after every wait.

use std::path::PathBuf;
use std::rc::Rc;
use std::task::{Poll, ready};

use super::config::Config;
use super::invocation::Invocation;
use super::planner::Planner;
use crate::base::{Environment, Error, error};
use crate::engine::AdmissionClass;
use crate::helpers::{Helpers, NodeVersionQuery};

use crate::protocol::InvocationKind;
use crate::reactor::Completion;
use crate::workspace::{
    BackgroundProcesses, BuildArguments, HookEvent, ParsedCommand, PluginSetup, ReadSet, Refusal, ResolvedRushx,
    RushxArguments, Script, ScriptSequence, TelemetryCommand, missing_root, request_environment, temp_folder,
};

/// It waits only for `node --version`.
pub struct Resolver {
    invocation: Rc<Invocation>,
    /// `None` outside a repository, where only `rushx` works.
    config: Option<Rc<Config>>,
    /// What the request has queued as, if it has.
    queued_as: Option<AdmissionKey>,
    node_version: NodeVersionQuery,
}

pub struct Resolved {
    pub task: Task,
    /// With the `.env` files applied.
    pub environment: Rc<Environment>,
    /// `None` for a task that needs no lock.
    pub admission: Option<AdmissionKey>,
    /// About an unsupported Node.js that the request has allowed.
    pub warning: Option<String>,
    /// When the main script of `rushx` or of a global command is complete.
    pub completion: Completion,
    /// Answered if a check has needed it.
    pub node_version: NodeVersionQuery,
}

pub enum Task {
    Help(String),
    Rushx(Box<ResolvedRushx>),
    GlobalCommand(Box<ResolvedGlobal>),
    Build(Rc<ResolvedBuild>),
}

pub struct ResolvedGlobal {
    pub script: Script,
    pub telemetry: Option<TelemetryCommand>,
    pub plugins: Option<Rc<PluginSetup>>,
}

/// A bulk or phased command.
pub struct ResolvedBuild {
    pub invocation: Rc<Invocation>,
    pub config: Rc<Config>,
    /// With the `.env` files applied.
    pub environment: Rc<Environment>,
    pub arguments: BuildArguments,
    /// `None` if no plugin has code for it.
    pub plugins: Option<Rc<PluginSetup>>,
    /// Answered if the repository's Node.js check has needed it.
    pub(super) node_version: NodeVersionQuery,
}

/// How a task waits for the workspace. A request keeps its place in the queue only while this stays the same.
#[derive(Clone, PartialEq)]
pub struct AdmissionKey {
    pub class: AdmissionClass,
    /// False for a build that is `safeForSimultaneousRushProcesses`.
    pub takes_lock: bool,
    kind: QueuedTask,
    /// The lock is in this folder.
    pub temp_folder: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum QueuedTask {
    GlobalCommand,
    Build,
    Watch,
}

impl Resolver {
    pub fn new(invocation: Rc<Invocation>, config: Option<Rc<Config>>, queued_as: Option<AdmissionKey>) -> Self {
        Self {
            invocation,
            config,
            queued_as,
            node_version: NodeVersionQuery::default(),
        }
    }

    /// For a request that has just asked, and need not ask again.
    pub fn with_node_version(self, node_version: NodeVersionQuery) -> Self {
        Self { node_version, ..self }
    }

    pub fn poll(&mut self, planner: &mut Planner, helpers: &mut Helpers) -> Poll<Result<Resolved, Refusal>> {
        let config = self.config.clone();
        let repository = config.as_ref().map(|config| &*config.repository);
        // Each resolution reads these files anew, so nothing needs to know which they were.
        let read_set = &mut ReadSet::default();
        let client_environment = (*self.invocation.environment).clone();
        let fifo_variables = &self.invocation.fifo_variables;
        let environment = Rc::new(request_environment(
            repository,
            client_environment,
            fifo_variables,
            read_set,
        )?);

        let mut warning = None;
        if let Some(repository) = repository
            && repository.needs_node_version()
            && let Some(version) = ready!(self.poll_node_version(&environment, planner, helpers))?
        {
            warning = repository.check_node(&version, &environment)?;
        }

        let (task, admission) = match (self.invocation.kind, &config) {
            (InvocationKind::Rushx, _) => {
                let arguments = RushxArguments::parse(&self.invocation.argv);
                let rushx = arguments.resolve(repository, &self.invocation.cwd, &environment, read_set)?;
                (Task::Rushx(Box::new(rushx)), None)
            }
            (InvocationKind::Rush, Some(config)) => ready!(self.poll_command(config, &environment, planner, helpers))?,
            (InvocationKind::Rush, None) => return Poll::Ready(Err(missing_root(&self.invocation.cwd).into())),
        };
        if let Some(queued_as) = &self.queued_as
            && !queued_as.covers(admission.as_ref())
        {
            return Poll::Ready(Err(redefined_error().into()));
        }

        let settings = repository.map(|repository| repository.settings.background_processes);
        let completion = match settings.unwrap_or_default() {
            BackgroundProcesses::Kill => Completion::OnExit,
            BackgroundProcesses::Keep => Completion::OnExitKeepingGroup,
        };
        Poll::Ready(Ok(Resolved {
            task,
            environment,
            admission,
            warning,
            completion,
            node_version: self.node_version.clone(),
        }))
    }

    fn poll_command(
        &mut self,
        config: &Rc<Config>,
        environment: &Rc<Environment>,
        planner: &mut Planner,
        helpers: &mut Helpers,
    ) -> Poll<Result<(Task, Option<AdmissionKey>), Refusal>> {
        let repository = &config.repository;
        let commands = config
            .commands
            .as_ref()
            .map_err(|error| Refusal::from(error.clone()).for_release(&repository.rush_version(environment)))?;
        let Invocation { argv, cwd, .. } = &*self.invocation;
        let parsed = commands.parse(repository, argv, environment)?;
        let plugins = PluginSetup::new(repository, &parsed, argv, cwd, environment)?.map(Rc::new);
        match parsed {
            ParsedCommand::Help(text) => Poll::Ready(Ok((Task::Help(text), None))),
            ParsedCommand::Global(command) => {
                if self.invocation.is_dry_run {
                    return Poll::Ready(Err(error!("--dry-run is for bulk and phased commands").into()));
                }
                if self.invocation.resets_state {
                    return Poll::Ready(Err(error!("--reset-state is for bulk and phased commands").into()));
                }
                if command.needs_node_version()
                    && let Some(version) = ready!(self.poll_node_version(environment, planner, helpers))?
                {
                    command.check_node(&version)?;
                }
                let script = command.script(repository, environment, &self.invocation.cwd)?;
                let admission = command.takes_lock.then(|| AdmissionKey {
                    class: AdmissionClass::Exclusive,
                    takes_lock: true,
                    kind: QueuedTask::GlobalCommand,
                    temp_folder: temp_folder(&repository.root, environment),
                });
                let global = ResolvedGlobal {
                    script,
                    telemetry: command.telemetry,
                    plugins,
                };
                Poll::Ready(Ok((Task::GlobalCommand(Box::new(global)), admission)))
            }
            ParsedCommand::Build(mut arguments) => {
                arguments.is_later_watch_pass = self.invocation.is_later_watch_pass;
                let build = ResolvedBuild {
                    invocation: self.invocation.clone(),
                    config: config.clone(),
                    environment: environment.clone(),
                    arguments,
                    plugins,
                    node_version: self.node_version.clone(),
                };
                let admission = build.admission_key();
                Poll::Ready(Ok((Task::Build(Rc::new(build)), Some(admission))))
            }
        }
    }

    fn poll_node_version(
        &mut self,
        environment: &Environment,
        planner: &mut Planner,
        helpers: &mut Helpers,
    ) -> Poll<Result<Option<String>, Error>> {
        self.node_version
            .poll(environment, &self.invocation.cwd, &mut planner.node_versions, helpers)
    }

    pub fn cancel(&mut self, helpers: &mut Helpers) {
        self.node_version.cancel(helpers);
    }
}

impl Task {
    pub fn plugins(&self) -> Option<&Rc<PluginSetup>> {
        match self {
            Self::Help(_) | Self::Rushx(_) => None,
            Self::GlobalCommand(global) => global.plugins.as_ref(),
            Self::Build(build) => build.plugins.as_ref(),
        }
    }
}

impl ResolvedBuild {
    /// Whether Rush would come to the hooks for `event`, to run them or to say that `--ignore-hooks` skips them.
    pub fn has_hooks(&self, event: HookEvent) -> bool {
        // A watch never ends, and so never comes to these.
        if !self.arguments.is_ordinary_build() && event == HookEvent::PostRushBuild {
            return false;
        }
        self.arguments.command.runs_build_hooks
            && self.config.repository.has_hooks(event)
            && !self.invocation.is_dry_run
    }

    pub fn runs_hooks(&self, event: HookEvent) -> bool {
        self.has_hooks(event) && !self.arguments.ignore_hooks
    }

    /// Empty if none are to run.
    pub fn hooks(&self, event: HookEvent) -> ScriptSequence {
        if !self.runs_hooks(event) {
            return ScriptSequence::default();
        }
        let repository = &self.config.repository;
        let scripts = repository.hook_scripts(event, &self.environment, &self.invocation.cwd, &self.invocation.argv);
        ScriptSequence::hooks(event, scripts, repository.shows_hook_output(self.arguments.debug))
    }

    pub(super) fn admission_key(&self) -> AdmissionKey {
        let command = &self.arguments.command;
        let class = if command.incremental {
            AdmissionClass::SharedBuild
        } else {
            AdmissionClass::Exclusive
        };
        let kind = if self.arguments.watch {
            QueuedTask::Watch
        } else {
            QueuedTask::Build
        };
        AdmissionKey {
            class,
            takes_lock: command.takes_lock,
            kind,
            temp_folder: temp_folder(&self.config.repository.root, &self.environment),
        }
    }
}

impl AdmissionKey {
    /// Whether a request that has queued with this key may go on to a task that has the key `needed`.
    fn covers(&self, needed: Option<&Self>) -> bool {
        match needed {
            Some(needed) => needed == self,
            None => self.kind == QueuedTask::GlobalCommand,
        }
    }
}

pub(super) fn redefined_error() -> Error {
    error!("The command was redefined while it waited. Run it again.")
}
