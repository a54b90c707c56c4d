//! Starts a real Redis on loopback, and makes checkouts that cobuild through it.
//!
//! `redis-server` and `redis-cli` are looked up on `PATH`, and `openssl` for TLS. A test that needs one fails without it.

use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::builder::Builder;
use super::process::Launch;
use super::servers::{Port, Server, start};
use super::stream::WAIT_TIMEOUT;
use super::workspace::Workspace;

pub const PASSWORD: &str = "open-sesame";
const PLUGIN: &str = "rush-redis-cobuild-plugin";
const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// It ends when this value is dropped.
pub struct Redis {
    pub port: Port,
    /// What a cobuild connects to.
    pub url: String,
    process: Child,
    folder: TempDir,
    _tls_port: Port,
}

/// The servers of a cobuild.
pub struct Cobuild {
    pub redis: Redis,
    pub cache: Server,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Plain,
    Tls,
}

impl Redis {
    pub fn new(transport: Transport) -> Self {
        let folder = TempDir::new().unwrap();
        let port = Port::reserve();
        let tls_port = Port::reserve();
        let mut server = Command::new("redis-server");
        server.args([
            "--bind",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--save",
            "",
            "--requirepass",
            PASSWORD,
        ]);
        if transport == Transport::Tls {
            let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem \
                           -out certificate.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
            Command::new("openssl")
                .args(request.split_whitespace())
                .current_dir(&folder)
                .run()
                .success();
            server.args(["--tls-port", &tls_port.to_string(), "--tls-auth-clients", "no"]);
            server.args(["--tls-cert-file", "certificate.pem", "--tls-key-file", "key.pem"]);
        }
        let url = if transport == Transport::Tls {
            format!("rediss://127.0.0.1:{tls_port}")
        } else {
            format!("redis://127.0.0.1:{port}")
        };
        let redis = Self {
            port,
            url,
            process: start(&mut server, &folder),
            folder,
            _tls_port: tls_port,
        };
        redis.wait_until("PING", |reply| reply == "PONG");
        redis
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("certificate.pem")
    }

    /// The words are split at white space.
    pub fn client(&self, words: &str) -> Command {
        let mut client = Command::new("redis-cli");
        client
            .args(["-h", "127.0.0.1", "-p", &self.port.to_string()])
            .env("REDISCLI_AUTH", PASSWORD);
        client.args(words.split_whitespace());
        client
    }

    pub fn call(&self, words: &str) -> String {
        self.client(words).run().stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn wait_until(&self, words: &str, fits: impl Fn(&str) -> bool) {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while !fits(&self.call(words)) {
            assert!(
                Instant::now() < deadline,
                "not the awaited answer: {}",
                self.client(words).run()
            );
            std::thread::sleep(PROBE_INTERVAL);
        }
    }

    /// The matching keys in order, each with its value.
    pub fn entries(&self, pattern: &str) -> Vec<(String, String)> {
        let keys = self.call(&format!("KEYS {pattern}"));
        let mut entries: Vec<_> = keys
            .lines()
            .map(|key| (key.to_owned(), self.call(&format!("GET {key}"))))
            .collect();
        entries.sort();
        entries
    }

    pub fn stop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Cobuild {
    pub fn new() -> Self {
        Self {
            redis: Redis::new(Transport::Plain),
            cache: Server::http(""),
        }
    }

    pub fn checkout(&self, builder: &Builder) -> Workspace {
        configure(builder.clone(), &self.redis.url, self.cache.configuration.clone()).create()
    }

    /// Makes the command a runner in the context `run-1`.
    pub fn join(&self, mut command: Command) -> Command {
        command
            .env("RUSH_COBUILD_CONTEXT_ID", "run-1")
            .env("REDIS_PASSWORD", PASSWORD);
        command.env("RUSH_BUILD_CACHE_CREDENTIAL", &self.cache.credential);
        command
    }
}

/// Adds what `rush update` leaves of the Redis plugin, and the configuration of a cobuild.
pub fn configure(builder: Builder, url: &str, build_cache: Value) -> Builder {
    let package = format!("@rushstack/{PLUGIN}");
    builder
        .json("common/config/rush/build-cache.json", build_cache)
        .json(
            "common/config/rush/cobuild.json",
            json!({ "cobuildFeatureEnabled": true, "cobuildLockProvider": "redis" }),
        )
        .json(
            "common/config/rush/rush-plugins.json",
            json!({ "plugins": [{ "packageName": package, "pluginName": PLUGIN, "autoinstallerName": "plugins" }] }),
        )
        .json(
            &format!("common/autoinstallers/plugins/rush-plugins/{package}/rush-plugin-manifest.json"),
            json!({ "plugins": [{ "pluginName": PLUGIN, "description": "", "entryPoint": "lib/index.js" }] }),
        )
        .json(
            &format!("common/config/rush-plugins/{PLUGIN}.json"),
            json!({ "url": url, "passwordEnvironmentVariable": "REDIS_PASSWORD" }),
        )
}
