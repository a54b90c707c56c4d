//! The error type for messages that a person reads. Where a caller branches on the cause, its module has an enum.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A message that names the cause and, where there is one, the next step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(String);

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Puts what was being attempted in front of a lower-level error.
pub trait Context<T> {
    fn context<D: Display>(self, attempt: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context<D: Display>(self, attempt: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error(format!("{}: {cause}", attempt())))
    }
}

macro_rules! error {
    ($($format:tt)*) => { $crate::base::Error::new(format!($($format)*)) };
}

macro_rules! bail {
    ($($format:tt)*) => { return Err($crate::base::error!($($format)*).into()) };
}

pub(crate) use {bail, error};
