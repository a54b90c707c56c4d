//! Defines the lines of `--json`. docs/formats.md promises these names, so they do not follow changes to the wire.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use crate::base::Stream;

/// Goes up when an event or a field is removed or changes its meaning.
pub const FORMAT_VERSION: u32 = 1;

/// The end of the year 9999, past which RFC 3339 has no timestamp.
const TIME_US_MAX: u64 = 253_402_300_799_000_000;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum JsonEvent<'a> {
    Start {
        format_version: u32,
        rushd_version: &'a str,
        command: &'a [String],
    },
    Wait {
        reason: &'a str,
    },
    Resume {
        waited_ms: u64,
    },
    Plan {
        operation_count: usize,
    },
    OperationStart {
        operation: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        cause: Option<&'a str>,
    },
    OperationEnd {
        operation: &'a str,
        status: &'static str,
        duration_ms: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        blocked_by: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        log_path: Option<&'a str>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        unaffected: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        saved_ms: Option<u32>,
    },
    WouldRun {
        operation: &'a str,
        cause: &'a str,
        cached: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        depending_on: Option<&'a str>,
    },
    PlanEnd {
        unfinished_count: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        unaffected_count: Option<usize>,
        #[serde(skip_serializing_if = "Option::is_none")]
        saved_ms: Option<u64>,
    },
    PassStart {
        pass: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        cause: Option<&'a str>,
    },
    PassEnd {
        pass: u64,
        status: PassStatus,
        duration_ms: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a str>,
    },
    WatchRest,
    Output {
        #[serde(skip_serializing_if = "Option::is_none")]
        operation: Option<&'a str>,
        stream: &'static str,
        text: &'a str,
    },
    HandOver {
        reason: &'a str,
    },
    Notice {
        message: &'a str,
    },
    Error {
        message: &'a str,
    },
    End {
        exit_code: u8,
        #[serde(skip_serializing_if = "Option::is_none")]
        summary: Option<&'a BuildSummary>,
    },
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PassStatus {
    Success,
    Failure,
    /// It has left work undone, and the watch goes on.
    Stopped,
    /// The watch has ended.
    Aborted,
}

/// Of a build, or of the last pass of a watch.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildSummary {
    pub duration_ms: u64,
    pub operation_count: usize,
    /// How many operations have ended with each status.
    pub counts: BTreeMap<&'static str, usize>,
    pub unaffected_count: usize,
    pub failed: Vec<Rc<str>>,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    #[serde(flatten)]
    event: &'a JsonEvent<'a>,
    time: String,
}

impl JsonEvent<'_> {
    /// Appends the event to `output` as one line. `time_us` counts from the Unix epoch.
    pub fn write_line(&self, time_us: u64, output: &mut Vec<u8>) {
        let time = UNIX_EPOCH + Duration::from_micros(time_us.min(TIME_US_MAX));
        let line = JsonLine {
            event: self,
            time: humantime::format_rfc3339_millis(time).to_string(),
        };
        // Writing to a vector cannot fail.
        let _ = serde_json::to_writer(&mut *output, &line);
        output.push(b'\n');
    }
}

pub fn stream_name(stream: Stream) -> &'static str {
    match stream {
        Stream::Stdout => "stdout",
        Stream::Stderr => "stderr",
    }
}
