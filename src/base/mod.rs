//! Small types that every other module speaks in.

mod digest;
mod environment;
mod error;
mod stamp;
mod text;

pub use digest::Digest;
pub use environment::Environment;
pub use error::{Context, Error, Result};
pub(crate) use error::{bail, error};
pub use stamp::FileStamp;
pub use text::{ColorRemover, TextNormalizer};
