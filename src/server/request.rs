//! The state of one request. The dispatcher moves it from state to state.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use nix::sys::signal::Signal;

use super::request_clock::RequestClock;
use super::request_context::RequestContext;
use super::response::Response;
use crate::base::{Environment, Error};
use crate::engine::{BuildId, Fingerprint};
use crate::exec::{SequenceRunner, Upload};
use crate::helpers::{NodeVersionQuery, PluginCall, PluginHost};
use crate::observation::{Change, WatchedPathsCheck};
use crate::plan::{
    AdmissionKey, BuildContext, PlanJob, Resolved, ResolvedBuild, Resolver, WatchChanges, WatchedInputs,
};
use crate::protocol::RequestResult;
use crate::workspace::{PluginSetup, TelemetryCommand};

pub struct Request {
    pub context: RequestContext,
    pub state: RequestState,
    /// With the `.env` files applied, once it is resolved.
    pub environment: Rc<Environment>,
    /// What it has queued as.
    pub queued_as: Option<AdmissionKey>,
    /// How it was last resolved, if it is a build.
    pub resolved_build: Option<Rc<ResolvedBuild>>,
    /// Set while a global command runs in a repository that keeps telemetry.
    pub global_telemetry: Option<TelemetryCommand>,
    /// Set once the plugins of its command are loaded, if any has code.
    pub plugin_host: Option<PluginHost>,
    /// The calls that pass its telemetry to that host, until they are answered.
    pub telemetry_calls: Vec<PluginCall>,
    /// Set for a watch, from its first pass until it is cancelled.
    pub watch: Option<Watch>,
    /// Whether the engine knows it, and so decides when it is answered.
    pub is_submitted: bool,
    pub clock: RequestClock,
    /// Whether it was told that it waits.
    pub has_waited: bool,
    /// The warning about Node.js that it was given last.
    pub node_warning: Option<String>,
    pub cancellation: Option<Cancellation>,
}

/// In the order in which a request goes through them. Each request has only some.
pub enum RequestState {
    New,
    /// At its arrival, and again once it is admitted.
    Resolving(Resolver),
    Queued {
        since: Instant,
        /// As of `since`.
        node_version: NodeVersionQuery,
    },

    /// The plugin host finds out whether the command can be served.
    LoadingPlugins(PluginHost, AfterPlugins),

    /// `rushx` or a global command.
    RunningScripts(SequenceRunner),
    /// The client runs native Rush, or a script on its terminal, and cancels the request when that is done.
    RunningInClient,

    /// A hand-over must be found before a hook has had an effect.
    CheckingSupport(PlanJob),
    RunningPreBuildHooks(SequenceRunner, Rc<ResolvedBuild>),
    Planning {
        job: PlanJob,
        has_run_hooks: bool,
    },
    Building(BuildId),
    RunningPostBuildHooks(SequenceRunner, RequestResult),

    /// The engine says when the response is sent.
    Ended(Response),
    AwaitingUploads(Response, Vec<Upload>),
    /// Plugins have yet to take its telemetry, or its IPC workers to exit.
    WindingUp(Response),

    /// A watch between two passes, which holds no lock.
    WaitingForChanges,
    CheckingForChanges(PlanJob),
    CheckingObservedPaths(Box<WatchedPathsCheck>),

    Answered,
}

/// What a request goes on with once its plugins are loaded.
pub enum AfterPlugins {
    Task(Box<Resolved>),
    /// They have changed since its task began.
    Planning {
        build: Rc<ResolvedBuild>,
        has_run_hooks: bool,
    },
}

/// What a watch takes from one pass to the next.
#[derive(Default)]
pub struct Watch {
    /// The pass that is under way, once it is planned.
    pub current_pass: Option<Rc<BuildContext>>,
    /// `None` during the first pass.
    pub last_pass: Option<WatchedInputs>,
    /// What the latest check has found, until the pass that follows it has ended.
    pub last_check: Option<WatchedInputs>,
    /// Whether the pass that is under way has plugins that cannot be followed.
    pub has_refused_plugins: bool,
    /// What the latest check has found to differ from the last pass.
    pub changes: WatchChanges,
    /// The observed paths that the latest check has found changed, with their present states.
    pub changed_paths: HashMap<String, Fingerprint>,
    /// Those that a pass has already followed. They stay changed for an operation that the pass has not come to.
    pub answered_paths: HashMap<String, Fingerprint>,
    pub choices: WatchChoices,
    /// Whether a key has aborted the pass that is under way.
    pub is_pass_cancelled: bool,
}

/// What the keys of a watch have set, for the passes to come. `None` leaves it to the command line.
#[derive(Clone, Copy, Default)]
pub struct WatchChoices {
    pub is_paused: bool,
    /// For one pass.
    pub is_invalidated: bool,
    /// For one pass.
    pub is_pass_wanted: bool,
    pub is_verbose: Option<bool>,
    pub shows_causes: Option<bool>,
    pub parallelism: Option<u32>,
}

impl Watch {
    /// Adds to `changes` those that no pass has followed yet.
    pub fn note_changed_paths(&mut self, changes: Vec<Change>) {
        self.changed_paths.clear();
        for change in changes {
            let state = change.present_state();
            if self.answered_paths.get(&change.path) != Some(&state) {
                self.changes.add_observed(&change.path, state, change.to_string());
            }
            self.changed_paths.insert(change.path, state);
        }
        self.answered_paths
            .retain(|path, state| self.changed_paths.get(path) == Some(state));
    }
}

pub struct Cancellation {
    /// For the processes that it stops.
    pub signal: Signal,
    /// Why, if it is the daemon that has cancelled it.
    pub error: Option<Error>,
    /// Whether the request's own client has cancelled it, or has left.
    pub is_by_client: bool,
    /// Whether there was no report open, whose last line would have said so.
    pub needs_last_line: bool,
    /// Whether it is a watch whose client is to go on with the next daemon.
    pub moves_to_successor: bool,
}

impl Request {
    pub fn new(context: RequestContext, now: Instant) -> Self {
        Self {
            environment: context.invocation.environment.clone(),
            context,
            state: RequestState::New,
            queued_as: None,
            resolved_build: None,
            global_telemetry: None,
            plugin_host: None,
            telemetry_calls: Vec::new(),
            watch: None,
            is_submitted: false,
            clock: RequestClock::new(now),
            has_waited: false,
            node_warning: None,
            cancellation: None,
        }
    }

    pub fn watch_choices(&self) -> WatchChoices {
        self.watch.as_ref().map(|watch| watch.choices).unwrap_or_default()
    }

    pub fn is_later_watch_pass(&self) -> bool {
        self.context.invocation.is_later_watch_pass
    }

    pub fn sequence_runner(&self) -> Option<&SequenceRunner> {
        match &self.state {
            RequestState::RunningScripts(runner)
            | RequestState::RunningPreBuildHooks(runner, _)
            | RequestState::RunningPostBuildHooks(runner, _) => Some(runner),
            _ => None,
        }
    }

    pub fn sequence_runner_mut(&mut self) -> Option<&mut SequenceRunner> {
        match &mut self.state {
            RequestState::RunningScripts(runner)
            | RequestState::RunningPreBuildHooks(runner, _)
            | RequestState::RunningPostBuildHooks(runner, _) => Some(runner),
            _ => None,
        }
    }

    /// `needed`, unless it has a host for just those. A dry run runs nobody's code.
    pub fn plugins_to_load(&mut self, needed: Option<&Rc<PluginSetup>>) -> Option<Rc<PluginSetup>> {
        let loaded = self.plugin_host.as_ref().map(PluginHost::setup);
        if loaded.as_ref() == needed || self.context.details.dry_run {
            return None;
        }
        self.forget_plugin_host();
        needed.cloned()
    }

    pub fn forget_plugin_host(&mut self) {
        self.plugin_host = None;
        self.telemetry_calls.clear();
    }

    pub fn uses_plugin_host(&self, host: &PluginHost) -> bool {
        match &self.state {
            RequestState::LoadingPlugins(loading, _) => loading.setup() == host.setup(),
            _ => self.plugin_host.as_ref().is_some_and(|own| own.setup() == host.setup()),
        }
    }

    /// Whether it runs a script that needs no lock.
    pub fn is_lone_script(&self) -> bool {
        !self.is_submitted && matches!(self.state, RequestState::RunningScripts(_))
    }

    /// Only our own client knows to ask again.
    pub fn can_move_to_successor(&self) -> bool {
        self.watch.is_some() && self.context.details.executable.is_some()
    }

    pub fn is_between_passes(&self) -> bool {
        matches!(
            self.state,
            RequestState::WaitingForChanges
                | RequestState::CheckingForChanges(_)
                | RequestState::CheckingObservedPaths(_)
        )
    }

    /// Takes the response out of a request that has ended.
    pub fn take_response(&mut self) -> Option<Response> {
        match std::mem::replace(&mut self.state, RequestState::Answered) {
            RequestState::Ended(response)
            | RequestState::AwaitingUploads(response, _)
            | RequestState::WindingUp(response) => Some(response),
            other => {
                self.state = other;
                None
            }
        }
    }
}

impl Default for Cancellation {
    fn default() -> Self {
        Self {
            signal: Signal::SIGTERM,
            error: None,
            is_by_client: false,
            needs_last_line: false,
            moves_to_successor: false,
        }
    }
}
