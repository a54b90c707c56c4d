//! esbuild and webpack. They read those modules of a dependency that are imported.

use super::{Edit, Fixture, check_edits};
use crate::support::Builder;

const UNUSED_MODULE: Edit = Edit {
    path: "lib/src/unused.js",
    after: "unused = ",
};
const BODY: Edit = Edit {
    path: "lib/src/index.js",
    after: "n + ",
};
const ESBUILD: &str = "esbuild src/index.js --bundle --outdir=lib 2>&1";

fn bundle(script: &str) -> Builder {
    Fixture::with_javascript_library("export function next(n) {\n  return n + 1;\n}\n")
        .script("app", "build", script)
        .file(
            "app/src/index.js",
            "import { next } from 'lib';\nconsole.log(next(Date.now()));\n",
        )
}

#[test]
#[ignore = "needs esbuild"]
fn esbuild() {
    check_edits(&Fixture::new(bundle(ESBUILD)), UNUSED_MODULE, BODY);
}

#[test]
#[ignore = "needs esbuild and npm"]
fn a_script_that_goes_through_npm_run() {
    let builder = bundle("npm run bundle").script("app", "bundle", ESBUILD);
    check_edits(&Fixture::new(builder), UNUSED_MODULE, BODY);
}

#[test]
#[ignore = "needs webpack"]
fn webpack_with_its_file_system_cache() {
    let config = "module.exports = { mode: 'production', output: { path: __dirname + '/lib', \
                  filename: '[contenthash].js', clean: true }, cache: { type: 'filesystem' } };\n";
    let fixture = Fixture::new(bundle("webpack").file("app/webpack.config.js", config));
    check_edits(&fixture, UNUSED_MODULE, BODY);
    assert!(fixture.workspace.exists("app/node_modules/.cache/webpack"));

    // The bundle gets another name, and nobody misses the old one.
    fixture.workspace.remove("app/lib");
    fixture.edit(BODY);
    fixture.check_build(&["app", "lib"]).lacks("damaged output");
    fixture.check_is_complete();
}
