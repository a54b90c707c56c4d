//! Compares what a plugin of our own making is asked, and what its answers lead to.

use serde_json::{Value, json};

use crate::configuration::global;
use crate::support::plugin::{
    FOLDER_PLUGIN, applying, create_with_plugin, store_of, stored_names, using_store, with_folder_cache,
    with_folder_locks,
};
use crate::support::tools::default_rush_is_at_least;
use crate::support::{Builder, Launch, Workspace};
use crate::twins::Twins;

/// Gives each twin its own store. CI makes rushd wait for its uploads, as Rush always does.
const VARIABLES: &str = "CI=true STORE=$HOME/../store";

fn twins_with(builder: Builder, source: &str) -> Twins {
    Twins {
        native: create_with_plugin(builder.clone(), source),
        ours: create_with_plugin(builder, source),
    }
}

fn forget_builds(workspace: &Workspace) {
    for path in ["common/temp/build-cache", "app/dist", "lib/dist"] {
        workspace.remove(path);
    }
    let _ = std::fs::remove_dir_all(workspace.path(".git/rushd-cache"));
}

#[test]
#[ignore = "needs native Rush"]
fn a_cache_provider() {
    let twins = twins_with(with_folder_cache(Workspace::builder("app -> lib"), true), FOLDER_PLUGIN);
    let build = format!("{VARIABLES} rush build");
    twins.expect(&build, 0, "app get get lib set set");
    assert_eq!(stored_names(&twins.native), stored_names(&twins.ours));
    twins.expect(&build, 0, "");

    // Each tool takes what the other has stored.
    twins.both(forget_builds);
    let aside = twins.ours.base().join("aside");
    let [native, ours] = [&twins.native, &twins.ours].map(store_of);
    for (from, to) in [(&ours, &aside), (&native, &ours), (&aside, &native)] {
        std::fs::rename(from, to).unwrap();
    }
    twins.expect(&build, 0, "get get");
    assert_eq!(twins.ours.read("app/dist/out"), "app\nlib\n");
}

#[test]
#[ignore = "needs native Rush"]
fn a_cache_provider_that_may_not_write() {
    let twins = twins_with(with_folder_cache(Workspace::builder("a"), false), FOLDER_PLUGIN);
    twins.expect(&format!("{VARIABLES} rush build"), 0, "a get");
}

#[test]
#[ignore = "needs native Rush"]
fn a_cache_provider_that_takes_files() {
    // The experiment came with this release.
    if !default_rush_is_at_least("5.178.0") {
        return;
    }
    let experiments = json!({ "useDirectFileTransfersForBuildCache": true });
    let builder = Workspace::builder("app -> lib").json("common/config/rush/experiments.json", experiments);
    let twins = twins_with(with_folder_cache(builder, true), FOLDER_PLUGIN);
    let build = format!("{VARIABLES} rush build");
    twins.expect(&build, 0, "app get-file get-file lib set-file set-file");
    twins.both(forget_builds);
    twins.expect(&build, 0, "get-file get-file");
}

#[test]
#[ignore = "needs native Rush"]
fn a_lock_provider() {
    let builder = with_folder_locks(Workspace::builder("app -> lib"));
    let twins = twins_with(builder.clone(), FOLDER_PLUGIN);
    let line = format!("{VARIABLES} RUSH_COBUILD_CONTEXT_ID=7 RUSH_COBUILD_RUNNER_ID=one rush rebuild");
    twins.expect(&line, 0, "app lib set set");

    // The daemon exits after its plugin host.
    twins.ours.run("daemon stop").success();
    assert_eq!(stored_names(&twins.native), stored_names(&twins.ours));
    for name in stored_names(&twins.native).iter().filter(|name| name.starts_with("co")) {
        let [native, ours] = [&twins.native, &twins.ours].map(|workspace| {
            let text = workspace.read(store_of(workspace).join(name));
            serde_json::from_str(&text).unwrap_or(Value::String(text))
        });
        assert_eq!(native, ours, "{name}");
    }

    let late = create_with_plugin(builder, FOLDER_PLUGIN);
    let mut rebuild = using_store(late.client("rebuild"), &twins.native);
    rebuild.env("RUSH_COBUILD_CONTEXT_ID", "7").run().success();
    assert_eq!(late.take_ran(), ["get", "get"]);
    assert_eq!(late.read("app/dist/out"), "app\nlib\n");
}

#[test]
#[ignore = "needs native Rush"]
fn telemetry() {
    let builder = Workspace::builder("app -> lib")
        .rush_json("telemetryEnabled", true.into())
        .command_line(json!({ "commands": [global("hello", "step hello")] }));
    let twins = twins_with(builder, FOLDER_PLUGIN);
    twins.expect(&format!("{VARIABLES} rush build"), 0, "app lib");
    twins.expect(&format!("{VARIABLES} rush hello"), 0, "hello");
    twins.both(|workspace| workspace.set_behaviour("lib", "exit 1"));
    twins.expect(&format!("{VARIABLES} rush rebuild"), 1, "lib");

    let [native, ours] = [&twins.native, &twins.ours].map(|twin| twin.read(store_of(twin).join("telemetry")));
    assert_eq!(native, ours);
    assert_eq!(ours.lines().count(), 3);
}

#[test]
#[ignore = "needs native Rush"]
fn hooks_that_start_a_command() {
    let body = "
        const step = (hook) => (command) => {
          const settings = { cwd: '/', env: { PATH: '/usr/bin:/bin' } };
          require('node:child_process').execFileSync(`${process.env.HOME}/../bin/step`, [hook, command.actionName, options.word], settings);
        };
        session.hooks.initialize.tap('kit', step('initialize'));
        session.hooks.runAnyPhasedCommand.tap('kit', step('any'));
        session.hooks.runPhasedCommand.for('rebuild').tap('kit', step('named'));";
    let builder = Workspace::builder("a").file("common/config/rush-plugins/kit.json", "{ word: 'hi' } // a comment");
    let twins = twins_with(builder, &applying(body));
    twins.expect("rush build", 0, "a any initialize");
    twins.expect("rush build", 0, "any initialize");
    twins.expect("rush rebuild", 0, "a any initialize named");
}

/// With a credential that is still valid, the plugin asks no server.
#[test]
#[ignore = "needs native Rush"]
fn the_azure_sign_in() {
    let options = json!({
        "storageAccountName": "account", "storageContainerName": "container", "minimumValidityInMinutes": 5,
        "phasedCommands": ["build"], "globalCommands": ["hello"],
    });
    let builder = Workspace::builder("a")
        .command_line(json!({ "commands": [global("hello", "step hello")] }))
        .json(
            "common/config/rush-plugins/rush-azure-interactive-auth-plugin.json",
            options,
        );
    let twins = Twins::new(builder);
    twins.both(|workspace| {
        workspace.install_rush();
        let stay_offline = "require('node:net').Socket.prototype.connect = () => process.exit(99);";
        workspace.write("../home/offline.js", stay_offline);
        let id = "azure-blob-storage|AzurePublicCloud|account|container|cacheWriteAllowed";
        let entries = json!({ id: { "expires": 4_102_444_800_000_u64, "credential": "sig=none" } });
        let content = json!({ "version": "0.1.0", "cacheEntries": entries });
        workspace.write("../home/.rush-user/credentials.json", content.to_string());
    });
    for (line, signs_in) in [("build", true), ("build", true), ("rebuild", false), ("hello", true)] {
        let (native, ours) = twins.observe(&format!("NODE_OPTIONS=--require=$HOME/offline.js rush {line}"));
        assert_eq!(native.differences(&ours), [""; 0]);
        for output in [native.output, ours.output] {
            assert_eq!(
                output.stdout.contains("to Azure container"),
                signs_in,
                "{line}: {output}"
            );
        }
    }
}
