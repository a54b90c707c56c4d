//! Finds the programs from npm that `.ci/install-tools` puts in the folder that `RUSHD_TEST_TOOLS` names.

use std::env;
use std::fs;
use std::path::{self, PathBuf};

/// The newest Rush release that rushd follows.
pub const RUSH_VERSION: &str = "5.179.0";

/// The release that workspaces pin unless they say otherwise.
pub fn default_rush_version() -> String {
    env::var("RUSHD_TEST_RUSH").unwrap_or_else(|_| RUSH_VERSION.to_owned())
}

/// For what a case can try only from some release on.
pub fn default_rush_is_at_least(version: &str) -> bool {
    !is_before(&default_rush_version(), version)
}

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

/// The installed releases of Rush, oldest first.
pub fn rush_versions() -> Vec<String> {
    let tools =
        env::var_os("RUSHD_TEST_TOOLS").expect("set RUSHD_TEST_TOOLS to a folder, and run .ci/install-tools rush");
    let mut versions = Vec::new();
    for entry in fs::read_dir(tools).unwrap() {
        let folder = entry.unwrap().file_name().into_string().unwrap();
        if let Some(version) = folder.strip_prefix("rush-") {
            versions.push(version.to_owned());
        }
    }
    versions.sort_by_key(|version| version_numbers(version));
    versions
}

pub fn is_before(version: &str, other: &str) -> bool {
    version_numbers(version) < version_numbers(other)
}

fn version_numbers(version: &str) -> Vec<u32> {
    version.split('.').map(|number| number.parse().unwrap()).collect()
}

/// `rushd-client` as it was released.
#[track_caller]
pub fn released_client() -> PathBuf {
    let tools = env::var_os("RUSHD_TEST_TOOLS").unwrap_or_default();
    let program = PathBuf::from(tools).join("released/bin/rushd-client").canonicalize();
    program.expect("the release is missing: set RUSHD_TEST_TOOLS to a folder, and run .ci/install-tools released")
}

/// The `node_modules` that holds TypeScript, Heft, esbuild, webpack, ESLint, Jest and Vitest.
#[track_caller]
pub fn builders() -> PathBuf {
    let program = find("builders", "tsc")
        .expect("the tools are missing: set RUSHD_TEST_TOOLS to a folder, and run .ci/install-tools builders");
    program.ancestors().nth(2).unwrap().to_owned()
}
