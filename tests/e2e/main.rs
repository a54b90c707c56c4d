//! The real programs in temporary workspaces, for all that the kernel decides.

#[path = "../support/mod.rs"]
mod support;

mod warm_path;
