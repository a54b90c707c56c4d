//! Loads the configuration of the build cache, as one request sees it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::cache_entry_name::EntryNamePattern;
use super::cobuild::{CobuildConfiguration, LockProvider};
use super::json::{self, Dialect};
use super::plugins::PluginProvider;
use super::repository::Repository;
use super::variables;
use crate::base::{Context, Environment, Result, bail};
use crate::workspace::paths;
use crate::workspace::read_set::ReadSet;
use crate::workspace::support::Refusal;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CacheConfiguration {
    /// Where local entries are kept.
    pub folder: PathBuf,
    /// Empty if there is none.
    pub hash_salt: String,
    /// False under `RUSH_BUILD_CACHE_WRITE_ALLOWED=0`, for local and remote entries alike.
    pub write_allowed: bool,
    /// The provider's `isCacheWriteAllowed`, unless `RUSH_BUILD_CACHE_WRITE_ALLOWED` overrides it.
    pub remote_write_allowed: bool,
    pub provider: CacheProvider,
    pub cobuild: Option<CobuildConfiguration>,
    name_pattern: EntryNamePattern,
    hotlinked_subspaces: Vec<String>,
}

/// A credential is not kept here: it is the request's `RUSH_BUILD_CACHE_CREDENTIAL`, or in the user's own file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CacheProvider {
    #[default]
    LocalOnly,
    Http(HttpConfiguration),
    AmazonS3(S3Configuration),
    AzureBlobStorage(AzureConfiguration),
    Plugin(PluginProvider),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct HttpConfiguration {
    pub url: String,
    pub upload_method: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub cache_key_prefix: Option<String>,
    #[serde(default)]
    pub is_cache_write_allowed: bool,
    /// Used by `rush update-cloud-credentials` only.
    token_handler: Option<serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct S3Configuration {
    pub s3_region: String,
    /// Exactly one of this and `s3_endpoint` is set.
    pub s3_bucket: Option<String>,
    pub s3_endpoint: Option<String>,
    pub s3_prefix: Option<String>,
    #[serde(default)]
    pub is_cache_write_allowed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AzureConfiguration {
    pub storage_account_name: String,
    pub storage_container_name: String,
    pub storage_endpoint: Option<String>,
    pub azure_environment: Option<String>,
    pub blob_prefix: Option<String>,
    #[serde(default)]
    pub is_cache_write_allowed: bool,
    #[serde(default)]
    pub read_requires_authentication: bool,
    /// Used by `rush update-cloud-credentials` only, like the next.
    login_flow: Option<String>,
    login_flow_failover: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct BuildCacheJson {
    #[serde(default, rename = "$schema")]
    _schema: IgnoredAny,
    build_cache_enabled: bool,
    cache_provider: String,
    cache_entry_name_pattern: Option<String>,
    #[serde(default)]
    cache_hash_salt: String,
    #[serde(default, rename = "httpConfiguration")]
    _http: IgnoredAny,
    #[serde(default, rename = "amazonS3Configuration")]
    _s3: IgnoredAny,
    #[serde(default, rename = "azureBlobStorageConfiguration")]
    _azure: IgnoredAny,
}

// Only the block of the chosen provider is read. `rush init` leaves the others in the file with no keys.

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HttpBlock {
    http_configuration: HttpConfiguration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct S3Block {
    amazon_s3_configuration: S3Configuration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AzureBlock {
    azure_blob_storage_configuration: AzureConfiguration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UserSettingsJson {
    build_cache_folder: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HotlinkStateJson {
    links_by_subspace: BTreeMap<String, Vec<IgnoredAny>>,
}

impl CacheConfiguration {
    pub fn is_remote(&self) -> bool {
        self.provider != CacheProvider::LocalOnly
    }

    /// `None` if there is no cache or it is turned off.
    pub fn load(
        repository: &Repository,
        environment: &Environment,
        read_set: &mut ReadSet,
    ) -> Result<Option<Self>, Refusal> {
        let Some((path, text)) = configuration_text(repository, environment, read_set)? else {
            return Ok(None);
        };
        let file: BuildCacheJson = json::parse(Dialect::Json5, &path, &text)?;
        if !variables::switch(environment, "RUSH_BUILD_CACHE_ENABLED").unwrap_or(file.build_cache_enabled) {
            return Ok(None);
        }

        let provider = CacheProvider::parse(&file.cache_provider, &path, &text)?;
        let pattern = match file.cache_entry_name_pattern.as_deref() {
            None | Some("") => "[hash]",
            Some(pattern) => pattern,
        };
        let name_pattern = EntryNamePattern::parse(pattern.trim())
            .context(|| format!("{}: the cacheEntryNamePattern {pattern:?}", path.display()))?;

        let temp_folder = repository.temp_folder(environment);
        let hotlinked_subspaces = hotlinked_subspaces(&temp_folder, read_set)?;
        let write_allowed = variables::switch(environment, "RUSH_BUILD_CACHE_WRITE_ALLOWED");
        Ok(Some(Self {
            folder: user_cache_folder(environment, read_set)?
                .unwrap_or_else(|| Self::default_folder(repository, environment)),
            hash_salt: file.cache_hash_salt,
            write_allowed: write_allowed != Some(false),
            remote_write_allowed: write_allowed.unwrap_or(provider.is_write_allowed()),
            provider,
            cobuild: CobuildConfiguration::load(repository, environment, read_set)?,
            name_pattern,
            hotlinked_subspaces,
        }))
    }

    /// Where local entries are kept unless the user's settings name another folder.
    pub fn default_folder(repository: &Repository, environment: &Environment) -> PathBuf {
        repository.temp_folder(environment).join("build-cache")
    }

    pub(in crate::workspace) fn plugin_provider(&self) -> Option<&PluginProvider> {
        match &self.provider {
            CacheProvider::Plugin(provider) => Some(provider),
            _ => None,
        }
    }

    pub(in crate::workspace) fn plugin_lock_provider(&self) -> Option<&PluginProvider> {
        match &self.cobuild.as_ref()?.locks {
            LockProvider::Plugin(provider) => Some(provider),
            LockProvider::Redis(_) => None,
        }
    }

    /// Projects in a subspace with hotlinked packages do not use the cache.
    pub fn is_hotlinked(&self, subspace: &str) -> bool {
        self.hotlinked_subspaces.iter().any(|name| name == subspace)
    }

    /// The id of an entry, which is also its path below `folder`. `hash` is salted already.
    pub fn entry_name(&self, hash: impl Display, project_name: &str, phase_name: &str) -> String {
        self.name_pattern.expand(hash, project_name, phase_name)
    }
}

impl CacheProvider {
    fn parse(name: &str, path: &Path, text: &str) -> Result<Self, Refusal> {
        let dialect = Dialect::Json5;
        let provider = match name {
            "local-only" => Self::LocalOnly,
            "http" => Self::Http(json::parse::<HttpBlock>(dialect, path, text)?.http_configuration),
            "amazon-s3" => Self::AmazonS3(json::parse::<S3Block>(dialect, path, text)?.amazon_s3_configuration),
            "azure-blob-storage" => {
                Self::AzureBlobStorage(json::parse::<AzureBlock>(dialect, path, text)?.azure_blob_storage_configuration)
            }
            _ => Self::Plugin(PluginProvider {
                name: name.to_owned(),
                settings: json::parse(dialect, path, text)?,
            }),
        };
        match &provider {
            Self::Http(http) if !matches!(http.upload_method.as_deref(), None | Some("PUT" | "POST" | "PATCH")) => {
                bail!("{}: the uploadMethod must be PUT, POST or PATCH", path.display())
            }
            Self::AmazonS3(s3) if s3.s3_bucket.is_some() == s3.s3_endpoint.is_some() => {
                bail!("{}: exactly one of s3Bucket and s3Endpoint must be set", path.display())
            }
            _ => Ok(provider),
        }
    }

    fn is_write_allowed(&self) -> bool {
        match self {
            Self::LocalOnly => false,
            Self::Http(http) => http.is_cache_write_allowed,
            Self::AmazonS3(s3) => s3.is_cache_write_allowed,
            Self::AzureBlobStorage(azure) => azure.is_cache_write_allowed,
            // Only the provider itself can say.
            Self::Plugin(_) => true,
        }
    }
}

/// The text of build-cache.json or of what replaces it, with the name to use in errors.
fn configuration_text(
    repository: &Repository,
    environment: &Environment,
    read_set: &mut ReadSet,
) -> Result<Option<(PathBuf, String)>> {
    if let Some(text) = environment.non_empty("RUSH_BUILD_CACHE_OVERRIDE_JSON") {
        return Ok(Some(("RUSH_BUILD_CACHE_OVERRIDE_JSON".into(), text.to_owned())));
    }
    if let Some(path) = environment.non_empty("RUSH_BUILD_CACHE_OVERRIDE_JSON_FILE_PATH") {
        let Some(text) = read_set.read(&repository.root.join(path))? else {
            bail!("RUSH_BUILD_CACHE_OVERRIDE_JSON_FILE_PATH names {path}, which is missing");
        };
        return Ok(Some((path.into(), text)));
    }
    let path = repository.configuration_file("build-cache.json");
    Ok(read_set.read(&path)?.map(|text| (path, text)))
}

fn user_cache_folder(environment: &Environment, read_set: &mut ReadSet) -> Result<Option<PathBuf>> {
    let Some(path) = paths::user_file(environment, "settings.json") else {
        return Ok(None);
    };
    let settings: Option<UserSettingsJson> = json::load(&path, read_set)?;
    let folder = settings
        .and_then(|settings| settings.build_cache_folder)
        .filter(|folder| folder != Path::new(""));
    if folder.as_ref().is_some_and(|folder| folder.is_relative()) {
        bail!("{}: the buildCacheFolder must be an absolute path", path.display());
    }
    Ok(folder)
}

pub(super) fn hotlinked_subspaces(temp_folder: &Path, read_set: &mut ReadSet) -> Result<Vec<String>, Refusal> {
    let state: Option<HotlinkStateJson> = json::load(&temp_folder.join("rush-hotlink-state.json"), read_set)?;
    let Some(mut state) = state else {
        return Ok(Vec::new());
    };
    state.links_by_subspace.retain(|_, links| !links.is_empty());
    Ok(state.links_by_subspace.into_keys().collect())
}
