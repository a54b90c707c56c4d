//! Starts real cache servers on loopback, with their data in temporary folders. It uses no other fixture.
//!
//! `nginx`, `weed` (SeaweedFS) and `azurite-blob` are looked up on `PATH`, and a test that needs one fails without it.

use std::fmt;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, sockopt};
use serde_json::{Value, json};
use tempfile::TempDir;

const START_TIME_MAX: Duration = Duration::from_secs(120);
const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// It ends when this value is dropped.
pub struct Server {
    /// The content of a `build-cache.json` that reads and writes here.
    pub configuration: Value,
    /// For `RUSH_BUILD_CACHE_CREDENTIAL`.
    pub credential: String,
    /// Well-formed, but refused.
    pub wrong_credential: String,
    /// The scheme, host and port.
    pub origin: String,
    process: Child,
    folder: TempDir,
    /// What it leaves outside its folder.
    leftover_files: Vec<PathBuf>,
    _ports: Vec<Port>,
}

/// A loopback port that the kernel gives to nobody else while this exists, before its server starts and after it stops.
///
/// The socket is bound but never listens, so a server that names the port and sets `SO_REUSEADDR`, as all do, can.
pub struct Port {
    number: u16,
    _socket: OwnedFd,
}

impl Port {
    pub(super) fn reserve() -> Self {
        let holder = socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
        socket::setsockopt(&holder, sockopt::ReuseAddr, &true).unwrap();
        socket::bind(holder.as_raw_fd(), &SockaddrIn::new(127, 0, 0, 1, 0)).unwrap();
        Self {
            number: socket::getsockname::<SockaddrIn>(holder.as_raw_fd()).unwrap().port(),
            _socket: holder,
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(formatter)
    }
}

impl Server {
    /// nginx with WebDAV. `locations` is more configuration for its `server` block.
    pub fn http(locations: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let port = Port::reserve();
        let temp_paths =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
        let nginx_conf = format!(
            r#"daemon off; master_process off; pid pid; error_log stderr; events {{}}
            http {{
                {temp_paths}
                log_format requests '$request_method $request_uri $status $http_authorization $http_x_team';
                server {{
                    listen 127.0.0.1:{port};
                    access_log requests requests;
                    root .;
                    location = /ready {{ access_log off; return 200; }}
                    location /cache/ {{
                        if ($http_authorization != "Bearer open-sesame") {{ return 401; }}
                        dav_methods PUT;
                        create_full_put_path on;
                        client_max_body_size 0;
                    }}
                    {locations}
                }}
            }}"#,
            temp_paths = temp_paths.join(" ")
        );
        fs::write(folder.path().join("nginx.conf"), nginx_conf).unwrap();
        let process = start(
            Command::new("nginx")
                .arg("-p")
                .arg(folder.path())
                .args(["-c", "nginx.conf"]),
            &folder,
        );
        let origin = format!("http://127.0.0.1:{port}");
        let settings = json!({ "url": format!("{origin}/cache"), "isCacheWriteAllowed": true });
        let mut server = Self {
            configuration: configuration("http", "httpConfiguration", settings),
            credential: "Bearer open-sesame".into(),
            wrong_credential: "Bearer not-sesame".into(),
            origin,
            process,
            folder,
            leftover_files: Vec::new(),
            _ports: vec![port],
        };
        server.request_until_accepted("/ready", &[]);
        server
    }

    /// SeaweedFS, which checks signatures.
    pub fn s3() -> Self {
        let folder = TempDir::new().unwrap();
        let ports = [(); 8].map(|()| Port::reserve());
        let key = json!({ "accessKey": "builder", "secretKey": "open-sesame" });
        let identities = json!({ "identities": [{ "name": "builder", "credentials": [key], "actions": ["Admin"] }] });
        fs::write(folder.path().join("s3.json"), identities.to_string()).unwrap();
        let mut weed = Command::new("weed");
        weed.args([
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
        ])
        .args([
            "-master.peers=none",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
        ])
        .args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"])
        .args(["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        let mut leftover_files = Vec::new();
        for (service, ports) in ["s3", "master", "volume", "filer"].into_iter().zip(ports.chunks(2)) {
            weed.args([
                format!("-{service}.port={}", ports[0]),
                format!("-{service}.port.grpc={}", ports[1]),
            ]);
            // No option moves these.
            leftover_files.push(format!("/tmp/seaweedfs-{service}-grpc-{}.sock", ports[1]).into());
        }
        let process = start(&mut weed, &folder);
        let origin = format!("http://127.0.0.1:{}", ports[0]);
        let settings =
            json!({ "s3Endpoint": origin, "s3Region": "us-east-1", "s3Prefix": "cache", "isCacheWriteAllowed": true });
        let mut server = Self {
            configuration: configuration("amazon-s3", "amazonS3Configuration", settings),
            credential: "builder:open-sesame".into(),
            wrong_credential: "builder:not-sesame".into(),
            origin,
            process,
            folder,
            leftover_files,
            _ports: ports.into(),
        };
        let put = [
            "-X",
            "PUT",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            "builder:open-sesame",
        ];
        server.request_until_accepted("/cache", &put);
        // The gateway answers before there is a volume to write to.
        let body = ["--data-binary", "ready", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"];
        server.request_until_accepted("/cache/ready", &[&put[..], &body].concat());
        server
    }

    /// Azurite, with a private container.
    pub fn azure() -> Self {
        let folder = TempDir::new().unwrap();
        let port = Port::reserve();
        let mut azurite = Command::new("azurite-blob");
        azurite.args([
            "--blobHost",
            "127.0.0.1",
            "--blobPort",
            &port.to_string(),
            "--disableTelemetry",
        ]);
        // The key is "open-sesame" in Base64.
        azurite
            .args(["--inMemoryPersistence", "--skipApiVersionCheck"])
            .env("AZURITE_ACCOUNTS", "builds:b3Blbi1zZXNhbWU=");
        let process = start(&mut azurite, &folder);
        let origin = format!("http://127.0.0.1:{port}");
        let settings = json!({
            "storageEndpoint": format!("{origin}/builds"),
            "storageAccountName": "builds",
            "storageContainerName": "cache",
            "isCacheWriteAllowed": true,
        });
        let mut server = Self {
            configuration: configuration("azure-blob-storage", "azureBlobStorageConfiguration", settings),
            credential: shared_access_signature("open-sesame"),
            wrong_credential: shared_access_signature("not-sesame"),
            origin,
            process,
            folder,
            leftover_files: Vec::new(),
            _ports: vec![port],
        };
        let create_container = format!("/builds/cache?restype=container&{}", server.credential);
        server.request_until_accepted(&create_container, &["-X", "PUT"]);
        server
    }

    /// For nginx, the root of what it serves: entries are in `cache/`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What nginx was asked since the last call: method, path, status, and the `Authorization` and `X-Team` headers.
    pub fn take_requests(&mut self) -> Vec<String> {
        // It logs a request after answering it, and before it turns to the next.
        self.request_until_accepted("/ready", &[]);
        let path = self.folder().join("requests");
        let lines = fs::read_to_string(&path).unwrap().lines().map(str::to_owned).collect();
        File::create(path).unwrap();
        lines
    }

    pub fn stop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    fn request_until_accepted(&mut self, path: &str, arguments: &[&str]) {
        let started = Instant::now();
        loop {
            let mut curl = Command::new("curl");
            curl.args([
                "--disable",
                "--silent",
                "--show-error",
                "--fail",
                "--noproxy",
                "*",
                "--max-time",
                "30",
            ]);
            let output = curl
                .args(arguments)
                .arg(format!("{}{path}", self.origin))
                .output()
                .expect("curl is needed");
            if output.status.success() {
                return;
            }
            if self.process.try_wait().unwrap().is_some() || started.elapsed() > START_TIME_MAX {
                panic!(
                    "the server did not start: {output:?}\n{}",
                    fs::read_to_string(self.folder().join("log")).unwrap()
                );
            }
            std::thread::sleep(PROBE_INTERVAL);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        for path in &self.leftover_files {
            let _ = fs::remove_file(path);
        }
    }
}

fn configuration(provider: &str, block: &str, settings: Value) -> Value {
    json!({ "buildCacheEnabled": true, "cacheProvider": provider, block: settings })
}

pub(super) fn start(command: &mut Command, folder: &TempDir) -> Child {
    let log = File::create(folder.path().join("log")).unwrap();
    command
        .current_dir(folder)
        .env("HOME", folder.path())
        .env("TMPDIR", folder.path())
        .stdin(Stdio::null());
    let started = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
    started.unwrap_or_else(|error| panic!("this test needs {:?} on PATH: {error}", command.get_program()))
}

/// An account signature for Azurite, made by the Node that runs it.
fn shared_access_signature(key: &str) -> String {
    let signed = "builds\nrwc\nb\nco\n\n2099-01-01T00:00:00Z\n\n\n2019-12-12\n";
    let script =
        "encodeURIComponent(crypto.createHmac('sha256', process.argv[1]).update(process.argv[2]).digest('base64'))";
    let script = format!("const crypto = require('node:crypto'); {script}");
    let signature = Command::new("node")
        .args(["-p", &script, key, signed])
        .output()
        .expect("node is needed")
        .stdout;
    format!(
        "sv=2019-12-12&ss=b&srt=co&sp=rwc&se=2099-01-01T00%3A00%3A00Z&sig={}",
        String::from_utf8_lossy(&signature).trim()
    )
}
