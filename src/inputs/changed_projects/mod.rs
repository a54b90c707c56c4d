//! The `git:` selector: the projects whose indexed files or locked dependencies differ from a base commit.
//!
//! This blocks, so the daemon runs it in a worker process.

mod lockfile;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::lockfile::{Lockfile, importer_key};
use crate::base::{Context, Environment, Result, bail};
use crate::inputs::git;
use crate::inputs::input_sets::ignored_globs::IgnoredGlobs;
use crate::inputs::paths::{path_of, resolve};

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
    /// Where pnpm runs: `common/temp`, or `common/temp/<subspace>` with subspaces on.
    pub temp_folder: PathBuf,
}

/// Returns indices into the request's projects, in order.
pub fn changed_projects(request: &ChangeRequest) -> Result<Vec<usize>> {
    let comparison = Comparison::new(request)?;
    let mut changed = comparison.by_files()?;
    for (number, subspace) in request.subspaces.iter().enumerate() {
        let members = request
            .projects
            .iter()
            .enumerate()
            .filter(|(_, project)| project.subspace == number);
        let members: Vec<_> = members
            .map(|(index, project)| (index, comparison.absolute(&project.folder)))
            .collect();
        changed.extend(comparison.by_lockfile(subspace, &members)?);
        changed.extend(comparison.by_catalogs(subspace, &members)?);
    }
    Ok(changed.into_iter().collect())
}

struct Comparison<'a> {
    request: &'a ChangeRequest,
    git_root: PathBuf,
    base: String,
    /// By absolute path, whether the file was modified rather than added or deleted.
    changes: HashMap<PathBuf, bool>,
}

/// The version of each package in each catalog.
type Catalogs = BTreeMap<String, BTreeMap<String, Value>>;

impl<'a> Comparison<'a> {
    fn new(request: &'a ChangeRequest) -> Result<Self> {
        let line = |arguments: &[&str]| run_git(request, arguments).map(|output| output.trim_ascii_end().to_vec());
        let git_root = path_of(&line(&["rev-parse", "--show-toplevel"])?).to_owned();
        let reference = request.reference.as_str();
        let is_full_id = matches!(reference.len(), 40 | 64)
            && reference.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let base = if is_full_id {
            reference.to_owned()
        } else {
            let attempt = || {
                format!("cannot find a merge base with {reference:?} (a shallow clone may need \"git fetch --deepen\")")
            };
            String::from_utf8_lossy(&line(&["merge-base", "--", "HEAD", reference]).context(attempt)?).into_owned()
        };
        let diff = run_git(
            request,
            &[
                "diff-index",
                "--cached",
                "--no-renames",
                "--name-status",
                "-z",
                &base,
                "--",
            ],
        )?;
        let fields: Vec<&[u8]> = diff.split(|byte| *byte == 0).collect();
        let changes = fields
            .as_chunks()
            .0
            .iter()
            .map(|[status, path]| (git_root.join(path_of(path)), *status == b"M"));
        Ok(Self {
            request,
            changes: changes.collect(),
            git_root,
            base,
        })
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        resolve(&self.request.rush_root, path)
    }

    fn text_at_base(&self, path: &Path) -> Result<String> {
        let mut object = OsString::from(format!("{}:", self.base));
        object.push(path.strip_prefix(&self.git_root).unwrap_or(path));
        let content = run_git(self.request, &[OsStr::new("cat-file"), OsStr::new("blob"), &object])?;
        Ok(String::from_utf8_lossy(&content).into_owned())
    }

    fn by_files(&self) -> Result<BTreeSet<usize>> {
        let projects = &self.request.projects;
        let numbers: HashMap<_, _> = projects
            .iter()
            .map(|project| self.absolute(&project.folder))
            .zip(0..)
            .collect();
        let mut files: BTreeMap<usize, Vec<&Path>> = BTreeMap::new();
        for path in self.changes.keys() {
            if let Some((folder, number)) = path.ancestors().find_map(|folder| numbers.get_key_value(folder)) {
                files.entry(*number).or_default().extend(path.strip_prefix(folder));
            }
        }
        let mut changed = BTreeSet::new();
        for (number, files) in files {
            let globs = IgnoredGlobs::new(&projects[number].ignored_globs).context(|| &projects[number].name)?;
            changed.extend(files.iter().any(|file| !globs.ignores(file)).then_some(number));
        }
        Ok(changed)
    }

    fn by_lockfile(&self, subspace: &ChangeRequestSubspace, members: &[(usize, PathBuf)]) -> Result<Vec<usize>> {
        let path = self.absolute(&subspace.lockfile);
        let Some(&is_modified) = self.changes.get(&path) else {
            return Ok(Vec::new());
        };
        if !is_modified || subspace.pnpm_config.is_none() {
            return Ok(members.iter().map(|(number, _)| *number).collect());
        }
        let old =
            Lockfile::parse(&self.text_at_base(&path)?).context(|| format!("{} at {}", path.display(), self.base))?;
        let new = Lockfile::parse(&read(&path)?).context(|| path.display())?;
        let temp_folder = self.absolute(&subspace.temp_folder);
        let changed = members
            .iter()
            .filter(|(_, folder)| new.differs_for(&old, &importer_key(&temp_folder, folder)));
        Ok(changed.map(|(number, _)| *number).collect())
    }

    fn by_catalogs(&self, subspace: &ChangeRequestSubspace, members: &[(usize, PathBuf)]) -> Result<Vec<usize>> {
        let path = subspace.pnpm_config.as_ref().map(|path| self.absolute(path));
        let Some(path) = path.filter(|path| self.changes.contains_key(path)) else {
            return Ok(Vec::new());
        };
        let old = self
            .text_at_base(&path)
            .and_then(|text| catalogs(&text))
            .unwrap_or_default();
        let new = if path.exists() {
            catalogs(&read(&path)?).context(|| path.display())?
        } else {
            Catalogs::new()
        };
        let is_changed = |(package, specifier): (&String, &Value)| {
            let Some(name) = specifier.as_str().and_then(|text| text.strip_prefix("catalog:")) else {
                return false;
            };
            let name = if name.is_empty() { "default" } else { name };
            let [old, new] = [&old, &new].map(|catalogs| catalogs.get(name)?.get(package));
            old != new
        };
        let mut changed = Vec::new();
        for (number, folder) in members.iter().filter(|_| old != new) {
            let path = folder.join("package.json");
            let package = parse_json(&read(&path)?).context(|| path.display())?;
            let kinds = [
                "dependencies",
                "devDependencies",
                "optionalDependencies",
                "peerDependencies",
            ];
            changed.extend(
                kinds
                    .iter()
                    .filter_map(|kind| package[kind].as_object())
                    .flatten()
                    .any(is_changed)
                    .then_some(*number),
            );
        }
        Ok(changed)
    }
}

fn run_git(request: &ChangeRequest, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
    let mut command = git::command(&request.environment, &request.rush_root)?;
    let output = command.args(arguments).output().context(|| "cannot start git")?;
    if !output.status.success() {
        bail!(
            "git failed ({}) {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(output.stdout)
}

fn read(path: &Path) -> Result<String> {
    let content = std::fs::read(path).context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&content).into_owned())
}

fn parse_json(text: &str) -> Result<Value> {
    json5::from_str(text).context(|| "bad JSON")
}

fn catalogs(pnpm_config: &str) -> Result<Catalogs> {
    let catalogs = Option::deserialize(&parse_json(pnpm_config)?["globalCatalogs"]);
    catalogs.map(Option::unwrap_or_default).context(|| "bad globalCatalogs")
}
