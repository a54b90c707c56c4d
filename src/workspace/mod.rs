//! Rush's configuration as plain data: projects, commands, selection, the operation graph and script environments.
//!
//! This module reads files, but starts no process and never looks at the environment of its own process.

mod build;
mod cache;
mod candidates;
mod cobuild;
mod command;
mod command_line;
mod commands;
mod dotenv;
mod flags;
mod global;
mod graph;
mod help;
mod hooks;
mod invocation;
mod json;
mod nearest;
mod operation;
mod paths;
mod plugins;
mod project_settings;
mod projects;
mod refusal;
mod repository;
mod routine;
mod rush_json;
mod rushx;
mod script;
mod selection;
mod settings;
mod settings_loader;
mod share;
mod sources;
mod variables;

#[cfg(test)]
mod tests;

pub use build::{Build, GraphKey};
pub use cache::{AzureConfiguration, CacheConfiguration, CacheProvider, HttpConfiguration, S3Configuration};
pub use candidates::{Candidate, script_candidates};
pub use cobuild::{CobuildConfiguration, RedisServer};
pub use commands::{Commands, built_in_takes_lock, is_built_in_action};
pub use dotenv::request_environment;
pub use graph::Graph;
pub use help::overview;
pub use hooks::HookEvent;
pub use invocation::{Invocation, UsageError};
pub use operation::Operation;
pub use paths::{find_root, missing_root, temp_folder};
pub use projects::{Project, ProjectLoader, Projects};
pub use refusal::Refusal as GraphError;
pub use repository::Repository;
pub use routine::{Act, ScriptSequence};
pub use rush_json::{PackageManager, ProjectId};
pub use rushx::{Rushx, ScriptRun};
pub use script::Script;
pub use settings::BackgroundProcesses;
pub use sources::ReadSet;
