//! Works out which files are the inputs of which operation, by Rush's rules.

pub mod declarations;
mod extra_inputs;
pub mod file_list;
mod glob_search;
pub mod ignored_globs;
mod list_builder;
pub mod lists;
pub mod spec;
