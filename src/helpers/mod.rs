//! Helper processes, which do the work that would block the daemon: archives, transfers, Redis, `git diff`.

mod cobuild;
mod job;
mod node_version;
mod table;
#[cfg(test)]
mod tests;
mod worker;

pub use cobuild::CobuildHelper;
pub use job::{PendingJob, Transfer, TransferJob};
pub use node_version::{NodeVersionCache, NodeVersionQuery};
pub use table::Helpers;
pub use worker::worker_main;
