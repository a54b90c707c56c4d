//! The two JSON dialects that Rush reads, with errors in the form `path:line:column: cause`.
//!
//! Text becomes a `Value` first and a struct second. That way the last of two equal keys wins, as in JavaScript.

use std::fmt;
use std::path::Path;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::base::{Error, Result, error};
use crate::workspace::read_set::ReadSet;
use crate::workspace::support::{HandOverReason, Refusal};

/// Parsing recurses, so nesting needs a bound. Real files stay below ten.
const DEPTH_MAX: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Comments, trailing commas and a byte order mark are allowed.
    Json5,
    /// What `JSON.parse` takes.
    Strict,
}

/// Reads a JSON5 file, or gives `None` if it is missing.
pub fn load<T: DeserializeOwned>(path: &Path, read_set: &mut ReadSet) -> Result<Option<T>, Refusal> {
    match read_set.read(path)? {
        Some(text) => Ok(Some(parse(Dialect::Json5, path, &text)?)),
        None => Ok(None),
    }
}

/// A key that a `deny_unknown_fields` struct refuses is a hand-over, since a newer Rush may know it.
pub fn parse<T: DeserializeOwned>(dialect: Dialect, path: &Path, text: &str) -> Result<T, Refusal> {
    let document = match dialect.decode::<Document>(text) {
        Ok(document) => document,
        Err(error) => return Err(error.explained(text).at(path).into()),
    };
    let cause = match T::deserialize(document.0) {
        Ok(value) => return Ok(value),
        Err(cause) => cause.to_string(),
    };

    // A `Value` has no positions, so the text is read once more to find the place.
    let error = match dialect.decode::<T>(text) {
        Err(error) if !error.cause.starts_with("duplicate field") => error,
        _ => JsonError { position: None, cause },
    };
    if let Some(key) = error.unknown_key() {
        let location = &error.location(path);
        return Err(HandOverReason::UnknownKey { location, key }.into());
    }
    Err(error.at(path).into())
}

/// `path:line:column` of the value that keys and indexes lead to in a JSON5 text, for a error in what it means.
pub fn location(path: &Path, text: &str, keys: &[&str]) -> String {
    let mut parser = json5::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    match ValuePath(keys)
        .deserialize(&mut parser)
        .err()
        .and_then(|stop| stop.position())
    {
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
        items.next_element_seed(ValuePath(rest)).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let (wanted, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("here"))?;
        while entries.next_key::<String>()?.is_some_and(|key| key != *wanted) {
            entries.next_value::<IgnoredAny>()?;
        }
        entries.next_value_seed(ValuePath(rest))
    }
}

impl Dialect {
    fn decode<T: DeserializeOwned>(self, text: &str) -> Result<T, JsonError> {
        let without = |suffix: String, message: String| message.strip_suffix(&suffix).unwrap_or(&message).to_owned();
        match self {
            Self::Json5 => {
                let text = text.trim_start_matches('\u{feff}');
                json5::from_str(text).map_err(|cause| {
                    let message = cause.to_string();
                    // The parser gives the start of the enclosing value, or nothing, when the text ends too early.
                    let position = cause.position().filter(|_| !message.starts_with("EOF"));
                    let position = position.map_or_else(|| end_of(text), |at| (at.line + 1, at.column + 1));
                    let suffix = cause.position().map(|at| format!(" at {at}")).unwrap_or_default();
                    JsonError {
                        position: Some(position),
                        cause: without(suffix, message),
                    }
                })
            }
            Self::Strict => serde_json::from_str(text).map_err(|cause| JsonError {
                position: Some((cause.line(), cause.column().max(1))),
                cause: without(
                    format!(" at line {} column {}", cause.line(), cause.column()),
                    cause.to_string(),
                ),
            }),
        }
    }
}

fn end_of(text: &str) -> (usize, usize) {
    (
        text.split('\n').count(),
        text.chars().rev().take_while(|&character| character != '\n').count() + 1,
    )
}

struct JsonError {
    /// Line and column, counted from 1.
    position: Option<(usize, usize)>,
    cause: String,
}

impl JsonError {
    /// Names the causes that an editor does not show.
    fn explained(self, text: &str) -> Self {
        let cause = match self.position {
            Some((1, 1)) if text.starts_with('\u{feff}') && self.cause == "expected value" => {
                "Rush does not allow a byte order mark in this file".to_owned()
            }
            Some((1, 1 | 2)) if text.contains('\0') => "the file is not UTF-8 text".to_owned(),
            _ if Dialect::Json5.decode::<Document>(text).is_ok() => {
                format!(
                    "{}; Rush reads this file as strict JSON, with no comments or trailing commas",
                    self.cause
                )
            }
            _ => self
                .cause
                .replacen("EOF", "the file ends", 1)
                .replacen("ends parsing", "ends while parsing", 1),
        };
        Self { cause, ..self }
    }

    /// The key in serde's "unknown field `key`, expected ...".
    fn unknown_key(&self) -> Option<&str> {
        let rest = self.cause.strip_prefix("unknown field `")?;
        let (key, _) = rest.split_once("`, ")?;
        Some(key)
    }

    fn location(&self, path: &Path) -> String {
        match self.position {
            Some((line, column)) => format!("{}:{line}:{column}", path.display()),
            None => path.display().to_string(),
        }
    }

    fn at(&self, path: &Path) -> Error {
        error!("{}: {}", self.location(path), self.cause)
    }
}

struct Document(Value);

impl<'de> de::Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ValueBuilder { depth: 0 }.deserialize(deserializer).map(Self)
    }
}

/// Builds a `Value` while counting levels, which the JSON5 parser does not do.
#[derive(Clone, Copy)]
struct ValueBuilder {
    depth: usize,
}

impl ValueBuilder {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == DEPTH_MAX {
            return Err(E::custom(format_args!(
                "nested deeper than the limit of {DEPTH_MAX} levels"
            )));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

impl<'de> DeserializeSeed<'de> for ValueBuilder {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueBuilder {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok((value as f64).into())
    }

    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok((value as f64).into())
    }

    /// JavaScript does not tell `2.0` from `2`.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        // A `Value` would make it null, which reads as if the key were not there.
        if !value.is_finite() {
            return Err(E::custom("expected a finite number"));
        }
        Ok(if f64::from(value as i32) == value {
            (value as i32).into()
        } else {
            value.into()
        })
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let (inner, mut array) = (self.deeper()?, Vec::new());
        while let Some(item) = items.next_element_seed(inner)? {
            array.push(item);
        }
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (inner, mut object) = (self.deeper()?, Map::new());
        while let Some(key) = entries.next_key()? {
            object.insert(key, entries.next_value_seed(inner)?);
        }
        Ok(object.into())
    }
}
