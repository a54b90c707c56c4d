//! Prints what the daemon reports: as text for people, and as JSON events or a trace for programs.

pub mod collator;
pub mod console;
pub mod event_log;
pub mod json_event;
pub mod progress_panel;
pub mod status_view;
pub mod trace;
