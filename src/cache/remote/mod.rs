//! Moving entries between the local build cache and Rush's remote one. Transfers block, so a worker process runs them.

mod address;
mod credentials;
mod curl;
mod provider;
mod signature;
#[cfg(test)]
mod tests;

use std::fmt::{self, Debug, Display};
use std::fs::File;
use std::path::Path;
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::curl::{HttpRequest, HttpResponse};
use self::provider::{ProviderKind, RemoteProvider};
use super::pending_entry::{PendingEntry, entry_path};
use super::{archive, tool};
use crate::base::{Context, Environment, Error, Result, Umask, error};
use crate::workspace::{CacheConfiguration, CacheProvider};

/// The waits between attempts are short because running the script is always an alternative.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const REDIRECTS_MAX: usize = 5;

/// Its serialised form holds credentials, and is only for a worker's stdin.
#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteCache {
    provider: RemoteProvider,
    may_write: bool,
    environment: Environment,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemoteCacheError {
    /// An outage or refused credentials: other transfers in the same direction would fail too.
    Unavailable(Error),
    /// Only this entry is affected.
    Entry(Error),
}

impl RemoteCache {
    /// `None` for a cache that is only local. It makes no request; an error is about the address or the credential.
    pub fn new(configuration: &CacheConfiguration, environment: &Environment) -> Result<Option<Self>> {
        let provider = match &configuration.provider {
            CacheProvider::LocalOnly => return Ok(None),
            CacheProvider::Http(settings) => RemoteProvider::http(settings, environment)?,
            CacheProvider::AmazonS3(settings) => RemoteProvider::s3(settings, environment)?,
            CacheProvider::AzureBlobStorage(settings) => RemoteProvider::azure(settings, environment)?,
        };
        Ok(Some(Self {
            provider,
            may_write: configuration.remote_write_allowed,
            environment: environment.clone(),
        }))
    }

    /// Copies the entry into the local cache once it has proved to be a whole archive. `false` is a miss.
    pub fn download(&self, id: &str, cache_folder: &Path, umask: Umask) -> Result<bool, RemoteCacheError> {
        let pending = PendingEntry::create(cache_folder, id, umask).map_err(RemoteCacheError::Unavailable)?;
        let (response, was_redirected) = self.exchange(id, None, &pending.file)?;
        match (response.status, response.code.as_deref()) {
            (200..300, _) => {}
            (404, Some("NoSuchBucket" | "ContainerNotFound")) => return Err(self.refusal(id, &response)),
            (404 | 410, _) => return Ok(false),
            // A link that the cache signed for a bucket is refused like this when there is no such object.
            (401 | 403, _) if was_redirected => return Ok(false),
            (403, Some("AccessDenied")) => {
                let answer = self.describe(id, &response);
                return Err(RemoteCacheError::Entry(error!(
                    "{answer}; S3 says so of a miss too, unless s3:ListBucket is granted"
                )));
            }
            _ => return Err(self.refusal(id, &response)),
        }
        let archive = File::open(&pending.path).context(|| pending.path.display());
        archive
            .and_then(|archive| archive::verify(archive, cache_folder, &self.environment))
            .context(|| format!("{} is not a usable cache entry", self.provider.address(id)))
            .and_then(|()| pending.commit())
            .map_err(RemoteCacheError::Entry)?;
        Ok(true)
    }

    /// Copies a local entry to the remote cache.
    pub fn upload(&self, id: &str, cache_folder: &Path) -> Result<(), RemoteCacheError> {
        if !self.may_write {
            return Err(RemoteCacheError::Unavailable(error!(
                "writing to {} is not allowed",
                self.provider.base
            )));
        }
        let path = entry_path(cache_folder, id).map_err(RemoteCacheError::Entry)?;
        path.metadata()
            .context(|| format!("cannot upload {}", path.display()))
            .map_err(RemoteCacheError::Entry)?;
        let body = tool::memory_file(b"").map_err(RemoteCacheError::Unavailable)?;
        let (response, _) = self.exchange(id, Some(&path), &body)?;
        match (response.status, &self.provider.protocol) {
            (200..300, _) => Ok(()),
            (409 | 412, ProviderKind::Azure) if response.code.as_deref() != Some("PublicAccessNotPermitted") => Ok(()),
            _ => Err(self.refusal(id, &response)),
        }
    }

    /// The last response, and whether it came from another origin than the cache's.
    fn exchange(&self, id: &str, upload: Option<&Path>, body: &File) -> Result<(HttpResponse, bool), RemoteCacheError> {
        let mut request = self.provider.request(id, upload).map_err(RemoteCacheError::Entry)?;
        // The other providers' credentials are tied to one address, or are part of it.
        let mut redirects_left = if let ProviderKind::Http { .. } = self.provider.protocol {
            REDIRECTS_MAX
        } else {
            0
        };
        loop {
            let mut response = self
                .send_with_retries(&request, body)
                .map_err(RemoteCacheError::Unavailable)?;
            let is_followed =
                redirects_left > 0 && matches!((response.status, upload), (301 | 302 | 307 | 308, _) | (303, None));
            let location = response
                .location
                .take()
                .filter(|next| next.is_secure || !request.address.is_secure);
            let Some(mut location) = location.filter(|_| is_followed) else {
                return Ok((response, !request.address.has_origin_of(&self.provider.base)));
            };
            // Any configured header may be a secret, so none leaves the origin.
            if !location.has_origin_of(&request.address) {
                request.headers.clear();
                location.user.clear();
            }
            request.address = location;
            redirects_left -= 1;
        }
    }

    fn send_with_retries(&self, request: &HttpRequest, body: &File) -> Result<HttpResponse> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let outcome = curl::send(request, body, &self.environment);
            let may_pass = match &outcome {
                Ok(response) => matches!(response.status, 408 | 429 | 500 | 502..=504),
                Err(failure) => failure.is_transient,
            };
            match delays.next() {
                Some(delay) if may_pass => thread::sleep(delay),
                _ => {
                    return outcome
                        .map_err(|failure| failure.cause)
                        .context(|| format!("cannot reach {}", request.address));
                }
            }
        }
    }

    fn refusal(&self, id: &str, response: &HttpResponse) -> RemoteCacheError {
        let answer = self.describe(id, response);
        match (response.status, response.code.as_deref()) {
            (401 | 403, _) | (400, Some("ExpiredToken" | "InvalidToken")) => RemoteCacheError::Unavailable(error!(
                "{answer}; to provide a credential, {}",
                credentials::HOW_TO_PROVIDE
            )),
            (409 | 413 | 414, None) | (400, Some("EntityTooLarge" | "XAmzContentSHA256Mismatch")) | (413, _) => {
                RemoteCacheError::Entry(Error::new(answer))
            }
            _ => RemoteCacheError::Unavailable(Error::new(answer)),
        }
    }

    fn describe(&self, id: &str, response: &HttpResponse) -> String {
        let code = response
            .code
            .as_ref()
            .map_or(String::new(), |code| format!(" ({code})"));
        format!(
            "{} answered with status {}{code}",
            self.provider.address(id),
            response.status
        )
    }
}

/// Shows the address only, because the rest holds credentials.
impl Debug for RemoteCache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Remote({})", self.provider.base)
    }
}

impl Display for RemoteCacheError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unavailable(error) | Self::Entry(error)) = self;
        Display::fmt(error, formatter)
    }
}
