//! Frames and messages: protocol 0.14 of the Rush project's own daemon, and our negotiated additions.

mod endpoint;
mod event;
mod frame;
mod message;
mod progress;
mod status;
pub mod wording;

pub use endpoint::{Claim, Endpoint, trusted_peer};
pub use event::{Event, EventSequence};
pub use frame::{Fault, Frame, Inbox};
pub use message::*;
pub use progress::{Finished, OperationStatus, Progress, Prospect, WatchNews};
pub use status::{DaemonStatus, FailedOperation, LockHolder, LockStatus, Names, Phase, WorkspaceStatus};
