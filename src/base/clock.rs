//! The time of day, in the form in which the daemon and the client exchange it.

use std::time::{SystemTime, UNIX_EPOCH};

/// Microseconds since the Unix epoch. The clock can be set back, so differences must saturate.
pub fn now_us() -> u64 {
    now_ns() as u64 / 1000
}

/// Nanoseconds since the Unix epoch, to be compared with the times of files.
pub fn now_ns() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as i64
}
