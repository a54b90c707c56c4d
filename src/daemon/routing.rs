//! Decides what a new request is, and whether this process may serve it.

use std::path::Path;
use std::rc::Rc;
use std::task::{Poll, ready};

use super::caller::Caller;
use super::ending::Ending;
use super::node::NodeQuestion;
use super::parsed_build::ParsedBuild;
use super::planner::Planner;
use super::services::Services;
use super::session::Peer;
use crate::base::{Context, Stream, error};
use crate::engine::{AdmissionClass, RequestId};
use crate::protocol::wording::Palette;
use crate::protocol::{Fallback, InvocationKind, RequestResult, RequestStart};
use crate::reactor::Completion;
use crate::workspace::{
    BackgroundProcesses, ParsedCommand, Repository, RushxArguments, Script, ScriptSequence, find_root, missing_root,
    request_environment, temp_folder,
};

/// What a request will do once it may start.
pub enum Task {
    Perform(ScriptSequence, Completion),
    Build(ParsedBuild),
    /// The client runs this script, or native Rush, while the request holds the workspace.
    InClient(Option<Script>),
    /// A global command is routed again once it has the workspace, since what it waited for may have redefined it.
    Reroute(Routing),
}

pub struct Route {
    pub task: Task,
    /// `None` for what starts at once.
    pub class: Option<AdmissionClass>,
}

/// The questions that are still open about a request.
pub struct Routing {
    kind: InvocationKind,
    node: NodeQuestion,
    is_admitted: bool,
}

impl Routing {
    pub fn begin(
        services: &mut Services,
        planner: &mut Planner,
        request: RequestId,
        peer: Peer,
        start: RequestStart,
    ) -> Result<(Caller, Self), Ending> {
        let details = start.client.unwrap_or_default();
        let cwd = Path::new(&start.cwd)
            .canonicalize()
            .context(|| format!("The folder {} cannot be used", start.cwd))?;
        if !cwd.starts_with(&services.root) {
            return Err(error!("{} is outside the workspace {}", cwd.display(), services.root.display()).into());
        }
        // Native Rush may be what mends a broken configuration.
        let environment = match details.runs_native_rush {
            true => start.environment,
            false => request_environment(
                repository(services, planner)?.as_deref(),
                start.environment,
                &mut Default::default(),
            )?,
        };
        let caller = Caller {
            request,
            peer,
            argv: start.argv,
            cwd,
            environment,
            umask: peer.umask,
            palette: Palette {
                has_color: start.terminal.supports_color,
            },
            columns: start.terminal.columns,
            admission: start.admission,
            fails_early: start.return_early_on_failure,
            details,
        };
        Ok((
            caller,
            Self {
                kind: start.invocation_kind,
                node: NodeQuestion::default(),
                is_admitted: false,
            },
        ))
    }

    pub fn poll(
        &mut self,
        services: &mut Services,
        planner: &mut Planner,
        caller: &Caller,
    ) -> Poll<Result<Route, Ending>> {
        if caller.details.runs_native_rush {
            return Poll::Ready(Ok(Route {
                task: Task::InClient(None),
                class: Some(AdmissionClass::Native),
            }));
        }
        let repository = repository(services, planner)?;
        let mut warning = None;
        if let Some(repository) = repository.as_ref().filter(|repository| repository.needs_node_version())
            && let Some(version) = ready!(self.node.poll(services, &mut planner.node_versions, caller))?
        {
            warning = repository.check_node(&version, &caller.environment)?;
        }
        let route = match (self.kind, repository) {
            (InvocationKind::Rushx, repository) => route_rushx(repository.as_deref(), caller)?,
            (InvocationKind::Rush, Some(repository)) => {
                ready!(self.route_command(services, planner, caller, repository))?
            }
            (InvocationKind::Rush, None) => {
                return Poll::Ready(Err(missing_root(&caller.cwd).into()));
            }
        };
        if let Some(warning) = warning.filter(|_| !self.is_admitted) {
            services.clients.print(caller.request, Stream::Stderr, warning + "\n");
        }
        Poll::Ready(Ok(route))
    }

    fn route_command(
        &mut self,
        services: &mut Services,
        planner: &mut Planner,
        caller: &Caller,
        repository: Rc<Repository>,
    ) -> Poll<Result<Route, Ending>> {
        let commands = planner.configuration.commands(&repository)?;
        Poll::Ready(match commands.parse(&repository, &caller.argv, &caller.environment)? {
            ParsedCommand::Help(text) => {
                services.clients.print(caller.request, Stream::Stdout, text);
                Err(Ending::from(RequestResult::exit(0)))
            }
            ParsedCommand::Global(_) if caller.details.dry_run => {
                Err(error!("--dry-run is for bulk and phased commands").into())
            }
            ParsedCommand::Global(command) => {
                if command.needs_node_version()
                    && let Some(version) = ready!(self.node.poll(services, &mut planner.node_versions, caller))?
                {
                    command.check_node(&version)?;
                }
                let script = command.script(&repository, &caller.environment, &caller.cwd)?;
                let task = match caller.details.runs_scripts {
                    _ if command.takes_lock && !self.is_admitted => Task::Reroute(Self {
                        kind: self.kind,
                        node: std::mem::take(&mut self.node),
                        is_admitted: true,
                    }),
                    true => Task::InClient(Some(script)),
                    false => Task::Perform(ScriptSequence::global(script), script_completion(Some(&repository))),
                };
                Ok(Route {
                    task,
                    class: command.takes_lock.then_some(AdmissionClass::Exclusive),
                })
            }
            ParsedCommand::Build(_) if self.is_admitted => {
                Err(error!("The command was redefined while it waited. Run it again.").into())
            }
            // It must neither wait for the slots and operations of others, nor hold them up.
            ParsedCommand::Build(build) if !build.command.takes_lock && !services.is_private => Err(Ending::Elsewhere(
                Fallback::PrivateEngine,
                "the command is safe beside others, and takes no lock".into(),
            )),
            ParsedCommand::Build(build) => {
                services.lock.is_waived = !build.command.takes_lock;
                let class = if build.command.incremental {
                    AdmissionClass::SharedBuild
                } else {
                    AdmissionClass::Exclusive
                };
                // A dry run only reads, but it takes admission to move the records to another temp folder.
                let starts_at_once = caller.details.dry_run
                    && temp_folder(&services.root, &caller.environment) == services.lock.temp_folder;
                let task = Task::Build(ParsedBuild {
                    repository,
                    commands,
                    build,
                });
                Ok(Route {
                    task,
                    class: (!starts_at_once).then_some(class),
                })
            }
        })
    }

    pub fn abandon(&mut self, services: &mut Services) {
        self.node.abandon(services);
    }
}

/// Only a private engine can be outside a repository, for `rushx`.
fn repository(services: &Services, planner: &mut Planner) -> Result<Option<Rc<Repository>>, Ending> {
    if services.is_private && find_root(&services.root).is_none() {
        return Ok(None);
    }
    Ok(Some(planner.configuration.repository(&services.root)?))
}

fn route_rushx(repository: Option<&Repository>, caller: &Caller) -> Result<Route, Ending> {
    let run = RushxArguments::parse(&caller.argv).resolve(
        repository,
        &caller.cwd,
        &caller.environment,
        &mut Default::default(),
    )?;
    Ok(Route {
        task: Task::Perform(ScriptSequence::rushx(run), script_completion(repository)),
        class: None,
    })
}

fn script_completion(repository: Option<&Repository>) -> Completion {
    match repository
        .map(|repository| repository.settings.background_processes)
        .unwrap_or_default()
    {
        BackgroundProcesses::Kill => Completion::OnExit,
        BackgroundProcesses::Keep => Completion::OnExitKeepingGroup,
    }
}
