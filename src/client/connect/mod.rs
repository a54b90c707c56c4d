//! Finds or starts the daemon, and sends and receives messages on its socket.

pub mod connection;
pub mod launch;
pub mod query;
pub mod request_sender;
