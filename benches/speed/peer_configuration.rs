//! Writes the best ordinary configuration of each peer into a copy of a workload.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::Workspace;
use crate::workload::{self, SCRIPT, Workload};

/// Each project's name, which is also its folder's, with those of its dependencies.
pub type Graph = [(String, Vec<String>)];

pub fn configure_ninja(workload: &Workload) {
    let mut text = format!("rule script\n  command = cd $project && {SCRIPT}\n  description = $project\n");
    for (project, below) in workload.dependencies.iter().enumerate() {
        let name = workload::name(project);
        let output = workload::output(project);
        let inputs: Vec<_> = workload::sources(project)
            .chain(below.iter().copied().map(workload::output))
            .collect();
        text += &format!(
            "build {output}: script {name}/package.json {}\n  project = {name}\n",
            inputs.join(" ")
        );
    }
    workload.workspace.write("build.ninja", text);
}

pub fn configure_turborepo(workspace: &Workspace, graph: &Graph) {
    let root = json!({ "name": "root", "private": true, "packageManager": "npm@10.0.0", "workspaces": ["p*"] });
    let mut packages = json!({ "": root });
    for (name, _) in graph {
        packages[format!("node_modules/{name}")] = json!({ "resolved": name, "link": true });
        packages[name] = json!({ "version": "1.0.0" });
    }
    let build = json!({ "dependsOn": ["^build"], "inputs": ["$TURBO_DEFAULT$", "!README.md"], "outputs": ["lib/**"] });
    workspace.write("package.json", root.to_string());
    workspace.write(
        "package-lock.json",
        json!({ "lockfileVersion": 3, "packages": packages }).to_string(),
    );
    workspace.write(
        "turbo.json",
        json!({ "noUpdateNotifier": true, "tasks": { "build": build } }).to_string(),
    );
    workspace.write("../home/.npmrc", "update-notifier=false\n");
}

/// A `command` target runs the script with no package manager in between.
///
/// A dependency counts by its declaration files if the script is `tsc`, as with Nx's own TypeScript plugin.
pub fn configure_nx(workspace: &Workspace, graph: &Graph, script: &str, node_modules: &Path) {
    let of_dependencies = if script == "tsc" {
        json!({ "dependentTasksOutputFiles": "**/*.d.ts", "transitive": true })
    } else {
        json!("^production")
    };
    for (name, below) in graph {
        let build = json!({ "command": script, "options": { "cwd": name }, "dependsOn": ["^build"], "cache": true,
                            "inputs": ["production", of_dependencies], "outputs": ["{projectRoot}/lib"] });
        let content = json!({ "name": name, "implicitDependencies": below, "targets": { "build": build } });
        workspace.write(format!("{name}/project.json"), content.to_string());
        workspace.edit_json(&format!("{name}/package.json"), |package| {
            package["scripts"] = json!({})
        });
    }
    let inputs = json!({ "production": ["{projectRoot}/**/*", "!{projectRoot}/**/*.md"] });
    workspace.write("package.json", json!({ "name": "root", "private": true }).to_string());
    workspace.write(
        "nx.json",
        json!({ "neverConnectToCloud": true, "analytics": false, "namedInputs": inputs }).to_string(),
    );
    workspace.link("node_modules", node_modules);
}

/// Like Turborepo and Nx, it ignores a README and shares its cache between worktrees. rushd gets neither setting.
pub fn configure_rush(workspace: &Workspace, graph: &Graph, home: &Path) {
    let outputs = json!({ "operationName": "build", "outputFolderNames": ["lib"] });
    let settings = json!({ "incrementalBuildIgnoredGlobs": ["*.md"], "operationSettings": [outputs] });
    for (name, _) in graph {
        workspace.write(format!("{name}/config/rush-project.json"), settings.to_string());
    }
    let user_settings = json!({ "buildCacheFolder": home.join("build-cache") });
    workspace.write(home.join(".rush-user/settings.json"), user_settings.to_string());
}

/// Project references, under a tsconfig.json at the root that only lists them.
pub fn configure_tsc_build(workspace: &Workspace, graph: &Graph) {
    let mut all = Vec::new();
    for (name, below) in graph {
        all.push(json!({ "path": name }));
        let references: Value = below
            .iter()
            .map(|name| json!({ "path": format!("../{name}") }))
            .collect();
        workspace.edit_json(&format!("{name}/tsconfig.json"), |tsconfig| {
            tsconfig["references"] = references;
            tsconfig["compilerOptions"]["composite"] = true.into();
            tsconfig["compilerOptions"]["tsBuildInfoFile"] = "lib/.tsbuildinfo".into();
        });
    }
    workspace.write("tsconfig.json", json!({ "files": [], "references": all }).to_string());
}
