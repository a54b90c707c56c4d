//! What a repository says about itself, short of reading any project's files.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use nodejs_semver::{Range, Version};
use serde::Deserialize;
use serde_json::Value;

use super::json::{self, Dialect};
use super::rush_json::{OtherKeys, PackageManager, ProjectEntry, ProjectId, RushJson, first_unknown};
use super::rushd_json::RushdSettings;
use super::variables;
use crate::base::{Context, Environment, Result, bail, error};
use crate::workspace::paths;
use crate::workspace::read_set::ReadSet;

/// The newest release of Rush whose keys, files and variables are all known here, as major and minor version.
const NEWEST_KNOWN_RUSH: (u64, u64) = (5, 179);

#[derive(Debug)]
pub struct Repository {
    pub root: PathBuf,
    /// The version in rush.json. `rush_version` gives the one that a request would run.
    pub pinned_version: Version,
    pub package_manager: PackageManager,
    pub package_manager_version: String,
    /// Indexed by `ProjectId`.
    pub projects: Vec<ProjectEntry>,
    pub experiments: Experiments,
    pub subspaces_enabled: bool,
    pub settings: RushdSettings,
    pub(in crate::workspace) subspace_names: Vec<String>,
    pub(in crate::workspace) version_policy_names: Vec<String>,
    pub(in crate::workspace) event_hooks: BTreeMap<String, Vec<String>>,
    node_requirement: Option<NodeRequirement>,
    by_name: HashMap<String, ProjectId>,
    by_folder: HashMap<PathBuf, ProjectId>,
    /// A key or file that only the newer Rush of this repository can know.
    unknown: Option<String>,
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
    pub trim_rush_environment_variables_for_operations: bool,
    #[serde(rename = "useIPCScriptsInWatchMode")]
    pub use_ipc_scripts_in_watch_mode: bool,
    pub use_pnpm_sync_for_injected_dependencies: bool,
    #[serde(flatten)]
    other: OtherKeys,
}

const EXPERIMENTS_WITHOUT_EFFECT: [&str; 18] = [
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
    "rushAlerts",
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubspacesJson {
    subspaces_enabled: bool,
    subspace_names: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionPolicy {
    policy_name: String,
}

impl Repository {
    /// `root` is a real path, as `find_root` gives it.
    pub fn load(root: &Path, read_set: &mut ReadSet) -> Result<Self> {
        let (path, folder) = (root.join("rush.json"), root.join("common/config/rush"));
        let in_file = || path.display();
        let text = read_set
            .read(&path)?
            .ok_or_else(|| error!("{} is missing", in_file()))?;
        let location = |keys: &[&str]| json::location(&path, &text, keys);
        let location_of = |entry: &ProjectEntry| location(&["projects", &entry.index_in_file.to_string()]);
        let mut file: RushJson = json::parse(Dialect::Json5, &path, &text)?;
        let rush_version = Version::parse(&file.rush_version).map_err(|_| {
            error!(
                "{}: the rushVersion {:?} is not a version",
                location(&["rushVersion"]),
                file.rush_version
            )
        })?;
        let (package_manager, package_manager_version) = file.package_manager().context(in_file)?;

        let experiments_path = folder.join("experiments.json");
        let experiments: Experiments = json::load(&experiments_path, read_set)?.unwrap_or_default();
        let unknown_key = |path: &Path, key: Option<&str>| Some(format!("{}: unknown key `{}`", path.display(), key?));
        let unknown = unknown_file(&folder, package_manager, read_set)?
            .or_else(|| unknown_key(&path, file.unknown_key()))
            .or_else(|| {
                unknown_key(
                    &experiments_path,
                    first_unknown(&experiments.other, &EXPERIMENTS_WITHOUT_EFFECT),
                )
            });
        if let Some(unknown) = unknown.as_ref().filter(|_| !is_newer_than_known(&rush_version)) {
            bail!("{unknown}");
        }

        let subspaces: SubspacesJson = json::load(&folder.join("subspaces.json"), read_set)?.unwrap_or_default();
        let mut subspace_names = if subspaces.subspaces_enabled {
            subspaces.subspace_names
        } else {
            Vec::new()
        };
        subspace_names.push("default".to_owned());
        let policies: Option<Vec<VersionPolicy>> = json::load(&folder.join("version-policies.json"), read_set)?;
        let mut repository = Self {
            root: root.to_owned(),
            pinned_version: rush_version,
            package_manager,
            package_manager_version,
            projects: file.take_projects(location_of)?,
            experiments,
            subspaces_enabled: subspaces.subspaces_enabled,
            settings: RushdSettings::load(root, read_set)?,
            subspace_names,
            version_policy_names: policies
                .into_iter()
                .flatten()
                .map(|policy| policy.policy_name)
                .collect(),
            node_requirement: NodeRequirement::of(&file).context(|| location(&["nodeSupportedVersionRange"]))?,
            event_hooks: file.event_hooks,
            by_name: HashMap::new(),
            by_folder: HashMap::new(),
            unknown,
        };
        repository.index_projects(location_of)?;
        Ok(repository)
    }

    fn index_projects(&mut self, location_of: impl Fn(&ProjectEntry) -> String) -> Result<()> {
        for (id, entry) in (0..).map(ProjectId).zip(&self.projects) {
            if self.by_name.insert(entry.name.clone(), id).is_some() {
                bail!("{}: the project {:?} is listed twice", location_of(entry), entry.name);
            }
            self.by_folder.insert(paths::resolve(&self.root, &entry.folder), id);
        }
        for entry in &self.projects {
            let (name, subspace) = (&entry.name, self.subspace_of(entry));
            if let Some(other) = entry
                .decoupled_local_dependencies
                .iter()
                .find(|name| self.find(name).is_none())
            {
                bail!(
                    "{}: the decoupledLocalDependencies of {name:?} list {other:?}, which is not a project",
                    location_of(entry)
                );
            }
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

    pub(in crate::workspace) fn project_at(&self, folder: &Path) -> Option<ProjectId> {
        self.by_folder.get(folder).copied()
    }

    pub(in crate::workspace) fn subspace_of<'a>(&self, entry: &'a ProjectEntry) -> &'a str {
        entry
            .subspace_name
            .as_deref()
            .filter(|_| self.subspaces_enabled)
            .unwrap_or("default")
    }

    pub(in crate::workspace) fn configuration_file(&self, name: &str) -> PathBuf {
        self.root.join("common/config/rush").join(name)
    }

    pub fn temp_folder(&self, environment: &Environment) -> PathBuf {
        paths::temp_folder(&self.root, environment)
    }

    /// The files that say what is installed in a subspace, for the variant that is installed.
    pub fn subspace_files(&self, subspace: &str, environment: &Environment) -> SubspaceFiles {
        let (mut folder, mut temp_folder) = (self.root.join("common/config/rush"), self.temp_folder(environment));
        let installed: Option<Value> =
            json::load(&temp_folder.join("current-variants.json"), &mut ReadSet::default()).unwrap_or_default();
        if self.subspaces_enabled {
            folder = self.root.join("common/config/subspaces").join(subspace);
            temp_folder.push(subspace);
        }
        let pnpm_config = (self.package_manager == PackageManager::Pnpm).then(|| folder.join("pnpm-config.json"));
        if let Some(variant) = installed.as_ref().and_then(|installed| installed["variant"].as_str()) {
            folder.extend(["variants", variant]);
        }
        SubspaceFiles {
            lockfile: folder.join(self.package_manager.lockfile_name()),
            pnpm_config,
            temp_folder,
        }
    }

    pub fn rush_version(&self, environment: &Environment) -> Version {
        let preview = environment
            .non_empty("RUSH_PREVIEW_VERSION")
            .and_then(|text| Version::parse(text).ok());
        preview.unwrap_or_else(|| self.pinned_version.clone())
    }

    pub(in crate::workspace) fn is_newer_than_known(&self, environment: &Environment) -> bool {
        is_newer_than_known(&self.rush_version(environment))
    }

    /// Why no command at all can be served in this environment.
    pub fn hand_over_reason(&self, environment: &Environment) -> Option<String> {
        let is_relative = |name: &&str| environment.non_empty(name).is_some_and(|path| !path.starts_with('/'));
        let relative = ["RUSH_TEMP_FOLDER", "RUSH_BUILD_CACHE_OVERRIDE_JSON_FILE_PATH"]
            .into_iter()
            .find(is_relative);
        (self.unknown.clone())
            .or_else(|| {
                Some(format!(
                    "the variable {} is unknown",
                    variables::first_unknown(environment)?
                ))
            })
            .or_else(|| Some(format!("{} is a relative path", relative?)))
    }

    pub fn check_install(&self, environment: &Environment) -> Result<()> {
        if self.subspaces_enabled {
            return Ok(());
        }
        let flag = json::load(
            &self.temp_folder(environment).join("last-link.flag"),
            &mut ReadSet::default(),
        );
        match flag {
            Ok(Some(Value::Object(state))) if state.is_empty() => Ok(()),
            _ => bail!("Link flag invalid.\nDid you run \"rush install\" or \"rush update\"?"),
        }
    }

    pub fn needs_node_version(&self) -> bool {
        self.node_requirement.is_some()
    }

    /// Takes what `node --version` prints. A miss is a warning instead of an error if the caller allows it.
    pub fn check_node(&self, version: &str, environment: &Environment) -> Result<Option<String>> {
        let Some(NodeRequirement {
            range,
            as_written,
            instructions,
        }) = &self.node_requirement
        else {
            return Ok(None);
        };
        let version = version.trim();
        if Version::parse(version).is_ok_and(|version| range.satisfies(&version)) {
            return Ok(None);
        }
        let instructions = instructions
            .as_ref()
            .map(|text| format!("\n\n{text}"))
            .unwrap_or_default();
        let message = format!(
            "Node.js {version} is outside the nodeSupportedVersionRange of rush.json, {as_written:?}.{instructions}"
        );
        if variables::switch(environment, "RUSH_ALLOW_UNSUPPORTED_NODEJS") != Some(true) {
            bail!("{message}");
        }
        Ok(Some(message))
    }

    /// Whether Rush would copy the package in `folder` to the places where it is injected, after a script.
    pub(in crate::workspace) fn needs_pnpm_sync(&self, folder: &Path) -> bool {
        self.package_manager == PackageManager::Pnpm
            && self.experiments.use_pnpm_sync_for_injected_dependencies
            && self.root.join(folder).join("node_modules/.pnpm-sync.json").exists()
    }
}

impl NodeRequirement {
    fn of(file: &RushJson) -> Result<Option<Self>> {
        let Some(as_written) = file
            .node_supported_version_range
            .clone()
            .filter(|range| !range.is_empty())
        else {
            return Ok(None);
        };
        let range = Range::parse(&as_written)
            .map_err(|_| error!("the nodeSupportedVersionRange {as_written:?} is not a version range"))?;
        Ok(Some(Self {
            range,
            as_written,
            instructions: file.node_supported_version_instructions.clone(),
        }))
    }
}

fn is_newer_than_known(version: &Version) -> bool {
    (version.major(), version.minor()) > NEWEST_KNOWN_RUSH
}

/// Rush allows only a closed set of files in common/config/rush.
fn unknown_file(folder: &Path, package_manager: PackageManager, read_set: &mut ReadSet) -> Result<Option<String>> {
    if !read_set.exists(folder) {
        return Ok(None);
    }
    let attempt = || format!("Cannot list {}", folder.display());
    for entry in folder.read_dir().context(attempt)? {
        let entry = entry.context(attempt)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let mut known = CONFIGURATION_FILES.into_iter().chain([package_manager.lockfile_name()]);
        let is_allowed = known.any(|known| known.eq_ignore_ascii_case(&name))
            || name.starts_with('.')
            || name.starts_with("deploy-") && name.ends_with(".json")
            || [".bak", ".disabled", ".md", ".old", ".orig"]
                .iter()
                .any(|extension| name.ends_with(extension))
            || !entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_symlink());
        if !is_allowed {
            return Ok(Some(format!(
                "{}: unknown file in Rush's configuration folder",
                entry.path().display()
            )));
        }
    }
    Ok(None)
}
