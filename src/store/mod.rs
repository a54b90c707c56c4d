//! Reads and writes what Rush keeps on disk (the lock, skip files, logs and telemetry), and our own records beside it.

mod alert_states;
pub mod chunk_log;
pub mod files;
mod injected_copies;
pub mod input_manifest;
mod journal;
mod lease;
mod log_excerpt;
mod observation;
mod observation_gap;
mod operation_log;
pub mod past_build;
mod run_marker;
pub mod skip_file;
mod spawner;
mod telemetry;
mod versioned_file;

pub use alert_states::{AlertState, AlertStates};
pub use chunk_log::ChunkReader;
pub use injected_copies::InjectedCopies;
pub use journal::Journal;
pub use lease::{Lease, LeaseError, LeaseHolder, LeaseHolderKind};
pub use log_excerpt::{LogExcerpt, StreamEnds};
pub use observation::{FileVersion, Observation, ObservationFile, ObservedPath, PathHash, PathState, Role};
pub use observation_gap::Gap;
pub use operation_log::{LogPaths, OperationLog};
pub use run_marker::RunMarker;
pub use spawner::Spawner;
pub use telemetry::{TelemetryEntry, TelemetryOperation};
