//! Describes rush.json, and checks its list of projects.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::base::{Context, Result, bail};

/// The keys of an object that its struct has no field for.
pub type OtherKeys = BTreeMap<String, IgnoredAny>;

/// A project's place in Rush's order, which sorts by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProjectId(pub u32);

impl ProjectId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RushJson {
    pub rush_version: String,
    pnpm_version: Option<String>,
    npm_version: Option<String>,
    yarn_version: Option<String>,
    pub node_supported_version_range: Option<String>,
    pub node_supported_version_instructions: Option<String>,
    project_folder_min_depth: Option<usize>,
    project_folder_max_depth: Option<usize>,
    allowed_project_tags: Option<Vec<String>>,
    #[serde(default)]
    pub telemetry_enabled: bool,
    #[serde(default)]
    pub event_hooks: BTreeMap<String, Vec<String>>,
    pub projects: Vec<ProjectEntry>,
    #[serde(flatten)]
    other: OtherKeys,
}

const KEYS_WITHOUT_EFFECT: [&str; 13] = [
    "$schema",
    "allowMostlyStandardPackageNames",
    "approvedPackagesPolicy",
    "ensureConsistentVersions",
    "gitPolicy",
    "hotfixChangeEnabled",
    "npmOptions",
    "pnpmOptions",
    "repository",
    "suppressNodeLtsWarning",
    "suppressRushIsPublicVersionCheck",
    "variants",
    "yarnOptions",
];
const PROJECT_KEYS_WITHOUT_EFFECT: [&str; 3] = ["publishFolder", "reviewCategory", "skipRushCheck"];
const EVENTS: [&str; 6] = [
    "preRushInstall",
    "postRushInstall",
    "preRushBuild",
    "postRushBuild",
    "preRushx",
    "postRushx",
];

/// What rush.json says about a project.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProjectEntry {
    #[serde(rename = "packageName")]
    pub name: String,
    /// Relative to the root.
    #[serde(rename = "projectFolder")]
    pub folder: String,
    #[serde(default)]
    pub tags: Vec<String>,
    pub version_policy_name: Option<String>,
    pub subspace_name: Option<String>,
    #[serde(default, alias = "cyclicDependencyProjects")]
    pub decoupled_local_dependencies: Vec<String>,
    #[serde(default)]
    pub should_publish: bool,
    /// Where the entry stands in the list of the file.
    #[serde(skip)]
    pub(in crate::workspace) index_in_file: usize,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackageManager {
    Pnpm,
    Npm,
    Yarn,
}

impl PackageManager {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pnpm => "pnpm",
            Self::Npm => "npm",
            Self::Yarn => "yarn",
        }
    }

    pub fn lockfile_name(self) -> &'static str {
        match self {
            Self::Pnpm => "pnpm-lock.yaml",
            Self::Npm => "npm-shrinkwrap.json",
            Self::Yarn => "yarn.lock",
        }
    }
}

pub fn first_unknown<'a, V>(object: &'a BTreeMap<String, V>, known: &[&str]) -> Option<&'a str> {
    object.keys().map(String::as_str).find(|key| !known.contains(key))
}

impl RushJson {
    pub fn unknown_key(&self) -> Option<&str> {
        first_unknown(&self.other, &KEYS_WITHOUT_EFFECT)
            .or_else(|| first_unknown(&self.event_hooks, &EVENTS))
            .or_else(|| {
                self.projects
                    .iter()
                    .find_map(|entry| first_unknown(&entry.other, &PROJECT_KEYS_WITHOUT_EFFECT))
            })
    }

    pub fn package_manager(&self) -> Result<(PackageManager, String)> {
        match (&self.pnpm_version, &self.npm_version, &self.yarn_version) {
            (Some(version), None, None) => Ok((PackageManager::Pnpm, version.clone())),
            (None, Some(version), None) => Ok((PackageManager::Npm, version.clone())),
            (None, None, Some(version)) => Ok((PackageManager::Yarn, version.clone())),
            _ => bail!("exactly one of pnpmVersion, npmVersion and yarnVersion must be set"),
        }
    }

    /// Checks each entry by itself and returns them in Rush's order.
    pub fn take_projects(&mut self, location_of: impl Fn(&ProjectEntry) -> String) -> Result<Vec<ProjectEntry>> {
        let mut projects = std::mem::take(&mut self.projects);
        for (index, entry) in projects.iter_mut().enumerate() {
            entry.index_in_file = index;
            self.check_folder(entry).context(|| location_of(entry))?;
            self.check_tags(entry).context(|| location_of(entry))?;
            entry.other = OtherKeys::new();
        }
        projects.sort_by(|left, right| collate(&left.name, &right.name));
        projects.shrink_to_fit();
        Ok(projects)
    }

    fn check_folder(&self, entry: &ProjectEntry) -> Result<()> {
        let ProjectEntry { name, folder, .. } = entry;
        let parts = || folder.split('/');
        let mut inner_parts = parts().skip_while(|&part| part == "..");
        let is_normalized = folder == "." || inner_parts.all(|part| !matches!(part, "" | "." | ".."));
        if !is_normalized || folder.contains('\\') {
            bail!("the projectFolder {folder:?} of {name:?} must be a normalized relative path with forward slashes");
        }

        let least = self.project_folder_min_depth.unwrap_or(1);
        let most = self.project_folder_max_depth.unwrap_or(2);
        if !(least..=most).contains(&parts().count()) {
            bail!(
                "the projectFolder {folder:?} of {name:?} must be {least} to {most} levels deep; \
                 see projectFolderMinDepth and projectFolderMaxDepth"
            );
        }
        Ok(())
    }

    fn check_tags(&self, entry: &ProjectEntry) -> Result<()> {
        let name = &entry.name;
        let is_allowed_byte = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'@');
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(is_allowed_byte);
        for tag in &entry.tags {
            if !tag.split(['-', '/']).all(is_word) {
                bail!("the tag {tag:?} of {name:?} must be lower-case words joined by \"-\" or \"/\"");
            }
            if let Some(allowed) = &self.allowed_project_tags
                && !allowed.contains(tag)
            {
                bail!("the tag {tag:?} of {name:?} is not in allowedProjectTags");
            }
        }
        Ok(())
    }
}

/// JavaScript's `localeCompare` for package names: punctuation, digits, letters, and case only to break a tie.
fn collate(left: &str, right: &str) -> Ordering {
    let rank = |byte: u8| match b"_-!.'()@*/+~".iter().position(|&mark| mark == byte) {
        Some(position) => position as u8,
        None => byte.to_ascii_lowercase(),
    };
    left.bytes()
        .map(rank)
        .cmp(right.bytes().map(rank))
        .then_with(|| right.cmp(left))
}
