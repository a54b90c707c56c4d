//! Describes config/rush-project.json, and lays one file over the one that it extends.

use std::collections::HashSet;
use std::rc::Rc;

use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::core_count::CoreCount;
use super::glob::Glob;
use crate::base::{Result, bail};
use crate::workspace::rush_version::{RushChange, RushVersion};

#[derive(Debug, Default)]
pub struct ProjectSettings {
    pub ignored_globs: Vec<String>,
    pub disable_build_cache: bool,
    pub operations: Vec<Rc<OperationSettings>>,
}

/// A field is `None` where no file sets it, which Rush's hashes tell from an empty list.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct OperationSettings {
    #[serde(default)]
    pub operation_name: String,
    pub output_folder_names: Option<Vec<String>>,
    #[serde(default)]
    pub depends_on_env_vars: Vec<String>,
    pub(in crate::workspace) depends_on_additional_files: Option<Rc<AdditionalFiles>>,
    pub depends_on_node_version: Option<NodeVersionPart>,
    pub allow_cobuild_without_cache: Option<bool>,
    pub(in crate::workspace) disable_build_cache_for_operation: Option<bool>,
    pub(in crate::workspace) ignore_changed_projects_only_flag: Option<bool>,
    pub(in crate::workspace) parameter_names_to_ignore: Option<Vec<String>>,
    pub(in crate::workspace) weight: Option<CoreCount>,
    pub(in crate::workspace) sharding: Option<Rc<Sharding>>,
}

/// The value of `dependsOnAdditionalFiles`.
#[derive(Debug, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct AdditionalFiles {
    texts: Vec<String>,
    globs: Vec<Glob>,
    /// The first text that is not among `globs`, because only Rush knows its meaning.
    unsupported: Option<String>,
}

impl From<Vec<String>> for AdditionalFiles {
    fn from(texts: Vec<String>) -> Self {
        let mut globs = Vec::new();
        let mut unsupported = None;
        for text in &texts {
            match Glob::parse(text) {
                Some(glob) => globs.push(glob),
                None if unsupported.is_none() => unsupported = Some(text.clone()),
                None => {}
            }
        }
        Self {
            texts,
            globs,
            unsupported,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Sharding {
    pub count: u32,
    pub shard_argument_format: Option<String>,
    pub output_folder_argument_format: Option<String>,
    /// The older way to write an entry named `<phase>:shard`.
    pub shard_operation_settings: Option<OperationSettings>,
}

/// How much of Node's version an operation depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeVersionPart {
    Major,
    Minor,
    Patch,
}

impl NodeVersionPart {
    /// Cuts what `node --version` prints down to this part: `v20.20.2` has the minor version `20.20`.
    pub fn of(self, version: &str) -> String {
        let version = version.trim().trim_start_matches('v');
        let part_count = match self {
            Self::Major => 1,
            Self::Minor => 2,
            Self::Patch => return version.to_owned(),
        };
        version.split('.').take(part_count).collect::<Vec<_>>().join(".")
    }
}

impl<'de> Deserialize<'de> for NodeVersionPart {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            value if value == "major" => Ok(Self::Major),
            value if value == "minor" => Ok(Self::Minor),
            value if value == "patch" || value == true => Ok(Self::Patch),
            _ => Err(de::Error::custom(
                "dependsOnNodeVersion is true, \"major\", \"minor\" or \"patch\"",
            )),
        }
    }
}

/// One file. `Some(None)` is a `null`, which removes what would be inherited.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ProjectJson {
    #[serde(default, rename = "$schema")]
    _schema: IgnoredAny,
    pub extends: Option<String>,
    #[serde(default, deserialize_with = "present")]
    incremental_build_ignored_globs: Option<Option<Vec<String>>>,
    #[serde(default, deserialize_with = "present")]
    disable_build_cache_for_project: Option<Option<bool>>,
    #[serde(default, deserialize_with = "present")]
    operation_settings: Option<Option<Vec<Rc<OperationSettings>>>>,
    #[serde(rename = "$incrementalBuildIgnoredGlobs.inheritanceType")]
    globs_inheritance: Option<Inheritance>,
    #[serde(rename = "$operationSettings.inheritanceType")]
    operations_inheritance: Option<Inheritance>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Inheritance {
    Append,
    Replace,
}

/// Tells a `null` from a missing key.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl ProjectJson {
    pub fn over(&self, parent: &ProjectSettings) -> Result<ProjectSettings> {
        let ignored_globs = match (&self.incremental_build_ignored_globs, self.globs_inheritance) {
            (None, _) => parent.ignored_globs.clone(),
            (Some(Some(own)), Some(Inheritance::Append)) => [parent.ignored_globs.as_slice(), own].concat(),
            (Some(own), _) => own.clone().unwrap_or_default(),
        };

        let operations = match (&self.operation_settings, self.operations_inheritance) {
            (None, _) => parent.operations.clone(),
            (Some(Some(own)), None) => merge_operations(&parent.operations, own)?,
            (Some(Some(own)), Some(Inheritance::Append)) => [parent.operations.as_slice(), own].concat(),
            (Some(own), _) => own.clone().unwrap_or_default(),
        };
        check_operation_names(&operations)?;
        for operation in &operations {
            operation.check_no_repeats()?;
        }

        let disable_build_cache = match self.disable_build_cache_for_project {
            None => parent.disable_build_cache,
            Some(own) => own == Some(true),
        };
        Ok(ProjectSettings {
            ignored_globs,
            disable_build_cache,
            operations,
        })
    }
}

fn first_repeated<'a>(items: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = HashSet::new();
    for item in items {
        if seen.contains(item) {
            return Some(item);
        }
        seen.insert(item);
    }
    None
}

fn check_operation_names(operations: &[Rc<OperationSettings>]) -> Result<()> {
    if operations.iter().any(|operation| operation.operation_name.is_empty()) {
        bail!("an entry of operationSettings has no operationName");
    }
    if let Some(name) = first_repeated(operations.iter().map(|operation| &operation.operation_name)) {
        bail!("the operation {name:?} is twice in operationSettings");
    }
    Ok(())
}

fn merge_operations(
    parent: &[Rc<OperationSettings>],
    own: &[Rc<OperationSettings>],
) -> Result<Vec<Rc<OperationSettings>>> {
    check_operation_names(own)?;
    let mut merged = parent.to_vec();
    for entry in own {
        let name = &entry.operation_name;
        match parent.iter().position(|inherited| inherited.operation_name == *name) {
            Some(index) => {
                let inherited = OperationSettings::clone(&parent[index]);
                merged[index] = Rc::new(OperationSettings::clone(entry).over(inherited));
            }
            None => merged.push(entry.clone()),
        }
    }
    Ok(merged)
}

impl OperationSettings {
    pub fn output_folders(&self) -> &[String] {
        self.output_folder_names.as_deref().unwrap_or_default()
    }

    /// These are all of its globs in any operation of a graph, since a build with an unsupported one is handed over.
    pub fn additional_files(&self) -> &[Glob] {
        self.depends_on_additional_files
            .as_ref()
            .map_or(&[], |files| &files.globs)
    }

    pub(in crate::workspace) fn additional_file_texts(&self) -> &[String] {
        self.depends_on_additional_files
            .as_ref()
            .map_or(&[], |files| &files.texts)
    }

    pub(in crate::workspace) fn unsupported_glob(&self) -> Option<&str> {
        self.depends_on_additional_files.as_ref()?.unsupported.as_deref()
    }

    pub(in crate::workspace) fn ignored_parameters(&self) -> &[String] {
        self.parameter_names_to_ignore.as_deref().unwrap_or_default()
    }

    fn later_setting(&self, version: &RushVersion) -> Option<&'static str> {
        if matches!(self.weight, Some(CoreCount::Percent(_))) && !version.has(RushChange::PercentageWeight) {
            return Some("a percentage as weight");
        }
        version.first_later_key([
            ("allowCobuildWithoutCache", self.allow_cobuild_without_cache.is_some()),
            (
                "ignoreChangedProjectsOnlyFlag",
                self.ignore_changed_projects_only_flag.is_some(),
            ),
            ("parameterNamesToIgnore", self.parameter_names_to_ignore.is_some()),
            ("dependsOnNodeVersion", self.depends_on_node_version.is_some()),
        ])
    }

    fn check_no_repeats(&self) -> Result<()> {
        let lists = [
            ("outputFolderNames", self.output_folders()),
            ("dependsOnEnvVars", &self.depends_on_env_vars),
            ("dependsOnAdditionalFiles", self.additional_file_texts()),
            ("parameterNamesToIgnore", self.ignored_parameters()),
        ];
        for (key, list) in lists {
            if let Some(item) = first_repeated(list) {
                let name = &self.operation_name;
                bail!("{item:?} is twice in the {key} of {name:?}, counting inherited ones");
            }
        }
        Ok(())
    }

    /// Output folders and variables add to the inherited ones, and everything else replaces them.
    fn over(self, parent: Self) -> Self {
        Self {
            operation_name: self.operation_name,
            output_folder_names: match (parent.output_folder_names, self.output_folder_names) {
                (Some(inherited), Some(own)) => Some([inherited, own].concat()),
                (inherited, own) => own.or(inherited),
            },
            depends_on_env_vars: [parent.depends_on_env_vars, self.depends_on_env_vars].concat(),
            depends_on_additional_files: self.depends_on_additional_files.or(parent.depends_on_additional_files),
            depends_on_node_version: self.depends_on_node_version.or(parent.depends_on_node_version),
            allow_cobuild_without_cache: self.allow_cobuild_without_cache.or(parent.allow_cobuild_without_cache),
            disable_build_cache_for_operation: self
                .disable_build_cache_for_operation
                .or(parent.disable_build_cache_for_operation),
            ignore_changed_projects_only_flag: self
                .ignore_changed_projects_only_flag
                .or(parent.ignore_changed_projects_only_flag),
            parameter_names_to_ignore: self.parameter_names_to_ignore.or(parent.parameter_names_to_ignore),
            weight: self.weight.or(parent.weight),
            sharding: self.sharding.or(parent.sharding),
        }
    }
}

impl ProjectSettings {
    /// A setting that `version` does not have yet.
    pub(in crate::workspace) fn later_setting(&self, version: &RushVersion) -> Option<&'static str> {
        self.operations
            .iter()
            .find_map(|operation| operation.later_setting(version))
    }

    pub fn operation(&self, name: &str) -> Option<&Rc<OperationSettings>> {
        self.operations
            .iter()
            .find(|operation| operation.operation_name == name)
    }
}
