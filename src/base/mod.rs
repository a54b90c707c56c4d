//! Small types that every other module speaks in.

mod clock;
mod digest;
mod environment;
mod error;
mod lanes;
mod process;
mod seconds;
mod stamp;
mod text;

pub use clock::now_us;
pub use digest::Digest;
pub use environment::Environment;
pub use error::{Context, Error, Result};
pub(crate) use error::{bail, error};
pub use lanes::Lanes;
pub use process::{Exit, Stream};
pub use seconds::parse_seconds;
pub use stamp::FileStamp;
pub use text::{ColorRemover, TextNormalizer};
