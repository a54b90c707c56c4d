//! Finds the credential for a remote cache as Rush does: in a variable, or the file of `rush update-cloud-credentials`.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use serde::Deserialize;

use crate::base::{Context, Environment, Error, Result, error, now_us, regular_file};

pub const HOW_TO_PROVIDE: &str = "set RUSH_BUILD_CACHE_CREDENTIAL, or run \"rush update-cloud-credentials\"";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CredentialFile {
    cache_entries: HashMap<String, StoredCredential>,
}

#[derive(Deserialize)]
struct StoredCredential {
    /// Milliseconds since 1970, or 0 for never.
    #[serde(default)]
    expires: f64,
    credential: String,
}

impl StoredCredential {
    fn has_expired(&self) -> bool {
        let now_ms = (now_us() / 1000) as f64;
        self.expires != 0.0 && self.expires <= now_ms
    }
}

/// Names a cache's entry in the file. Rush keeps separate credentials for configurations that allow writes.
pub struct CredentialId {
    pub cache: String,
    pub is_write_allowed: bool,
}

/// Secrets that come from a file often end in a newline.
pub fn variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    environment.get(name).map(str::trim).filter(|value| !value.is_empty())
}

pub fn from_environment(environment: &Environment) -> Option<String> {
    variable(environment, "RUSH_BUILD_CACHE_CREDENTIAL").map(str::to_owned)
}

/// An expired one counts as none.
pub fn stored(environment: &Environment, id: &CredentialId) -> Result<Option<String>> {
    let Some(home) = environment.non_empty("HOME") else {
        return Ok(None);
    };
    let path = PathBuf::from(home).join(".rush-user/credentials.json");
    let text = match regular_file::open(&path).and_then(io::read_to_string) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.context(|| format!("cannot read {}", path.display()))?,
    };

    // The parser's own message can quote a secret.
    let mut file: CredentialFile = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        error!(
            "{}:{}:{}: this is not a credential file of Rush",
            path.display(),
            error.line(),
            error.column()
        )
    })?;

    let suffix = if id.is_write_allowed { "|cacheWriteAllowed" } else { "" };
    match file.cache_entries.remove(&format!("{}{suffix}", id.cache)) {
        Some(entry) if !entry.has_expired() => Ok(Some(entry.credential)),
        _ => Ok(None),
    }
}

pub fn from_any_source(environment: &Environment, id: &CredentialId) -> Result<Option<String>> {
    match from_environment(environment) {
        Some(credential) => Ok(Some(credential)),
        None => stored(environment, id),
    }
}

pub fn missing() -> Error {
    error!("the remote cache needs a credential, and there is none or it has expired; {HOW_TO_PROVIDE}")
}
