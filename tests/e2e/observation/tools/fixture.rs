//! A workspace in which `app` depends on `lib`, with the tools and the links that an install by pnpm would leave.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::observation::started;
use crate::support::{Builder, Launch, Output, Workspace, output_tree, tools};

const GIT_IGNORE: &str =
    "common/temp/\n.rush/\nrush-logs/\nnode_modules/\n/*/lib/\n/*/temp/\n*.tsbuildinfo\n.eslintcache\n";
const STORE: &str = "common/temp/node_modules/.pnpm/tools/node_modules";
const PACKAGES: [&str; 10] = [
    ".bin",
    "@rushstack/heft",
    "@rushstack/heft-typescript-plugin",
    "esbuild",
    "eslint",
    "jest",
    "typescript",
    "vitest",
    "webpack",
    "webpack-cli",
];

/// Adds a digit to the number that follows `after`, so it can be made again and again.
#[derive(Clone, Copy)]
pub struct Edit {
    pub path: &'static str,
    pub after: &'static str,
}

/// Each project's outputs go to its folder `lib`.
pub struct Fixture {
    pub workspace: Workspace,
}

impl Fixture {
    pub fn builder() -> Builder {
        Workspace::builder("app -> lib")
            .file(".gitignore", GIT_IGNORE)
            .package_json("lib", |package| package["main"] = "lib/index.js".into())
    }

    /// The build of `lib` copies `index.js` and `unused.js`.
    pub fn with_javascript_library(index: &str) -> Builder {
        Self::builder()
            .script("lib", "build", "rm -rf lib && mkdir lib && cp src/*.js lib")
            .file("lib/src/index.js", index)
            .file("lib/src/unused.js", "const unused = 1;\n")
    }

    pub fn new(builder: Builder) -> Self {
        let workspace = builder.create();
        // In the checkout, because what lies outside it is treated differently.
        let store = workspace.path(STORE);
        fs::create_dir_all(&store).unwrap();
        let copy = |option: &str| {
            let mut command = workspace.command("cp");
            command.args(["--archive", "--no-target-directory", option]);
            command.arg(tools::builders()).arg(&store).run()
        };
        // Hard links do not cross file systems.
        if copy("--link").code() != 0 {
            copy("--remove-destination").success();
        }
        for project in ["app", "lib"] {
            for package in PACKAGES {
                workspace.link(&format!("{project}/node_modules/{package}"), store.join(package));
            }
        }
        workspace.link("app/node_modules/lib", "../../lib");

        // npm would ask its registry for a newer release of itself.
        workspace.write("../home/.npmrc", "update-notifier=false\n");
        fs::create_dir(workspace.base().join("tmp")).unwrap();
        Self { workspace }
    }

    /// What tools leave in the temporary folder goes with the workspace.
    pub fn client(&self, arguments: &str) -> Command {
        let mut command = self.workspace.client(arguments);
        command.env("TMPDIR", self.workspace.base().join("tmp"));
        command
    }

    pub fn edit(&self, Edit { path, after }: Edit) {
        let text = self.workspace.read(path);
        assert!(text.contains(after), "{path}: {text}");
        self.workspace
            .write(path, text.replacen(after, &format!("{after}1"), 1));
    }

    #[track_caller]
    pub fn check(&self, arguments: &str, expected: &[&str]) -> Output {
        let output = self.client(&format!("--json --explain {arguments}")).run().success();
        assert_eq!(started(&output), expected, "{output}\ngaps: {:?}", self.gaps());
        output
    }

    /// A second build must have nothing to do.
    #[track_caller]
    pub fn check_build(&self, expected: &[&str]) -> Output {
        let output = self.check("build", expected);
        self.check("build", &[]);
        output
    }

    /// Of the stored observations that are not complete.
    pub fn gaps(&self) -> Vec<Value> {
        let mut gaps = Vec::new();
        for file in fs::read_dir(self.workspace.path("common/temp/rushd/observations")).unwrap() {
            let text = self.workspace.read(file.unwrap().path());
            let observation: Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
            if !observation["gap"].is_null() {
                gaps.push(observation["gap"].clone());
            }
        }
        gaps
    }

    #[track_caller]
    pub fn check_is_complete(&self) {
        assert_eq!(self.gaps(), [Value::Null; 0]);
    }

    pub fn outputs(&self, project: &str) -> BTreeMap<PathBuf, String> {
        let mut outputs = output_tree::describe(&self.workspace.path(project).join("lib"));
        assert!(!outputs.is_empty());
        for description in outputs.values_mut() {
            *description = description.replace(self.workspace.root().to_str().unwrap(), "<root>");
        }
        outputs
    }

    /// Builds the same sources unobserved, in a new workspace.
    #[track_caller]
    pub fn check_equals_clean_build(&self) {
        let mut builder = Self::builder();
        for path in self
            .workspace
            .git("ls-files --cached --others --exclude-standard")
            .lines()
        {
            builder = builder.file(path, &self.workspace.read(path));
        }
        let clean = Self::new(builder);
        let mut build = clean.client("--no-daemon build");
        build.env("RUSHD_OBSERVE", "0").run().success();
        for project in ["app", "lib"] {
            assert_eq!(self.outputs(project), clean.outputs(project), "{project}");
        }
    }
}
