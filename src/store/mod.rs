//! What Rush keeps on disk, and our own records beside it.

pub mod chunk_log;
pub mod files;
pub mod input_manifest;
mod journal;
mod lease;
mod operation_log;
pub mod skip_file;

pub use chunk_log::ChunkReader;
pub use journal::Journal;
pub use lease::{Lease, LeaseError, LeaseHolder, LeaseHolderKind};
pub use operation_log::{LogExcerpt, LogPaths, LogSummary, OperationLog};
