//! Prints a build in short: a line for each script that has run, and all that is known of what has gone wrong.

use std::time::Duration;

use super::console::Console;
use crate::base::Stream;
use crate::protocol::wording::{Palette, elapsed, printable, status_color};
use crate::protocol::{FinishedOperation, OperationStatus};

/// Only with `--explain` is there a `cause`.
pub fn print_cause(console: &mut Console, name: &str, cause: &str) {
    console.print_line(
        Stream::Stdout,
        printable(&format!("{name} cannot be skipped, because {cause}.")),
    );
}

/// The last line of the build counts the operations that get no line here.
pub fn print_finished(console: &mut Console, finished: &FinishedOperation, palette: Palette) {
    let (stream, outcome) = match finished.status {
        OperationStatus::Success => (Stream::Stdout, "ran in"),
        OperationStatus::SuccessWithWarnings => (Stream::Stderr, "ran with warnings in"),
        OperationStatus::Failure => (Stream::Stderr, "failed after"),
        OperationStatus::Aborted if !finished.excerpt.is_empty() => (Stream::Stderr, "was stopped after"),
        _ => {
            if let Some(message) = &finished.error_message {
                console.print_line(Stream::Stderr, printable(message));
            }
            return;
        }
    };
    let name = printable(&finished.operation_id);
    let time = elapsed(Duration::from_millis(finished.duration_ms));
    let name = palette.paint(status_color(finished.status), &name);
    match &finished.error_message {
        Some(message) => console.print_line(stream, format_args!("{name} {outcome} {time}. {}", printable(message))),
        None => console.print_line(stream, format_args!("{name} {outcome} {time}.")),
    }
    print_excerpt(console, stream, finished, palette);
}

/// With the log that has the rest.
pub fn print_excerpt(console: &mut Console, stream: Stream, finished: &FinishedOperation, palette: Palette) {
    if finished.excerpt.is_empty() && finished.status != OperationStatus::Failure {
        return;
    }
    let mut text = String::new();
    palette.text_normalizer().push(finished.excerpt.as_bytes(), &mut text);
    console.print(stream, text);
    if let Some(path) = &finished.log_file_path {
        console.print_line(stream, format_args!("The log is in {}", printable(path)));
    }
}
