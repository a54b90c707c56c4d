//! Computes and parses git's ids for the content of files.

use std::fmt::{self, Display};
use std::rc::Rc;

use serde::{Serialize, Serializer};
use sha1::Sha1;
use sha2::{Digest as _, Sha256};

use crate::base::Digest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ObjectFormat {
    #[default]
    Sha1,
    Sha256,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BlobId {
    /// A SHA-1 id, or the last 40 digits of a SHA-256 id in the index, which is all that Rush reads of it.
    Short(Digest),
    /// The 64 digits of a SHA-256 id.
    Long(Rc<String>),
}

impl BlobId {
    pub(in crate::inputs) fn of(content: &[u8], format: ObjectFormat) -> Self {
        let header = format!("blob {}\0", content.len());
        match format {
            ObjectFormat::Sha1 => Self::Short(Sha1::new_with_prefix(header).chain_update(content).into()),
            ObjectFormat::Sha256 => {
                let id = Sha256::new_with_prefix(header).chain_update(content).finalize();
                Self::Long(Rc::new(id.iter().map(|byte| format!("{byte:02x}")).collect()))
            }
        }
    }

    pub(in crate::inputs) fn parse(digits: &[u8]) -> Option<Self> {
        let short = last_digits(digits)?;
        match digits.len() {
            40 => Some(Self::Short(short)),
            64 => Some(Self::Long(Rc::new(String::from_utf8_lossy(digits).into_owned()))),
            _ => None,
        }
    }

    /// The last 40 digits, which the two forms have in common.
    pub fn short_digest(&self) -> Option<Digest> {
        match self {
            Self::Short(id) => Some(*id),
            Self::Long(digits) => last_digits(digits.as_bytes()),
        }
    }

    /// Whether this is the blob that the index knows by `indexed`.
    pub(in crate::inputs) fn matches_indexed(&self, indexed: Digest) -> bool {
        self.short_digest() == Some(indexed)
    }

    pub fn feed(&self, hasher: &mut Sha1) {
        match self {
            Self::Short(id) => hasher.update(id.hex()),
            Self::Long(digits) => hasher.update(digits.as_bytes()),
        }
    }
}

/// The last 40 digits of an id of either format.
pub fn last_digits(digits: &[u8]) -> Option<Digest> {
    str::from_utf8(digits.last_chunk::<40>()?).ok()?.parse().ok()
}

impl Display for BlobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short(id) => id.fmt(formatter),
            Self::Long(digits) => digits.fmt(formatter),
        }
    }
}

impl Serialize for BlobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
