//! Checks a project's package.json, and tells which versions its dependencies accept.

use std::collections::BTreeMap;

use nodejs_semver::{Range, Version};
use serde::Deserialize;
use serde_json::Value;

use super::rush_json::ProjectEntry;
use crate::base::{Result, bail, error};

/// Specifiers by the names of packages.
type Dependencies = Option<BTreeMap<String, String>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PackageJson {
    pub name: String,
    version: String,
    #[serde(default)]
    private: Value,
    /// People keep comments here as arrays.
    scripts: Option<BTreeMap<String, Value>>,
    dependencies: Dependencies,
    dev_dependencies: Dependencies,
    optional_dependencies: Dependencies,
    peer_dependencies: Dependencies,
}

impl PackageJson {
    /// Names and bodies, sorted by name.
    pub fn scripts(&self) -> impl Iterator<Item = (&str, &str)> {
        let scripts = self.scripts.iter().flatten();
        scripts.filter_map(|(name, body)| Some((name.as_str(), body.as_str()?)))
    }

    /// The names and specifiers of all dependencies but peers.
    pub fn installed_dependencies(&self) -> impl Iterator<Item = (&String, &String)> {
        let sections = [&self.dependencies, &self.dev_dependencies, &self.optional_dependencies];
        sections.into_iter().flatten().flatten()
    }

    pub fn version(&self) -> Result<Version> {
        Version::parse(&self.version).map_err(|_| error!("the version {:?} is not a semantic version", self.version))
    }

    pub fn check(&self, entry: &ProjectEntry) -> Result<()> {
        if self.name != entry.name {
            bail!("the name is {:?}, but rush.json says {:?}", self.name, entry.name);
        }
        if entry.should_publish && self.private == Value::Bool(true) {
            bail!("the package is private, but rush.json says shouldPublish");
        }
        self.check_not_in_dependencies("optionalDependencies", &self.optional_dependencies)?;
        self.check_not_in_dependencies("peerDependencies", &self.peer_dependencies)?;

        for (name, specifier) in self.installed_dependencies() {
            if let Some((protocol @ ("link" | "portal" | "jsr" | "patch"), _)) = specifier.split_once(':') {
                bail!("Rush does not support the \"{protocol}:\" in the version of {name:?}");
            }
        }
        Ok(())
    }

    fn check_not_in_dependencies(&self, section_name: &str, section: &Dependencies) -> Result<()> {
        if let Some(regular) = &self.dependencies
            && let Some(section) = section
            && let Some(name) = section.keys().find(|name| regular.contains_key(*name))
        {
            bail!("{name:?} is in both dependencies and {section_name}");
        }
        Ok(())
    }
}

/// Takes what follows `workspace:`, and gives the `a` of `workspace:a@*`.
pub fn workspace_alias(target: &str) -> Option<&str> {
    if target.starts_with(['.', '_', '/']) {
        return None;
    }
    // An `@` at the start belongs to a scope.
    let (at, _) = target.match_indices('@').find(|&(offset, _)| offset > 0)?;
    target.get(..at)
}

/// Unlike npm, the parser skips what it does not understand, so it would read a range out of a URL or `01.2.3`.
pub fn satisfies(version: &Version, range: &str) -> bool {
    !range.is_empty()
        && range.split([' ', '|']).all(is_comparator)
        && Range::parse(range).is_ok_and(|range| range.satisfies(version))
}

/// Whether a word can be part of an npm range, as `>=1.2`, `1.x-beta` and `-` can.
fn is_comparator(word: &str) -> bool {
    let version = word.trim_start_matches(['<', '>', '=', '~', '^', 'v']);
    if matches!(version, "" | "-") {
        return true;
    }
    let numbers = version.split(['-', '+']).next().unwrap_or_default();
    numbers.split('.').all(|number| match number {
        "0" | "x" | "X" | "*" => true,
        _ => !number.starts_with('0') && number.parse::<u64>().is_ok(),
    })
}
