//! Parses a number of seconds from an option or a variable.

use std::time::Duration;

use super::error::{Result, bail};

/// The longest wait that the protocol can express.
const SECONDS_MAX: f64 = 2_147_483.647;

/// `name` is the option or variable that `text` comes from.
pub fn parse_seconds(name: &str, text: &str) -> Result<Duration> {
    match text.parse::<f64>() {
        // The range includes -0.
        Ok(seconds) if (0.0..=SECONDS_MAX).contains(&seconds) => Ok(Duration::from_secs_f64(seconds.abs())),
        _ => bail!("{name} takes seconds from 0 to {SECONDS_MAX}, not {text:?}"),
    }
}
