//! Says what Rush does when git tracks, or would add, a file in one of an operation's `outputFolderNames`.

use super::graph::operation::Operation;
use super::rush_version::{RushChange, RushVersion};
use crate::base::{Error, error};

#[derive(Clone, Debug)]
pub struct TrackedOutput {
    /// As `outputFolderNames` has it.
    pub folder: String,
    pub file: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrackedOutputRule {
    Allowed,
    /// The operation is neither skipped nor cached.
    AlwaysRuns,
    /// Nothing is built.
    Fatal,
}

impl TrackedOutputRule {
    pub fn of(version: &RushVersion, is_cache_on: bool) -> Self {
        if version.has(RushChange::TrackedOutputIsFatal) {
            return Self::Fatal;
        }
        match (version.has(RushChange::TrackedOutputIsChecked), is_cache_on) {
            (true, true) => Self::Fatal,
            (true, false) | (false, true) => Self::AlwaysRuns,
            (false, false) => Self::Allowed,
        }
    }
}

impl TrackedOutput {
    /// `first_file_under` takes one of the output folders.
    pub fn find(operation: &Operation, first_file_under: impl Fn(&str) -> Option<String>) -> Option<Self> {
        for folder in operation.hashed_settings.output_folders() {
            if let Some(file) = first_file_under(folder) {
                let folder = folder.clone();
                return Some(Self { folder, file });
            }
        }
        None
    }

    /// For [`TrackedOutputRule::Fatal`].
    pub fn error(&self, operation: &Operation) -> Error {
        let Self { folder, file } = self;
        error!(
            "Configured output folder {folder:?} of {:?} contains tracked input file {file:?}. Have git ignore it.",
            operation.name
        )
    }

    /// For [`TrackedOutputRule::AlwaysRuns`].
    pub fn notice(&self, operation: &Operation) -> String {
        let Self { folder, file } = self;
        format!(
            "{:?} runs every time, because its output folder {folder:?} contains the tracked file {file:?}",
            operation.name
        )
    }
}
