//! Finds the programs from npm that `.ci/install-tools` puts in the folder that `RUSHD_TEST_TOOLS` names.

use std::env;
use std::path::{self, PathBuf};

/// The Rush release that workspaces pin unless they say otherwise.
pub const RUSH_VERSION: &str = "5.179.0";

/// `<tools>/<package_folder>/node_modules/.bin/<program>`, if it is installed.
pub fn find(package_folder: &str, program: &str) -> Option<PathBuf> {
    let tools = path::absolute(env::var_os("RUSHD_TEST_TOOLS")?).ok()?;
    Some(tools.join(package_folder).join("node_modules/.bin").join(program)).filter(|path| path.exists())
}

/// `rush` or `rushx` of that release. A test that needs it fails without it.
#[track_caller]
pub fn rush(version: &str, program: &str) -> PathBuf {
    find(&format!("rush-{version}"), program).unwrap_or_else(|| {
        panic!("native Rush {version} is missing: set RUSHD_TEST_TOOLS to a folder, and run .ci/install-tools rush")
    })
}

/// The `node_modules` that holds TypeScript, Heft, esbuild, webpack, ESLint, Jest and Vitest.
#[track_caller]
pub fn builders() -> PathBuf {
    let program = find("builders", "tsc")
        .expect("the tools are missing: set RUSHD_TEST_TOOLS to a folder, and run .ci/install-tools builders");
    program.ancestors().nth(2).unwrap().to_owned()
}
