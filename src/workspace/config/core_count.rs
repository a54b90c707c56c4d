//! Parses a number of cores or a percentage of them, as `--parallelism` and an operation's `weight` state it.

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::workspace::rush_version::{RushChange, RushVersion};

/// Beyond any real use, and small enough that sums of weights cannot overflow.
const COUNT_MAX: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CoreCount {
    Count(u32),
    Percent(f64),
}

impl CoreCount {
    pub fn of(self, cores: u32, version: &RushVersion) -> u32 {
        match self {
            Self::Count(count) if version.has(RushChange::CoresCapParallelism) => count.min(cores),
            Self::Count(count) => count.min(COUNT_MAX),
            Self::Percent(percent) => ((percent / 100.0 * f64::from(cores)) as u32).max(1),
        }
    }

    pub fn parse_parallelism(text: &str) -> Option<Self> {
        match text.trim() {
            "max" => Some(Self::Percent(100.0)),
            text if text.ends_with('%') => Self::parse_percent(text),
            // Rush starts work while less than the limit is in use, so 1.5 allows two processes.
            text => match text.parse::<f64>() {
                Ok(count) if count.is_finite() => Some(Self::Count(count.ceil() as u32)),
                _ => None,
            },
        }
    }

    fn parse_percent(text: &str) -> Option<Self> {
        let number = text.strip_suffix('%')?;
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        if !number.split('.').all(is_digits) {
            return None;
        }
        match number.parse() {
            Ok(percent) if percent > 0.0 && percent <= 100.0 => Some(Self::Percent(percent)),
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for CoreCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let weight = match Value::deserialize(deserializer)? {
            Value::String(text) => Self::parse_percent(&text),
            other => other
                .as_u64()
                .map(|count| Self::Count(count.try_into().unwrap_or(u32::MAX))),
        };
        weight.ok_or_else(|| de::Error::custom("a weight is a whole number, or a percentage up to \"100%\""))
    }
}
