//! Turns what happens in a build, and in the workspace, into messages and text for clients. It sends nothing itself.

mod build_report;
mod dry_run;
mod estimate;
mod operations;
mod past_build;
mod plain_protocol;
mod status;
mod summary;
mod telemetry;
#[cfg(test)]
mod tests;
mod timeline;
mod totals;

pub use build_report::{BuildReport, CANCELLED, ReportMessage, ReportOptions};
pub use dry_run::PredictedRun;
pub use plain_protocol::PlainReporter;
pub use status::{StatusReport, WorkspaceView};
