//! The two ways in which a request ends.

use crate::base::Error;
use crate::protocol::{Fallback, Message, Rejection, RejectionCode, RequestResult};
use crate::workspace::{Refusal, UsageError};

pub enum Ending {
    Result(Box<RequestResult>),
    /// Somebody else must do it, for this reason. It has had no effect.
    Elsewhere(Fallback, String),
}

impl Ending {
    pub fn hand_over(reason: String, takes_lock: bool) -> Self {
        Self::Elsewhere(
            if takes_lock {
                Fallback::NativeRushWithLock
            } else {
                Fallback::NativeRush
            },
            reason,
        )
    }

    pub fn into_message(self, request_id: String, is_extended: bool) -> Message {
        match self {
            Self::Result(result) => Message::RequestResult(RequestResult { request_id, ..*result }),
            Self::Elsewhere(fallback, message) => {
                let fallback = is_extended.then_some(fallback);
                Message::RequestRejected(Rejection {
                    request_id,
                    code: RejectionCode::Unsupported,
                    message,
                    fallback,
                })
            }
        }
    }
}

impl From<RequestResult> for Ending {
    fn from(result: RequestResult) -> Self {
        Self::Result(Box::new(result))
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        Self::from(RequestResult::error(error))
    }
}

impl From<Refusal> for Ending {
    fn from(error: Refusal) -> Self {
        match error {
            Refusal::Invalid(error) => error.into(),
            Refusal::Usage(error) => error.into(),
            Refusal::HandOver(hand_over) => Self::hand_over(hand_over.reason, hand_over.takes_lock),
        }
    }
}

impl From<UsageError> for Ending {
    fn from(
        UsageError {
            usage,
            message,
            exit_code,
        }: UsageError,
    ) -> Self {
        Self::from(RequestResult {
            usage: Some(usage),
            exit_code: exit_code as u8,
            ..RequestResult::error(message)
        })
    }
}
