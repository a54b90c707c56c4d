//! Where an operation's outputs and skip file are, and what its skip file should say.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::base::{Digest, FileStamp, Result, Umask};
use crate::engine::{Fingerprint, OperationKey};
use crate::inputs::FileList;
use crate::store::skip_file::{self, RecordedResult, SkipFile};

pub struct OperationPaths {
    pub key: OperationKey,
    /// Of the inputs that the operation is planned with.
    pub inputs: Fingerprint,
    pub project_folder: PathBuf,
    /// Relative to the project's folder.
    pub output_folders: Vec<String>,
    pub log_id: String,
}

/// A skip file is Rush's `package-deps_*.json`, by which an operation is skipped when the build cache is off.
pub struct SkipFileContent {
    pub files: Rc<FileList>,
    pub command: String,
    /// Of the declared variables and Node.js version, which Rush's own skip files know nothing of.
    pub variables: Option<Digest>,
}

impl OperationPaths {
    pub fn skip_file_path(&self) -> PathBuf {
        skip_file::path(&self.project_folder, &self.log_id)
    }
}

impl SkipFileContent {
    pub(super) fn matches(&self, found: &SkipFile) -> bool {
        let mut entries = self.files.entries();
        self.command == found.arguments
            && !self.files.has_ambiguous_names()
            && self.variables == found.variables
            && entries.len() == found.files.len()
            && entries.all(|(path, id)| found.files.get(&*path) == Some(&id.to_string()))
    }

    pub(super) fn write(&self, path: &Path, result: RecordedResult, umask: Umask) -> Result<FileStamp> {
        let entries: Vec<_> = self.files.entries().collect();
        let entries = entries.iter().map(|(path, id)| (&**path, id));
        skip_file::write(path, entries, &self.command, self.variables, result, umask)
    }
}
