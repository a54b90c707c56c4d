//! The caches: their keys, the local and remote entries, eviction, and the locks of a cobuild.
//!
//! Rush's build cache holds the declared outputs of an operation, under an id that is made of all its sources. Ours
//! adds two things. An entry can also be found by what the run was seen to use. And with Rush's cache off, the
//! learned outputs are stored.

mod archive;
mod checkout_path;
pub mod cobuild;
pub mod eviction;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod key;
pub mod learned;
pub mod local;
mod observed_key;
mod path_list;
mod pending_entry;
mod plugin_download;
mod remote;
mod shared;
mod statistics;
mod tool;
mod tree;

pub use key::local_hash;
pub use observed_key::{EntryFormat, ObservedKey};
pub use path_list::{ListedPath, PathList};
pub use pending_entry::entry_path;
pub use plugin_download::PluginDownload;
pub use remote::{RemoteCache, RemoteCacheError};
pub use shared::SharedCache;
pub use statistics::{HitCounts, Statistics};

/// The name of the [`SharedCache`] in git's folder.
const SHARED_FOLDER: &str = "rushd-cache";
