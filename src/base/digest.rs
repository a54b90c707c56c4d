//! SHA-1 digests, as git, Rush's cache and our own records use them.

use std::fmt::{self, Debug, Display};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha1::{Digest as _, Sha1};

use super::error::{Error, error};

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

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
        let mut digits = [0; 40];
        for (index, byte) in self.0.into_iter().enumerate() {
            digits[2 * index] = HEX_DIGITS[usize::from(byte >> 4)];
            digits[2 * index + 1] = HEX_DIGITS[usize::from(byte & 0xf)];
        }
        digits
    }

    fn from_hex(digits: &[u8; 40]) -> Option<Self> {
        let mut bytes = [0; 20];
        for (index, byte) in bytes.iter_mut().enumerate() {
            let high = char::from(digits[2 * index]).to_digit(16)?;
            let low = char::from(digits[2 * index + 1]).to_digit(16)?;
            *byte = (high << 4 | low) as u8;
        }
        Some(Self(bytes))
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
        let digits = text.as_bytes().try_into().ok();
        digits
            .and_then(Self::from_hex)
            .ok_or_else(|| error!("{text:?} is not 40 hexadecimal digits"))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(HexVisitor)
    }
}

/// Spares a string for each of the thousands of digests that a cold start reads.
struct HexVisitor;

impl de::Visitor<'_> for HexVisitor {
    type Value = Digest;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("40 hexadecimal digits")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Digest, E> {
        text.parse().map_err(E::custom)
    }
}
