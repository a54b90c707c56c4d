//! Durations as people type them.

use std::time::Duration;

use super::error::{Result, error};

/// The longest wait that the protocol can express.
const SECONDS_MAX: f64 = 2_147_483.647;

/// `name` is the option or variable that `text` comes from.
pub fn parse_seconds(name: &str, text: &str) -> Result<Duration> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.0..=SECONDS_MAX).contains(seconds));
    let seconds = seconds.ok_or_else(|| error!("{name} takes seconds from 0 to {SECONDS_MAX}, not {text:?}"))?;
    Ok(Duration::from_secs_f64(seconds.abs()))
}
