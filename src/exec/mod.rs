//! Carries out runs and scripts. It knows no client: what happens is given back as events.
//!
//! A run is one execution or restore of an operation. It checks its inputs, looks in the cache, gets its result from a
//! `Runner`, checks its inputs again, and saves what the engine allows. [`SequenceRunner`] is for what is not an
//! operation: `rushx`, global commands and event hooks.

mod cache_lookup;
mod cache_save;
mod cache_upkeep;
mod entry_check;
mod events;
mod executor;
mod input_check;
mod ipc;
mod observation_checks;
mod observed_lookup;
mod overlap_check;
mod pnpm_sync;
mod remote;
mod removal_check;
mod run;
mod run_observation;
mod run_spec;
mod runner;
mod sequence_runner;
#[cfg(test)]
mod tests;

pub use cache_save::RecordedOutputs;
pub use events::{RunDetails, RunEvent};
pub use executor::Executor;
pub use observation_checks::CheckedObservation;
pub use remote::{RemoteEvent, Upload};
pub use removal_check::RemovalCheck;
pub use run_spec::RunSpec;
pub use sequence_runner::{ScriptEvent, ScriptOptions, SequenceRunner};
