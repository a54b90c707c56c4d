//! Tests what is told of a build: events, status, telemetry, alerts and warnings.

mod alerts;
mod events;
mod history;
mod short;
mod status_watch;
mod telemetry;
