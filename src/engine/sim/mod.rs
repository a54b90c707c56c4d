//! Runs the real engine on a virtual clock, inside a model of the daemon and of the disk.
//!
//! Every rule in `checks` is enforced throughout, in scripted scenarios as in random ones.

mod actions;
mod checks;
pub mod client;
pub mod command;
pub mod disk;
#[path = "../../../tests/support/random.rs"]
pub mod random;
pub mod scenario;
pub mod simulator;
mod timers;
mod watch;
