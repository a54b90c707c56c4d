//! Rush's console wording, which the daemon needs for plain clients and our client for itself.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::rc::Rc;
use std::time::Duration;

use super::progress::{FinishedOperation, OperationStatus, WatchProgress};
use crate::base::{Stream, TextNormalizer};

const RULE_COLUMNS: usize = 79;
/// `==[ ` and ` ]` around a title, or `[ ` and ` ]==` around a note.
const LABEL_FRAME_COLUMNS: usize = 6;

#[derive(Clone, Copy)]
pub enum Color {
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
    White = 37,
    Gray = 90,
}

/// Colours text, or leaves it plain.
#[derive(Clone, Copy, Default)]
pub struct Palette {
    pub has_color: bool,
}

impl Palette {
    pub fn paint(self, color: Color, text: impl Display) -> impl Display {
        fmt::from_fn(move |out| {
            if self.has_color {
                write!(out, "\x1b[{}m{text}\x1b[39m", color as u8)
            } else {
                text.fmt(out)
            }
        })
    }

    /// For a script's output, which keeps its own colours only if this palette has any.
    pub fn text_normalizer(self) -> TextNormalizer {
        if self.has_color {
            TextNormalizer::keeping_colors()
        } else {
            TextNormalizer::removing_colors()
        }
    }

    /// `==[ title ]=======[ note ]==`, or without a note `==[ title ]=======`.
    pub fn rule(self, line: char, color: Color, title: &str, note: Option<&str>) -> impl Display {
        fmt::from_fn(move |out| {
            let mut used_columns = LABEL_FRAME_COLUMNS + title.chars().count();
            if let Some(note) = note {
                used_columns += LABEL_FRAME_COLUMNS + note.len();
            }
            let fill = line.to_string().repeat(RULE_COLUMNS.saturating_sub(used_columns));

            let gray = |text| self.paint(Color::Gray, text);
            let start = gray(format!("{line}{line}["));
            write!(out, "{start} {} ", self.paint(color, printable(title)))?;
            match note {
                Some(note) => {
                    let middle = gray(format!("]{fill}["));
                    let end = gray(format!("]{line}{line}"));
                    write!(out, "{middle} {note} {end}")
                }
                None => gray(format!("]{fill}")).fmt(out),
            }
        })
    }
}

/// Keeps a name or path from the repository from acting on a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_harmful = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    if !text.contains(is_harmful) {
        return text.into();
    }

    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_harmful(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

pub fn elapsed(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    match duration.as_secs() / 60 {
        0 => format!("{seconds:.2} seconds"),
        minutes => format!("{} {:.1} seconds", counted(minutes as usize, "minute"), seconds % 60.0),
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn status_color(status: OperationStatus) -> Color {
    match status {
        OperationStatus::Skipped | OperationStatus::FromCache | OperationStatus::Success => Color::Green,
        OperationStatus::NoOp => Color::Gray,
        OperationStatus::SuccessWithWarnings => Color::Yellow,
        OperationStatus::Failure => Color::Red,
        _ => Color::White,
    }
}

impl FinishedOperation {
    pub fn without_run(operation_id: Rc<str>, status: OperationStatus) -> Self {
        Self {
            operation_id,
            status,
            duration_ms: 0,
            exited_us: None,
            error_message: None,
            blocked_by: None,
            log_file_path: None,
            excerpt: String::new(),
        }
    }

    /// The line that ends the operation's block, without a newline.
    pub fn closing_line(&self) -> (Stream, impl Display) {
        let stream = match self.status {
            OperationStatus::Failure | OperationStatus::SuccessWithWarnings => Stream::Stderr,
            _ => Stream::Stdout,
        };
        let line = fmt::from_fn(|out| {
            if let Some(message) = &self.error_message {
                writeln!(out, "{}", printable(message))?;
            }
            let time = || elapsed(Duration::from_millis(self.duration_ms));
            write!(out, "\"{}\" ", printable(&self.operation_id))?;
            match self.status {
                OperationStatus::Skipped => out.write_str("was skipped."),
                OperationStatus::NoOp => out.write_str("did not define any work."),
                OperationStatus::FromCache => out.write_str("was restored from the build cache."),
                OperationStatus::Success => write!(out, "completed successfully in {}.", time()),
                OperationStatus::SuccessWithWarnings => write!(out, "completed with warnings in {}.", time()),
                OperationStatus::Blocked => {
                    write!(
                        out,
                        "is blocked by \"{}\".",
                        printable(self.blocked_by.as_deref().unwrap_or_default())
                    )
                }
                OperationStatus::Failure => out.write_str("failed to build."),
                OperationStatus::Aborted => out.write_str("was aborted."),
                OperationStatus::Waiting | OperationStatus::Executing => out.write_str("continues in the daemon."),
            }
        });
        (stream, line)
    }
}

impl WatchProgress {
    /// Whole lines for stderr, or nothing.
    pub fn lines(&self, palette: Palette) -> String {
        let notice = |text: &str| format!("rushd: {}\n", printable(text));
        let waiting_for = |awaited: &str| notice(&format!("waiting for {awaited}. Press Ctrl+C to stop."));
        match self {
            Self::PassStarted { cause: None } | Self::PassEnded { was_aborted: true, .. } => String::new(),
            Self::PassStarted { cause: Some(cause) } => notice(&format!("building again, because {cause}.")),
            Self::PassEnded { project_count, .. } => {
                waiting_for(&format!("changes to {}", counted(*project_count, "project")))
            }
            Self::PassUnplanned { error } => {
                let line = palette.paint(Color::Red, format!("ERROR: {}", printable(error)));
                format!("{line}\n{}", waiting_for("this to be mended"))
            }
            Self::Notice { message } => notice(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_and_times_read_as_in_rush() {
        let plain = Palette { has_color: false };
        assert_eq!(
            plain.rule('=', Color::Cyan, "words", Some("1 of 4")).to_string(),
            "==[ words ]========================================================[ 1 of 4 ]=="
        );
        assert_eq!(
            plain.rule('=', Color::Cyan, "SUCCESS: 4 operations", None).to_string(),
            "==[ SUCCESS: 4 operations ]===================================================="
        );
        assert_eq!(elapsed(Duration::from_millis(40)), "0.04 seconds");
        assert_eq!(elapsed(Duration::from_secs(65)), "1 minute 5.0 seconds");
    }

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        assert_eq!(printable("a\x1b[2Jé\r"), "a\\u{1b}[2Jé\\r");
    }
}
