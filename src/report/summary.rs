//! The text at the end of a build, in Rush's layout.

use std::fmt::Write;
use std::time::Duration;

use super::operations::ReportedOperations;
use crate::exec::RunDetails;
use crate::protocol::wording::{Color, Palette, counted, elapsed, printable, status_color};
use crate::protocol::{OperationStatus, RequestOutcome, RequestResult, UnaffectedTotal};

enum SectionBody {
    /// This sentence, and then a line for each operation.
    List(&'static str),
    /// The output of each operation, under this label.
    Excerpts(&'static str),
}

/// In Rush's order.
#[rustfmt::skip]
const SECTIONS: [(OperationStatus, SectionBody); 8] = [
    (OperationStatus::Skipped, SectionBody::List("These operations were already up to date:")),
    (OperationStatus::NoOp, SectionBody::List("These operations did not define any work:")),
    (OperationStatus::FromCache, SectionBody::List("These operations were restored from the build cache:")),
    (OperationStatus::Success, SectionBody::List("These operations completed successfully:")),
    (OperationStatus::SuccessWithWarnings, SectionBody::Excerpts("WARNING")),
    (OperationStatus::Aborted, SectionBody::List("These operations were aborted:")),
    (OperationStatus::Blocked, SectionBody::List("These operations were blocked by dependencies that failed:")),
    (OperationStatus::Failure, SectionBody::Excerpts("FAILURE")),
];

/// A section for each status that occurs, and then what observation has saved.
pub fn summary(operations: &ReportedOperations, palette: Palette) -> String {
    let mut text = String::new();
    for (status, body) in SECTIONS {
        let steps: Vec<_> = operations.visible_with(status).collect();
        if steps.is_empty() {
            continue;
        }
        let color = status_color(status);
        let title = format!("{status}: {}", counted(steps.len(), "operation"));
        let _ = writeln!(text, "{}\n", palette.rule('=', color, &title, None));
        match body {
            SectionBody::List(sentence) => {
                let _ = writeln!(text, "{sentence}");
                write_list(&mut text, operations, &steps);
            }
            SectionBody::Excerpts(label) => {
                for step in steps {
                    let Some(details) = operations.run_details.get(&step) else {
                        continue;
                    };
                    let title = format!("{label}: {}", operations.name(step));
                    let _ = writeln!(text, "{}\n", palette.rule('-', color, &title, Some(&duration(details))));
                    palette.text_normalizer().push(details.excerpt.as_bytes(), &mut text);
                    text.push('\n');
                }
            }
        }
    }
    if let Some(unaffected) = operations.unaffected_total() {
        let _ = writeln!(text, "{}", unaffected_line(unaffected));
    }
    if text.is_empty() {
        text
    } else {
        format!("\n\n\n{text}\n")
    }
}

fn unaffected_line(unaffected: UnaffectedTotal) -> String {
    let operations = counted(unaffected.count, "unaffected operation");
    let line = format!("Skipped {operations} that Rush would have run");
    // A restored operation may have no duration.
    if unaffected.saved_ms == 0 {
        return format!("{line}.");
    }
    let saved = elapsed(Duration::from_millis(unaffected.saved_ms));
    format!("{line}, which saved {saved} of script time.")
}

fn write_list(text: &mut String, operations: &ReportedOperations, steps: &[usize]) {
    let longest_name = steps.iter().map(|&step| operations.name(step).len()).max();
    // A wider field makes the formatting panic.
    let width = longest_name.unwrap_or(0).min(u16::MAX.into());
    for &step in steps {
        let name = printable(operations.name(step));
        let _ = match operations.run_details.get(&step) {
            Some(details) if details.duration_ms > 0 => writeln!(text, "  {name:width$}    {}", duration(details)),
            _ => writeln!(text, "  {name}"),
        };
    }
    text.push('\n');
}

fn duration(details: &RunDetails) -> String {
    elapsed(Duration::from_millis(details.duration_ms.into()))
}

pub fn verdict(outcome: RequestOutcome, palette: Palette) -> Option<String> {
    let sentence = match outcome {
        RequestOutcome::Failure => palette.paint(Color::Red, "Operations failed."),
        RequestOutcome::SuccessWithWarning => palette.paint(Color::Yellow, "Operations succeeded with warnings."),
        RequestOutcome::Success | RequestOutcome::Aborted => return None,
    };
    Some(format!("{sentence}\n\n"))
}

pub fn last_line(command: &str, time: Duration, remark: &str, result: &RequestResult, palette: Palette) -> String {
    let line = format!("rush {} ({}){remark}", printable(command), elapsed(time));
    let color = if result.exit_code == 0 {
        Color::Green
    } else {
        Color::White
    };
    format!("{}\n", palette.paint(color, line))
}
