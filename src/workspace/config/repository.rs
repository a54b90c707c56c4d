//! Loads what a repository says about itself, short of reading any project's files.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nodejs_semver::{Range, Version};
use serde::Deserialize;
use serde_json::Value;

use super::json::{self, Dialect};
use super::rush_json::{OtherKeys, PackageManager, ProjectEntry, ProjectId, RushJson, first_unknown};
use super::rushd_json::RushdSettings;
use super::variables;
use crate::base::{Context, Environment, Result, bail};
use crate::workspace::paths;
use crate::workspace::read_set::ReadSet;
use crate::workspace::rush_version::RushVersion;
use crate::workspace::support::{HandOverReason, Refusal};

pub(super) const CONFIGURATION_FOLDER: &str = "common/config/rush";
pub const DEFAULT_SUBSPACE: &str = "default";

#[derive(Debug)]
pub struct Repository {
    pub root: PathBuf,
    /// The version in rush.json. `rush_version` gives the one that a request would run.
    pub pinned_version: RushVersion,
    pub package_manager: PackageManager,
    pub package_manager_version: String,
    /// Indexed by `ProjectId`.
    pub projects: Vec<ProjectEntry>,
    pub experiments: Experiments,
    pub subspaces_enabled: bool,
    pub settings: RushdSettings,
    pub(in crate::workspace) telemetry_enabled: bool,
    pub(in crate::workspace) subspace_names: Vec<String>,
    pub(in crate::workspace) version_policy_names: Vec<String>,
    pub(in crate::workspace) event_hooks: BTreeMap<String, Vec<String>>,
    node_requirement: Option<NodeRequirement>,
    by_name: HashMap<String, ProjectId>,
    /// A `Path` would be parsed for each hash and comparison.
    by_folder: HashMap<OsString, ProjectId>,
    /// The hand-over for a key or file that only the unknown release of this repository can know.
    not_understood: Option<Refusal>,
}

pub struct SubspaceFiles {
    pub lockfile: PathBuf,
    pub pnpm_config: Option<PathBuf>,
    pub temp_folder: PathBuf,
}

#[derive(Debug)]
struct NodeRequirement {
    range: Range,
    as_written: String,
    instructions: Option<String>,
}

/// The keys of experiments.json that bear on builds and scripts.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Experiments {
    pub build_cache_with_allow_warnings_in_successful_build: bool,
    pub build_skip_with_allow_warnings_in_successful_build: bool,
    pub print_event_hooks_output_to_console: bool,
    pub rush_alerts: bool,
    pub trim_rush_environment_variables_for_operations: bool,
    #[serde(rename = "useIPCScriptsInWatchMode")]
    pub use_ipc_scripts_in_watch_mode: bool,
    pub use_pnpm_sync_for_injected_dependencies: bool,
    #[serde(flatten)]
    other: OtherKeys,
}

const EXPERIMENTS_WITHOUT_EFFECT: [&str; 17] = [
    "$schema",
    "allowCobuildWithoutCache",
    "cleanInstallAfterNpmrcChanges",
    "enableSubpathScan",
    "exemptDecoupledDependenciesBetweenSubspaces",
    "forbidPhantomResolvableNodeModulesFolders",
    "generateProjectImpactGraphDuringRushUpdate",
    "noChmodFieldInTarHeaderNormalization",
    "omitAppleDoubleFilesFromBuildCache",
    "omitImportersFromPreventManualShrinkwrapChanges",
    "phasedCommands",
    "provideNpmrcCredentialsViaEnvironment",
    "strictChangefileValidation",
    "useDirectFileTransfersForBuildCache",
    "usePnpmFrozenLockfileForRushInstall",
    "usePnpmLockfileOnlyThenFrozenLockfileForRushUpdate",
    "usePnpmPreferFrozenLockfileForRushUpdate",
];

const CONFIGURATION_FILES: [&str; 16] = [
    "artifactory.json",
    "browser-approved-packages.json",
    "build-cache.json",
    "cobuild.json",
    "command-line.json",
    "common-versions.json",
    "custom-tips.json",
    "deploy.json",
    "experiments.json",
    "nonbrowser-approved-packages.json",
    "pnpm-config.json",
    "repo-state.json",
    "rush-alerts.json",
    "rush-plugins.json",
    "subspaces.json",
    "version-policies.json",
];

const IGNORED_EXTENSIONS: [&str; 5] = [".bak", ".disabled", ".md", ".old", ".orig"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubspacesJson {
    subspaces_enabled: bool,
    subspace_names: Vec<String>,
    #[serde(flatten)]
    other: OtherKeys,
}

const SUBSPACES_KEYS_WITHOUT_EFFECT: [&str; 3] =
    ["$schema", "preventSelectingAllSubspaces", "splitWorkspaceCompatibility"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionPolicy {
    policy_name: String,
}

impl Repository {
    /// `root` is a real path, as `find_root` gives it.
    pub fn load(root: &Path, read_set: &mut ReadSet) -> Result<Self, Refusal> {
        let path = root.join("rush.json");
        let Some(text) = read_set.read(&path)? else {
            bail!("{} is missing", path.display());
        };
        let settings = RushdSettings::load(root, read_set)?;

        let error = match Self::parse(root, &path, &text, settings, read_set) {
            Ok(repository) => return Ok(repository),
            Err(error) => Refusal::from(error),
        };
        let file = json::parse::<Value>(Dialect::Json5, &path, &text).unwrap_or_default();
        match file["rushVersion"].as_str().and_then(RushVersion::parse) {
            Some(version) => Err(error.for_release(&version)),
            None => Err(error),
        }
    }

    /// `text` is that of rush.json, at `path`.
    fn parse(root: &Path, path: &Path, text: &str, settings: RushdSettings, read_set: &mut ReadSet) -> Result<Self> {
        let location = |keys: &[&str]| json::location(path, text, keys);
        let location_of = |entry: &ProjectEntry| location(&["projects", &entry.index_in_file.to_string()]);
        let mut file: RushJson = json::parse(Dialect::Json5, path, text)?;

        let Some(pinned_version) = RushVersion::parse(&file.rush_version) else {
            bail!(
                "{}: the rushVersion {:?} is not a version",
                location(&["rushVersion"]),
                file.rush_version
            );
        };
        let (package_manager, package_manager_version) = file.package_manager().context(|| path.display())?;

        let folder = root.join(CONFIGURATION_FOLDER);
        let experiments: Experiments = json::load(&folder.join("experiments.json"), read_set)?.unwrap_or_default();
        let subspaces: SubspacesJson = json::load(&folder.join("subspaces.json"), read_set)?.unwrap_or_default();

        let mut file_names = read_set.list_files(&folder)?;
        if pinned_version.is_known() && uses_pnpmfile_js(package_manager, &package_manager_version) {
            file_names.retain(|name| name != "pnpmfile.js");
        }
        let all_known = check_all_known(root, &file_names, package_manager, &file, &experiments);
        let not_understood = if pinned_version.is_known() {
            all_known?;
            None
        } else {
            all_known.and_then(|()| subspaces.check_all_known(&folder)).err()
        };

        let policies: Vec<VersionPolicy> =
            json::load(&folder.join("version-policies.json"), read_set)?.unwrap_or_default();
        let mut repository = Self {
            root: root.to_owned(),
            pinned_version,
            package_manager,
            package_manager_version,
            projects: file.take_projects(location_of)?,
            experiments,
            subspaces_enabled: subspaces.subspaces_enabled,
            settings,
            telemetry_enabled: file.telemetry_enabled,
            subspace_names: subspaces.into_names(),
            version_policy_names: policies.into_iter().map(|policy| policy.policy_name).collect(),
            node_requirement: NodeRequirement::of(&file).context(|| location(&["nodeSupportedVersionRange"]))?,
            event_hooks: file.event_hooks,
            by_name: HashMap::new(),
            by_folder: HashMap::new(),
            not_understood,
        };
        repository.index_projects(location_of)?;
        repository.check_references(location_of)?;
        Ok(repository)
    }

    fn index_projects(&mut self, location_of: impl Fn(&ProjectEntry) -> String) -> Result<()> {
        for (id, entry) in (0..).map(ProjectId).zip(&self.projects) {
            if self.by_name.insert(entry.name.clone(), id).is_some() {
                bail!("{}: the project {:?} is listed twice", location_of(entry), entry.name);
            }
            self.by_folder
                .insert(paths::resolve(&self.root, &entry.folder).into(), id);
        }
        Ok(())
    }

    fn check_references(&self, location_of: impl Fn(&ProjectEntry) -> String) -> Result<()> {
        for entry in &self.projects {
            let name = &entry.name;
            let decoupled = &entry.decoupled_local_dependencies;
            if let Some(other) = decoupled.iter().find(|other| self.find(other).is_none()) {
                bail!(
                    "{}: the decoupledLocalDependencies of {name:?} list {other:?}, which is not a project",
                    location_of(entry)
                );
            }

            let subspace = self.subspace_of(entry);
            if !self.subspace_names.iter().any(|known| known == subspace) {
                bail!(
                    "{}: the subspace {subspace:?} of {name:?} is not in subspaces.json",
                    location_of(entry)
                );
            }
        }
        Ok(())
    }

    pub fn find(&self, name: &str) -> Option<ProjectId> {
        self.by_name.get(name).copied()
    }

    /// The deepest project that contains an absolute, normalized path.
    pub fn owner_of(&self, path: &Path) -> Option<ProjectId> {
        path.ancestors().find_map(|folder| self.project_at(folder))
    }

    /// `folder` must be normalized too.
    pub(in crate::workspace) fn project_at(&self, folder: &Path) -> Option<ProjectId> {
        self.by_folder.get(folder.as_os_str()).copied()
    }

    pub(in crate::workspace) fn subspace_of<'a>(&self, entry: &'a ProjectEntry) -> &'a str {
        match &entry.subspace_name {
            Some(name) if self.subspaces_enabled => name,
            _ => DEFAULT_SUBSPACE,
        }
    }

    pub(in crate::workspace) fn configuration_file(&self, name: &str) -> PathBuf {
        self.root.join(CONFIGURATION_FOLDER).join(name)
    }

    pub fn temp_folder(&self, environment: &Environment) -> PathBuf {
        paths::temp_folder(&self.root, environment)
    }

    /// The files that say what is installed in a subspace, for the variant that is installed.
    pub fn subspace_files(&self, subspace: &str, environment: &Environment, read_set: &mut ReadSet) -> SubspaceFiles {
        let mut folder = self.root.join(CONFIGURATION_FOLDER);
        let mut temp_folder = self.temp_folder(environment);
        let installed: Option<Value> =
            json::load(&temp_folder.join("current-variants.json"), read_set).unwrap_or_default();
        if self.subspaces_enabled {
            folder = self.root.join("common/config/subspaces").join(subspace);
            temp_folder.push(subspace);
        }

        let pnpm_config = match self.package_manager {
            PackageManager::Pnpm => Some(folder.join("pnpm-config.json")),
            PackageManager::Npm | PackageManager::Yarn => None,
        };
        if let Some(variant) = installed.as_ref().and_then(|installed| installed["variant"].as_str()) {
            folder.extend(["variants", variant]);
        }
        SubspaceFiles {
            lockfile: folder.join(self.package_manager.lockfile_name()),
            pnpm_config,
            temp_folder,
        }
    }

    /// The version of Rush that would run in this environment.
    pub fn rush_version(&self, environment: &Environment) -> RushVersion {
        let preview = environment
            .non_empty("RUSH_PREVIEW_VERSION")
            .and_then(RushVersion::parse);
        preview.unwrap_or_else(|| self.pinned_version.clone())
    }

    /// Hands over if no command at all can be served in this environment, `rushx` included.
    pub fn check_support(&self, environment: &Environment) -> Result<(), Refusal> {
        if let Some(refusal) = &self.not_understood {
            return Err(refusal.clone());
        }
        let version = &self.rush_version(environment);
        if let Some(setting) = self.experiments.later_key(version) {
            let location = "experiments.json";
            return Err(HandOverReason::LaterSetting {
                location,
                setting,
                version,
            }
            .into());
        }
        if let Some(name) = variables::first_unknown(environment, version) {
            return Err(HandOverReason::UnknownVariable { name }.into());
        }
        if let Err(error) = variables::check_values(environment) {
            return Err(Refusal::from(error).for_release(version));
        }
        for variable in ["RUSH_TEMP_FOLDER", "RUSH_BUILD_CACHE_OVERRIDE_JSON_FILE_PATH"] {
            if environment
                .non_empty(variable)
                .is_some_and(|path| !path.starts_with('/'))
            {
                return Err(HandOverReason::RelativePath { variable }.into());
            }
        }
        Ok(())
    }

    pub fn check_install(&self, environment: &Environment, read_set: &mut ReadSet) -> Result<()> {
        if self.subspaces_enabled {
            return Ok(());
        }
        match json::load(&self.temp_folder(environment).join("last-link.flag"), read_set) {
            Ok(Some(Value::Object(state))) if state.is_empty() => Ok(()),
            _ => bail!("Link flag invalid.\nDid you run \"rush install\" or \"rush update\"?"),
        }
    }

    pub fn needs_node_version(&self) -> bool {
        self.node_requirement.is_some()
    }

    /// Takes what `node --version` prints. A miss is a warning instead of an error if the caller allows it.
    pub fn check_node(&self, version: &str, environment: &Environment) -> Result<Option<String>> {
        let Some(requirement) = &self.node_requirement else {
            return Ok(None);
        };
        let version = version.trim();
        if Version::parse(version).is_ok_and(|version| requirement.range.satisfies(&version)) {
            return Ok(None);
        }

        let range = &requirement.as_written;
        let mut message =
            format!("Node.js {version} is outside the nodeSupportedVersionRange of rush.json, {range:?}.");
        if let Some(instructions) = &requirement.instructions {
            message += &format!("\n\n{instructions}");
        }
        if !variables::is_switched_on(environment, "RUSH_ALLOW_UNSUPPORTED_NODEJS") {
            bail!("{message}");
        }
        Ok(Some(message))
    }
}

impl Experiments {
    /// A key that `version` does not have yet.
    fn later_key(&self, version: &RushVersion) -> Option<&str> {
        let trims = (
            "trimRushEnvironmentVariablesForOperations",
            self.trim_rush_environment_variables_for_operations,
        );
        let others = self.other.keys().map(|key| (key.as_str(), true));
        version.first_later_key(others.chain([trims]))
    }
}

impl SubspacesJson {
    /// The known releases ignore any other key.
    fn check_all_known(&self, folder: &Path) -> Result<(), Refusal> {
        let Some(key) = first_unknown(&self.other, &SUBSPACES_KEYS_WITHOUT_EFFECT) else {
            return Ok(());
        };
        let location = &folder.join("subspaces.json").display().to_string();
        Err(HandOverReason::UnknownKey { location, key }.into())
    }

    fn into_names(self) -> Vec<String> {
        let mut names = if self.subspaces_enabled {
            self.subspace_names
        } else {
            Vec::new()
        };
        names.push(DEFAULT_SUBSPACE.to_owned());
        names
    }
}

impl NodeRequirement {
    fn of(file: &RushJson) -> Result<Option<Self>> {
        let as_written = file.node_supported_version_range.clone().unwrap_or_default();
        if as_written.is_empty() {
            return Ok(None);
        }
        let Ok(range) = Range::parse(&as_written) else {
            bail!("the nodeSupportedVersionRange {as_written:?} is not a version range");
        };
        Ok(Some(Self {
            range,
            as_written,
            instructions: file.node_supported_version_instructions.clone(),
        }))
    }
}

/// Rush allows only a closed set of keys, and of files in its configuration folder.
fn check_all_known(
    root: &Path,
    file_names: &[OsString],
    package_manager: PackageManager,
    rush_json: &RushJson,
    experiments: &Experiments,
) -> Result<(), Refusal> {
    let folder = root.join(CONFIGURATION_FOLDER);
    for name in file_names {
        if !is_known_file(&name.to_string_lossy(), package_manager) {
            return Err(HandOverReason::UnknownFile {
                path: &folder.join(name),
            }
            .into());
        }
    }
    if let Some(key) = rush_json.unknown_key() {
        let location = &root.join("rush.json").display().to_string();
        return Err(HandOverReason::UnknownKey { location, key }.into());
    }
    if let Some(key) = first_unknown(&experiments.other, &EXPERIMENTS_WITHOUT_EFFECT) {
        let location = &folder.join("experiments.json").display().to_string();
        return Err(HandOverReason::UnknownKey { location, key }.into());
    }
    Ok(())
}

/// pnpm 6 has renamed it to `.pnpmfile.cjs`.
fn uses_pnpmfile_js(package_manager: PackageManager, version: &str) -> bool {
    package_manager == PackageManager::Pnpm && Version::parse(version).is_ok_and(|version| version.major() < 6)
}

fn is_known_file(name: &str, package_manager: PackageManager) -> bool {
    let mut known_names = CONFIGURATION_FILES.into_iter().chain([package_manager.lockfile_name()]);
    let is_deploy_scenario = name.starts_with("deploy-") && name.ends_with(".json");
    let is_ignored = name.starts_with('.') || IGNORED_EXTENSIONS.iter().any(|extension| name.ends_with(extension));
    known_names.any(|known| known.eq_ignore_ascii_case(name)) || is_deploy_scenario || is_ignored
}
