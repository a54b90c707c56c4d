//! A workspace in which `lib` is injected into `app`, with no real install.

use std::fs;

use serde_json::{Value, json};

use super::{Builder, Workspace, tools};

pub const COPY: &str = "common/temp/node_modules/.pnpm/lib@file+..+..+lib/node_modules/lib";
pub const SYNC_FILE: &str = "lib/node_modules/.pnpm-sync.json";

/// `app` joins all files of the copy's folders `dist` and `assets`.
pub fn injecting() -> Builder {
    Workspace::builder("app -> lib")
        .json(
            "common/config/rush/experiments.json",
            json!({ "usePnpmSyncForInjectedDependencies": true }),
        )
        .package_json("lib", |package| package["files"] = json!(["dist*", "assets"]))
        .file("lib/assets/1", "one\n")
        .script("lib", "build", "rm -rf dist && compile lib dist --")
        .script(
            "app",
            "build",
            &format!("step app && mkdir -p dist && cat ../{COPY}/dist/* ../{COPY}/assets/* >dist/out"),
        )
}

/// Leaves what `rush install` would.
pub fn installed(builder: Builder) -> Workspace {
    let workspace = builder.create();
    workspace.install_rush();
    let launcher = tools::rush(workspace.rush_version(), "rush");
    let package = fs::read(launcher.ancestors().nth(2).unwrap().join("pnpm-sync-lib/package.json")).unwrap();
    let content = json!({
        "version": serde_json::from_slice::<Value>(&package).unwrap()["version"],
        "postbuildInjectedCopy": { "sourceFolder": "..", "targetFolders": [{ "folderPath": format!("../../{COPY}") }] },
    });
    workspace.write(SYNC_FILE, content.to_string());
    workspace
}
