//! Writes the best ordinary configuration of Ninja, Turborepo and Nx into a copy of the workload.

use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use crate::workload::{self, SCRIPT, Workload};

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

pub fn configure_turborepo(workload: &Workload) {
    let workspace = &workload.workspace;
    let root = json!({ "name": "root", "private": true, "packageManager": "npm@10.0.0", "workspaces": ["p*"] });
    let mut packages = json!({ "": root });
    for name in (0..workload.size()).map(workload::name) {
        packages[format!("node_modules/{name}")] = json!({ "resolved": name, "link": true });
        packages[name] = json!({ "version": "1.0.0" });
    }
    let tasks = json!({ "build": { "dependsOn": ["^build"], "outputs": ["lib/**"] } });
    workspace.write("package.json", root.to_string());
    workspace.write(
        "package-lock.json",
        json!({ "lockfileVersion": 3, "packages": packages }).to_string(),
    );
    workspace.write(
        "turbo.json",
        json!({ "noUpdateNotifier": true, "tasks": tasks }).to_string(),
    );
    workspace.write("../home/.npmrc", "update-notifier=false\n");
}

/// A `command` target runs the script with no package manager in between.
pub fn configure_nx(workload: &Workload, node_modules: &Path) {
    let workspace = &workload.workspace;
    for (project, below) in workload.dependencies.iter().enumerate() {
        let name = workload::name(project);
        let build = json!({ "command": SCRIPT, "options": { "cwd": name }, "dependsOn": ["^build"], "cache": true,
                            "outputs": ["{projectRoot}/lib"] });
        let below: Value = below.iter().copied().map(workload::name).collect();
        let content = json!({ "name": name, "implicitDependencies": below, "targets": { "build": build } });
        workspace.write(format!("{name}/project.json"), content.to_string());
        workspace.remove(format!("{name}/package.json"));
    }
    workspace.write("package.json", json!({ "name": "root", "private": true }).to_string());
    workspace.write(
        "nx.json",
        json!({ "neverConnectToCloud": true, "analytics": false }).to_string(),
    );
    symlink(node_modules, workspace.path("node_modules")).unwrap();
}
