//! Runs the real engine on a virtual clock, inside a model of the daemon and of the disk.
//!
//! The rules in `action_checks` and `state_checks` are enforced throughout, in scripted scenarios as in random ones.

mod action_checks;
mod actions;
pub mod client;
pub mod command;
pub mod disk;
pub mod generator;
pub mod graph;
mod native;
mod observation;
#[allow(dead_code, reason = "shared with other tests")]
#[path = "../../../tests/support/random.rs"]
mod random;
mod runs;
pub mod scenario;
pub mod simulator;
mod state_checks;
mod timers;
mod watch;

pub use runs::STOP_DELAY_MS;
