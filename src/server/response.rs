//! The last message of a request: its result, or who must serve it instead.

use crate::base::Error;
use crate::protocol::{Fallback, Message, Rejection, RejectionCode, RequestResult};
use crate::workspace::Refusal;

pub enum Response {
    Result(Box<RequestResult>),
    /// Somebody else must do it, for this reason. It has had no effect.
    Declined(Fallback, String),
}

impl Response {
    pub fn into_message(self, request_id: String) -> Message {
        match self {
            Self::Result(result) => Message::RequestResult(RequestResult { request_id, ..*result }),
            Self::Declined(fallback, message) => Message::RequestRejected(Rejection {
                request_id,
                code: RejectionCode::Unsupported,
                message,
                fallback: Some(fallback),
            }),
        }
    }
}

impl From<RequestResult> for Response {
    fn from(result: RequestResult) -> Self {
        Self::Result(Box::new(result))
    }
}

impl From<Error> for Response {
    fn from(error: Error) -> Self {
        RequestResult::error(error).into()
    }
}

impl From<Refusal> for Response {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(error) => error.into(),
            Refusal::Usage(error) => Self::from(RequestResult {
                usage: Some(error.usage),
                exit_code: error.exit_code as u8,
                ..RequestResult::error(error.message)
            }),
            Refusal::HandOver(hand_over) => {
                let fallback = if hand_over.takes_lock {
                    Fallback::NativeRushWithLock
                } else {
                    Fallback::NativeRush
                };
                Self::Declined(fallback, hand_over.reason)
            }
        }
    }
}
