//! Compares the copies of an injected dependency, after a real install with pnpm.

use serde_json::json;

use crate::support::tools::default_rush_is_at_least;
use crate::support::{Launch, Workspace};
use crate::twins::Twins;

/// `app` reads `lib` only through its copy. The script `release` fails after it has made an output.
fn installed(has_cache: bool) -> Twins {
    // The pnpm-sync of earlier releases knows only pnpm 8.
    let pnpm_version = if default_rush_is_at_least("5.163.0") {
        "9.15.9"
    } else {
        "8.15.9"
    };
    let builder = Workspace::builder("app -> lib")
        .rush_json("pnpmVersion", pnpm_version.into())
        .cache(has_cache)
        .json(
            "common/config/rush/experiments.json",
            json!({ "usePnpmSyncForInjectedDependencies": true }),
        )
        .file(
            "common/config/rush/.npmrc",
            "offline=true\ndedupe-injected-deps=false\nupdate-notifier=false\n",
        )
        .package_json("lib", |package| package["files"] = json!(["dist"]))
        .script("lib", "build", "rm -rf dist && compile lib dist --")
        .script(
            "lib",
            "release",
            "rm -r dist && compile release dist/release -- && exit 3",
        )
        .package_json("app", |package| {
            package["dependenciesMeta"] = json!({ "lib": { "injected": true } });
        })
        .script("app", "build", "compile app dist node_modules/lib/dist --");
    let twins = Twins::new(builder);
    twins.both(|workspace| {
        workspace.install_pnpm();
        workspace.install_rush();
        workspace.native_rush("update").run().success();
        workspace.commit();
        assert!(workspace.exists("lib/node_modules/.pnpm-sync.json"));
    });
    twins
}

#[test]
#[ignore = "needs native Rush"]
fn after_builds_and_rushx() {
    let twins = installed(false);
    twins.expect("rush build", 0, "app lib");
    twins.expect("rush build", 0, "");
    twins.both(|workspace| workspace.edit("lib"));
    twins.expect("rush build", 0, "app lib");
    assert_eq!(twins.ours.read("app/dist/out"), "app\nlib\nedited\n");

    twins.expect("cd lib && rushx release", 3, "release");
    assert!(twins.ours.exists("app/node_modules/lib/dist/release/out"));
    assert!(!twins.ours.exists("app/node_modules/lib/dist/out"));

    twins.both(|workspace| {
        workspace.edit("lib");
        workspace.set_behaviour("lib", "exit 1");
    });
    twins.expect("rush build", 1, "lib");
    assert!(twins.ours.exists("app/node_modules/lib/dist/release/out"));
}

#[test]
#[ignore = "needs native Rush"]
fn after_restores_and_where_rush_would_restore() {
    let twins = installed(true);
    twins.expect("rush build", 0, "app lib");
    twins.both(|workspace| workspace.edit("lib"));
    twins.expect("rush build", 0, "app lib");

    twins.both(|workspace| {
        workspace.git("checkout lib/src");
        workspace.edit("app");
    });
    twins.expect("rush build", 0, "app");
    assert_eq!(twins.ours.read("app/dist/out"), "app\nedited\nlib\n");

    twins.both(|workspace| workspace.remove("app/node_modules/lib/dist/out"));
    twins.expect("rush build", 0, "");
    assert_eq!(twins.ours.read("app/node_modules/lib/dist/out"), "lib\n");
}
