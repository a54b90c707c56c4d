//! Turns a command line into a build that the engine can schedule. It starts no script.
//!
//! [`Resolver`] says what an [`Invocation`] means under the current [`Config`]. For a build, a [`PlanJob`] then makes
//! the [`BuildGraph`], hashes its inputs into a [`HashedGraph`], and gives both as a [`BuildContext`].

mod build_context;
mod build_graph;
mod cache_ids;
mod cache_use;
mod changed_projects;
mod config;
mod config_loader;
mod explain;
mod graph_cache;
mod hash_parameters;
mod hashed_graph;
mod invocation;
mod manifest;
mod plan_job;
mod planner;
mod resolve;
#[cfg(test)]
pub mod tests;
mod watched_inputs;

pub use build_context::BuildContext;
pub use explain::{Explainer, ObservedCause, list_causes};
pub use invocation::Invocation;
pub use manifest::input_manifest;
pub use plan_job::PlanJob;
pub use planner::Planner;
pub use resolve::{AdmissionKey, Resolved, ResolvedBuild, Resolver, Task};
pub use watched_inputs::{WatchChanges, WatchedInputs};
