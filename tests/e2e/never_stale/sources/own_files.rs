//! Reads the files that the test has made, so that it can tell whether a build has removed or changed one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Output, Workspace};

/// The ends of the paths that belong to git, to the builds or to their scripts.
const NOT_OWN: [&str; 6] = [
    ".git",
    "common/temp",
    "rush-logs",
    ".rush/temp/operation",
    ".rush/temp/chunked-rush-logs",
    "dist/out",
];

/// Contents by path.
pub struct OwnFiles(BTreeMap<PathBuf, String>);

impl OwnFiles {
    pub fn read(workspace: &Workspace) -> Self {
        let mut files = BTreeMap::new();
        let mut folders = vec![workspace.root().to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                if !is_own(&path) {
                    continue;
                }
                if path.is_dir() {
                    folders.push(path);
                } else {
                    let content = workspace.read(&path);
                    files.insert(path, content);
                }
            }
        }
        Self(files)
    }

    /// For a file that the test itself may change during the build.
    pub fn leave_out(&mut self, path: &Path) {
        self.0.remove(path);
    }

    #[track_caller]
    pub fn check_unchanged(&self, output: &Output) {
        for (path, content) in &self.0 {
            let found = fs::read_to_string(path).ok();
            assert_eq!(found.as_ref(), Some(content), "lost {}: {output}", path.display());
        }
    }
}

fn is_own(path: &Path) -> bool {
    // A daemon that is killed can leave its skip file under a temporary name.
    let is_skip_file = path.with_extension("").ends_with("package-deps_build");
    !is_skip_file && !NOT_OWN.iter().any(|end| path.ends_with(end))
}
