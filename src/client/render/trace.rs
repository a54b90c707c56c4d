//! The file of `--trace`, in the Trace Event Format of Chrome, which Perfetto opens.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::base::{Context, Result, TimelineRows};

pub struct TraceFile {
    path: PathBuf,
    file: File,
    pub slices: Vec<TraceSlice>,
}

pub struct TraceSlice {
    pub name: String,
    pub kind: TraceSliceKind,
    pub span_us: Range<u64>,
}

#[derive(Clone, Copy)]
pub enum TraceSliceKind {
    Command,
    Wait,
    Operation { status: &'static str },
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

    pub fn write(mut self) -> Result<()> {
        let trace = json!({ "displayTimeUnit": "ms", "traceEvents": self.events() });
        let mut file = BufWriter::new(&self.file);
        let written = writeln!(file, "{trace}").and_then(|()| file.flush());
        written.context(|| format!("cannot write the trace {}", self.path.display()))
    }

    fn events(&mut self) -> Vec<Value> {
        const FIXED_TRACKS: [&str; 3] = ["command", "waits", "not run"];
        self.slices.sort_by_key(|slice| slice.span_us.start);
        // Chrome's DevTools leave an event at time 0 out of a trace's bounds.
        let origin_us = self
            .slices
            .first()
            .map_or(0, |slice| slice.span_us.start.saturating_sub(1));
        let (mut lanes, mut events) = (TimelineRows::default(), Vec::new());
        for TraceSlice { name, kind, span_us } in &self.slices {
            let (category, track) = match kind {
                TraceSliceKind::Command => ("command", 0),
                TraceSliceKind::Wait => ("wait", 1),
                TraceSliceKind::Operation { .. } if span_us.is_empty() => ("operation", 2),
                TraceSliceKind::Operation { .. } => ("operation", FIXED_TRACKS.len() + lanes.place(span_us)),
            };
            let details = if let TraceSliceKind::Operation { status } = kind {
                json!({ "status": status })
            } else {
                json!({})
            };
            events.push(json!({
                "ph": "X", "pid": 1, "tid": track + 1, "name": name, "cat": category, "args": details,
                "ts": span_us.start - origin_us, "dur": span_us.end.saturating_sub(span_us.start),
            }));
        }
        let lane_names = (1..=lanes.count()).map(|number| format!("lane {number}"));
        let label =
            |kind, track, name| json!({ "ph": "M", "pid": 1, "tid": track, "name": kind, "args": { "name": name } });
        let tracks = (1..).zip(FIXED_TRACKS.map(str::to_owned).into_iter().chain(lane_names));
        let labels = tracks.map(|(track, name)| label("thread_name", track, name));
        labels
            .chain([label("process_name", 1, "rushd".to_owned())])
            .chain(events)
            .collect()
    }
}
