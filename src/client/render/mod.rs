//! Prints what the daemon reports: as text for people, and as JSON events or a trace for programs.

mod collator;
mod console;
pub mod event_log;
pub mod history_text;
pub mod json_event;
mod normalizers;
mod progress_panel;
pub mod request_printer;
mod short_report;
pub mod status_text;
pub mod status_view;
pub mod style;
pub mod trace;
mod wait_notice;
