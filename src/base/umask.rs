//! The umask of a request, which applies to the files and children that are made for it.

use serde::{Deserialize, Serialize};

/// The permission bits that new files and folders do not get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Umask(u32);

impl Umask {
    /// The daemon's own, for whatever belongs to no request.
    pub const DEFAULT: Self = Self(0o022);

    pub fn from_bits(bits: u32) -> Self {
        Self(bits & 0o777)
    }

    pub fn bits(self) -> u32 {
        self.0
    }
}
