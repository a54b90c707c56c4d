//! Tests addresses, credentials, and transfers with real servers. Only the ignored tests make requests, on loopback.

#[path = "../../../tests/support/servers.rs"]
mod servers;

use std::fs;
use std::process::Command;

use serde_json::{Value, from_value, json};
use tempfile::TempDir;

use self::servers::Server;
use super::*;

const CREDENTIAL: &str = "RUSH_BUILD_CACHE_CREDENTIAL";
/// With every kind of character that a name pattern can put in an id.
const ID: &str = "@scope/a+b/0123";

/// `settings` is the content of a `build-cache.json`.
fn remote(settings: &Value, variables: &[(&str, &str)]) -> Result<RemoteCache> {
    let block = |name: &str| settings.get(name).cloned();
    let mut configuration = CacheConfiguration::default();
    configuration.remote_write_allowed = true;
    configuration.provider = if let Some(http) = block("httpConfiguration") {
        CacheProvider::Http(from_value(http).unwrap())
    } else if let Some(s3) = block("amazonS3Configuration") {
        CacheProvider::AmazonS3(from_value(s3).unwrap())
    } else {
        CacheProvider::AzureBlobStorage(from_value(block("azureBlobStorageConfiguration").unwrap()).unwrap())
    };

    let mut environment = Environment::default();
    environment.set("PATH", std::env::var("PATH").unwrap());
    for &(name, value) in variables {
        environment.set(name, value);
    }

    let remote = RemoteCache::new(&configuration, &environment)?.unwrap();
    assert!(!format!("{remote:?}").contains("sesame"));
    Ok(from_value(json!(remote)).unwrap())
}

/// `expected` is a part of the request's address and headers, or of the error.
#[track_caller]
fn check_request(settings: &Value, variables: &[(&str, &str)], expected: &str) {
    let shown = match remote(settings, variables) {
        Err(error) => format!("error: {error}"),
        Ok(remote) => {
            let request = remote.provider.request(ID, None).unwrap();
            let headers: String = request
                .headers
                .iter()
                .map(|(name, value)| format!("{name}: {value}; "))
                .collect();
            format!("{} {headers}end", request.address.with_secrets())
        }
    };
    assert!(shown.contains(expected), "{shown}");
}

#[test]
fn addresses_are_those_of_rush() {
    let http = |url: &str, prefix: &str| json!({ "httpConfiguration": { "url": url, "cacheKeyPrefix": prefix } });
    check_request(
        &http("HTTPS://Cache.test:443", ""),
        &[],
        "https://cache.test/@scope/a+b/0123 end",
    );
    check_request(
        &http("http://u:sesame@cache.test/a b", "é-"),
        &[],
        "http://u:sesame@cache.test/a%20b/%C3%A9-@scope/",
    );
    check_request(&http("http://cache.test/a/", "/b/"), &[], "http://cache.test/b/@scope/");
    check_request(
        &http("file:///etc", ""),
        &[],
        "error: the url of httpConfiguration is not a URL",
    );

    let s3 =
        |region: &str| json!({ "amazonS3Configuration": { "s3Region": region, "s3Bucket": "b", "s3Prefix": "p" } });
    check_request(
        &s3("us-east-1"),
        &[],
        "https://b.s3.amazonaws.com/p/%40scope/a%2Bb/0123 end",
    );
    check_request(&s3("eu-west-1"), &[], "https://b.s3-eu-west-1.amazonaws.com/p/");

    let azure = json!({ "storageAccountName": "a", "storageContainerName": "c", "blobPrefix": "p" });
    let expected = "https://a.blob.core.windows.net/c/p/%40scope/a%2Bb/0123?sig=sesame ";
    check_request(
        &json!({ "azureBlobStorageConfiguration": azure }),
        &[(CREDENTIAL, "?sig=sesame\n")],
        expected,
    );
}

#[test]
fn credentials_come_from_variables_and_then_from_the_file() {
    let folder = TempDir::new().unwrap();
    let home = ("HOME", folder.path().to_str().unwrap());
    let path = folder.path().join(".rush-user/credentials.json");
    let entries = json!({
        "http://cache.test/": { "expires": 0, "credential": "reader" },
        "http://cache.test/|cacheWriteAllowed": { "expires": 1, "credential": "expired" },
        "aws-s3|r|http://cache.test|cacheWriteAllowed": { "expires": 9e12, "credential": "stored:sesame" },
        "azure-blob-storage|AzurePublicCloud|a|c": { "expires": 0, "credential": "sig=sesame" },
    });
    fs::create_dir(path.parent().unwrap()).unwrap();
    fs::write(
        &path,
        json!({ "version": "0.1.0", "cacheEntries": entries }).to_string(),
    )
    .unwrap();

    let read_only = json!({ "httpConfiguration": { "url": "http://cache.test", "isCacheWriteAllowed": false } });
    let writable = json!({ "httpConfiguration": { "url": "http://cache.test", "isCacheWriteAllowed": true } });
    check_request(&read_only, &[home], "Authorization: reader;");
    check_request(
        &read_only,
        &[home, (CREDENTIAL, "variable")],
        "Authorization: variable;",
    );
    check_request(&writable, &[home], "0123 end");

    let s3 = json!({ "s3Region": "r", "s3Endpoint": "http://cache.test", "isCacheWriteAllowed": true });
    let s3 = json!({ "amazonS3Configuration": s3 });
    let id = ("AWS_ACCESS_KEY_ID", "aws");
    let secret = ("AWS_SECRET_ACCESS_KEY", "sesame");
    check_request(&s3, &[home], "Credential=stored/");
    check_request(&s3, &[home, id, secret], "Credential=aws/");
    check_request(
        &s3,
        &[id, secret, (CREDENTIAL, "rush:sesame:t")],
        "x-amz-security-token: t; authorization: AWS4-HMAC-SHA256 Credential=rush/",
    );
    check_request(&s3, &[home, id], "error: set both");
    check_request(&s3, &[(CREDENTIAL, "sesame")], "error: the credential for S3 must be");
    check_request(&s3, &[], "error: the remote cache needs a credential");

    let azure = json!({ "storageAccountName": "a", "storageContainerName": "c", "readRequiresAuthentication": true });
    let azure = json!({ "azureBlobStorageConfiguration": azure });
    check_request(&azure, &[home], "0123?sig=sesame ");
    check_request(&azure, &[], "error: the remote cache needs a credential");

    fs::write(&path, r#"{"cacheEntries": "sesame"}"#).unwrap();
    check_request(
        &azure,
        &[home],
        "credentials.json:1:25: this is not a credential file of Rush",
    );
}

/// A local cache that holds `ID`, large enough for curl to ask before it sends, and the file `damaged`.
fn filled_cache() -> TempDir {
    let folder = TempDir::new().unwrap();
    let script = format!(
        "mkdir -p @scope/a+b; head -c 2000000 /dev/urandom > noise; tar -czf {ID} noise; head -c -4 {ID} > damaged"
    );
    assert!(
        Command::new("sh")
            .args(["-ec", &script])
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    folder
}

#[track_caller]
fn assert_unavailable<T: Debug>(result: Result<T, RemoteCacheError>, expected: &str) {
    let Err(RemoteCacheError::Unavailable(error)) = result else {
        panic!("{result:?}")
    };
    let message = error.to_string();
    assert!(
        message.contains(expected) && !message.contains("sesame") && !message.contains("sig="),
        "{message}"
    );
}

fn check_transfers(mut server: Server) {
    let source_folder = filled_cache();
    let source = source_folder.path();
    let destination_folder = TempDir::new().unwrap();
    let destination = destination_folder.path();
    let cache = remote(&server.configuration, &[(CREDENTIAL, &server.credential)]).unwrap();
    assert_eq!(cache.download(ID, destination, Umask::DEFAULT), Ok(false));
    for id in [ID, ID, "damaged"] {
        assert_eq!(cache.upload(id, source), Ok(()));
    }
    assert!(matches!(
        cache.upload("missing", source),
        Err(RemoteCacheError::Entry(_))
    ));
    assert!(matches!(
        cache.download("damaged", destination, Umask::DEFAULT),
        Err(RemoteCacheError::Entry(_))
    ));
    assert_eq!(destination.read_dir().unwrap().count(), 0);
    assert_eq!(cache.download(ID, destination, Umask::DEFAULT), Ok(true));
    assert!(fs::read(destination.join(ID)).unwrap() == fs::read(source.join(ID)).unwrap());

    let unauthorized = remote(&server.configuration, &[(CREDENTIAL, &server.wrong_credential)]).unwrap();
    assert_unavailable(unauthorized.download(ID, destination, Umask::DEFAULT), CREDENTIAL);
    assert_unavailable(unauthorized.upload("damaged", source), CREDENTIAL);
    assert_unavailable(
        RemoteCache {
            may_write: false,
            ..cache.clone()
        }
        .upload(ID, source),
        "not allowed",
    );
    server.stop();
    assert_unavailable(cache.download(ID, destination, Umask::DEFAULT), "cannot reach");
}

#[test]
#[ignore = "needs nginx"]
fn remote_http_transfers() {
    check_transfers(Server::http(""));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn remote_s3_transfers() {
    check_transfers(Server::s3());
}

#[test]
#[ignore = "needs Azurite"]
fn remote_azure_transfers() {
    check_transfers(Server::azure());
}

#[test]
#[ignore = "needs nginx"]
fn remote_requests_are_few_and_credentials_stay_with_their_origin() {
    let mut other = Server::http("");
    let mut server = Server::http(&format!(
        "location = /cache/busy {{ return 503; }}
         location = /cache/loop {{ return 302 /cache/loop; }}
         location = /cache/near {{ return 301 /entry; }}
         location = /cache/far {{ return 302 {}/entry; }}",
        other.origin
    ));
    let local = filled_cache();
    for folder in [server.folder(), other.folder()] {
        fs::copy(local.path().join(ID), folder.join("entry")).unwrap();
    }
    server.configuration["httpConfiguration"]["headers"] = json!({ "X-Team": r#"a"\b"# });
    let cache = remote(&server.configuration, &[(CREDENTIAL, &server.credential)]).unwrap();
    let sent = |request: &str| format!(r"GET {request} Bearer open-sesame a\x22\x5Cb");

    assert_eq!(cache.download("missing", local.path(), Umask::DEFAULT), Ok(false));
    assert_eq!(server.take_requests(), [sent("/cache/missing 404")]);
    assert_unavailable(cache.download("busy", local.path(), Umask::DEFAULT), "status 503");
    assert_eq!(server.take_requests(), ["/cache/busy 503"; 3].map(sent));
    assert_unavailable(cache.download("loop", local.path(), Umask::DEFAULT), "status 302");
    assert_eq!(server.take_requests().len(), 1 + REDIRECTS_MAX);
    assert_eq!(cache.download("near", local.path(), Umask::DEFAULT), Ok(true));
    assert_eq!(server.take_requests(), ["/cache/near 301", "/entry 200"].map(sent));
    assert_eq!(cache.download("far", local.path(), Umask::DEFAULT), Ok(true));
    assert_eq!(server.take_requests().len(), 1);
    assert_eq!(other.take_requests(), ["GET /entry 200 - -"]);

    let two_lines = remote(&server.configuration, &[(CREDENTIAL, "open-sesame\r\nX-Team: b")]).unwrap();
    assert_unavailable(
        two_lines.download("near", local.path(), Umask::DEFAULT),
        "the Authorization header: it holds a line break",
    );
    assert_eq!(server.take_requests(), Vec::<String>::new());
}

#[test]
#[ignore = "needs nginx"]
fn remote_credentials_are_not_arguments_and_curlrc_is_not_read() {
    let mut server = Server::http("");
    let home = TempDir::new().unwrap();
    let real_curl = Environment::of_this_process()
        .programs("curl", home.path())
        .next()
        .unwrap();
    let folder = home.path().to_str().unwrap();
    // A program cannot be run while another test's child has inherited it open for writing, so a shell writes it.
    let wrapper = format!("#!/bin/sh\necho \"$@\" > ~/arguments\nexec {real_curl:?} \"$@\"\n");
    let install = ["-ec", "printf %s \"$0\" > curl; chmod +x curl", &wrapper];
    assert!(
        Command::new("sh")
            .args(install)
            .current_dir(folder)
            .status()
            .unwrap()
            .success()
    );
    fs::write(home.path().join(".curlrc"), "header = \"X-Team: curlrc\"\n").unwrap();

    let cache = remote(
        &server.configuration,
        &[(CREDENTIAL, &server.credential), ("HOME", folder), ("PATH", folder)],
    );
    assert_eq!(cache.unwrap().download("a", home.path(), Umask::DEFAULT), Ok(false));
    assert_eq!(server.take_requests(), ["GET /cache/a 404 Bearer open-sesame -"]);
    let arguments = fs::read_to_string(home.path().join("arguments")).unwrap();
    assert!(
        !arguments.contains("sesame") && !arguments.contains(&server.origin),
        "{arguments}"
    );
}
