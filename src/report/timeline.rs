//! Draws the chart of `--timeline`, in Rush's layout.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use super::operations::ReportedOperations;
use crate::base::{TimelineRows, now_us};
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

struct Bar<'a> {
    name: &'a str,
    phase: &'a str,
    status: OperationStatus,
    span_us: Range<u64>,
}

impl<'a> Bar<'a> {
    /// `None` for an operation that never started.
    fn of(operations: &'a ReportedOperations, step: usize) -> Option<Self> {
        let start_us = *operations.started_us.get(&step)?;
        let status = operations.statuses[step];
        let end_us = if status == OperationStatus::Executing {
            now_us()
        } else {
            let details = operations.run_details.get(&step);
            details.and_then(|details| details.exited_us).unwrap_or(start_us)
        };
        Some(Self {
            name: operations.name(step),
            phase: &operations.operation(step).phase_name,
            status,
            span_us: start_us..end_us,
        })
    }

    fn seconds(&self) -> f64 {
        self.span_us.end.saturating_sub(self.span_us.start) as f64 / 1e6
    }

    fn time_label(&self) -> String {
        format!("{:.1}s", self.seconds())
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

struct Chart<'a> {
    /// In the order of their starts.
    bars: Vec<Bar<'a>>,
    start_us: u64,
    /// At least 1.
    length_us: u64,
    columns: usize,
    palette: Palette,
}

pub fn timeline(operations: &ReportedOperations, columns: Option<u32>, palette: Palette) -> String {
    let steps = operations.visible().iter();
    let mut bars: Vec<_> = steps.filter_map(|&step| Bar::of(operations, step)).collect();
    bars.sort_by_key(|bar| bar.span_us.start);
    let Some(start_us) = bars.first().map(|bar| bar.span_us.start) else {
        return String::new();
    };
    let end_us = bars.iter().map(|bar| bar.span_us.end).max().unwrap_or(start_us);
    let chart = Chart {
        bars,
        start_us,
        length_us: end_us.saturating_sub(start_us).max(1),
        columns: columns.unwrap_or(COLUMNS_DEFAULT).clamp(COLUMNS_MIN, COLUMNS_MAX) as usize,
        palette,
    };
    let rule = "=".repeat(chart.columns);
    format!(
        "\n{rule}\n{}{rule}\n{}{}\n",
        chart.bar_lines(),
        chart.legend(),
        chart.phase_lines()
    )
}

impl Chart<'_> {
    fn bar_lines(&self) -> String {
        let name_columns = widest(self.bars.iter().map(|bar| bar.name));
        let time_columns = widest(self.bars.iter().map(Bar::time_label));
        let free_columns = self.columns.saturating_sub(name_columns + time_columns + 2);
        let bar_columns = free_columns.max(BAR_COLUMNS_MIN);
        let column_at = |time_us: u64| {
            let offset_us = time_us.saturating_sub(self.start_us).min(self.length_us);
            (offset_us * (bar_columns as u64 - 1) / self.length_us) as usize
        };

        let mut text = String::new();
        for bar in &self.bars {
            let before = column_at(bar.span_us.start);
            let length = column_at(bar.span_us.end).saturating_sub(before) + 1;
            let name = format!("{:>name_columns$}", printable(bar.name));
            let _ = writeln!(
                text,
                "{} {}{}{} {:>time_columns$}",
                self.palette.paint(Color::Cyan, name),
                self.palette.paint(Color::Gray, "-".repeat(before)),
                self.palette
                    .paint(status_color(bar.status), bar.symbol().repeat(length)),
                self.palette
                    .paint(Color::Gray, "-".repeat(bar_columns - before - length)),
                bar.time_label(),
            );
        }
        text
    }

    fn legend(&self) -> String {
        let work: f64 = self.bars.iter().map(Bar::seconds).sum();
        let wall_clock = self.length_us as f64 / 1e6;
        let mut rows = TimelineRows::default();
        for bar in &self.bars {
            if !bar.span_us.is_empty() {
                rows.place(&bar.span_us);
            }
        }

        let symbols = "  [#] Success  [!] Failed/warnings  [%] Skipped/cached/no-op";
        let mut text = String::new();
        for (left, right) in [
            ("LEGEND:", format!("Total Work: {work:.1}s")),
            (symbols, format!("Wall Clock: {wall_clock:.1}s")),
            ("", format!("Max Parallelism Used: {}", rows.count())),
            ("", format!("Avg Parallelism Used: {:.1}", work / wall_clock)),
        ] {
            let _ = writeln!(text, "{left}{right:>room$}", room = self.columns - left.len());
        }
        text
    }

    fn phase_lines(&self) -> String {
        let mut seconds_by_phase = BTreeMap::new();
        for bar in &self.bars {
            *seconds_by_phase.entry(bar.phase).or_insert(0.0) += bar.seconds();
        }
        let phase_columns = widest(seconds_by_phase.keys()).max(PHASE_COLUMNS_MIN);
        let mut text = "BY PHASE:\n".to_owned();
        for (phase, seconds) in seconds_by_phase {
            let phase = format!("{:>phase_columns$}", printable(phase));
            let _ = writeln!(text, "  {} {seconds:.1}s", self.palette.paint(Color::Cyan, phase));
        }
        text
    }
}

fn widest(texts: impl Iterator<Item = impl AsRef<str>>) -> usize {
    let widths = texts.map(|text| text.as_ref().chars().count());
    widths.max().unwrap_or(0).min(COLUMNS_MAX as usize)
}
