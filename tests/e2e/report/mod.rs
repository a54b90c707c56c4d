//! Tests the events and the status that clients receive.

mod events;
mod status_watch;
