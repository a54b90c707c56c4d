//! Compares what real Heft builds in a watch with IPC scripts.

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

/// Each start of Heft is a step.
fn heft_workspace() -> Workspace {
    let task = json!({ "taskPlugin": { "pluginPackage": "@rushstack/heft-typescript-plugin" } });
    let phase = json!({ "cleanFiles": [{ "includeGlobs": ["dist"] }], "tasksByName": { "typescript": task } });
    let options = json!({ "target": "es2019", "module": "commonjs", "lib": ["es5"], "types": [], "strict": true,
                          "declaration": true, "skipLibCheck": true, "rootDir": "src", "outDir": "dist" });
    let mut builder = Workspace::builder("app -> lib")
        .watching_with_ipc()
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
fn play(workspace: &Workspace, mut watch: Process, wait_for_rest: fn(&mut Process)) -> Vec<[String; 4]> {
    let mut seen = Vec::new();
    for value in 1..=3 {
        if value > 1 {
            workspace.overwrite(LIB_SOURCE, &format!("export const value = {value};\n"));
        }
        // A worker may ask for further passes, so this takes the first that has built `value`.
        loop {
            watch.wait_for_stdout("\"app (build)\" completed successfully");
            wait_for_rest(&mut watch);
            let outputs = OUTPUTS.map(|path| workspace.read(path));
            if outputs[3].contains(&format!("[number, {value}]")) {
                seen.push(outputs);
                break;
            }
        }
    }
    watch.signal_group(Signal::SIGTERM);
    watch.finish();
    seen
}

#[test]
#[ignore = "needs native Rush and Heft"]
fn heft() {
    let [native, ours] = [(); 2].map(|()| heft_workspace());
    let expected = play(&native, native.native_rush("build --watch").start(), |watch| {
        watch.wait_for_stdout("Waiting for changes");
    });
    let found = play(&ours, ours.start("build --watch"), |watch| {
        watch.wait_for_stderr("rushd: waiting for changes");
    });
    assert_eq!(found, expected);

    assert_eq!(native.take_ran(), ["lib", "app"]);
    assert_eq!(ours.take_ran(), ["lib", "app"]);
}
