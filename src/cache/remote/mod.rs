//! Moves entries between the local build cache and Rush's remote one. Transfers block, so a helper runs them.

mod credentials;
mod curl;
mod observed;
mod provider;
mod signature;
#[cfg(test)]
mod tests;
mod url;

use std::fmt::{self, Debug, Display};
use std::fs::File;
use std::path::Path;
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::curl::{HttpRequest, HttpResponse};
use self::provider::{KEEP_BLOB_HEADER, ProviderKind, RemoteProvider};
pub(super) use self::url::ESCAPED_IN_PATH;
use self::url::Url;
use super::pending_entry::{PendingEntry, entry_path};
use super::{archive, tool};
use crate::base::{Context, Environment, Error, Result, Umask, error};
use crate::workspace::{CacheConfiguration, CacheProvider};

/// The waits between attempts are short because running the script is always an alternative.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const REDIRECTS_MAX: usize = 5;

/// Its serialised form holds credentials, and is only for a helper's stdin.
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
    /// Of a transfer that Rush would not have made. A store need not accept those, so it is only logged.
    ByObservation(Error),
}

/// What an upload does to an entry that is there already.
#[derive(Clone, Copy, PartialEq)]
enum IfPresent {
    /// Azure keeps it, and the others decide for themselves.
    AsInRush,
    Replace,
}

/// The response at the end of any redirects.
struct FinalResponse {
    response: HttpResponse,
    is_from_other_origin: bool,
}

impl RemoteCache {
    /// `None` unless the provider is Rush's own. It makes no request; an error is about the address or the credential.
    pub fn new(configuration: &CacheConfiguration, environment: &Environment) -> Result<Option<Self>> {
        let provider = match &configuration.provider {
            CacheProvider::LocalOnly | CacheProvider::Plugin(_) => return Ok(None),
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
        if !self.download_archive(id, &pending, cache_folder)? {
            return Ok(false);
        }
        pending.commit().map_err(RemoteCacheError::Entry)?;
        Ok(true)
    }

    fn download_archive(
        &self,
        id: &str,
        pending: &PendingEntry,
        cache_folder: &Path,
    ) -> Result<bool, RemoteCacheError> {
        if !self.get(id, &pending.file)? {
            return Ok(false);
        }
        archive::verify(&pending.path, cache_folder, &self.environment)
            .context(|| format!("{} is not a usable cache entry", self.provider.address(id)))
            .map_err(RemoteCacheError::Entry)?;
        Ok(true)
    }

    /// `false` is a miss.
    fn get(&self, id: &str, body: &File) -> Result<bool, RemoteCacheError> {
        let request = self.provider.request(id, None).map_err(RemoteCacheError::Entry)?;
        let FinalResponse {
            response,
            is_from_other_origin,
        } = self.send_following_redirects(request, body)?;
        match (response.status, response.code.as_deref()) {
            (200..300, _) => Ok(true),
            (404, Some("NoSuchBucket" | "ContainerNotFound")) => Err(self.error_of(id, &response)),
            (404 | 410, _) => Ok(false),
            // A link that the cache signed for a bucket is refused like this when there is no such object.
            (403, _) if is_from_other_origin => Ok(false),
            // Other entries may lie elsewhere, or have links that work.
            (401, _) if is_from_other_origin => Err(RemoteCacheError::Entry(error!(
                "{} redirects to another server, which answered with status 401; \
                 a credential goes only to the address in build-cache.json",
                self.provider.address(id)
            ))),
            (403, Some("AccessDenied")) => {
                let answer = self.describe(id, &response);
                Err(RemoteCacheError::Entry(error!(
                    "{answer}; S3 says so of a miss too, unless s3:ListBucket is granted"
                )))
            }
            _ => Err(self.error_of(id, &response)),
        }
    }

    /// Copies a local entry to the remote cache.
    pub fn upload(&self, id: &str, cache_folder: &Path) -> Result<(), RemoteCacheError> {
        let path = entry_path(cache_folder, id).map_err(RemoteCacheError::Entry)?;
        self.put(id, &path, IfPresent::AsInRush)
    }

    fn put(&self, id: &str, path: &Path, if_present: IfPresent) -> Result<(), RemoteCacheError> {
        if !self.may_write {
            return Err(RemoteCacheError::Unavailable(error!(
                "writing to {} is not allowed",
                self.provider.base
            )));
        }
        path.metadata()
            .context(|| format!("cannot upload {}", path.display()))
            .map_err(RemoteCacheError::Entry)?;

        let body = tool::memory_file(b"").map_err(RemoteCacheError::Unavailable)?;
        let mut request = self.provider.request(id, Some(path)).map_err(RemoteCacheError::Entry)?;
        if if_present == IfPresent::Replace && matches!(self.provider.kind, ProviderKind::Azure) {
            request.headers.retain(|(name, _)| name != KEEP_BLOB_HEADER);
        }
        let response = self.send_following_redirects(request, &body)?.response;
        match (response.status, &self.provider.kind) {
            (200..300, _) => Ok(()),
            // The blob exists already.
            (409 | 412, ProviderKind::Azure) if response.code.as_deref() != Some("PublicAccessNotPermitted") => Ok(()),
            // This is how some stores refuse to replace an entry.
            (400, ProviderKind::Http { .. }) => Err(RemoteCacheError::Entry(Error::new(self.describe(id, &response)))),
            _ => Err(self.error_of(id, &response)),
        }
    }

    fn send_following_redirects(
        &self,
        mut request: HttpRequest,
        body: &File,
    ) -> Result<FinalResponse, RemoteCacheError> {
        let redirects_max = match self.provider.kind {
            ProviderKind::Http { .. } => REDIRECTS_MAX,
            // Their credentials are tied to one address, or are part of it.
            ProviderKind::S3 { .. } | ProviderKind::Azure => 0,
        };

        let mut response = self.send_with_retries(&request, body)?;
        for _ in 0..redirects_max {
            let Some(mut location) = redirect_location(&request, &response) else {
                break;
            };
            // Any configured header may be a secret, so none leaves the origin.
            if !location.has_origin_of(&request.address) {
                request.headers.clear();
                location.user.clear();
            }
            request.address = location;
            response = self.send_with_retries(&request, body)?;
        }
        Ok(FinalResponse {
            response,
            is_from_other_origin: !request.address.has_origin_of(&self.provider.base),
        })
    }

    fn send_with_retries(&self, request: &HttpRequest, body: &File) -> Result<HttpResponse, RemoteCacheError> {
        let mut outcome = curl::send(request, body, &self.environment);
        for delay in RETRY_DELAYS {
            let is_transient = match &outcome {
                Ok(response) => matches!(response.status, 408 | 429 | 500 | 502..=504),
                Err(failure) => failure.is_transient,
            };
            if !is_transient {
                break;
            }
            thread::sleep(delay);
            outcome = curl::send(request, body, &self.environment);
        }
        outcome.map_err(|failure| {
            RemoteCacheError::Unavailable(error!("cannot reach {}: {}", request.address, failure.cause))
        })
    }

    fn error_of(&self, id: &str, response: &HttpResponse) -> RemoteCacheError {
        let answer = self.describe(id, response);
        match (response.status, response.code.as_deref()) {
            (401 | 403, _) | (400, Some("ExpiredToken" | "InvalidToken")) => RemoteCacheError::Unavailable(error!(
                "{answer}; to provide a credential, {}",
                credentials::HOW_TO_PROVIDE
            )),
            (409 | 414, None) | (400, Some("EntityTooLarge" | "XAmzContentSHA256Mismatch")) | (413, _) => {
                RemoteCacheError::Entry(Error::new(answer))
            }
            _ => RemoteCacheError::Unavailable(Error::new(answer)),
        }
    }

    fn describe(&self, id: &str, response: &HttpResponse) -> String {
        let mut text = format!("{} answered with status {}", self.provider.address(id), response.status);
        if let Some(code) = &response.code {
            text += &format!(" ({code})");
        }
        text
    }
}

/// Where to repeat `request`, if `response` is a redirect that is safe to follow.
fn redirect_location(request: &HttpRequest, response: &HttpResponse) -> Option<Url> {
    let is_redirect = match response.status {
        301 | 302 | 307 | 308 => true,
        // It asks for a GET.
        303 => request.upload.is_none(),
        _ => false,
    };
    let location = response.location.as_ref()?;
    let leaves_https = request.address.is_secure && !location.is_secure;
    if !is_redirect || leaves_https {
        return None;
    }
    Some(location.clone())
}

/// Shows the address only, because the rest holds credentials.
impl Debug for RemoteCache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Remote({})", self.provider.base)
    }
}

impl Display for RemoteCacheError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unavailable(error) | Self::Entry(error) | Self::ByObservation(error)) = self;
        Display::fmt(error, formatter)
    }
}
