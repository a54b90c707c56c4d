//! The build cache: its keys, the local and remote entries, and the locks of a cobuild.

mod archive;
pub mod cobuild;
mod key;
pub mod local;
mod pending_entry;
mod remote;
mod tool;

pub use key::local_hash;
pub use remote::{RemoteCache, RemoteCacheError};
