//! Small types that every other module uses: errors, digests, file stamps and environments.

mod clock;
mod digest;
mod environment;
mod error;
mod path_prefix;
mod process;
pub mod regular_file;
mod seconds;
mod stamp;
mod text;
mod timeline_rows;
mod umask;

pub use clock::{now_ns, now_us};
pub use digest::Digest;
pub use environment::Environment;
pub use error::{Context, Error, Result};
pub(crate) use error::{bail, error};
pub use path_prefix::{is_within, relative_to};
pub use process::{Exit, Stream};
pub use seconds::parse_seconds;
pub use stamp::{FileStamp, PathStamps};
pub use text::{ColorRemover, TextNormalizer};
pub use timeline_rows::TimelineRows;
pub use umask::Umask;
