//! Builds the request for a cache entry at each provider: its address and its headers.

use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::credentials::{self, CredentialId};
use super::curl::HttpRequest;
use super::signature::{self, AccessKey};
use super::url::{Url, encode_name, encode_path};
use crate::base::{Context, Environment, Result, bail};
use crate::workspace::{AzureConfiguration, HttpConfiguration, S3Configuration};

/// The first in which one request can upload 5,000 MiB.
const AZURE_API_VERSION: &str = "2019-12-12";
pub const KEEP_BLOB_HEADER: &str = "If-None-Match";

#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteProvider {
    /// An entry's address is this with its id added to the path.
    pub base: Url,
    pub kind: ProviderKind,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum ProviderKind {
    Http {
        upload_method: String,
        headers: Vec<(String, String)>,
    },
    S3 {
        region: String,
        key: Option<AccessKey>,
    },
    /// The credential is the address's query.
    Azure,
}

impl RemoteProvider {
    pub fn http(settings: &HttpConfiguration, environment: &Environment) -> Result<Self> {
        let mut base = Url::parse(&settings.url, "the url of httpConfiguration")?.into_folder();
        let credential_id = CredentialId {
            cache: base.with_secrets(),
            is_write_allowed: settings.is_cache_write_allowed,
        };
        let credential = credentials::from_any_source(environment, &credential_id)?;

        let mut headers: Vec<_> = settings.headers.clone().into_iter().collect();
        let has_authorization = headers
            .iter()
            .any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        if !has_authorization && let Some(credential) = credential {
            headers.push(("Authorization".to_owned(), credential));
        }

        // Rush resolves the prefix as a relative URL.
        let prefix = encode_path(settings.cache_key_prefix.as_deref().unwrap_or_default());
        if prefix.starts_with('/') {
            base.path = prefix;
        } else {
            base.path += &prefix;
        }

        let upload_method = settings.upload_method.as_deref().unwrap_or("PUT").to_owned();
        Ok(Self {
            base,
            kind: ProviderKind::Http { upload_method, headers },
        })
    }

    pub fn s3(settings: &S3Configuration, environment: &Environment) -> Result<Self> {
        let region = settings.s3_region.clone();
        let endpoint = match (&settings.s3_bucket, region.as_str()) {
            (Some(bucket), "us-east-1") => format!("https://{bucket}.s3.amazonaws.com"),
            (Some(bucket), _) => format!("https://{bucket}.s3-{region}.amazonaws.com"),
            (None, _) => settings.s3_endpoint.clone().unwrap_or_default(),
        };
        let mut base = Url::parse(&endpoint, "s3Endpoint")?.into_folder();
        base.path += &folder_prefix(settings.s3_prefix.as_deref());

        let credential_id = CredentialId {
            cache: format!("aws-s3|{region}|{endpoint}"),
            is_write_allowed: settings.is_cache_write_allowed,
        };
        let key = find_s3_key(environment, &credential_id)?;
        if key.is_none() && settings.is_cache_write_allowed {
            return Err(credentials::missing());
        }
        Ok(Self {
            base,
            kind: ProviderKind::S3 { region, key },
        })
    }

    pub fn azure(settings: &AzureConfiguration, environment: &Environment) -> Result<Self> {
        let account = &settings.storage_account_name;
        let container = &settings.storage_container_name;
        let endpoint = match &settings.storage_endpoint {
            Some(endpoint) if !endpoint.is_empty() => endpoint.clone(),
            _ => format!("https://{account}.blob.core.windows.net"),
        };
        let mut base = Url::parse(&endpoint, "storageEndpoint")?.into_folder();
        base.path += &folder_prefix(Some(container));
        base.path += &folder_prefix(settings.blob_prefix.as_deref());

        let cloud = settings.azure_environment.as_deref().unwrap_or("AzurePublicCloud");
        let credential_id = CredentialId {
            cache: format!("azure-blob-storage|{cloud}|{account}|{container}"),
            is_write_allowed: settings.is_cache_write_allowed,
        };
        let signature = credentials::from_any_source(environment, &credential_id)?;
        if signature.is_none() && (settings.is_cache_write_allowed || settings.read_requires_authentication) {
            return Err(credentials::missing());
        }
        base.query = signature.map(|query| query.trim_start_matches('?').to_owned());
        Ok(Self {
            base,
            kind: ProviderKind::Azure,
        })
    }

    pub fn address(&self, id: &str) -> Url {
        let encoded_id = match self.kind {
            ProviderKind::Http { .. } => encode_path(id),
            ProviderKind::S3 { .. } | ProviderKind::Azure => encode_name(id),
        };
        let mut address = self.base.clone();
        address.path += &encoded_id;
        address
    }

    /// A download, or the upload of a file.
    pub fn request<'a>(&'a self, id: &str, upload: Option<&'a Path>) -> Result<HttpRequest<'a>> {
        let address = self.address(id);
        let method = if upload.is_some() { self.upload_method() } else { "GET" };
        let headers = match &self.kind {
            ProviderKind::Http { headers, .. } => headers.clone(),
            ProviderKind::S3 { key: None, .. } => Vec::new(),
            ProviderKind::S3 { region, key: Some(key) } => {
                let payload_hash = signature::payload_hash(upload).context(|| format!("cannot read the entry {id}"))?;
                key.sign(region, method, &address, &payload_hash, SystemTime::now())
            }
            ProviderKind::Azure => azure_headers(upload),
        };
        Ok(HttpRequest {
            method,
            address,
            headers,
            upload,
        })
    }

    fn upload_method(&self) -> &str {
        match &self.kind {
            ProviderKind::Http { upload_method, .. } => upload_method,
            ProviderKind::S3 { .. } | ProviderKind::Azure => "PUT",
        }
    }
}

fn azure_headers(upload: Option<&Path>) -> Vec<(String, String)> {
    let mut headers = Vec::new();
    if upload.is_some() {
        headers.push(("x-ms-blob-type".to_owned(), "BlockBlob".to_owned()));
        // As in Rush, a blob that exists is left as it is.
        headers.push((KEEP_BLOB_HEADER.to_owned(), "*".to_owned()));
    }
    headers.push(("x-ms-version".to_owned(), AZURE_API_VERSION.to_owned()));
    headers
}

fn folder_prefix(name: Option<&str>) -> String {
    match name {
        None | Some("") => String::new(),
        Some(name) => encode_name(name) + "/",
    }
}

/// Rush's variable comes first, then those of AWS, then Rush's file.
fn find_s3_key(environment: &Environment, credential_id: &CredentialId) -> Result<Option<AccessKey>> {
    if let Some(credential) = credentials::from_environment(environment) {
        return parse_s3_key(&credential).map(Some);
    }

    let variable = |name| credentials::variable(environment, name).map(str::to_owned);
    match (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")) {
        (Some(id), Some(secret)) => {
            return Ok(Some(AccessKey {
                id,
                secret,
                session_token: variable("AWS_SESSION_TOKEN"),
            }));
        }
        (None, None) => {}
        _ => bail!("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither"),
    }

    match credentials::stored(environment, credential_id)? {
        Some(credential) => parse_s3_key(&credential).map(Some),
        None => Ok(None),
    }
}

fn parse_s3_key(credential: &str) -> Result<AccessKey> {
    let parts: Vec<&str> = credential.split(':').collect();
    let (id, secret, session_token) = match parts[..] {
        [id, secret] | [id, secret, ""] => (id, secret, None),
        [id, secret, token] => (id, secret, Some(token.to_owned())),
        _ => bail!("the credential for S3 must be <key id>:<secret> or <key id>:<secret>:<session token>"),
    };
    Ok(AccessKey {
        id: id.to_owned(),
        secret: secret.to_owned(),
        session_token,
    })
}
