//! Gives a workspace the Rush plugin `kit`, installed so that both tools load it with no registry.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{Builder, Workspace};

pub const ENTRY_POINT: &str = "common/autoinstallers/plugins/node_modules/kit/index.js";

/// The source of a plugin with a cache provider and a lock provider, both named `folder`, that also takes telemetry.
pub const FOLDER_PLUGIN: &str = include_str!("plugins/folder.js");

/// The source of a plugin whose `apply` has this body, with `session` and `options` in scope.
pub fn applying(body: &str) -> String {
    format!("module.exports = function (options) {{ this.apply = (session) => {{ {body} }}; }};")
}

pub fn with_folder_cache(builder: Builder, may_write: bool) -> Builder {
    let content = json!({ "buildCacheEnabled": true, "cacheProvider": "folder" });
    builder
        .declare_outputs()
        .json("common/config/rush/build-cache.json", content)
        .json("common/config/rush-plugins/kit.json", json!({ "mayWrite": may_write }))
}

pub fn with_folder_locks(builder: Builder) -> Builder {
    let content = json!({ "cobuildFeatureEnabled": true, "cobuildLockProvider": "folder" });
    with_folder_cache(builder, true).json("common/config/rush/cobuild.json", content)
}

pub fn create_with_plugin(builder: Builder, source: &str) -> Workspace {
    let listed = json!({ "packageName": "kit", "pluginName": "kit", "autoinstallerName": "plugins" });
    let manifest = json!({ "pluginName": "kit", "description": "", "entryPoint": "index.js" });
    let package = json!({ "name": "plugins", "version": "1.0.0", "private": true });
    let workspace = builder
        .json("common/config/rush/rush-plugins.json", json!({ "plugins": [listed] }))
        .json("common/autoinstallers/plugins/package.json", package.clone())
        .json(
            "common/autoinstallers/plugins/rush-plugins/kit/rush-plugin-manifest.json",
            json!({ "plugins": [manifest] }),
        )
        .create();
    workspace.write(ENTRY_POINT, source);
    note_install(&workspace, package);
    workspace.install_rush();
    workspace.install_pnpm();
    fs::create_dir(store_of(&workspace)).unwrap();
    workspace.wait_until_settled();
    workspace
}

fn note_install(workspace: &Workspace, package: Value) {
    let flag = json!({
        "node": workspace.node_version(),
        "packageManager": "pnpm",
        "packageManagerVersion": "9.15.9",
        "packageJson": package,
        "rushJsonFolder": workspace.root(),
    });
    workspace.write(
        "common/autoinstallers/plugins/.rush/temp/last-install.flag",
        flag.to_string(),
    );
    workspace.write("common/autoinstallers/plugins/node_modules/rush-autoinstaller.flag", "");
}

pub fn store_of(workspace: &Workspace) -> PathBuf {
    workspace.base().join("store")
}

/// Has [`FOLDER_PLUGIN`] use the store of `owner`.
pub fn using_store(mut command: Command, owner: &Workspace) -> Command {
    command.env("STORE", store_of(owner));
    command
}

/// The names of the files in the store, sorted.
pub fn stored_names(workspace: &Workspace) -> Vec<String> {
    let entries = fs::read_dir(store_of(workspace)).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}
