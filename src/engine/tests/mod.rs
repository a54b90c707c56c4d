//! The real engine on a virtual clock, inside a model of the daemon and of the disk.
//!
//! Every rule in `checks` is enforced throughout, in the scenarios as in the simulation.

mod actions;
mod admission;
mod checks;
mod client;
mod daemon;
mod disk;
mod failure;
#[path = "../../../tests/support/random.rs"]
mod random;
mod request;
mod reuse;
mod scenario;
mod sharing;
mod simulation;
mod slots;
mod tasks;
mod watch;
mod watcher;
