//! Finds the line and column of a value in a JSON5 text, for an error in what the value means.

use std::fmt;
use std::path::Path;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// `path:line:column` of the value that keys and indexes lead to.
pub fn location(path: &Path, text: &str, keys: &[&str]) -> String {
    let mut parser = json5::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let stop = ValuePath(keys).deserialize(&mut parser).err();
    match stop.and_then(|error| error.position()) {
        Some(at) => format!("{}:{}:{}", path.display(), at.line + 1, at.column + 1),
        None => path.display().to_string(),
    }
}

/// Fails at the value that it leads to, because the parser tells positions only in errors.
struct ValuePath<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for ValuePath<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValuePath<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let (index, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("here"))?;
        for _ in 0..index.parse::<usize>().map_err(de::Error::custom)? {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(ValuePath(rest))?;
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let (wanted, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("here"))?;
        while entries.next_key::<String>()?.is_some_and(|key| key != *wanted) {
            entries.next_value::<IgnoredAny>()?;
        }
        entries.next_value_seed(ValuePath(rest))
    }
}
