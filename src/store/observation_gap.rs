//! Why an observation does not account for all of its run.

use serde::{Deserialize, Serialize};

use crate::engine::Coverage;
use crate::observer::{Hindrance, TraceGap};

/// Paths are spelled as in an observation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Gap {
    /// The observer could not follow the run.
    Untraced(TraceGap),
    /// The script needs what it cannot have while it is observed.
    Hindered(Hindrance),
    /// It used a path that is not UTF-8, shown here as well as can be.
    OddName { path: String },
    /// It read ignored files of its project that no observed run has made. These are the first few.
    Partial { files: Vec<String>, count: usize },
    /// It has left a damaged output as it was, after reading this state.
    Unrepaired { output: String, state: Vec<String> },
    /// It opened git's index, refs or objects.
    ReadGit { path: String },
    /// It left a change outside its project's folder.
    WroteOutside { path: String },
}

impl Gap {
    pub fn coverage(&self) -> Coverage {
        match self {
            Self::ReadGit { .. } | Self::WroteOutside { .. } => Coverage::AllWrites,
            Self::Untraced(_)
            | Self::Hindered(_)
            | Self::OddName { .. }
            | Self::Partial { .. }
            | Self::Unrepaired { .. } => Coverage::Incomplete,
        }
    }
}
