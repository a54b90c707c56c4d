//! TypeScript, run directly and by Heft. It reads only the declarations of a dependency.

use serde_json::json;

use super::{Edit, Fixture, check_edits};
use crate::support::{Builder, Launch};

const LIBRARY: &str = "export const limit = 1;\nexport function next(n: number): number {\n  return n + 1;\n}\n";
const BODY: Edit = Edit {
    path: "lib/src/index.ts",
    after: "n + ",
};
/// The value is a part of the constant's type.
const INTERFACE: Edit = Edit {
    path: "lib/src/index.ts",
    after: "limit = ",
};
const APP_SOURCE: Edit = Edit {
    path: "app/src/other.ts",
    after: "other = ",
};

/// Both projects run `script`, and extend the tsconfig.json at the root.
fn typescript(script: &str) -> Builder {
    let options = json!({ "target": "es2019", "module": "commonjs", "lib": ["es5"], "strict": true,
                          "declaration": true, "skipLibCheck": true });
    let project = json!({ "extends": "../tsconfig.json", "include": ["src"],
                          "compilerOptions": { "rootDir": "src", "outDir": "lib" } });
    Fixture::builder()
        .scripts("build", script)
        .json("tsconfig.json", json!({ "compilerOptions": options }))
        .json("lib/tsconfig.json", project.clone())
        .json("app/tsconfig.json", project)
        .file("lib/src/index.ts", LIBRARY)
        .file(
            "app/src/index.ts",
            "import { limit, next } from 'lib';\nexport const copy = limit;\nexport const after = next(limit);\n",
        )
        .file("app/src/other.ts", "// A remark.\nexport const other = 1;\n")
}

#[test]
#[ignore = "needs TypeScript"]
fn tsc() {
    check_edits(&Fixture::new(typescript("tsc")), BODY, INTERFACE);
}

#[test]
#[ignore = "needs TypeScript"]
fn tsc_incremental() {
    check_edits(&Fixture::new(typescript("tsc --incremental")), BODY, INTERFACE);
}

/// It looks at the sources of a referenced project too, to see whether it must build that. So a body is an input.
#[test]
#[ignore = "needs TypeScript"]
fn tsc_build_mode() {
    let mut project = json!({ "extends": "../tsconfig.json", "include": ["src"],
                              "compilerOptions": { "rootDir": "src", "outDir": "lib", "composite": true } });
    let builder = typescript("tsc -b")
        .script("lib", "build", "tsc -b && cp src/style.css lib")
        .file("lib/src/style.css", "p { margin: 1px }\n")
        .json("lib/tsconfig.json", project.clone());
    project["references"] = json!([{ "path": "../lib" }]);
    let fixture = Fixture::new(builder.json("app/tsconfig.json", project));
    let style = Edit {
        path: "lib/src/style.css",
        after: "margin: ",
    };
    check_edits(&fixture, style, INTERFACE);

    // After a switch to another branch and back, the run of `app` sets the time of the state of `lib`.
    let workspace = &fixture.workspace;
    let state_time = || {
        workspace
            .path("lib/tsconfig.tsbuildinfo")
            .metadata()
            .unwrap()
            .modified()
            .unwrap()
    };
    let before = state_time();
    workspace.wait_until_settled();
    workspace.write(BODY.path, workspace.read(BODY.path));
    fixture.edit(APP_SOURCE);
    fixture.check_build(&["app"]);
    assert!(state_time() > before);
    fixture.check_is_complete();
}

#[test]
#[ignore = "needs Heft"]
fn heft() {
    let task = json!({ "taskPlugin": { "pluginPackage": "@rushstack/heft-typescript-plugin" } });
    let phase = json!({ "cleanFiles": [{ "includeGlobs": ["lib"] }], "tasksByName": { "typescript": task } });
    let config = json!({ "phasesByName": { "build": phase } });
    let builder = typescript("heft build --clean")
        .json("lib/config/heft.json", config.clone())
        .json("app/config/heft.json", config);
    check_edits(&Fixture::new(builder), BODY, INTERFACE);
}

#[test]
#[ignore = "needs TypeScript"]
fn an_edit_to_the_tsconfig_at_the_root_rebuilds_its_readers() {
    let fixture = Fixture::new(typescript("rm -rf lib && tsc"));
    fixture.check_build(&["app", "lib"]);
    assert!(fixture.workspace.read("app/lib/other.js").contains("A remark"));

    fixture.workspace.edit_json("tsconfig.json", |config| {
        config["compilerOptions"]["removeComments"] = true.into();
    });
    fixture.check_build(&["app", "lib"]).stdout_has("tsconfig.json changed");
    assert!(!fixture.workspace.read("app/lib/other.js").contains("A remark"));
}

#[test]
#[ignore = "needs TypeScript"]
fn outputs_that_incremental_tsc_does_not_make_again_are_named_once() {
    let fixture = Fixture::new(typescript("tsc --incremental"));
    let skip_file = "app/.rush/temp/package-deps_build.json";
    fixture.check_build(&["app", "lib"]);
    let outputs = fixture.outputs("app");

    fixture.workspace.remove("app/lib");
    let output = fixture
        .check("build", &["app"])
        .stdout_has("its state in app/tsconfig.tsbuildinfo");
    assert_eq!(output.stdout.matches("has not made its damaged output").count(), 1);
    assert!(!fixture.workspace.exists("app/lib"));
    assert!(!fixture.workspace.exists(skip_file));
    fixture.check("build", &[]).lacks("damaged output");

    fixture.check("--reset-state build", &["app"]);
    fixture.check_is_complete();
    assert_eq!(fixture.outputs("app"), outputs);
    assert!(fixture.workspace.exists(skip_file));
    fixture.edit(BODY);
    fixture.check_build(&["lib"]);
}

#[test]
#[ignore = "needs TypeScript"]
fn incremental_tsc_whose_first_run_was_unobserved_is_partial() {
    let fixture = Fixture::new(typescript("tsc --incremental").script("lib", "build", "tsc"));
    fixture.client("build").env("RUSHD_OBSERVE", "0").run().success();
    fixture.edit(APP_SOURCE);
    fixture.edit(BODY);
    fixture.check_build(&["app", "lib"]);
    let partial = json!({ "partial": { "files": ["app/tsconfig.tsbuildinfo"], "count": 1 } });
    assert_eq!(fixture.gaps(), [partial]);
    fixture.edit(BODY);
    fixture.check_build(&["app", "lib"]);

    fixture.check("--reset-state build", &["app"]);
    fixture.check_is_complete();
    fixture.edit(BODY);
    fixture.check_build(&["lib"]);
    fixture.check_equals_clean_build();
}
