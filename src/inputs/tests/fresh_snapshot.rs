//! Computes Rush's snapshot from nothing, with Rush's own git commands.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::Environment;

/// Paths from the git root, and blob ids.
pub type PathsAndIds = Vec<(String, String)>;

pub struct FreshSnapshot<'a> {
    pub environment: &'a Environment,
    pub symlinks_are_files: bool,
}

impl FreshSnapshot<'_> {
    /// The files of each project, whose folders are relative to the git root. `None` if Rush has no snapshot.
    pub fn lists(&self, root: &Path, projects: &[PathBuf]) -> Option<Vec<PathsAndIds>> {
        let mut files = self.snapshot(root)?;
        let installed = projects
            .iter()
            .map(|project| project.join(".rush/temp/shrinkwrap-deps.json"));
        files.extend(self.hash(root, installed.collect())?);

        let mut lists = vec![PathsAndIds::new(); projects.len()];
        for (path, id) in files {
            let owners = (0..projects.len()).filter(|number| path.starts_with(&projects[*number]));
            if let Some(owner) = owners.max_by_key(|number| projects[*number].as_os_str().len()) {
                lists[owner].push((path.to_string_lossy().into_owned(), id));
            }
        }
        for list in &mut lists {
            list.sort_by_key(|(path, _)| path.encode_utf16().collect::<Vec<_>>());
        }
        Some(lists)
    }

    fn snapshot(&self, root: &Path) -> Option<BTreeMap<PathBuf, String>> {
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        let mut files = BTreeMap::new();
        let mut symlinks = BTreeSet::new();
        let mut submodules = Vec::new();
        for record in self.git(root, "ls-files --cached -z --full-name --stage", &[], 0)? {
            let tab = record.iter().position(|byte| *byte == b'\t').unwrap();
            let id = String::from_utf8(record[tab - 42..tab - 2].to_vec()).unwrap();
            let name = path(&record[tab + 1..]);
            match &record[..6] {
                b"120000" if !self.symlinks_are_files => {
                    symlinks.insert(name);
                }
                b"160000" => submodules.push(name),
                _ => {
                    files.insert(name, id);
                }
            }
        }

        let status = self.git(
            root,
            "status -z -u --no-renames --ignore-submodules --no-ahead-behind",
            &[],
            0,
        )?;
        // The status of a conflict does not say that the file is missing. Rush fails on one, and we count it as deleted.
        let is_missing_conflict = |record: &[u8]| {
            let is_conflict = record[..2].contains(&b'U') || record.starts_with(b"AA");
            is_conflict && root.join(path(&record[3..])).symlink_metadata().is_err()
        };
        let is_deleted = |record: &[u8]| record[1] == b'D' || record.starts_with(b"D ") || is_missing_conflict(record);
        let listed: BTreeMap<_, _> = status
            .iter()
            .map(|record| (path(&record[3..]), is_deleted(record)))
            .collect();
        files.retain(|name, _| !listed.contains_key(name));
        let changed = listed
            .into_iter()
            .filter(|(name, is_deleted)| !is_deleted && !symlinks.contains(name));
        files.extend(self.hash(root, changed.map(|(name, _)| name).collect())?);

        for submodule in submodules {
            if root.join(".gitmodules").exists() && root.join(&submodule).join(".git").exists() {
                let inner = self.snapshot(&root.join(&submodule))?;
                files.extend(inner.into_iter().map(|(name, id)| (submodule.join(name), id)));
            }
        }
        Some(files)
    }

    fn hash(&self, root: &Path, paths: Vec<PathBuf>) -> Option<Vec<(PathBuf, String)>> {
        let ids = if paths.is_empty() {
            Vec::new()
        } else {
            self.git(root, "hash-object --", &paths, b'\n')?
        };
        Some(
            paths
                .into_iter()
                .zip(ids.into_iter().map(|id| String::from_utf8(id).unwrap()))
                .collect(),
        )
    }

    fn git(&self, root: &Path, arguments: &str, paths: &[PathBuf], terminator: u8) -> Option<Vec<Vec<u8>>> {
        let mut git = self.environment.command("git", root).unwrap();
        git.env_remove("GIT_TRACE")
            .arg("--no-optional-locks")
            .args(arguments.split(' '))
            .args(paths);
        let output = git.output().unwrap();
        if !output.status.success() {
            return None;
        }

        let records = output
            .stdout
            .split(|byte| *byte == terminator)
            .filter(|record| !record.is_empty());
        Some(records.map(<[u8]>::to_vec).collect())
    }
}
