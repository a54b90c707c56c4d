//! Writes the file of `--trace`, in the Trace Event Format of Chrome, which Perfetto opens.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::base::{Context, Result, TimelineRows};

/// A viewer shows a row for each thread id. These rows come first, and then one for each operation that ran at once.
const COMMAND_TRACK: usize = 1;
const WAITS_TRACK: usize = 2;
const NOT_RUN_TRACK: usize = 3;
const FIRST_OPERATION_TRACK: usize = 4;

pub struct TraceFile {
    path: PathBuf,
    file: File,
    slices: Vec<TraceSlice>,
}

/// One bar of the trace.
pub struct TraceSlice {
    pub name: String,
    pub kind: TraceSliceKind,
    pub span_us: Range<u64>,
}

pub enum TraceSliceKind {
    Command,
    Wait,
    Operation { status: String },
}

impl TraceFile {
    /// The file is made at once, so that a wrong path does not come to light after an hour's build.
    pub fn create(path: PathBuf) -> Result<Self> {
        let file = File::create(&path).context(|| format!("cannot write the trace {}", path.display()))?;
        Ok(Self {
            path,
            file,
            slices: Vec::new(),
        })
    }

    pub fn add(&mut self, slice: TraceSlice) {
        self.slices.push(slice);
    }

    pub fn write(mut self) -> Result<()> {
        self.slices.sort_by_key(|slice| slice.span_us.start);
        let trace = json!({ "displayTimeUnit": "ms", "traceEvents": trace_events(&self.slices) });
        write_line(&self.file, &trace).context(|| format!("cannot write the trace {}", self.path.display()))
    }
}

fn write_line(file: &File, trace: &Value) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    writeln!(writer, "{trace}")?;
    writer.flush()
}

/// `slices` are in the order of their starts.
fn trace_events(slices: &[TraceSlice]) -> Vec<Value> {
    // Chrome's DevTools leave an event at time 0 out of a trace's bounds.
    let origin_us = slices.first().map_or(0, |slice| slice.span_us.start.saturating_sub(1));

    let mut rows = TimelineRows::default();
    let mut slice_events = Vec::new();
    for slice in slices {
        let track = match slice.kind {
            TraceSliceKind::Command => COMMAND_TRACK,
            TraceSliceKind::Wait => WAITS_TRACK,
            TraceSliceKind::Operation { .. } if slice.span_us.is_empty() => NOT_RUN_TRACK,
            TraceSliceKind::Operation { .. } => FIRST_OPERATION_TRACK + rows.place(&slice.span_us),
        };
        slice_events.push(slice_event(slice, track, origin_us));
    }

    let mut events = vec![
        name_event("thread_name", COMMAND_TRACK, "command"),
        name_event("thread_name", WAITS_TRACK, "waits"),
        name_event("thread_name", NOT_RUN_TRACK, "not run"),
    ];
    for row in 0..rows.count() {
        let name = format!("lane {}", row + 1);
        events.push(name_event("thread_name", FIRST_OPERATION_TRACK + row, &name));
    }
    events.push(name_event("process_name", COMMAND_TRACK, "rushd"));
    events.extend(slice_events);
    events
}

/// What the format calls a complete event.
fn slice_event(slice: &TraceSlice, track: usize, origin_us: u64) -> Value {
    let (category, details) = match &slice.kind {
        TraceSliceKind::Command => ("command", json!({})),
        TraceSliceKind::Wait => ("wait", json!({})),
        TraceSliceKind::Operation { status } => ("operation", json!({ "status": status })),
    };
    json!({
        "ph": "X",
        "pid": 1,
        "tid": track,
        "name": slice.name,
        "cat": category,
        "args": details,
        "ts": slice.span_us.start - origin_us,
        "dur": slice.span_us.end.saturating_sub(slice.span_us.start),
    })
}

/// What the format calls a metadata event.
fn name_event(kind: &str, track: usize, name: &str) -> Value {
    json!({ "ph": "M", "pid": 1, "tid": track, "name": kind, "args": { "name": name } })
}
