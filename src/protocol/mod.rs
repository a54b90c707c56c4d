//! Frames and messages: protocol 0.14 of the Rush project's own daemon, and our negotiated extension.

mod endpoint;
mod frame;
mod message;
mod plain_event;
mod progress;
mod request;
mod result;
mod status;
pub mod wording;

pub use endpoint::{BoundEndpoint, Endpoint, trusted_peer};
pub use frame::{Frame, FrameDecoder, ProtocolError};
pub use message::*;
pub use plain_event::{PlainEvent, PlainEventEncoder};
pub use progress::{
    FinishedOperation, OperationStatus, Prediction, Progress, UnaffectedTotal, WatchCommand, WatchProgress,
};
pub use request::*;
pub use result::*;
pub use status::{DaemonStatus, FailedOperation, LockHolder, LockStatus, NameList, WorkspaceActivity, WorkspaceStatus};
