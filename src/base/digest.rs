//! SHA-1 values, the currency of git, of Rush's cache and of our own records.

use std::fmt::{self, Debug, Display};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha1::{Digest as _, Sha1};

use super::error::{Error, error};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 20]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha1::digest(bytes).into())
    }

    /// Hashes a list so that moving a boundary between two parts changes the result.
    pub fn of_parts(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = Sha1::new();
        for part in parts {
            hasher.update((part.as_ref().len() as u32).to_le_bytes());
            hasher.update(part);
        }
        hasher.into()
    }

    pub fn hex(&self) -> [u8; 40] {
        std::array::from_fn(|index| {
            let shift = if index % 2 == 0 { 4 } else { 0 };
            b"0123456789abcdef"[usize::from(self.0[index / 2] >> shift & 0xf)]
        })
    }
}

impl From<Sha1> for Digest {
    fn from(hasher: Sha1) -> Self {
        Self(hasher.finalize().into())
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.hex()))
    }
}

impl Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, formatter)
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digit = |index: usize| char::from(text.as_bytes()[index]).to_digit(16);
        let parse = || {
            let mut bytes = (text.len() == 40).then_some([0; 20])?;
            for (index, byte) in bytes.iter_mut().enumerate() {
                *byte = (digit(2 * index)? << 4 | digit(2 * index + 1)?) as u8;
            }
            Some(Self(bytes))
        };
        parse().ok_or_else(|| error!("{text:?} is not 40 hexadecimal digits"))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
