//! The builds' dealings with other machines: the remote cache and cobuilds. Helpers do all the waiting.

mod clusters;
mod cobuild;
mod remote_store;
mod session;
mod sessions;
mod transfer_queue;

pub(super) use cobuild::{CobuildStep, Publication, QueryId, step_status};
pub(super) use session::RemoteSession;
pub use sessions::{RemoteEvent, RemoteSessions, Upload};
pub(super) use transfer_queue::TransferId;
