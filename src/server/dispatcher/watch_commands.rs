//! Carries out what the keys of a watch ask for, and says what each has done.

use super::Dispatcher;
use crate::engine::{EngineEvent, RequestId};
use crate::protocol::wording::counted;
use crate::protocol::{WatchCommand, WatchProgress};
use crate::server::request::{Request, RequestState};

impl Dispatcher {
    /// Does nothing for a request that is no watch.
    pub fn control_watch(&mut self, id: RequestId, command: WatchCommand) {
        self.update_request(id, |dispatcher, request| {
            if let Some(message) = dispatcher.follow_command(request, command) {
                dispatcher.send_watch_progress(id, WatchProgress::Notice { message });
            }
        });
    }

    /// Returns what the user is to be told.
    fn follow_command(&mut self, request: &mut Request, command: WatchCommand) -> Option<String> {
        let id = request.context.id;
        let is_building = matches!(request.state, RequestState::Building(_));
        let arguments = &request.resolved_build.as_ref()?.arguments;
        let watch = request.watch.as_mut()?;
        let choices = &mut watch.choices;
        let cores = self.planner.cores;
        let parallelism = choices.parallelism.unwrap_or(arguments.parallelism(cores));

        Some(match command {
            WatchCommand::AbortPass if is_building => {
                watch.is_pass_cancelled = true;
                self.tell_engine(EngineEvent::Cancelled { request: id });
                "aborting this pass. A change, or b, starts another.".to_owned()
            }
            WatchCommand::AbortPass => "no pass is running.".to_owned(),
            WatchCommand::Build => {
                choices.is_pass_wanted = true;
                self.tell_engine(EngineEvent::WatchPassWanted { request: id });
                return is_building.then(|| "another pass follows this one.".to_owned());
            }
            WatchCommand::Invalidate => {
                choices.is_invalidated = true;
                "the next pass runs every operation. Press b to start it.".to_owned()
            }
            WatchCommand::EndIpcWorkers => match self.executor.ipc_workers.retire_all_of(id) {
                0 => "this watch has no IPC worker to end.".to_owned(),
                count => format!("ending {}. The next run starts another.", counted(count, "IPC worker")),
            },
            WatchCommand::TogglePause => {
                choices.is_paused = !choices.is_paused;
                let is_paused = choices.is_paused;
                self.tell_engine(EngineEvent::WatchPaused { request: id, is_paused });
                if is_paused {
                    "the watch is paused. Press w to resume, or b to build once.".to_owned()
                } else {
                    "the watch goes on.".to_owned()
                }
            }
            WatchCommand::ToggleVerbose => toggle("--verbose", &mut choices.is_verbose, arguments.verbose),
            WatchCommand::ToggleExplain => {
                toggle("--explain", &mut choices.shows_causes, request.context.details.explain)
            }
            WatchCommand::RaiseParallelism if parallelism < cores => {
                set_parallelism(&mut choices.parallelism, parallelism + 1)
            }
            WatchCommand::LowerParallelism if parallelism > 1 => {
                set_parallelism(&mut choices.parallelism, parallelism - 1)
            }
            WatchCommand::RaiseParallelism | WatchCommand::LowerParallelism => {
                format!("the parallelism stays {parallelism}.")
            }
        })
    }
}

fn toggle(option: &str, choice: &mut Option<bool>, was_given: bool) -> String {
    let is_on = *choice.insert(!choice.unwrap_or(was_given));
    format!("{option} is {} from the next pass.", if is_on { "on" } else { "off" })
}

fn set_parallelism(choice: &mut Option<u32>, parallelism: u32) -> String {
    *choice = Some(parallelism);
    format!("the parallelism is {parallelism} from the next pass.")
}
