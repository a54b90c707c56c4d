//! Tests the daemon's process, its connections, and how it admits and repeats requests.

mod admission;
mod fifos;
mod floods;
mod growth;
mod lifecycle;
mod plain_protocol;
mod resource_limits;
mod restricted_hosts;
pub mod security;
mod upgrades;
mod watch;
mod watch_control;
mod wiped_temp;
mod wire;
