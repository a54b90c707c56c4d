//! Reads Rush's configuration into plain data: projects, commands, selection, the operation graph and scripts.
//!
//! It starts no process and never looks at the environment of its own process. Every file that it reads is noted in
//! the caller's [`ReadSet`]. What a function
//! without that parameter finds on disk is not noted, and must not be kept in a `Config`.

mod build_check;
mod command;
mod config;
mod graph;
mod paths;
mod phantom_folders;
mod plugin_setup;
mod read_set;
mod rush_version;
mod script;
mod suggestion;
mod support;
mod tracked_output;

#[cfg(test)]
mod tests;

pub use build_check::{check_build, load_cache};
pub use command::build::{BuildArguments, GraphKey};
pub use command::completion::{CompletionCandidate, script_candidates};
pub use command::help::command_overview;
pub use command::parse::ParsedCommand;
pub use command::registry::{Commands, built_in_hand_over};
pub use command::telemetry::TelemetryCommand;
pub use config::alerts::Alert;
pub use config::build_cache::{
    AzureConfiguration, CacheConfiguration, CacheProvider, HttpConfiguration, S3Configuration,
};
pub use config::cobuild::{CobuildConfiguration, LockProvider, RedisServer};
pub use config::dotenv::{dotenv_fifos, parse as parse_dotenv, request_environment};
pub use config::glob::{Glob, GlobPattern, GlobSegment};
pub use config::learned_cache::LearnedCacheConfiguration;
pub use config::projects::{Project, ProjectLoader, Projects};
pub use config::repository::{DEFAULT_SUBSPACE, Repository};
pub use config::rush_json::{PackageManager, ProjectId};
pub use config::rushd_json::BackgroundProcesses;
pub use graph::OperationGraph;
pub use graph::operation::Operation;
pub use paths::{find_root, missing_root, resolve as resolve_path, temp_folder};
pub use phantom_folders::phantom_folders;
pub use plugin_setup::PluginSetup;
pub use read_set::ReadSet;
pub use rush_version::{CacheKeyVersion, RushChange, RushVersion};
pub use script::Script;
pub use script::hooks::HookEvent;
pub use script::rushx::{ResolvedRushx, RushxArguments};
pub use script::sequence::{ScriptAction, ScriptSequence};
pub use support::{HandOver, HandOverReason, Refusal};
pub use tracked_output::{TrackedOutput, TrackedOutputRule};
