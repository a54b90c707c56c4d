//! Lists the `RUSH_*` environment variables, and checks their values.

use crate::base::{Environment, Result, bail};
use crate::workspace::rush_version::RushVersion;
use crate::workspace::suggestion::suggestion;

const SWITCHES: [&str; 5] = [
    "RUSH_ABSOLUTE_SYMLINKS",
    "RUSH_ALLOW_WARNINGS_IN_SUCCESSFUL_BUILD",
    "RUSH_BUILD_CACHE_ENABLED",
    "RUSH_BUILD_CACHE_WRITE_ALLOWED",
    "RUSH_COBUILD_LEAF_PROJECT_LOG_ONLY_ALLOWED",
];

/// These take `true` and `false` as well as `1` and `0`.
const TRUE_FALSE_SWITCHES: [&str; 2] = ["RUSH_ALLOW_UNSUPPORTED_NODEJS", "RUSH_QUIET_MODE"];

const TEXTS: [&str; 17] = [
    "RUSH_BUILD_CACHE_CREDENTIAL",
    "RUSH_BUILD_CACHE_OVERRIDE_JSON",
    "RUSH_BUILD_CACHE_OVERRIDE_JSON_FILE_PATH",
    "RUSH_COBUILD_CONTEXT_ID",
    "RUSH_COBUILD_RUNNER_ID",
    "RUSH_DEPLOY_TARGET_FOLDER",
    "RUSH_GIT_BINARY_PATH",
    "RUSH_GLOBAL_FOLDER",
    "RUSH_INVOKED_ARGS",
    "RUSH_INVOKED_FOLDER",
    "RUSH_PARALLELISM",
    "RUSH_PNPM_STORE_PATH",
    "RUSH_PNPM_VERIFY_STORE_INTEGRITY",
    "RUSH_PREVIEW_VERSION",
    "RUSH_TAR_BINARY_PATH",
    "RUSH_TEMP_FOLDER",
    "RUSH_VARIANT",
];

pub fn switch(environment: &Environment, name: &str) -> Option<bool> {
    match environment.get(name)? {
        "1" | "true" => Some(true),
        "0" | "false" => Some(false),
        _ => None,
    }
}

pub fn is_switched_on(environment: &Environment, name: &str) -> bool {
    switch(environment, name) == Some(true)
}

fn known(version: &RushVersion) -> impl Iterator<Item = &'static str> {
    let all = SWITCHES.into_iter().chain(TRUE_FALSE_SWITCHES).chain(TEXTS);
    all.filter(|name| version.has_name(name))
}

pub fn has_rush_prefix(name: &str) -> bool {
    name.get(..5).is_some_and(|prefix| prefix.eq_ignore_ascii_case("RUSH_"))
}

pub fn first_unknown<'a>(environment: &'a Environment, version: &RushVersion) -> Option<&'a str> {
    environment
        .0
        .keys()
        .map(String::as_str)
        .find(|name| has_rush_prefix(name) && !known(version).any(|known| known == *name))
}

pub fn check_names(environment: &Environment, version: &RushVersion) -> Result<()> {
    if let Some(name) = first_unknown(environment, version) {
        let suggestion = suggestion(name, known(version));
        bail!("The environment variable {name} has the prefix RUSH_, but Rush {version} does not know it.{suggestion}");
    }
    Ok(())
}

pub fn check_values(environment: &Environment) -> Result<()> {
    for name in SWITCHES.into_iter().chain(TRUE_FALSE_SWITCHES) {
        match environment.non_empty(name) {
            None | Some("0" | "1") => {}
            Some("true" | "false") if TRUE_FALSE_SWITCHES.contains(&name) => {}
            Some(value) => bail!("The environment variable {name} is {value:?}, but must be 0 or 1."),
        }
    }

    let overrides = [
        "RUSH_BUILD_CACHE_OVERRIDE_JSON",
        "RUSH_BUILD_CACHE_OVERRIDE_JSON_FILE_PATH",
    ];
    if overrides.iter().all(|name| environment.non_empty(name).is_some()) {
        bail!("Set only one of the environment variables {}.", overrides.join(" and "));
    }

    if let Some(version) = environment.non_empty("RUSH_PREVIEW_VERSION")
        && RushVersion::parse(version).is_none()
    {
        bail!("The environment variable RUSH_PREVIEW_VERSION is {version:?}, which is not a version.");
    }
    Ok(())
}
