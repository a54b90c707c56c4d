//! The settings from Rush's configuration that decide which files are inputs.

use std::path::PathBuf;

use crate::workspace::Glob;

/// The settings that hold for all projects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputRules {
    pub installed_dependencies: InstalledDependencies,
    /// Rush before 5.164 takes a tracked link for a file.
    pub symlinks_are_files: bool,
}

/// The file that stands for what is installed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum InstalledDependencies {
    /// pnpm: each project's `shrinkwrap-deps.json`. If one is missing, there is no snapshot.
    #[default]
    ShrinkwrapDeps,
    /// pnpm with subspaces, of which only some may be installed.
    ShrinkwrapDepsIfPresent,
    /// npm and Yarn: the committed lockfile, absolute or relative to the Rush root.
    Lockfile(PathBuf),
}

/// The settings of one operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct InputSpec {
    /// An index into the folders of the layout.
    pub project: usize,
    /// `incrementalBuildIgnoredGlobs`
    pub ignored_globs: Vec<String>,
    /// `dependsOnAdditionalFiles`
    pub additional_files: Vec<Glob>,
}
