//! A fresh checkout finds entries by observation in a real cache server on loopback.

use std::env;

use super::*;
use crate::support::Launch;
use crate::support::redis::Cobuild;
use crate::support::servers::Server;

/// It answers a second upload to one address with 409.
const WRITE_ONCE: &str = r#"location /once/ {
    set $exists ""; if (-f $request_filename) { set $exists $request_method; } if ($exists = PUT) { return 409; }
    dav_methods PUT; create_full_put_path on;
}"#;

/// As on a CI machine, with these files changed since the first commit.
fn checkout(server: &Server, builder: Builder, edits: &[(&str, &str)]) -> Workspace {
    let configuration = server.configuration.clone();
    let builder = builder.declare_outputs();
    let workspace = builder
        .json("common/config/rush/build-cache.json", configuration)
        .create();
    for (path, content) in edits {
        workspace.write(path, content);
    }
    workspace
}

#[track_caller]
fn check_ci(workspace: &Workspace, server: &Server, variables: &[(&str, &str)], expected: &[&str]) -> Output {
    let mut client = workspace.client("--json --no-daemon build");
    client.env("RUSH_BUILD_CACHE_CREDENTIAL", &server.credential);
    let output = client.envs(variables.iter().copied()).run().success();
    assert_eq!(started(&output), expected, "{output}");
    output
}

#[track_caller]
fn check_provider(server: &Server) {
    // What `app` uses depends on the interface, so each of these has another list.
    let app =
        "mkdir -p dist && cat src/main.txt ../lib/dist/interface >dist/out; test -e $(cat ../lib/dist/interface); true";
    let build = |source: &str, variables: &[(&str, &str)], expected: &[&str]| {
        let builder = app_and_lib().script("app", "build", app);
        let workspace = checkout(server, builder, &[("lib/src/main.txt", source)]);
        check_ci(&workspace, server, variables, expected).lacks("cannot");
        let interface = source.lines().next().unwrap();
        assert_eq!(workspace.read("app/dist/out"), format!("app\n{interface}\n"));
    };
    build("first\n", &[], &["app", "lib"]);
    build("first\nbody\n", &[], &["app restored", "lib"]);
    build(
        "first\nbody\n",
        &[("RUSHD_OBSERVE", "0")],
        &["app restored", "lib restored"],
    );

    for interface in ["second", "third", "fourth", "fifth"] {
        build(&format!("{interface}\n"), &[], &["app", "lib"]);
    }
    let can_overwrite = !server.configuration.to_string().contains("/once");
    let kept = if can_overwrite {
        &["fifth"][..]
    } else {
        &["first", "second", "third", "fourth"]
    };
    for interface in kept {
        build(&format!("{interface}\nanother body\n"), &[], &["app restored", "lib"]);
    }
}

#[test]
#[ignore = "needs nginx"]
fn consumers_are_restored_over_http() {
    check_provider(&Server::http(""));
}

#[test]
#[ignore = "needs nginx"]
fn consumers_are_restored_from_a_store_that_refuses_overwrites() {
    let mut server = Server::http(WRITE_ONCE);
    server.configuration["httpConfiguration"]["url"] = format!("{}/once", server.origin).into();
    check_provider(&server);
    assert!(server.take_requests().iter().any(|request| request.contains(" 409 ")));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn consumers_are_restored_over_s3() {
    check_provider(&Server::s3());
}

#[test]
#[ignore = "needs Azurite"]
fn consumers_are_restored_over_azure() {
    check_provider(&Server::azure());
}

#[test]
#[ignore = "needs nginx"]
fn a_miss_asks_for_all_lists_at_once_and_then_for_all_entries_at_once() {
    let server = Server::http("");
    let script = "mkdir -p dist; cat ../shared/$(cat ../shared/choice) >dist/out";
    let builder = Workspace::builder("lib").script("lib", "build", script);
    let with_choice = |choice, content| {
        let files = [("shared/choice", choice), ("shared/a", content), ("shared/b", content)];
        checkout(&server, builder.clone(), &files)
    };
    check_ci(&with_choice("a", "old"), &server, &[], &["lib"]);
    check_ci(&with_choice("b", "old"), &server, &[], &["lib"]);

    let workspace = with_choice("a", "new");
    let folders = env::var_os("PATH").unwrap();
    let curl = env::split_paths(&folders)
        .map(|folder| folder.join("curl"))
        .find(|path| path.exists());
    workspace.install_program(
        "curl",
        &format!("gate download; exec {} \"$@\"", curl.unwrap().display()),
    );
    let mut downloads = workspace.gate("download");
    let mut client = workspace.client("--json --no-daemon build");
    client.env("RUSH_BUILD_CACHE_CREDENTIAL", &server.credential);
    let build = client.env("RUSH_BUILD_CACHE_WRITE_ALLOWED", "0").start();
    // Rush's id, the slots, and the entries of the two lists. One more request would wait at the gate for ever.
    for count in [1, 4, 2] {
        for _ in 0..count {
            downloads.wait_for_arrival();
        }
        for _ in 0..count {
            downloads.release_one();
        }
    }
    assert_eq!(started(&build.finish().success()), ["lib"]);
    assert_eq!(workspace.read("lib/dist/out"), "new");
}

#[test]
#[ignore = "needs nginx"]
fn junk_in_place_of_a_list_or_an_entry_is_a_quiet_miss() {
    let server = Server::http("");
    check_ci(&checkout(&server, app_and_lib(), &[]), &server, &[], &["app", "lib"]);
    let stored = files_below(&server.folder().join("cache"));
    let (lists, entries): (Vec<_>, Vec<_>) = stored
        .iter()
        .partition(|file| fs::read(file).unwrap().starts_with(b"{"));
    assert_eq!((lists.len(), entries.len()), (2, 4));

    let leaving = br#"{"version":1,"paths":["../../etc/passwd"],"listings":[]}"#;
    for (files, junk) in [
        (&entries, &b"junk"[..]),
        (&lists, leaving),
        (&lists, &vec![b' '; 5 << 20]),
    ] {
        for file in files {
            fs::write(file, junk).unwrap();
        }
        let workspace = checkout(&server, app_and_lib(), &[("lib/src/main.txt", "lib\nbody\n")]);
        let read_only = [("RUSH_BUILD_CACHE_WRITE_ALLOWED", "0")];
        check_ci(&workspace, &server, &read_only, &["app", "lib"]).lacks("cannot");
        assert!(shared_files(&workspace, "archives").is_empty());
    }
}

#[test]
#[ignore = "needs Redis and nginx"]
fn in_a_cobuild_one_runner_restores_by_observation_and_the_others_take_its_result() {
    let cobuild = Cobuild::new();
    let builder = with_app_script("mkdir -p dist; echo $$ >dist/pid").declare_outputs();
    let first = cobuild.checkout(&builder);
    cobuild.join(first.client("--no-daemon build")).run().success();

    let runners = [(); 3].map(|()| cobuild.checkout(&builder));
    let builds = runners.each_ref().map(|runner| {
        edit_body(runner);
        cobuild.join(runner.client("--json --no-daemon build")).start()
    });
    let mut results: Vec<_> = builds
        .into_iter()
        .flat_map(|build| started(&build.finish().success()))
        .collect();
    results.retain(|result| result.starts_with("app"));
    results.sort();
    // As in Rush, what another runner has completed is a success.
    assert_eq!(results, ["app", "app", "app restored"]);
    for runner in &runners {
        assert_eq!(runner.read("app/dist/pid"), first.read("app/dist/pid"));
        assert_eq!(runner.read("lib/dist/body"), "lib\nbody\n");
    }
    assert_eq!(cobuild.redis.entries("cobuild:completed:*").len(), 4);
}
