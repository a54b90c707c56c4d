//! Loads the configuration of a cobuild: cobuild.json, its variables, and the options of Rush's Redis plugin.

use std::fmt::{self, Debug, Display};

use percent_encoding::percent_decode_str;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::json;
use super::plugins::{Plugin, PluginProvider, options_file};
use super::repository::Repository;
use super::variables;
use crate::base::{Context, Environment, Result, bail};
use crate::workspace::read_set::ReadSet;
use crate::workspace::support::{HandOverReason, Refusal};

const DEFAULT_HOST: &str = "localhost";
const DEFAULT_PORT: u16 = 6379;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CobuildConfiguration {
    pub context_id: String,
    pub runner_id: Option<String>,
    /// Whether an uncacheable operation with no consumers takes part, under an id that holds for this context only.
    pub allows_log_only_leaves: bool,
    pub locks: LockProvider,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LockProvider {
    Redis(RedisServer),
    Plugin(PluginProvider),
}

/// Its serialised form holds the password, and is only for a helper's stdin.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedisServer {
    pub is_secure: bool,
    pub host: String,
    pub port: u16,
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: Option<u32>,
    pub client_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct CobuildJson {
    #[serde(default, rename = "$schema")]
    _schema: IgnoredAny,
    cobuild_feature_enabled: bool,
    cobuild_lock_provider: String,
}

/// `socket` is left to native Rush, because the plugin's schema describes it but its code replaces it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct RedisOptionsJson {
    url: Option<String>,
    username: Option<String>,
    password: Option<String>,
    password_environment_variable: Option<String>,
    database: Option<u32>,
    name: Option<String>,
    #[serde(rename = "$schema")]
    _schema: IgnoredAny,
    /// The connection is used every ten seconds anyway.
    #[serde(rename = "pingInterval")]
    _ping_interval: IgnoredAny,
}

impl CobuildConfiguration {
    /// `None` unless the request is part of a cobuild.
    pub(in crate::workspace) fn load(
        repository: &Repository,
        environment: &Environment,
        read_set: &mut ReadSet,
    ) -> Result<Option<Self>, Refusal> {
        let Some(context_id) = environment.non_empty("RUSH_COBUILD_CONTEXT_ID") else {
            return Ok(None);
        };

        let path = repository.configuration_file("cobuild.json");
        let file: Option<CobuildJson> = json::load(&path, read_set)?;
        let Some(file) = file.filter(|file| file.cobuild_feature_enabled) else {
            return Ok(None);
        };

        let name = file.cobuild_lock_provider;
        let plugins = Plugin::load_all(repository, read_set)?;
        let locks = match plugins.iter().find(|plugin| plugin.is_redis_lock_provider()) {
            Some(plugin) if name == "redis" => {
                LockProvider::Redis(RedisServer::load(plugin, repository, environment, read_set)?)
            }
            _ => LockProvider::Plugin(PluginProvider {
                name,
                settings: json::load(&path, read_set)?.unwrap_or_default(),
            }),
        };

        Ok(Some(Self {
            context_id: context_id.to_owned(),
            runner_id: environment.non_empty("RUSH_COBUILD_RUNNER_ID").map(str::to_owned),
            allows_log_only_leaves: variables::is_switched_on(
                environment,
                "RUSH_COBUILD_LEAF_PROJECT_LOG_ONLY_ALLOWED",
            ),
            locks,
        }))
    }
}

impl RedisServer {
    fn load(
        plugin: &Plugin,
        repository: &Repository,
        environment: &Environment,
        read_set: &mut ReadSet,
    ) -> Result<Self, Refusal> {
        let path = options_file(repository, &plugin.plugin_name);
        let options: RedisOptionsJson = json::load(&path, read_set)?.unwrap_or_default();
        let server = Self::new(options, environment).context(|| path.display())?;
        if server.is_secure && !cfg!(feature = "redis-tls") {
            return Err(HandOverReason::RedisWithoutTls.into());
        }
        Ok(server)
    }

    /// What the URL gives wins over the other options.
    fn new(options: RedisOptionsJson, environment: &Environment) -> Result<Self> {
        let password = match options.password_environment_variable {
            None => options.password,
            Some(name) => match environment.get(&name) {
                Some(value) => Some(value.to_owned()),
                None => bail!("passwordEnvironmentVariable names {name}, which is not set"),
            },
        };
        let Some(server) = Self::parse(options.url.as_deref().unwrap_or("redis://")) else {
            bail!("the url must have the form redis[s]://[[user][:password]@][host][:port][/database]");
        };
        Ok(Self {
            username: server.username.or(options.username),
            password: server.password.or(password).filter(|password| !password.is_empty()),
            database: server.database.or(options.database),
            client_name: options.name,
            ..server
        })
    }

    fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.trim().split_once("://")?;
        if !matches!(scheme, "redis" | "rediss") {
            return None;
        }
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (username, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        // The colons of an IPv6 address are within brackets.
        let (host, port) = match address.rsplit_once(':') {
            Some(host_and_port) if !address.ends_with(']') => host_and_port,
            _ => (address, ""),
        };

        let port = match port {
            "" => DEFAULT_PORT,
            digits => digits.parse().ok()?,
        };
        let database = match database {
            "" => None,
            digits => Some(digits.parse().ok()?),
        };
        Some(Self {
            is_secure: scheme == "rediss",
            host: decode_url_part(host.trim_matches(['[', ']'])).unwrap_or_else(|| DEFAULT_HOST.to_owned()),
            port,
            username: decode_url_part(username),
            password: decode_url_part(password),
            database,
            client_name: None,
        })
    }
}

/// `None` for a part that is left out.
fn decode_url_part(text: &str) -> Option<String> {
    if text.is_empty() {
        return None;
    }
    Some(percent_decode_str(text).decode_utf8_lossy().into_owned())
}

impl Display for RedisServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Redis at {}:{}", self.host, self.port)
    }
}

/// Shows the address only, because the rest holds the password.
impl Debug for RedisServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_url_and_the_other_options_name_one_server() {
        let environment = Environment([("SECRET".to_owned(), "variable".to_owned())].into());
        for (options, expected) in [
            (json!({}), "false localhost 6379 None None None"),
            (
                json!({ "url": "rediss://me:p%40ss@[::1]:7/2" }),
                r#"true ::1 7 Some("me") Some("p@ss") Some(2)"#,
            ),
            (
                json!({ "url": "redis://[::1]/", "database": 3 }),
                "false ::1 6379 None None Some(3)",
            ),
            (
                json!({ "password": "file", "passwordEnvironmentVariable": "SECRET" }),
                r#"None Some("variable")"#,
            ),
            (
                json!({ "url": "redis://:url@h", "passwordEnvironmentVariable": "SECRET" }),
                r#"None Some("url")"#,
            ),
            (
                json!({ "passwordEnvironmentVariable": "UNSET" }),
                "names UNSET, which is not set",
            ),
            (json!({ "url": "http://h" }), "must have the form"),
            (json!({ "url": "redis://:se/cret@h" }), "must have the form"),
        ] {
            let found = match RedisServer::new(serde_json::from_value(options.clone()).unwrap(), &environment) {
                Ok(RedisServer {
                    is_secure,
                    host,
                    port,
                    username,
                    password,
                    database,
                    ..
                }) => {
                    format!("{is_secure} {host} {port} {username:?} {password:?} {database:?}")
                }
                Err(error) => error.to_string(),
            };
            assert!(found.contains(expected), "{options}: {found}");
        }
    }
}
