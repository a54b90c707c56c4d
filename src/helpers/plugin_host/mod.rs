//! The plugin host: a Node.js process that runs one command's plugins on the repository's own rush-lib.
//!
//! Its program is `src/node/plugin_host.js`.

mod cobuild;
mod conversation;
mod host;
mod transfer;
mod verdict;

pub use cobuild::PluginCobuild;
pub use conversation::PluginCall;
pub use host::PluginHost;
pub use transfer::PluginTransfer;
pub use verdict::PluginVerdicts;
