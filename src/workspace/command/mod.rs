//! Defines the commands of a repository, and parses a command line.

pub mod build;
pub mod completion;
pub mod definition;
pub mod flags;
pub mod global;
pub mod help;
pub mod parse;
pub mod plugin_code;
pub mod registry;
pub mod selection;
pub mod telemetry;
