//! Finds or starts the daemon, and exchanges messages with it.

pub mod connection;
pub mod launch;
