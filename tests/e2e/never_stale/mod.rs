//! Makes random changes to a real checkout, and checks after each step that a warm daemon has missed none.
//!
//! `RUSHD_TEST_STEPS` makes the runs longer, and `RUSHD_TEST_SEED` picks others.

mod configuration;
#[cfg(target_arch = "x86_64")]
mod observation;
mod sources;
mod trace;

use std::env;

fn seed() -> u64 {
    setting("RUSHD_TEST_SEED").unwrap_or(1)
}

fn step_count(default: u64) -> u64 {
    setting("RUSHD_TEST_STEPS").unwrap_or(default)
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap())
}
