//! Tests cobuilds, in which checkouts divide one build through a real Redis and cache server on loopback.

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::support::inspection::{children, wait_for_death};
use crate::support::redis::{Cobuild, PASSWORD, Redis, Transport, configure};
use crate::support::servers::Server;
use crate::support::{Builder, Launch, Output, Process, Workspace};

const COMPLETED: &str = "cobuild:completed:*";

fn cacheable(graph: &str) -> Builder {
    Workspace::builder(graph).declare_outputs()
}

fn start(cobuild: &Cobuild, workspace: &Workspace, runner_id: &str) -> Process {
    cobuild
        .join(workspace.client("build --parallelism 1"))
        .env("RUSH_COBUILD_RUNNER_ID", runner_id)
        .start()
}

#[track_caller]
fn run(cobuild: &Cobuild, workspace: &Workspace, arguments: &str) -> Output {
    cobuild.join(workspace.client(arguments)).run()
}

fn ran_anywhere(workspaces: &[Workspace]) -> Vec<String> {
    let mut labels: Vec<_> = workspaces.iter().flat_map(Workspace::take_ran).collect();
    labels.sort();
    labels
}

#[test]
#[ignore = "needs Redis and nginx"]
fn three_checkouts_run_each_operation_once_and_end_alike() {
    let cobuild = Cobuild::new();
    let projects = ["a", "app", "b", "c", "d", "e", "f", "lib"];
    let workspaces = [(); 3].map(|()| cobuild.checkout(&cacheable("app -> d e f -> a b c -> lib")));
    for workspace in &workspaces {
        for project in projects {
            workspace.set_behaviour(project, "sleep 0.3");
        }
    }
    let builds = workspaces
        .each_ref()
        .map(|workspace| cobuild.join(workspace.client("build --parallelism 1")).start());
    for build in builds {
        build.finish().success().lacks(PASSWORD);
    }
    assert_eq!(ran_anywhere(&workspaces), projects);
    let outputs = workspaces
        .each_ref()
        .map(|workspace| projects.map(|project| workspace.read(format!("{project}/dist/out"))));
    assert!(outputs.iter().all(|output| *output == outputs[0]), "{outputs:?}");

    cobuild.redis.call("FLUSHALL");
    run(&cobuild, &workspaces[0], "build")
        .success()
        .stdout_has("nothing to do")
        .lacks("cobuild");
    workspaces[0].run("daemon logs").success().lacks(PASSWORD);
}

#[test]
#[ignore = "needs Redis and nginx"]
fn a_lock_is_renewed_while_its_runner_lives_and_taken_over_once_it_is_killed() {
    let cobuild = Cobuild::new();
    let [doomed, survivors @ ..] = [(); 3].map(|()| cobuild.checkout(&cacheable("app -> lib, docs")));
    let mut lib = doomed.gate("lib");
    let _doomed_build = cobuild
        .join(doomed.client("build --to lib"))
        .env("RUSH_COBUILD_RUNNER_ID", "doomed")
        .start();
    lib.wait_for_arrival();
    let (lock, _) = cobuild.redis.entries("cobuild:lock:*").remove(0);
    let mut builds = [
        start(&cobuild, &survivors[0], "one"),
        start(&cobuild, &survivors[1], "two"),
    ];
    builds[0].wait_for_stderr("waits for the runner doomed");
    cobuild
        .redis
        .wait_until(&format!("KEYS {COMPLETED}"), |keys| !keys.is_empty());
    assert_eq!(ran_anywhere(&survivors), ["docs"]);

    cobuild.redis.call(&format!("EXPIRE {lock} 1000"));
    cobuild.redis.wait_until(&format!("TTL {lock}"), |seconds| {
        (0..=30).contains(&seconds.parse::<i32>().unwrap())
    });
    let daemon = doomed.daemon_pid();
    let workers = children(daemon);
    kill(daemon, Signal::SIGKILL).unwrap();
    for worker in workers {
        wait_for_death(worker);
    }
    // Nothing is left that could renew it, so the rest of its time need not be waited out.
    cobuild.redis.call(&format!("EXPIRE {lock} 1"));
    for build in builds {
        build.finish().success();
    }
    assert_eq!(ran_anywhere(&survivors), ["app", "lib"]);
    assert_eq!(survivors[0].read("app/dist/out"), survivors[1].read("app/dist/out"));
}

#[test]
#[ignore = "needs Redis and nginx"]
fn warnings_and_failures_are_taken_over_but_last_no_longer_than_their_context() {
    let cobuild = Cobuild::new();
    let [first, second] = [(); 2].map(|()| cobuild.checkout(&cacheable("app -> broken, user -> noisy")));
    first.set_behaviour("broken", "echo it broke >&2; exit 3");
    first.set_behaviour("noisy", "echo take care >&2");
    run(&cobuild, &first, "--no-fail-early build").exits(1);
    let adopted = run(&cobuild, &second, "--no-fail-early build").exits(1);
    assert_eq!(second.take_ran(), [""; 0], "{adopted}");
    for text in ["FAILURE: broken", "it broke", "WARNING: noisy", "take care"] {
        assert!(adopted.to_string().contains(text), "{text}: {adopted}");
    }
    assert_eq!(second.read("user/dist/out"), first.read("user/dist/out"));

    cobuild
        .join(second.client("build"))
        .env("RUSH_COBUILD_CONTEXT_ID", "run-2")
        .run()
        .success();
    assert_eq!(second.take_ran_sorted(), ["app", "broken", "noisy"]);
}

#[test]
#[ignore = "needs Redis and nginx"]
fn an_entry_names_the_context_and_the_runner_that_made_it() {
    let cobuild = Cobuild::new();
    for runner_id in ["maker", "taker"] {
        let workspace = cobuild.checkout(&cacheable("lib"));
        start(&cobuild, &workspace, runner_id).finish().success();
        let state: Value = serde_json::from_str(&workspace.read("lib/.rush/temp/operation/build/state.json")).unwrap();
        assert_eq!(
            [&state["cobuildContextId"], &state["cobuildRunnerId"]],
            ["run-1", "maker"]
        );
    }
}

#[test]
#[ignore = "needs Redis and nginx"]
fn a_result_whose_inputs_changed_is_not_published() {
    let cobuild = Cobuild::new();
    for (project, behaviour) in [("passing", "true"), ("failing", "false")] {
        let workspace = cobuild.checkout(&cacheable(&format!("app -> {project}")));
        workspace.set_behaviour(project, &format!("echo more >> src/main.txt; {behaviour}"));
        run(&cobuild, &workspace, "build").stderr_has("changed during the build");
        assert_eq!(cobuild.redis.entries(COMPLETED), []);
        assert!(!cobuild.cache.folder().join("cache").exists());
    }
}

#[test]
#[ignore = "needs Redis and nginx"]
fn a_result_that_cannot_be_uploaded_is_not_published() {
    let cobuild = Cobuild::new();
    let workspace = cobuild.checkout(&cacheable("lib"));
    let mut command = cobuild.join(workspace.client("build"));
    command
        .env("RUSH_BUILD_CACHE_CREDENTIAL", &cobuild.cache.wrong_credential)
        .run()
        .success()
        .stderr_has("no more uploads");
    assert_eq!(cobuild.redis.entries(COMPLETED), []);
}

#[test]
#[ignore = "needs Redis and nginx"]
fn a_completed_operation_whose_entry_has_gone_runs_again() {
    let cobuild = Cobuild::new();
    let [first, second] = [(); 2].map(|()| cobuild.checkout(&cacheable("lib")));
    run(&cobuild, &first, "build").success();
    std::fs::remove_dir_all(cobuild.cache.folder().join("cache")).unwrap();
    run(&cobuild, &second, "build").success();
    assert_eq!(second.take_ran(), ["lib"]);
}

#[test]
#[ignore = "needs Redis and nginx"]
fn the_loss_of_redis_ends_a_running_and_a_waiting_build() {
    let mut cobuild = Cobuild::new();
    let workspaces = [(); 2].map(|()| cobuild.checkout(&cacheable("app -> lib")));
    let mut lib = workspaces[0].gate("lib");
    let running = start(&cobuild, &workspaces[0], "one");
    lib.wait_for_arrival();
    let mut waiting = start(&cobuild, &workspaces[1], "two");
    waiting.wait_for_stderr("lib waits for the runner one");
    cobuild.redis.stop();
    for build in [running, waiting] {
        let output = build.finish().exits(1);
        assert!(!output.stdout.contains("FAILURE"), "{output}");
        output.stderr_has("ERROR: The cobuild cannot go on: cannot reach Redis at 127.0.0.1");
    }
    assert_eq!(ran_anywhere(&workspaces), ["lib"]);
    assert!(!cobuild.cache.folder().join("cache").exists());
}

#[test]
#[ignore = "needs Redis and nginx"]
fn a_dropped_connection_is_made_again() {
    let cobuild = Cobuild::new();
    let workspace = cobuild.checkout(&cacheable("lib"));
    let mut lib = workspace.gate("lib");
    let build = start(&cobuild, &workspace, "one");
    lib.wait_for_arrival();
    assert_eq!(cobuild.redis.call("CLIENT KILL TYPE normal"), "1");
    lib.release();
    build.finish().success();
    assert_eq!(cobuild.redis.entries(COMPLETED).len(), 1);
}

#[test]
#[ignore = "needs Redis and nginx"]
fn a_wrong_or_missing_password_is_named_but_not_shown() {
    let cobuild = Cobuild::new();
    let workspace = cobuild.checkout(&cacheable("lib"));
    let mut command = cobuild.join(workspace.client("build"));
    command
        .env("REDIS_PASSWORD", "not-sesame")
        .run()
        .exits(1)
        .stderr_has("WRONGPASS")
        .lacks("sesame");
    command
        .env_remove("REDIS_PASSWORD")
        .run()
        .exits(1)
        .stderr_has("REDIS_PASSWORD, which is not set");
    assert_eq!(workspace.take_ran(), [""; 0]);
}

#[test]
#[ignore = "needs Redis, nginx and openssl"]
fn tls_checks_the_certificate_or_is_left_to_native_rush() {
    let cobuild = Cobuild {
        redis: Redis::new(Transport::Tls),
        cache: Server::http(""),
    };
    let workspace = cobuild.checkout(&cacheable("lib"));
    let mut command = cobuild.join(workspace.client("build"));
    if cfg!(feature = "redis-tls") {
        command.run().exits(1).stderr_has("certificate");
        command
            .env("NODE_EXTRA_CA_CERTS", cobuild.redis.certificate())
            .run()
            .success();
        assert_eq!(
            (workspace.take_ran(), cobuild.redis.entries(COMPLETED).len()),
            (vec!["lib".to_owned()], 1)
        );
    } else {
        command.run().success().stderr_has("redis-tls");
        assert_eq!(workspace.take_ran(), ["native-rush"]);
    }
}

#[test]
fn the_redis_plugin_is_no_reason_to_hand_over() {
    let cache = json!({ "buildCacheEnabled": true, "cacheProvider": "local-only" });
    let workspace = configure(cacheable("lib"), "redis://127.0.0.1:1", cache).create();
    workspace.run("build").success();
    assert_eq!(workspace.take_ran(), ["lib"]);
    assert!(
        !workspace
            .read("lib/.rush/temp/operation/build/state.json")
            .contains("cobuild")
    );
}
