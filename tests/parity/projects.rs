//! Compares what a project depends on, which files are its inputs, and where its settings come from.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::configuration::every_parameter;
use crate::support::Workspace;
use crate::support::tools::default_rush_is_at_least;
use crate::twins::Twins;

#[test]
#[ignore = "needs native Rush"]
fn local_edges() {
    let mut builder = Workspace::builder("lib, alias decoupled dev mismatch npm optional peer range").project_entry(
        "decoupled",
        "decoupledLocalDependencies",
        json!(["lib"]),
    );
    for (project, section, name, range) in [
        ("alias", "dependencies", "other", "workspace:lib@*"),
        ("decoupled", "dependencies", "lib", "^1.0.0"),
        ("dev", "devDependencies", "lib", "workspace:^9.0.0"),
        ("mismatch", "dependencies", "lib", "^2.0.0"),
        ("npm", "dependencies", "lib", "npm:lib@1.0.0"),
        ("optional", "optionalDependencies", "lib", "1.x"),
        ("peer", "peerDependencies", "lib", "workspace:*"),
        ("range", "dependencies", "lib", ">=1 <2 || 3"),
    ] {
        builder = builder.package_json(project, |package| package[section][name] = range.into());
    }
    Twins::new(builder).expect("rush build --impacted-by lib", 0, "alias dev lib optional range");
}

#[test]
#[ignore = "needs native Rush"]
fn inputs_are_what_git_sees() {
    let settings = json!({
        "incrementalBuildIgnoredGlobs": ["*.MD", "!keep.md", "docs/"],
        "operationSettings": [{ "operationName": "build", "dependsOnAdditionalFiles": ["../shared/*.txt"] }],
    });
    let twins = Twins::new(
        Workspace::builder("a, b")
            .below_git_root()
            .rush_project("a", settings)
            .file(".gitattributes", "*.crlf text\n")
            .file("shared/one.txt", "1")
            .file("b/gone", ""),
    );
    twins.expect("rush build", 0, "a b");
    twins.both(|workspace| {
        for path in ["a/notes.md", "a/docs/guide", "a/dist-ignored/file", "outside"] {
            workspace.write(path, "no input");
        }
    });
    twins.expect("rush build", 0, "");
    twins.both(|workspace| {
        workspace.write("a/keep.md", "an input");
        for name in ["lines.crlf", "a b", "a-b", "quote\"d", "é", "😀", "～", "new/deep/file"] {
            workspace.write(format!("b/{name}"), "one\r\ntwo\r\n");
        }
    });
    twins.expect("rush build", 0, "a b");
    twins.both(|workspace| {
        workspace.write("shared/two.txt", "2");
        workspace.remove("b/gone");
    });
    twins.expect("rush build", 0, "a b");
    twins.both(|workspace| workspace.write("b/.rush/temp/shrinkwrap-deps.json", r#"{ "left-pad": "1" }"#));
    twins.expect("rush build", 0, "b");
}

#[test]
#[ignore = "needs native Rush"]
fn rigs_and_extends() {
    // `parameterNamesToIgnore` shows which file was read.
    if !default_rush_is_at_least("5.163.0") {
        return;
    }
    let rig = "rigs/test-rig/profiles/web/config/rush-project.json";
    let ignoring = |name| json!([{ "operationName": "build", "parameterNamesToIgnore": [name] }]);
    let rig_json = json!({ "rigPackageName": "test-rig", "rigProfile": "web" });
    let twins = Twins::new(
        Workspace::builder("extending, overriding, rigged")
            .command_line(json!({ "parameters": every_parameter(&["build"], json!({})) }))
            .json(
                "rigs/test-rig/package.json",
                json!({ "name": "test-rig", "version": "1.0.0" }),
            )
            .file(
                "rigs/base.json",
                "\u{feff}// JSON5\r\n{ incrementalBuildIgnoredGlobs: ['*.md',], }",
            )
            .json(
                rig,
                json!({ "extends": "../../../../base.json", "operationSettings": ignoring("--colour") }),
            )
            .json("rigged/config/rig.json", rig_json.clone())
            .json("overriding/config/rig.json", rig_json)
            .rush_project("overriding", json!({}))
            .rush_project(
                "extending",
                json!({ "extends": rig.strip_prefix("rigs/"), "operationSettings": ignoring("--production") }),
            ),
    );
    let projects = ["extending", "overriding", "rigged"];
    twins.both(|workspace| {
        for modules in projects.map(|project| workspace.path(project).join("node_modules")) {
            std::fs::create_dir(&modules).unwrap();
            symlink("../../rigs/test-rig", modules.join("test-rig")).unwrap();
        }
    });
    let native = twins.expect("rush build --production", 0, &projects.join(" "));
    let arguments: Vec<_> = native.runs.iter().map(|run| run.arguments.join(" ")).collect();
    assert_eq!(arguments, ["--colour red", "--production --colour red", "--production"]);
    twins.both(|workspace| {
        for project in projects {
            workspace.write(format!("{project}/notes.md"), "");
        }
    });
    twins.expect("rush build --production", 0, "overriding");
    twins.both(|workspace| workspace.write("rigs/base.json", "{}"));
    twins.expect("rush build --production", 0, "extending rigged");
}

#[test]
#[ignore = "needs native Rush"]
fn without_change_detection_everything_runs() {
    let without_git = Twins::new(Workspace::builder("app -> lib").without_git());
    let without_install = Twins::new(Workspace::builder("app -> lib"));
    without_install.both(|workspace| workspace.remove("app/.rush/temp/shrinkwrap-deps.json"));
    for twins in [without_git, without_install] {
        twins.expect("rush build", 0, "app lib");
        twins.expect("rush build", 0, "app lib");
    }
}

#[test]
#[ignore = "needs native Rush"]
fn broken_workspaces_run_nothing() {
    let workspace = || Workspace::builder("app -> lib");
    let tracked_output = json!({ "operationSettings": [{ "operationName": "build", "outputFolderNames": ["src"] }] });
    for builder in [
        Workspace::builder("a -> b -> a"),
        workspace().file("common/temp/last-link.flag", ""),
        workspace().file("common/config/rush/command-line.json", "{ \"commands\": ["),
        workspace().file("lib/package.json", "{ \"name\": \"lib\", \"version\": \"1.0.0\", }"),
        workspace().rush_json("nodeSupportedVersionRange", json!("<1")),
        workspace().rush_project("lib", json!({ "extends": "./missing.json" })),
    ] {
        Twins::new(builder).expect("rush build", 1, "");
    }
    if default_rush_is_at_least("5.152.0") {
        Twins::new(workspace().rush_project("lib", tracked_output)).expect("rush build", 1, "");
    }
}

#[test]
#[ignore = "needs native Rush"]
fn pnpmfile_js_belongs_to_pnpm_5() {
    for (pnpm_version, code, ran) in [("5.18.10", 0, "a"), ("6.0.0", 1, "")] {
        let builder = Workspace::builder("a").rush_json("pnpmVersion", json!(pnpm_version));
        Twins::new(builder.file("common/config/rush/pnpmfile.js", "")).expect("rush build", code, ran);
    }
}
