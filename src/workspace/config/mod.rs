//! Reads Rush's configuration files and environment variables.

pub mod alerts;
pub mod build_cache;
mod cache_entry_name;
pub mod cobuild;
pub mod command_line;
pub mod core_count;
pub mod dotenv;
pub mod glob;
pub mod json;
pub mod learned_cache;
mod package_json;
pub mod plugins;
pub mod projects;
pub mod repository;
pub mod rush_json;
pub mod rush_project;
pub mod rush_project_loader;
pub mod rushd_json;
pub mod variables;
