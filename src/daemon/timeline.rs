//! The chart of `--timeline`, in Rush's layout.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use crate::base::TimelineRows;
use crate::protocol::OperationStatus;
use crate::protocol::wording::{Color, Palette, printable, status_color};

/// Rush's width where there is no terminal.
const COLUMNS_DEFAULT: u32 = 109;

/// The legend does not fit in fewer, and no terminal has more.
const COLUMNS_MIN: u32 = 80;
const COLUMNS_MAX: u32 = 1000;

/// Beside very long names, a line grows rather than losing its bar.
const BAR_COLUMNS_MIN: usize = 10;

const PHASE_COLUMNS_MIN: usize = 16;

pub struct Bar<'a> {
    pub name: &'a str,
    pub phase: &'a str,
    pub status: OperationStatus,
    pub span_us: Range<u64>,
}

impl Bar<'_> {
    fn seconds(&self) -> f64 {
        self.span_us.end.saturating_sub(self.span_us.start) as f64 / 1e6
    }

    fn symbol(&self) -> &'static str {
        match self.status {
            OperationStatus::Success => "#",
            OperationStatus::SuccessWithWarnings | OperationStatus::Failure => "!",
            OperationStatus::Skipped | OperationStatus::FromCache | OperationStatus::NoOp => "%",
            OperationStatus::Blocked => ".",
            OperationStatus::Aborted => "@",
            OperationStatus::Waiting | OperationStatus::Executing => "?",
        }
    }
}

pub fn chart(mut bars: Vec<Bar<'_>>, columns: Option<u32>, palette: Palette) -> String {
    bars.sort_by_key(|bar| bar.span_us.start);
    let Some(first_us) = bars.first().map(|bar| bar.span_us.start) else {
        return String::new();
    };
    let whole_us = bars
        .iter()
        .map(|bar| bar.span_us.end.saturating_sub(first_us))
        .fold(1, u64::max);
    let columns = columns.unwrap_or(COLUMNS_DEFAULT).clamp(COLUMNS_MIN, COLUMNS_MAX) as usize;
    let name_columns = widest(bars.iter().map(|bar| bar.name));
    let time_columns = widest(bars.iter().map(|bar| format!("{:.1}s", bar.seconds())));
    let bar_columns = columns
        .saturating_sub(name_columns + time_columns + 2)
        .max(BAR_COLUMNS_MIN);
    let column_at =
        |time_us: u64| (time_us.saturating_sub(first_us).min(whole_us) * (bar_columns as u64 - 1) / whole_us) as usize;

    let (rule, mut lanes, mut phases) = ("=".repeat(columns), TimelineRows::default(), BTreeMap::new());
    let mut text = format!("\n{rule}\n");
    for bar in &bars {
        let before = column_at(bar.span_us.start);
        let length = column_at(bar.span_us.end).saturating_sub(before) + 1;
        let _ = writeln!(
            text,
            "{} {}{}{} {:>time_columns$}",
            palette.paint(Color::Cyan, format!("{:>name_columns$}", printable(bar.name))),
            palette.paint(Color::Gray, "-".repeat(before)),
            palette.paint(status_color(bar.status), bar.symbol().repeat(length)),
            palette.paint(Color::Gray, "-".repeat(bar_columns - before - length)),
            format!("{:.1}s", bar.seconds()),
        );
        if !bar.span_us.is_empty() {
            lanes.place(&bar.span_us);
        }
        *phases.entry(bar.phase).or_insert(0.0) += bar.seconds();
    }
    text += &(rule + "\n");

    let (work, wall_clock) = (phases.values().sum::<f64>(), whole_us as f64 / 1e6);
    for (legend, figure) in [
        ("LEGEND:", format!("Total Work: {work:.1}s")),
        (
            "  [#] Success  [!] Failed/warnings  [%] Skipped/cached/no-op",
            format!("Wall Clock: {wall_clock:.1}s"),
        ),
        ("", format!("Max Parallelism Used: {}", lanes.count())),
        ("", format!("Avg Parallelism Used: {:.1}", work / wall_clock)),
    ] {
        let _ = writeln!(text, "{legend}{figure:>room$}", room = columns - legend.len());
    }
    text += "BY PHASE:\n";
    let phase_columns = widest(phases.keys()).max(PHASE_COLUMNS_MIN);
    for (phase, seconds) in phases {
        let phase = palette.paint(Color::Cyan, format!("{:>phase_columns$}", printable(phase)));
        let _ = writeln!(text, "  {phase} {seconds:.1}s");
    }
    text + "\n"
}

fn widest(texts: impl Iterator<Item = impl AsRef<str>>) -> usize {
    texts
        .map(|text| text.as_ref().chars().count())
        .max()
        .unwrap_or(0)
        .min(COLUMNS_MAX as usize)
}
