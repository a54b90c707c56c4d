//! Tests builds that share their results through a real cache server on loopback.

use std::env;
use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::inspection::wait_for_death;
use crate::support::servers::Server;
use crate::support::{DAEMON, Launch, Output, Workspace, is_alive};

const GRAPH: &str = "app -> ui -> lib";

/// Its `curl` notes its own and its parent's arguments, and stops at the gate `upload` or `download`.
fn checkout(server: &Server, graph: &str) -> Workspace {
    let builder = Workspace::builder(graph).declare_outputs();
    let workspace = builder
        .json("common/config/rush/build-cache.json", server.configuration.clone())
        .create();
    let curl = env::split_paths(&env::var_os("PATH").unwrap())
        .map(|folder| folder.join("curl"))
        .find(|program| program.exists());
    let script = format!(
        "cat /proc/$$/cmdline /proc/$PPID/cmdline >> \"${{0%/*}}/../arguments\"\n\
         case \"$*\" in *--upload-file*) gate upload ;; *) gate download ;; esac\nexec {} \"$@\"",
        curl.expect("curl is needed").display()
    );
    workspace.install_program("curl", &script);
    workspace
}

fn client(workspace: &Workspace, server: &Server, arguments: &str) -> Command {
    let mut command = workspace.client(arguments);
    command.env("RUSH_BUILD_CACHE_CREDENTIAL", &server.credential);
    command
}

#[track_caller]
fn build_on_ci(workspace: &Workspace, server: &Server) -> Output {
    client(workspace, server, "build").env("CI", "true").run().success()
}

/// Each as its method and status.
fn take_requests(server: &mut Server) -> Vec<String> {
    let brief = |line: String| line.split(' ').step_by(2).take(2).collect::<Vec<_>>().join(" ");
    let mut requests: Vec<_> = server.take_requests().into_iter().map(brief).collect();
    requests.sort();
    requests
}

/// Each asks for its id and for four lists. The scripts here are opaque, so no later run asks for lists again.
fn requests_of_first_runs(count: usize) -> Vec<&'static str> {
    [["GET 404"].repeat(5 * count), ["PUT 201"].repeat(count)].concat()
}

#[track_caller]
fn assert_one_warning_per_direction(output: &Output) {
    let counts = [
        "no more downloads",
        "no more uploads",
        "cannot download",
        "cannot upload",
    ]
    .map(|text| output.stderr.matches(text).count());
    assert_eq!(counts, [1, 1, 0, 0], "{output}");
}

#[track_caller]
fn check_provider(server: Server) {
    let [refused, writer, reader] = [(); 3].map(|()| checkout(&server, GRAPH));
    let mut command = refused.client("build");
    let refusal = command
        .env("RUSH_BUILD_CACHE_CREDENTIAL", &server.wrong_credential)
        .env("CI", "true")
        .run()
        .success();
    assert_one_warning_per_direction(&refusal);

    let written = build_on_ci(&writer, &server).lacks("no more");
    assert_eq!(writer.take_ran(), ["lib", "ui", "app"]);
    let read = build_on_ci(&reader, &server).stdout_has("FROM CACHE");
    assert_eq!(reader.take_ran(), [""; 0]);
    assert_eq!(reader.read("app/dist/out"), writer.read("app/dist/out"));

    for (workspace, output) in [(refused, refusal), (writer, written), (reader, read)] {
        let arguments = fs::read_to_string(workspace.base().join("arguments")).unwrap();
        assert!(arguments.contains("--worker") && arguments.contains("--config"));
        let log = workspace.run("daemon logs").success().stdout;
        let shown = [
            arguments,
            log,
            workspace.status().to_string(),
            output.stdout,
            output.stderr,
        ]
        .concat();
        for credential in [&server.credential, &server.wrong_credential] {
            assert!(
                !shown.contains(credential.rsplit([' ', ':', '=']).next().unwrap()),
                "{shown}"
            );
        }
    }
}

#[test]
#[ignore = "needs nginx"]
fn checkouts_share_entries_over_http() {
    check_provider(Server::http(""));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn checkouts_share_entries_over_s3() {
    check_provider(Server::s3());
}

#[test]
#[ignore = "needs Azurite"]
fn checkouts_share_entries_over_azure() {
    check_provider(Server::azure());
}

#[test]
#[ignore = "needs nginx"]
fn only_what_is_neither_built_nor_in_the_local_cache_costs_a_request() {
    let mut server = Server::http("");
    let workspace = checkout(&server, GRAPH);
    build_on_ci(&workspace, &server);
    assert_eq!(take_requests(&mut server), requests_of_first_runs(3));

    workspace.remove("lib/dist");
    build_on_ci(&workspace, &server).stdout_has("FROM CACHE");
    workspace.remove("common/temp/build-cache");
    build_on_ci(&workspace, &server).stdout_has("nothing to do");
    assert_eq!(take_requests(&mut server), [""; 0]);

    workspace.edit("app");
    build_on_ci(&workspace, &server);
    assert_eq!(take_requests(&mut server), ["GET 404", "PUT 201"]);

    workspace.remove("lib/dist");
    build_on_ci(&workspace, &server).stdout_has("FROM CACHE");
    assert_eq!(take_requests(&mut server), ["GET 200"]);

    workspace.edit("app");
    client(&workspace, &server, "--dry-run build").run().success();
    client(&workspace, &server, "rebuild")
        .env("RUSH_BUILD_CACHE_WRITE_ALLOWED", "0")
        .run()
        .success();
    assert_eq!(take_requests(&mut server), [""; 0]);

    // The next build that may write stores those results.
    build_on_ci(&workspace, &server).stdout_has("nothing to do");
    let requests = take_requests(&mut server);
    assert_eq!(requests, ["PUT 201", "PUT 204", "PUT 204"]);
}

#[test]
#[ignore = "needs nginx"]
fn downloads_go_ahead_together_and_hold_no_slot() {
    let server = Server::http("");
    let workspace = checkout(&server, "app -> ui -> lib, uncached");
    workspace.remove("uncached/config");
    let mut downloads = workspace.gate("download");
    let mut uncached = workspace.gate("uncached");
    let build = client(&workspace, &server, "build --parallelism 1").start();
    for _ in ["lib", "ui", "app"] {
        downloads.wait_for_arrival();
    }
    uncached.wait_for_arrival();
    downloads.release();
    uncached.release();
    build.finish().success();
    assert_eq!(workspace.take_ran(), ["uncached", "lib", "ui", "app"]);
}

#[test]
#[ignore = "needs nginx"]
fn a_cancel_ends_the_wait_for_a_download() {
    let server = Server::http("");
    let workspace = checkout(&server, "lib");
    let _downloads = workspace.gate("download");
    let mut build = client(&workspace, &server, "build").start();
    build.wait_for_stderr("lib waits for the remote cache");
    build.signal(Signal::SIGINT);
    build.finish().exits(130);
    workspace.run("daemon stop").success();
    assert_eq!(workspace.take_ran(), [""; 0]);
}

#[test]
#[ignore = "needs nginx"]
fn an_upload_outlasts_the_lease_and_a_stopping_daemon_lets_it_end() {
    let mut server = Server::http("");
    let workspace = checkout(&server, "lib");
    let mut upload = workspace.gate("upload");
    client(&workspace, &server, "build").run().success();
    upload.wait_for_arrival();
    assert_eq!(workspace.status()["workspace"]["lock"]["held"], false);

    let mut stop = workspace.start("daemon stop");
    stop.wait_for_stdout("1 upload");
    upload.release();
    stop.finish().success();
    assert_eq!(take_requests(&mut server), requests_of_first_runs(1));
}

#[test]
#[ignore = "needs nginx"]
fn a_stopping_daemon_says_that_it_gives_up_a_stalled_upload() {
    let server = Server::http("");
    let workspace = checkout(&server, "lib");
    let _upload = workspace.gate("upload");
    let mut build = client(&workspace, &server, "build").env("CI", "true").start();
    build.wait_for_stderr("waiting for 1 upload");
    workspace.run("daemon stop").success();
    build.finish().success().stderr_has("gives up 1 upload");
}

#[test]
#[ignore = "needs nginx"]
fn a_command_on_ci_or_without_a_daemon_returns_after_its_uploads() {
    let mut server = Server::http("");
    for (project, arguments, ci) in [("one", "build", "true"), ("two", "--no-daemon build", "")] {
        let workspace = checkout(&server, project);
        let mut upload = workspace.gate("upload");
        let mut build = client(&workspace, &server, arguments).env("CI", ci).start();
        upload.wait_for_arrival();
        build.wait_for_stderr("waiting for 1 upload");
        upload.release();
        build.finish().success();
        assert_eq!(take_requests(&mut server), requests_of_first_runs(1));
    }
}

#[test]
#[ignore = "needs nginx"]
fn a_cancelled_command_does_not_wait_for_its_uploads() {
    let server = Server::http("");
    for (arguments, has_daemon) in [("build", true), ("--no-daemon build", false)] {
        for is_building in [true, false] {
            let workspace = checkout(&server, &format!("app -> lib-{has_daemon}-{is_building}"));
            let mut upload = workspace.gate("upload");
            let mut app = workspace.gate("app");
            let mut build = client(&workspace, &server, arguments).env("CI", "true").start();
            let uploader = upload.wait_for_arrival();
            app.wait_for_arrival();
            if !is_building {
                app.release();
                build.wait_for_stderr("waiting for 2 uploads");
            }
            build.signal(Signal::SIGINT);
            build.finish().exits(130);
            assert_eq!(is_alive(uploader), has_daemon);
        }
    }
}

#[test]
#[ignore = "needs nginx"]
fn the_idle_timeout_spares_an_upload() {
    let mut server = Server::http("");
    let [uploading, idle] = [(); 2].map(|()| checkout(&server, "lib"));
    let mut upload = uploading.gate("upload");
    client(&uploading, &server, "build")
        .env("RUSHD_IDLE_TIMEOUT_SECONDS", "0.01")
        .run()
        .success();
    upload.wait_for_arrival();
    let daemon = uploading.daemon_pid();
    // A daemon that starts later shows when the timeout has passed.
    idle.command(DAEMON)
        .args(["--idle-timeout", "0.01"])
        .run()
        .success()
        .stderr_has("idle timeout");
    assert_eq!(uploading.daemon_pid(), daemon);
    upload.release();
    wait_for_death(daemon);
    assert_eq!(take_requests(&mut server), requests_of_first_runs(1));
}

#[test]
#[ignore = "needs nginx"]
fn an_outage_costs_one_warning_per_build_and_direction() {
    let mut server = Server::http("");
    let workspace = checkout(&server, "app -> a b c d e f g h i j");
    server.stop();
    assert_one_warning_per_direction(&build_on_ci(&workspace, &server));
    workspace.edit("a");
    assert_one_warning_per_direction(&build_on_ci(&workspace, &server));
}

/// Replaces each of the server's entries with what a shell command makes of it.
fn rewrite_entries(server: &Server, filter: &str) {
    let script = format!(r#"for entry in *; do ({filter}) <"$entry" >../new; mv ../new "$entry"; done"#);
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).current_dir(server.folder().join("cache"));
    shell.run().success();
}

#[test]
#[ignore = "needs nginx"]
fn what_is_no_archive_stays_out_of_the_local_cache() {
    let server = Server::http("");
    build_on_ci(&checkout(&server, "lib"), &server);
    for body in [
        "echo text",
        "true",
        "echo text | gzip",
        "true | gzip",
        "head -c 10240 /dev/zero | gzip",
    ] {
        rewrite_entries(&server, body);
        let reader = checkout(&server, "lib");
        let mut build = client(&reader, &server, "build");
        build.env("RUSH_BUILD_CACHE_WRITE_ALLOWED", "0");
        reader
            .check_ran(&mut build, &["lib"])
            .stderr_has("is not a usable cache entry");
        assert_eq!(
            reader.path("common/temp/build-cache").read_dir().unwrap().count(),
            0,
            "{body}"
        );
    }
}

#[test]
#[ignore = "needs nginx"]
fn an_entry_is_restored_whatever_its_content_encoding() {
    for (encoding, filter, request_count) in [("gzip", "gzip", 1), ("gzip", "cat", 2), ("aws-chunked", "cat", 2)] {
        let mut server = Server::http(&format!("add_header Content-Encoding {encoding};"));
        let [writer, reader] = [(); 2].map(|()| checkout(&server, "lib"));
        build_on_ci(&writer, &server).lacks("cannot");
        rewrite_entries(&server, filter);
        server.take_requests();

        build_on_ci(&reader, &server).stdout_has("FROM CACHE");
        assert_eq!(reader.read("lib/dist/out"), writer.read("lib/dist/out"));
        assert_eq!(take_requests(&mut server), vec!["GET 200"; request_count]);
    }
}

#[test]
#[ignore = "needs nginx"]
fn only_the_proxies_of_rush_are_used() {
    let mut proxy = Server::http("");
    let mut server = Server::http("");
    let workspace = checkout(&server, "lib");
    for (variable, is_used) in [
        ("http_proxy", false),
        ("all_proxy", false),
        ("ALL_PROXY", false),
        ("HTTP_PROXY", true),
        ("HTTPS_PROXY", true),
    ] {
        workspace.edit("lib");
        let mut build = client(&workspace, &server, "build");
        build.env("CI", "true").env(variable, &proxy.origin).run().success();
        let was_asked = [&mut proxy, &mut server].map(|server| !server.take_requests().is_empty());
        assert_eq!(was_asked, [is_used, !is_used], "{variable}");
    }
}

#[test]
#[ignore = "needs nginx"]
fn a_store_that_refuses_to_replace_an_entry_still_gets_the_others() {
    let mut server = Server::http("if (-f $request_filename) { return 400; }");
    let workspace = checkout(&server, GRAPH);
    let on_ci = |arguments| client(&workspace, &server, arguments).env("CI", "true").run().success();
    on_ci("rebuild --to ui");

    // The last upload starts only after the first has been refused.
    let mut app = workspace.gate("app");
    let mut rebuild = client(&workspace, &server, "rebuild").env("CI", "true").start();
    app.wait_for_arrival();
    rebuild.wait_for_stderr("status 400");
    app.release();
    let output = rebuild.finish().success().lacks("no more uploads");
    assert_eq!(output.stderr.matches("status 400").count(), 1, "{output}");
    assert_eq!(
        take_requests(&mut server),
        ["PUT 201", "PUT 201", "PUT 201", "PUT 400", "PUT 400"]
    );
}

#[test]
#[ignore = "needs nginx"]
fn a_401_after_a_redirect_is_a_warning_and_a_403_is_a_miss() {
    for (status, warning_count) in [(401, 1), (403, 0)] {
        let mut bucket = Server::http(&format!("location = /entry {{ return {status}; }}"));
        let redirect = format!("if ($request_uri ~ ^/cache/) {{ return 302 {}/entry; }}", bucket.origin);
        let server = Server::http(&redirect);
        let workspace = checkout(&server, GRAPH);
        let mut build = client(&workspace, &server, "build");
        build.env("RUSH_BUILD_CACHE_WRITE_ALLOWED", "0");
        // Look-ups by observation would add requests.
        build.env("RUSHD_OBSERVE", "0");
        let output = workspace.check_ran(&mut build, &["app", "lib", "ui"]);
        assert_eq!(
            output.stderr.matches("another server").count(),
            warning_count,
            "{output}"
        );
        let expected = vec![format!("GET /entry {status} - -"); 3];
        assert_eq!(bucket.take_requests(), expected);
    }
}

#[test]
fn a_missing_credential_is_a_warning_and_the_local_cache_still_works() {
    let settings = json!({ "s3Endpoint": "http://127.0.0.1:1", "s3Region": "r", "isCacheWriteAllowed": true });
    let cache = json!({ "buildCacheEnabled": true, "cacheProvider": "amazon-s3", "amazonS3Configuration": settings });
    let workspace = Workspace::builder(GRAPH)
        .declare_outputs()
        .json("common/config/rush/build-cache.json", cache)
        .create();
    workspace.install_program("curl", "exec step curl");
    assert_one_warning_per_direction(
        &workspace
            .run("build")
            .success()
            .stderr_has("RUSH_BUILD_CACHE_CREDENTIAL"),
    );
    workspace.remove("app/dist");
    workspace
        .run("build")
        .success()
        .stdout_has("FROM CACHE")
        .lacks("no more");
    assert_eq!(workspace.take_ran(), ["lib", "ui", "app"]);
}

#[test]
fn each_build_sends_the_credential_of_its_own_client() {
    let settings = json!({ "url": "http://127.0.0.1:1" });
    let cache = json!({ "buildCacheEnabled": true, "cacheProvider": "http", "httpConfiguration": settings });
    let workspace = Workspace::builder("lib")
        .declare_outputs()
        .json("common/config/rush/build-cache.json", cache)
        .create();
    let stored = json!({ "cacheEntries": { "http://127.0.0.1:1/": { "credential": "Bearer stored-sesame" } } });
    workspace.write("../home/.rush-user/credentials.json", stored.to_string());
    workspace.install_program("curl", r#"cat >"${0%/*}/../sent"; step curl "$@"; exit 1"#);
    for (variable, expected) in [
        (Some("Bearer first-sesame"), "first-sesame"),
        (Some("Bearer second-sesame\n"), "second-sesame"),
        (None, "stored-sesame"),
        (Some(""), "stored-sesame"),
    ] {
        workspace.edit("lib");
        let variables = variable.map(|value| ("RUSH_BUILD_CACHE_CREDENTIAL", value));
        workspace
            .client("build")
            .envs(variables)
            .run()
            .success()
            .lacks("sesame");
        let sent = workspace.read("../sent");
        assert!(sent.contains(&format!("Authorization: Bearer {expected}\"")), "{sent}");
        assert_eq!(sent.matches("sesame").count(), 1, "{sent}");
        assert!(!workspace.take_runs()[0].arguments.concat().contains("sesame"));
    }
    workspace.run("daemon logs").success().lacks("sesame");
}
