//! What Rush keeps on disk, and our own records beside it.

mod archive;
pub mod cache;
mod chunk_log;
pub mod cobuild;
mod files;
mod journal;
mod lease;
mod operation_log;
pub mod origin_file;
mod pending_entry;
mod remote;
pub mod skip_file;
mod tool;

pub use chunk_log::ChunkReader;
pub use journal::Journal;
pub use lease::{Holder, HolderKind, Lease, LeaseError};
pub use operation_log::{Excerpt, LogSummary, OperationLog};
pub use remote::{Remote, RemoteError};
