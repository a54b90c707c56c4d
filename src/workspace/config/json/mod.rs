//! Parses the two JSON dialects that Rush reads, with errors in the form `path:line:column: cause`.
//!
//! Text becomes a `Value` first and a struct second. That way the last of two equal keys wins, as in JavaScript.

mod document;
mod location;

use std::path::Path;

use serde::de::DeserializeOwned;

use self::document::Document;
pub use self::location::location;
use crate::base::{Error, Result, error};
use crate::workspace::read_set::ReadSet;
use crate::workspace::support::{HandOverReason, Refusal};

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

impl Dialect {
    fn decode<T: DeserializeOwned>(self, text: &str) -> Result<T, JsonError> {
        match self {
            Self::Json5 => decode_json5(text.trim_start_matches('\u{feff}')),
            Self::Strict => decode_strict(text),
        }
    }
}

fn decode_json5<T: DeserializeOwned>(text: &str) -> Result<T, JsonError> {
    json5::from_str(text).map_err(|error| {
        let message = error.to_string();
        // The parser gives the start of the enclosing value, or nothing, when the text ends too early.
        let position = match error.position() {
            Some(at) if !message.starts_with("EOF") => (at.line + 1, at.column + 1),
            _ => end_of(text),
        };
        let suffix = error.position().map(|at| format!(" at {at}")).unwrap_or_default();
        JsonError {
            position: Some(position),
            cause: message.strip_suffix(&suffix).unwrap_or(&message).to_owned(),
        }
    })
}

fn decode_strict<T: DeserializeOwned>(text: &str) -> Result<T, JsonError> {
    serde_json::from_str(text).map_err(|error| {
        let message = error.to_string();
        let suffix = format!(" at line {} column {}", error.line(), error.column());
        JsonError {
            position: Some((error.line(), error.column().max(1))),
            cause: message.strip_suffix(&suffix).unwrap_or(&message).to_owned(),
        }
    })
}

fn end_of(text: &str) -> (usize, usize) {
    let line = text.split('\n').count();
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    (line, last_line.chars().count() + 1)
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
