//! Runs programs in the client's own job: native Rush, and scripts that have a terminal.

pub mod child;
pub mod native_rush;
pub mod script;
