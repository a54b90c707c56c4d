//! Makes one HTTP request with the system's `curl`. All that can be secret reaches it on stdin.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{self, Command};

use super::url::Url;
use crate::base::{Context, Environment, Error, Result, bail, error};
use crate::cache::tool;

const CONNECT_SECONDS_MAX: &str = "10";
/// A transfer ends when it has moved less than a byte a second for this long.
const STALL_SECONDS_MAX: &str = "30";
const TRANSFER_SECONDS_MAX: &str = "3600";

/// curl's exit codes for a connection that was refused or broke, where another attempt is quick and may work.
const TRANSIENT_CODES: [i32; 8] = [7, 16, 18, 35, 52, 55, 56, 92];
/// Further codes whose messages quote no URL: name lookup, a full disk, timeouts and certificates.
const QUOTABLE_CODES: [i32; 6] = [5, 6, 23, 28, 60, 77];
/// The response has a `Content-Encoding` that curl does not know, or that does not fit its body.
const DECODING_FAILED_CODE: i32 = 61;

/// Proxies that curl would use and Rush does not, so they must not get the credential.
const IGNORED_PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "ALL_PROXY"];

pub struct HttpRequest<'a> {
    pub method: &'a str,
    pub address: Url,
    pub headers: Vec<(String, String)>,
    pub upload: Option<&'a Path>,
}

/// What to do with a body that has a `Content-Encoding`.
#[derive(Clone, Copy, PartialEq)]
enum Decoding {
    Decode,
    Keep,
}

pub struct HttpResponse {
    pub status: u16,
    /// Where a redirect points.
    pub location: Option<Url>,
    /// The reason that S3 and Azure give for a failure, such as `NoSuchBucket`.
    pub code: Option<String>,
}

/// No whole response came.
pub struct NoResponse {
    pub cause: Error,
    pub is_transient: bool,
}

impl From<Error> for NoResponse {
    fn from(cause: Error) -> Self {
        Self {
            cause,
            is_transient: false,
        }
    }
}

/// Follows no redirect. The response's body replaces the content of `body`.
pub fn send(request: &HttpRequest, body: &File, environment: &Environment) -> Result<HttpResponse, NoResponse> {
    let output = match request.upload {
        Some(_) => run(request, Decoding::Keep, body, environment)?,
        None => download(request, body, environment)?,
    };

    // The last line is that of `--write-out`.
    let stderr = String::from_utf8_lossy(&output.stderr);
    let last_line = stderr.lines().last().unwrap_or_default();
    if output.status.success()
        && let Some((status, location)) = last_line.split_once(' ')
    {
        let status = status.parse().context(|| "curl gave no status")?;
        return Ok(HttpResponse {
            status,
            location: Url::parse(location, "").ok(),
            code: if status >= 300 { error_code(body) } else { None },
        });
    }
    Err(describe_failure(&output))
}

fn download(request: &HttpRequest, body: &File, environment: &Environment) -> Result<process::Output> {
    let output = run(request, Decoding::Decode, body, environment)?;
    // Some stores name an encoding that they have not applied, or call the entry's own gzip one.
    if output.status.code() == Some(DECODING_FAILED_CODE) || is_uncompressed_archive(body) {
        return run(request, Decoding::Keep, body, environment);
    }
    Ok(output)
}

fn is_uncompressed_archive(body: &File) -> bool {
    const MAGIC_OFFSET: u64 = 257;
    let mut magic = [0; 5];
    body.read_exact_at(&mut magic, MAGIC_OFFSET).is_ok() && &magic == b"ustar"
}

fn run(
    request: &HttpRequest,
    decoding: Decoding,
    mut body: &File,
    environment: &Environment,
) -> Result<process::Output> {
    let attempt = || "cannot run curl";
    body.set_len(0).and_then(|()| body.rewind()).context(attempt)?;
    let mut curl = command(request, environment)?;
    if decoding == Decoding::Decode {
        // Like Rush, this asks for no encoding, since an entry is compressed already.
        curl.args(["--compressed", "--header", "Accept-Encoding:"]);
    }
    curl.stdout(body.try_clone().context(attempt)?);
    curl.output().context(attempt)
}

fn command(request: &HttpRequest, environment: &Environment) -> Result<Command> {
    let mut curl = environment.command("curl", Path::new("/"))?;
    for name in IGNORED_PROXY_VARIABLES {
        curl.env_remove(name);
    }
    // `--disable` keeps `~/.curlrc` out, but only as the first argument.
    curl.args(["--disable", "--silent", "--show-error", "--globoff", "--config", "-"])
        .args([
            "--connect-timeout",
            CONNECT_SECONDS_MAX,
            "--max-time",
            TRANSFER_SECONDS_MAX,
        ])
        .args(["--speed-limit", "1", "--speed-time", STALL_SECONDS_MAX])
        .args(["--user-agent", concat!("rushd/", env!("CARGO_PKG_VERSION"))])
        .args(["--write-out", "%{stderr}%{http_code} %{redirect_url}"]);
    if let Some(path) = request.upload {
        curl.args(["--request", request.method, "--upload-file"]).arg(path);
    }
    curl.stdin(tool::memory_file(configuration(request, environment)?.as_bytes())?);
    Ok(curl)
}

fn describe_failure(output: &process::Output) -> NoResponse {
    let code = output.status.code().unwrap_or(-1);
    let is_transient = TRANSIENT_CODES.contains(&code);
    let message = tool::first_line(&output.stderr);
    // A proxy's address, which may hold a password, is quoted when it cannot be parsed.
    let is_quotable = (is_transient || QUOTABLE_CODES.contains(&code)) && !message.contains('@');
    let cause = if is_quotable {
        Error::new(message)
    } else {
        error!("curl failed ({})", output.status)
    };
    NoResponse { cause, is_transient }
}

fn configuration(request: &HttpRequest, environment: &Environment) -> Result<String> {
    let mut text = option("url", &request.address.with_secrets()).context(|| "the address")?;
    for (name, value) in &request.headers {
        if !is_header_name(name) {
            bail!("{name:?} is not the name of a header");
        }
        // To curl, a colon with nothing after it means to leave the header out.
        let header = if value.trim().is_empty() {
            format!("{name};")
        } else {
            format!("{name}: {value}")
        };
        text += &option("header", &header).context(|| format!("the {name} header"))?;
    }

    // Rush takes these two for either scheme, where curl ignores the second.
    if let Some(proxy) = environment
        .non_empty("HTTPS_PROXY")
        .or(environment.non_empty("HTTP_PROXY"))
    {
        text += &option("proxy", proxy).context(|| "the proxy's address")?;
    }
    Ok(text)
}

fn is_header_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty() && name.bytes().all(is_allowed)
}

/// One line of curl's configuration file.
fn option(name: &str, value: &str) -> Result<String> {
    if value.contains(|character: char| character.is_ascii_control() && character != '\t') {
        bail!("it holds a line break or another control character");
    }
    Ok(format!(
        "{name} = \"{}\"\n",
        value.replace('\\', "\\\\").replace('"', "\\\"")
    ))
}

/// Takes nothing else from the body, because S3 repeats the request's credentials there.
fn error_code(body: &File) -> Option<String> {
    let mut start = [0; 1024];
    let length = body.read_at(&mut start, 0).ok()?;
    let text = String::from_utf8_lossy(&start[..length]);
    let (_, after_tag) = text.split_once("<Code>")?;
    let (code, _) = after_tag.split_once("</Code>")?;
    if !code.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return None;
    }
    Some(code.to_owned())
}
