//! IPC workers: the scripts of a watch that stay from pass to pass, and build when they are told to over Node's channel.

mod worker;
mod workers;

pub(super) use worker::{IpcWorker, WorkerEvent};
pub use workers::IpcWorkers;
