//! Decides when to tell the user what a request is waiting for.

use std::time::{Duration, Instant};

use crate::protocol::wording::printable;

/// A wait is explained again this often.
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
/// A new explanation follows the last one no sooner than this.
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);

pub struct WaitNotice {
    explanation: String,
    waiting_since: Instant,
    last_printed_at: Option<Instant>,
    print_at: Instant,
}

impl WaitNotice {
    pub fn due_now(explanation: String) -> Self {
        let now = Instant::now();
        Self {
            explanation,
            waiting_since: now,
            last_printed_at: None,
            print_at: now,
        }
    }

    /// For a wait that is worth a word only if it lasts.
    pub fn due_later(explanation: String) -> Self {
        let mut notice = Self::due_now(explanation);
        notice.print_at += REMINDER_INTERVAL;
        notice
    }

    pub fn set_explanation(&mut self, explanation: String) {
        self.explanation = explanation;
        self.print_at = match self.last_printed_at {
            Some(last_printed_at) => last_printed_at + UPDATE_INTERVAL,
            None => Instant::now(),
        };
    }

    pub fn print_at(&self) -> Instant {
        self.print_at
    }

    /// The line to print now, if one is due. The caller must print it, because the next is due only after an interval.
    pub fn take_due_line(&mut self) -> Option<String> {
        let now = Instant::now();
        if now < self.print_at {
            return None;
        }

        let mut line = format!("rushd: {}", printable(&self.explanation));
        if self.last_printed_at.is_some() {
            line += &format!(" ({} s so far)", (now - self.waiting_since).as_secs());
        }
        self.last_printed_at = Some(now);
        self.print_at = now + REMINDER_INTERVAL;
        Some(line)
    }
}
