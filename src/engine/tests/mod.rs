//! Tests the engine in the simulator, with scripted scenarios and with random ones.

mod admission;
mod failure;
mod observation;
mod random;
mod reuse;
mod sharing;
mod slots;
mod watch;
