//! The real engine on a virtual clock, inside a model of the daemon and of the disk.

mod checks;
mod daemon;
mod disk;
#[path = "../../../tests/support/random.rs"]
mod random;
mod request;
mod simulation;
