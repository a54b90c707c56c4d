//! Works out which files are the inputs of which operation, by Rush's rules.

mod extra_inputs;
pub mod file_list;
pub mod ignored_globs;
pub mod lists;
