//! A bulk or phased command line, parsed again whenever the configuration changes.

use std::rc::Rc;
use std::task::{Poll, ready};

use super::caller::Caller;
use super::ending::Ending;
use super::planner::{Planner, Preparation};
use super::reading::Reading;
use super::services::Services;
use crate::base::error;
use crate::workspace::{BuildArguments, Commands, ParsedCommand, Repository};

#[derive(Clone)]
pub struct ParsedBuild {
    pub repository: Rc<Repository>,
    pub commands: Rc<Commands>,
    pub build: BuildArguments,
}

impl ParsedBuild {
    /// The configuration may have changed while the request waited, or through its hook.
    pub fn follow_configuration(
        &mut self,
        services: &Services,
        planner: &mut Planner,
        caller: &Caller,
    ) -> Result<(), Ending> {
        self.repository = planner.configuration.repository(&services.root)?;
        let commands = planner.configuration.commands(&self.repository)?;
        if !Rc::ptr_eq(&commands, &self.commands) {
            let admission_of =
                |build: &BuildArguments| (build.command.incremental, build.command.takes_lock, build.watch);
            self.build = match commands.parse(&self.repository, &caller.argv, &caller.environment)? {
                ParsedCommand::Build(build) if admission_of(&build) == admission_of(&self.build) => build,

                _ => return Err(error!("The command was redefined while it waited. Run it again.").into()),
            };
            self.commands = commands;
        }
        Ok(self
            .repository
            .check_install(&caller.environment, &mut Default::default())?)
    }

    /// `None` if no project is selected.
    pub fn poll_reading(
        &mut self,
        services: &mut Services,
        planner: &mut Planner,
        preparation: &mut Preparation,
        caller: &Caller,
    ) -> Poll<Result<Option<Rc<Reading>>, Ending>> {
        self.follow_configuration(services, planner, caller)?;
        let blueprint = ready!(planner.poll_blueprint(services, preparation, caller, &self.repository, &self.build))?;
        if blueprint.graph.selected_projects == 0 {
            return Poll::Ready(Ok(None));
        }
        let reading = ready!(planner.poll_reading(services, preparation, caller, blueprint, &self.build))?;
        Poll::Ready(match &reading.files {
            Err(reason) if self.build.watch => {
                Err(error!("Cannot watch, because the inputs are unknown: {reason}").into())
            }
            _ => Ok(Some(reading)),
        })
    }
}
