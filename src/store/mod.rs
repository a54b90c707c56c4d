//! What Rush keeps on disk, and our own records beside it.

pub mod chunk_log;
pub mod files;
mod journal;
mod lease;
mod operation_log;
pub mod origin_file;
pub mod skip_file;

pub use chunk_log::ChunkReader;
pub use journal::Journal;
pub use lease::{Holder, HolderKind, Lease, LeaseError};
pub use operation_log::{Excerpt, LogPaths, LogSummary, OperationLog};
