//! Compares what real Heft builds in a watch with IPC scripts.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Launch, Process, Workspace, tools};

const LIB_SOURCE: &str = "lib/src/index.ts";
const OUTPUTS: [&str; 4] = [
    "lib/dist/index.js",
    "lib/dist/index.d.ts",
    "app/dist/index.js",
    "app/dist/index.d.ts",
];

/// Each start of Heft is a step, and so is the end of each pass that succeeds.
fn heft_workspace() -> Workspace {
    let task = json!({ "taskPlugin": { "pluginPackage": "@rushstack/heft-typescript-plugin" } });
    let phase = json!({ "cleanFiles": [{ "includeGlobs": ["dist"] }], "tasksByName": { "typescript": task } });
    let options = json!({ "target": "es2019", "module": "commonjs", "lib": ["es5"], "types": [], "strict": true,
                          "declaration": true, "skipLibCheck": true, "rootDir": "src", "outDir": "dist" });
    let mut builder = Workspace::builder("end -> app -> lib")
        .watching_with_ipc()
        .script("end", "_phase:build", "step end")
        .package_json("lib", |package| package["main"] = "dist/index.js".into())
        .file(LIB_SOURCE, "export const value = 1;\n")
        .file(
            "app/src/index.ts",
            "import { value } from 'lib';\nexport const twice = [value * 2, value] as const;\n",
        );
    for project in ["app", "lib"] {
        let ipc = format!("step {project} && heft run-watch --only build -- --clean");
        builder = builder
            .script(project, "_phase:build:ipc", &ipc)
            .json(
                &format!("{project}/config/heft.json"),
                json!({ "phasesByName": { "build": phase } }),
            )
            .json(
                &format!("{project}/tsconfig.json"),
                json!({ "include": ["src"], "compilerOptions": options }),
            );
    }

    let workspace = builder.create();
    workspace.write(".gitignore", workspace.read(".gitignore") + "temp/\n");
    for project in ["app", "lib"] {
        for package in [".bin", "@rushstack", "typescript"] {
            workspace.link(
                &format!("{project}/node_modules/{package}"),
                tools::builders().join(package),
            );
        }
    }
    workspace.link("app/node_modules/lib", "../../lib");
    workspace
}

/// Returns the outputs after the first pass, and after each of two edits.
fn play(workspace: &Workspace, mut watch: Process) -> Vec<[String; 4]> {
    let mut end = workspace.gate("end");
    let mut seen = Vec::new();
    // A worker may ask for further passes, so this takes the first that has built `value`.
    let mut wait_for = |value: &str| loop {
        end.wait_for_arrival();
        let outputs = OUTPUTS.map(|path| fs::read_to_string(workspace.path(path)).unwrap());
        end.release_one();
        if outputs[3].contains(&format!("[number, {value}]")) {
            seen.push(outputs);
            return;
        }
    };

    wait_for("1");
    watch.wait_for_stdout("completed successfully:");
    workspace.overwrite(LIB_SOURCE, "export const value = 2;\n");
    wait_for("2");
    workspace.overwrite(LIB_SOURCE, "export const value = 3;\n");
    wait_for("3");

    watch.signal_group(Signal::SIGTERM);
    watch.finish();
    seen
}

#[test]
#[ignore = "needs native Rush and Heft"]
fn heft() {
    let [native, ours] = [(); 2].map(|()| heft_workspace());
    let expected = play(&native, native.native_rush("build --watch").start());
    assert_eq!(play(&ours, ours.start("build --watch")), expected);

    let [native_starts, our_starts] = [&native, &ours].map(|workspace| {
        let mut labels = workspace.take_ran();
        labels.retain(|label| label != "end");
        labels
    });
    assert_eq!(native_starts, ["lib", "app"]);
    assert_eq!(our_starts, native_starts);
}
