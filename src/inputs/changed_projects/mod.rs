//! Answers the `git:` selector: the projects whose indexed files or locked dependencies differ from a base commit.
//!
//! This blocks, so the daemon runs it in a helper process.

mod lockfile;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::lockfile::{Lockfile, importer_key};
use crate::base::{Context, Environment, Result, bail, regular_file};
use crate::inputs::git;
use crate::inputs::input_sets::ignored_globs::IgnoredGlobs;
use crate::inputs::paths::path_of;
use crate::workspace::resolve_path;

const DEPENDENCY_KINDS: [&str; 4] = [
    "dependencies",
    "devDependencies",
    "optionalDependencies",
    "peerDependencies",
];

/// Its paths are absolute or relative to the Rush root, which is a real path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeRequest {
    pub rush_root: PathBuf,
    pub environment: Environment,
    pub reference: String,
    pub projects: Vec<ChangeRequestProject>,
    pub subspaces: Vec<ChangeRequestSubspace>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeRequestProject {
    pub name: String,
    pub folder: PathBuf,
    /// An index into the request's subspaces.
    pub subspace: usize,
    pub ignored_globs: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeRequestSubspace {
    /// The committed lockfile of the installed variant.
    pub lockfile: PathBuf,
    /// `None` under npm and Yarn.
    pub pnpm_config: Option<PathBuf>,
    /// An older Rush leaves out these two comparisons.
    pub compares_lockfile: bool,
    pub compares_catalogs: bool,
    /// Where pnpm runs: `common/temp`, or `common/temp/<subspace>` with subspaces on.
    pub temp_folder: PathBuf,
}

/// Returns indices into the request's projects, in order.
pub fn changed_projects(request: &ChangeRequest) -> Result<Vec<usize>> {
    let diff = IndexDiff::new(request)?;
    let mut changed = diff.projects_with_changed_files()?;
    for (number, subspace) in request.subspaces.iter().enumerate() {
        let members = diff.members_of(number);
        if subspace.compares_lockfile {
            changed.extend(diff.projects_with_changed_lockfile(subspace, &members)?);
        }
        if subspace.compares_catalogs {
            changed.extend(diff.projects_with_changed_catalogs(subspace, &members)?);
        }
    }
    Ok(changed.into_iter().collect())
}

/// How the index differs from the base commit.
struct IndexDiff<'a> {
    request: &'a ChangeRequest,
    git_root: PathBuf,
    base: String,
    /// By absolute path.
    changes: HashMap<PathBuf, IndexChange>,
}

#[derive(Clone, Copy, PartialEq)]
enum IndexChange {
    Modified,
    AddedOrDeleted,
}

struct SubspaceMember {
    /// An index into the request's projects.
    project: usize,
    /// Absolute.
    folder: PathBuf,
}

/// The version of each package in each catalog.
type Catalogs = BTreeMap<String, BTreeMap<String, Value>>;

impl<'a> IndexDiff<'a> {
    fn new(request: &'a ChangeRequest) -> Result<Self> {
        let git_root = run_git(request, &["rev-parse", "--show-toplevel"])?;
        let git_root = path_of(git_root.strip_suffix(b"\n").unwrap_or(&git_root)).to_owned();
        let base = base_commit(request)?;

        let arguments = [
            "diff-index",
            "--cached",
            "--no-renames",
            "--name-status",
            "-z",
            &base,
            "--",
        ];
        let output = run_git(request, &arguments)?;
        let mut fields = output.split(|byte| *byte == 0);
        let mut changes = HashMap::new();
        while let Some(status) = fields.next()
            && let Some(path) = fields.next()
        {
            let change = match status {
                b"M" => IndexChange::Modified,
                _ => IndexChange::AddedOrDeleted,
            };
            changes.insert(git_root.join(path_of(path)), change);
        }

        Ok(Self {
            request,
            git_root,
            base,
            changes,
        })
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        resolve_path(&self.request.rush_root, path)
    }

    fn members_of(&self, subspace: usize) -> Vec<SubspaceMember> {
        let mut members = Vec::new();
        for (number, project) in self.request.projects.iter().enumerate() {
            if project.subspace == subspace {
                members.push(SubspaceMember {
                    project: number,
                    folder: self.absolute(&project.folder),
                });
            }
        }
        members
    }

    fn text_at_base(&self, path: &Path) -> Result<String> {
        let mut object = OsString::from(format!("{}:", self.base));
        object.push(path.strip_prefix(&self.git_root).unwrap_or(path));
        let content = run_git(self.request, &[OsStr::new("cat-file"), OsStr::new("blob"), &object])?;
        Ok(String::from_utf8_lossy(&content).into_owned())
    }

    fn projects_with_changed_files(&self) -> Result<BTreeSet<usize>> {
        let projects = &self.request.projects;
        let mut numbers = HashMap::new();
        for (number, project) in projects.iter().enumerate() {
            numbers.insert(self.absolute(&project.folder), number);
        }

        let mut files_by_project: BTreeMap<usize, Vec<&Path>> = BTreeMap::new();
        for path in self.changes.keys() {
            if let Some((folder, &number)) = path.ancestors().find_map(|folder| numbers.get_key_value(folder))
                && let Ok(file) = path.strip_prefix(folder)
            {
                files_by_project.entry(number).or_default().push(file);
            }
        }

        let mut changed = BTreeSet::new();
        for (number, files) in files_by_project {
            let project = &projects[number];
            let globs =
                IgnoredGlobs::new(&project.ignored_globs, "incrementalBuildIgnoredGlobs").context(|| &project.name)?;
            if files.iter().any(|file| !globs.ignores(file)) {
                changed.insert(number);
            }
        }
        Ok(changed)
    }

    fn projects_with_changed_lockfile(
        &self,
        subspace: &ChangeRequestSubspace,
        members: &[SubspaceMember],
    ) -> Result<Vec<usize>> {
        let path = self.absolute(&subspace.lockfile);
        let Some(&change) = self.changes.get(&path) else {
            return Ok(Vec::new());
        };
        if change == IndexChange::AddedOrDeleted || subspace.pnpm_config.is_none() {
            return Ok(members.iter().map(|member| member.project).collect());
        }

        let old_text = self.text_at_base(&path)?;
        let old = Lockfile::parse(&old_text).context(|| format!("{} at {}", path.display(), self.base))?;
        let new = Lockfile::parse(&read_text(&path)?).context(|| path.display())?;
        let temp_folder = self.absolute(&subspace.temp_folder);
        let changed = members
            .iter()
            .filter(|member| new.differs_for(&old, &importer_key(&temp_folder, &member.folder)));
        Ok(changed.map(|member| member.project).collect())
    }

    fn projects_with_changed_catalogs(
        &self,
        subspace: &ChangeRequestSubspace,
        members: &[SubspaceMember],
    ) -> Result<Vec<usize>> {
        let Some(pnpm_config) = &subspace.pnpm_config else {
            return Ok(Vec::new());
        };
        let path = self.absolute(pnpm_config);
        if !self.changes.contains_key(&path) {
            return Ok(Vec::new());
        }

        let old = self
            .text_at_base(&path)
            .and_then(|text| parse_catalogs(&text))
            .unwrap_or_default();
        let new = if path.exists() {
            parse_catalogs(&read_text(&path)?).context(|| path.display())?
        } else {
            Catalogs::new()
        };
        if old == new {
            return Ok(Vec::new());
        }

        let mut changed = Vec::new();
        for member in members {
            let path = member.folder.join("package.json");
            let package_json = parse_json(&read_text(&path)?).context(|| path.display())?;
            if uses_changed_catalog_entry(&package_json, &old, &new) {
                changed.push(member.project);
            }
        }
        Ok(changed)
    }
}

/// As in Rush, a full commit id is taken as it is, and anything else stands for its merge base with `HEAD`.
fn base_commit(request: &ChangeRequest) -> Result<String> {
    let reference = request.reference.as_str();
    let is_hex = reference.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    if is_hex && matches!(reference.len(), 40 | 64) {
        return Ok(reference.to_owned());
    }

    let output = run_git(request, &["merge-base", "--", "HEAD", reference]).context(|| {
        format!("cannot find a merge base with {reference:?} (a shallow clone may need \"git fetch --deepen\")")
    })?;
    Ok(String::from_utf8_lossy(output.trim_ascii_end()).into_owned())
}

fn uses_changed_catalog_entry(package_json: &Value, old: &Catalogs, new: &Catalogs) -> bool {
    let dependencies = DEPENDENCY_KINDS
        .iter()
        .filter_map(|kind| package_json[kind].as_object())
        .flatten();
    for (package, specifier) in dependencies {
        let Some(catalog) = specifier.as_str().and_then(|text| text.strip_prefix("catalog:")) else {
            continue;
        };
        let catalog = if catalog.is_empty() { "default" } else { catalog };
        let old_version = old.get(catalog).and_then(|versions| versions.get(package));
        let new_version = new.get(catalog).and_then(|versions| versions.get(package));
        if old_version != new_version {
            return true;
        }
    }
    false
}

fn run_git(request: &ChangeRequest, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
    let mut command = git::command(&request.environment, &request.rush_root)?;
    let output = command.args(arguments).output().context(|| "cannot start git")?;
    if !output.status.success() {
        let reason = String::from_utf8_lossy(&output.stderr);
        bail!("git failed ({}) {}", output.status, reason.trim());
    }
    Ok(output.stdout)
}

fn read_text(path: &Path) -> Result<String> {
    let content = regular_file::read(path).context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&content).into_owned())
}

fn parse_json(text: &str) -> Result<Value> {
    json5::from_str(text).context(|| "bad JSON")
}

fn parse_catalogs(pnpm_config: &str) -> Result<Catalogs> {
    let pnpm_config = parse_json(pnpm_config)?;
    let catalogs: Option<Catalogs> =
        Option::deserialize(&pnpm_config["globalCatalogs"]).context(|| "bad globalCatalogs")?;
    Ok(catalogs.unwrap_or_default())
}
