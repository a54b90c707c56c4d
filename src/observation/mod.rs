//! Turns the trace of a run into an observation, and compares observations with the disk.
//!
//! The `observer` says which paths a run touched. A [`Recording`] decides what each of them means for the operation,
//! and a [`Comparison`] tells later whether any has changed. The engine draws the conclusion.

mod comparison;
mod listed_states;
mod path_reader;
mod place;
mod previous_outputs;
mod recording;
mod restored;
mod scope;
mod scratch;
mod state_reset;
mod watched_paths;

pub use comparison::{Change, ChangeKind, Comparison, ComparisonMode};
pub use listed_states::ListedStates;
pub use path_reader::{ContentCache, Disk};
pub use previous_outputs::{check_outputs_are_ignored, previous_outputs};
pub use recording::{Recording, RunOutcome};
pub use restored::{observation_after_learned_restore, observation_after_restore};
pub use scope::Scope;
pub use state_reset::MovedState;
pub use watched_paths::WatchedPathsCheck;
