//! Finds out whether another process has run the same operation meanwhile, so that the outputs may be its.

use super::events::RunEvents;
use crate::base::Error;
use crate::history::History;
use crate::plan::BuildContext;
use crate::store::RunMarker;

#[derive(Default)]
pub enum OverlapCheck {
    /// The run has not begun or has ended, or it relies on the repository lock alone.
    #[default]
    Off,
    Marked(RunMarker),
    /// It has neither a marker nor the repository lock.
    Unknown(Error),
}

impl OverlapCheck {
    pub fn start(context: &BuildContext, step: usize, history: &History) -> Self {
        match history.mark_run(context.graph().key(step), context.umask()) {
            Ok(marker) => Self::Marked(marker),
            Err(error) if context.arguments().command.takes_lock => {
                log::debug!("{error}");
                Self::Off
            }
            Err(error) => Self::Unknown(error),
        }
    }

    /// Returns whether the run is known to have been alone. If it is not, says why its result will not be kept.
    pub fn has_run_alone(&self, name: &str, events: &mut RunEvents) -> bool {
        let reason = match self {
            Self::Off => return true,
            Self::Marked(marker) if marker.has_run_alone() => return true,
            Self::Marked(_) => "another command ran it at the same time".to_owned(),
            Self::Unknown(error) => error.to_string(),
        };
        events.notice(format!("the result of {name} is not kept: {reason}"));
        false
    }
}
