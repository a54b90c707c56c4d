//! Helper processes, which do the work that would block the daemon: archives, transfers, Redis, `git diff`,
//! and all that needs Node.js.

mod cobuild;
mod job;
mod node_version;
mod plugin_host;
mod pnpm_sync;
mod table;
#[cfg(test)]
mod tests;
mod worker;

pub use cobuild::CobuildHelper;
pub use job::{PendingJob, Transfer, TransferJob};
pub use node_version::{NodeVersionCache, NodeVersionQuery};
pub use plugin_host::{PluginCall, PluginHost, PluginTransfer, PluginVerdicts};
pub use pnpm_sync::PnpmSyncHelper;
pub use table::Helpers;
pub use worker::worker_main;
