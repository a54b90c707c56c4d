//! Parses and encodes URLs, as far as the remote cache needs.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::base::{Result, bail};

/// Beside all that is not ASCII.
pub const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'`')
    .add(b'{')
    .add(b'}');
const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');

/// An HTTP or HTTPS URL. It is displayed without the parts that can be secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Url {
    pub is_secure: bool,
    /// A user and password with their `@`, or nothing.
    pub user: String,
    /// In lower case, with the port unless that is the scheme's own.
    pub host: String,
    pub path: String,
    pub query: Option<String>,
}

impl Url {
    /// `setting` names the source in the error, which does not repeat the text.
    pub fn parse(text: &str, setting: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let is_secure = scheme.eq_ignore_ascii_case("https");
        let is_http = is_secure || scheme.eq_ignore_ascii_case("http");
        let authority_end = rest.find(['/', '?', '#']).unwrap_or(rest.len());
        let (authority, rest) = rest.split_at(authority_end);
        let host_start = authority.rfind('@').map_or(0, |index| index + 1);
        let (user, host) = authority.split_at(host_start);
        if !is_http || host.is_empty() {
            bail!("{setting} is not a URL that starts with http:// or https://");
        }

        let default_port = if is_secure { ":443" } else { ":80" };
        let host = host.strip_suffix(default_port).unwrap_or(host).to_lowercase();
        let before_fragment = rest.split('#').next().unwrap_or_default();
        let (path, query) = match before_fragment.split_once('?') {
            Some((path, query)) => (path, Some(query.to_owned())),
            None => (before_fragment, None),
        };
        Ok(Self {
            is_secure,
            user: user.to_owned(),
            host,
            path: encode_path(path),
            query,
        })
    }

    /// The same address as a folder, with one slash at its end.
    pub fn into_folder(mut self) -> Self {
        if !self.path.ends_with('/') {
            self.path.push('/');
        }
        self
    }

    pub fn has_origin_of(&self, other: &Self) -> bool {
        self.is_secure == other.is_secure && self.host == other.host
    }

    /// The whole URL.
    pub fn with_secrets(&self) -> String {
        let mut text = format!("{}://{}{}{}", self.scheme(), self.user, self.host, self.path);
        if let Some(query) = &self.query {
            text += &format!("?{query}");
        }
        text
    }

    fn scheme(&self) -> &str {
        if self.is_secure { "https" } else { "http" }
    }
}

impl Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://{}{}", self.scheme(), self.host, self.path)
    }
}

/// For text that is a piece of a URL already, so that its own escapes stay.
pub fn encode_path(path: &str) -> String {
    utf8_percent_encode(path, ESCAPED_IN_PATH).to_string()
}

/// For the name of an object, in the one form that S3 accepts in a signature.
pub fn encode_name(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED_IN_NAME).to_string()
}
