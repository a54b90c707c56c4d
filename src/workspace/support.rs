//! The two reasons for not serving a request from a piece of configuration.

use crate::base::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The configuration or the request is wrong, and native Rush would say so too.
    Invalid(Error),
    /// Native Rush may be able to do it. The text says why we cannot.
    HandOver(String),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

/// For callers that have nobody to hand over to.
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(error) => error,
            Refusal::HandOver(reason) => Error::new(reason),
        }
    }
}
