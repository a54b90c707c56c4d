//! Tests that the two tools share a remote cache, and take over each other's operations in a cobuild.

use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::support::redis::Cobuild;
use crate::support::servers::Server;
use crate::support::tools;
use crate::support::{Builder, Launch, Workspace};

/// The launcher starts a process for each command to Redis.
const COBUILD_WAIT_TIMEOUT: Duration = Duration::from_secs(600);

/// Starts native Rush with a lock provider that leaves the keys, the cluster ids and the states to Rush itself.
const LAUNCHER: &str = r#"
const redis = (...words) => require('node:child_process')
  .execFileSync('redis-cli', ['-h', '127.0.0.1', '-p', process.env.REDIS_PORT, ...words.map(String)],
    { env: { ...process.env, REDISCLI_AUTH: process.env.REDIS_PASSWORD } }).toString().trim();
const provider = {
  connectAsync() {}, disconnectAsync() {}, renewLockAsync() {},
  acquireLockAsync: it => (redis('SETNX', it.lockKey, it.runnerId), redis('GET', it.lockKey) === it.runnerId),
  setCompletedStateAsync: (it, state) => redis('SET', it.completedStateKey, `${state.status};${state.cacheId}`),
  getCompletedStateAsync: it => redis('GET', it.completedStateKey).match(/(?<status>.*);(?<cacheId>.*)/)?.groups,
};
module.exports = class { apply(session) { session.registerCobuildLockProviderFactory('redis', () => provider); } };
require(process.env.LIBRARY).Rush.launch(process.env.VERSION, {
  isManaged: true,
  builtInPluginConfigurations: [{ packageName: 'locks', pluginName: 'locks', pluginPackageFolder: __dirname }],
});
"#;

#[track_caller]
fn check_entries(server: Server) {
    let builder = Workspace::builder("@s/app -> lib").declare_outputs();
    let mut cache = server.configuration.clone();
    cache["cacheEntryNamePattern"] = "[projectName:normalize]/[hash]".into();
    let [theirs, ours] = [(); 2].map(|()| {
        builder
            .clone()
            .json("common/config/rush/build-cache.json", cache.clone())
            .create()
    });
    let run = |mut command: Command| {
        command
            .env("RUSH_BUILD_CACHE_CREDENTIAL", &server.credential)
            .env("CI", "true")
            .run()
            .success()
    };
    // A rebuild asks for no entry, which spares native Rush its retries of each miss.
    run(theirs.native_rush("rebuild"));
    run(ours.client("build")).stdout_has("FROM CACHE");
    assert_eq!((theirs.take_ran().len(), ours.take_ran().len()), (2, 0));
    assert_eq!(ours.read("app/dist/out"), theirs.read("app/dist/out"));

    theirs.edit("lib");
    ours.edit("lib");
    run(ours.client("build"));
    run(theirs.native_rush("build")).stdout_has("FROM CACHE");
    assert_eq!((theirs.take_ran().len(), ours.take_ran().len()), (0, 2));
    assert_eq!(theirs.read("app/dist/out"), ours.read("app/dist/out"));
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs native Rush and nginx"]
fn native_rush_finds_what_was_restored_by_observation() {
    let server = Server::http("");
    let lib = "mkdir -p dist && head -n 1 src/main.txt >dist/interface && cat src/main.txt >dist/body";
    let builder = Workspace::builder("app -> lib")
        .script("lib", "build", lib)
        .script(
            "app",
            "build",
            "mkdir -p dist && cat ../lib/dist/interface >dist/out && echo $$ >dist/pid",
        )
        .declare_outputs()
        .json("common/config/rush/build-cache.json", server.configuration.clone());
    let [before, after, theirs] = [(); 3].map(|()| builder.clone().create());
    let run = |mut command: Command| {
        let command = command.env("RUSH_BUILD_CACHE_CREDENTIAL", &server.credential);
        command.env("CI", "true").run().success()
    };
    run(before.client("build"));
    after.edit("lib");
    run(after.client("build")).stdout_has("FROM CACHE: 1 operation");
    theirs.edit("lib");
    run(theirs.native_rush("build")).stdout_has("FROM CACHE: 2 operations");
    assert_eq!(theirs.read("app/dist/pid"), before.read("app/dist/pid"));
    assert_eq!(theirs.read("lib/dist/body"), "lib\nedited\n");

    // What native Rush has in one worktree serves us in another.
    theirs.commit();
    let worktree = theirs.add_worktree("HEAD");
    worktree.run("build").success().stdout_has("FROM CACHE: 2 operations");
}

#[test]
#[ignore = "needs native Rush and nginx"]
fn entries_pass_both_ways_over_http() {
    check_entries(Server::http(""));
}

#[test]
#[ignore = "needs native Rush and SeaweedFS"]
fn entries_pass_both_ways_over_s3() {
    check_entries(Server::s3());
}

fn native_runner(cobuild: &Cobuild, workspace: &Workspace, arguments: &str) -> Command {
    workspace.remove("common/config/rush/rush-plugins.json");
    workspace.write("../locks/launcher.js", LAUNCHER);
    let manifest = json!({ "plugins": [{ "pluginName": "locks", "description": "", "entryPoint": "launcher.js" }] });
    workspace.write("../locks/rush-plugin-manifest.json", manifest.to_string());
    let library = tools::rush(workspace.rush_version(), "rush").with_file_name("../@microsoft/rush-lib");
    let mut command = workspace.command("node");
    command.arg("../locks/launcher.js").args(arguments.split_whitespace());
    command
        .env("LIBRARY", library)
        .env("VERSION", workspace.rush_version())
        .env("REDIS_PORT", cobuild.redis.port.to_string());
    command
}

/// Both tools leave the same keys and values in Redis, and then only `run_everywhere` is left for the other to run.
#[track_caller]
pub fn check_cobuild(builder: Builder, arguments: &str, exit_code: i32, run_everywhere: &[&str]) {
    let states = [[true, false], [false, true]].map(|are_native| {
        let cobuild = Cobuild::new();
        let [(_, state), (ran_second, _)] = are_native.map(|is_native| {
            let workspace = cobuild.checkout(&builder);
            workspace.set_behaviour("broken", "exit 3");
            workspace.set_behaviour("noisy", "echo take care >&2");
            let command = if is_native {
                native_runner(&cobuild, &workspace, arguments)
            } else {
                workspace.client(&format!("--no-daemon {arguments}"))
            };
            let mut command = cobuild.join(command);
            command.env("RUSH_COBUILD_RUNNER_ID", if is_native { "theirs" } else { "ours" });
            command.env("RUSH_COBUILD_LEAF_PROJECT_LOG_ONLY_ALLOWED", "1");
            // The locks are noted as they are taken, because they may expire before a slow machine has finished.
            let mut monitor = cobuild.redis.client("MONITOR").start();
            monitor.wait_for_stdout("OK");
            command
                .start()
                .finish_within(COBUILD_WAIT_TIMEOUT)
                .unwrap_or_else(|output| panic!("{output}"))
                .exits(exit_code);
            cobuild.redis.call("ECHO the-end");
            let commands = std::iter::repeat_with(|| monitor.next_line()).take_while(|line| !line.contains("the-end"));
            let mut locks: Vec<_> = commands
                .filter(|line| line.contains("NX\""))
                .map(|line| line.split('"').nth(3).unwrap().to_owned())
                .collect();
            locks.sort();
            (
                workspace.take_ran_sorted(),
                (locks, cobuild.redis.entries("cobuild:completed:*")),
            )
        });
        assert_eq!(ran_second, run_everywhere, "native runners: {are_native:?}");
        state
    });
    assert!(!states[0].0.is_empty());
    assert_eq!(states[0], states[1]);
}

#[test]
#[ignore = "needs native Rush, Redis and nginx"]
fn a_cobuild_has_the_same_keys_clusters_and_states() {
    let settings = |settings| json!({ "operationSettings": [settings] });
    let uncached = settings(json!({ "operationName": "build", "disableBuildCacheForOperation": true }));
    let status_alone = settings(
        json!({ "operationName": "build", "disableBuildCacheForOperation": true, "allowCobuildWithoutCache": true }),
    );
    let builder = Workspace::builder("@s/app a-b -> local -> a, leaf -> idle -> a, user -> remote, broken, noisy")
        .declare_outputs()
        .script("idle", "build", "")
        .rush_project("local", uncached.clone())
        .rush_project("leaf", uncached)
        .rush_project("remote", status_alone)
        .json(
            "common/config/rush/experiments.json",
            json!({ "allowCobuildWithoutCache": true }),
        );
    check_cobuild(builder, "rebuild", 1, &["local"]);
}

#[test]
#[ignore = "needs native Rush, Redis and nginx"]
fn a_cobuild_of_some_phased_projects_has_the_same_keys_clusters_and_states() {
    let command = json!({ "commandKind": "phased", "name": "test", "summary": "test", "incremental": false,
                          "phases": ["_phase:build", "_phase:test"], "enableParallelism": true });
    let builder = Workspace::builder("app other -> lib")
        .phased()
        .command_line(json!({ "commands": [command], "phases": [
            { "name": "_phase:build", "dependencies": { "upstream": ["_phase:build"] } },
            { "name": "_phase:test", "dependencies": { "self": ["_phase:build"] } },
        ] }))
        .declare_outputs()
        .rush_project("lib", json!({ "disableBuildCacheForProject": true }));
    check_cobuild(builder, "test --to app", 0, &["lib:build"]);
}
