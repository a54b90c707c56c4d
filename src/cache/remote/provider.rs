//! The address of an entry at each provider, and what a request for it must carry.

use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::address::{Url, encode_name, encode_path};
use super::credentials;
use super::curl::HttpRequest;
use super::signature::{self, AccessKey};
use crate::base::{Context, Environment, Result, bail};
use crate::workspace::{AzureConfiguration, HttpConfiguration, S3Configuration};

/// The first in which one request can upload 5,000 MiB.
const AZURE_API_VERSION: &str = "2019-12-12";

#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteProvider {
    /// An entry's address is this with its id added to the path.
    pub base: Url,
    pub protocol: ProviderKind,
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
        let credential =
            credentials::from_any_source(environment, &base.with_secrets(), settings.is_cache_write_allowed)?;
        let mut headers: Vec<_> = settings.headers.clone().into_iter().collect();
        if !headers
            .iter()
            .any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
        {
            headers.extend(credential.map(|credential| ("Authorization".to_owned(), credential)));
        }
        // Rush resolves the prefix as a relative URL.
        let prefix = encode_path(settings.cache_key_prefix.as_deref().unwrap_or_default());
        base.path = if prefix.starts_with('/') {
            prefix
        } else {
            base.path + &prefix
        };
        let upload_method = settings.upload_method.as_deref().unwrap_or("PUT").to_owned();
        Ok(Self {
            base,
            protocol: ProviderKind::Http { upload_method, headers },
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
        let key = s3_key(
            environment,
            &format!("aws-s3|{region}|{endpoint}"),
            settings.is_cache_write_allowed,
        )?;
        let key = credentials::require(key, settings.is_cache_write_allowed)?;
        Ok(Self {
            base,
            protocol: ProviderKind::S3 { region, key },
        })
    }

    pub fn azure(settings: &AzureConfiguration, environment: &Environment) -> Result<Self> {
        let (account, container) = (&settings.storage_account_name, &settings.storage_container_name);
        let endpoint = settings
            .storage_endpoint
            .clone()
            .filter(|endpoint| !endpoint.is_empty());
        let endpoint = endpoint.unwrap_or_else(|| format!("https://{account}.blob.core.windows.net"));
        let mut base = Url::parse(&endpoint, "storageEndpoint")?.into_folder();
        base.path += &(folder_prefix(Some(container)) + &folder_prefix(settings.blob_prefix.as_deref()));

        let cloud = settings.azure_environment.as_deref().unwrap_or("AzurePublicCloud");
        let key = format!("azure-blob-storage|{cloud}|{account}|{container}");
        let signature = credentials::from_any_source(environment, &key, settings.is_cache_write_allowed)?;
        let is_required = settings.is_cache_write_allowed || settings.read_requires_authentication;
        base.query =
            credentials::require(signature, is_required)?.map(|query| query.trim_start_matches('?').to_owned());
        Ok(Self {
            base,
            protocol: ProviderKind::Azure,
        })
    }

    pub fn address(&self, id: &str) -> Url {
        let mut address = self.base.clone();
        address.path += &if let ProviderKind::Http { .. } = self.protocol {
            encode_path(id)
        } else {
            encode_name(id)
        };
        address
    }

    /// A download, or the upload of a file.
    pub fn request<'a>(&'a self, id: &str, upload: Option<&'a Path>) -> Result<HttpRequest<'a>> {
        let address = self.address(id);
        let mut method = if upload.is_some() { "PUT" } else { "GET" };
        let headers = match &self.protocol {
            ProviderKind::Http { upload_method, headers } => {
                method = upload.map_or(method, |_| upload_method);
                headers.clone()
            }
            ProviderKind::S3 { key: None, .. } => Vec::new(),
            ProviderKind::S3 { region, key: Some(key) } => {
                let payload_hash = signature::payload_hash(upload).context(|| format!("cannot read the entry {id}"))?;
                key.sign(region, method, &address, &payload_hash, SystemTime::now())
            }
            ProviderKind::Azure => {
                // As in Rush, a blob that exists is left as it is.
                let for_upload = upload.map(|_| [("x-ms-blob-type", "BlockBlob"), ("If-None-Match", "*")]);
                let headers = for_upload
                    .into_iter()
                    .flatten()
                    .chain([("x-ms-version", AZURE_API_VERSION)]);
                headers
                    .map(|(name, value)| (name.to_owned(), value.to_owned()))
                    .collect()
            }
        };
        Ok(HttpRequest {
            method,
            address,
            headers,
            upload,
        })
    }
}

fn folder_prefix(name: Option<&str>) -> String {
    name.filter(|name| !name.is_empty())
        .map_or(String::new(), |name| encode_name(name) + "/")
}

fn s3_key(environment: &Environment, stored_key: &str, is_for_writing: bool) -> Result<Option<AccessKey>> {
    let parse = |credential: String| match *credential.split(':').collect::<Vec<_>>() {
        [id, secret, ref token @ ..] if token.len() < 2 => {
            let session_token = token
                .first()
                .filter(|token| !token.is_empty())
                .map(|&token| token.to_owned());
            Ok(AccessKey {
                id: id.to_owned(),
                secret: secret.to_owned(),
                session_token,
            })
        }
        _ => bail!("the credential for S3 must be <key id>:<secret> or <key id>:<secret>:<session token>"),
    };
    if let Some(credential) = credentials::from_environment(environment) {
        return parse(credential).map(Some);
    }
    let variable = |name| credentials::variable(environment, name).map(str::to_owned);
    match (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")) {
        (Some(id), Some(secret)) => Ok(Some(AccessKey {
            id,
            secret,
            session_token: variable("AWS_SESSION_TOKEN"),
        })),
        (None, None) => credentials::stored(environment, stored_key, is_for_writing)?
            .map(parse)
            .transpose(),
        _ => bail!("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither"),
    }
}
