//! Finds or starts the daemon, and exchanges messages with it.

pub mod connection;
pub mod exchange;
pub mod launch;
