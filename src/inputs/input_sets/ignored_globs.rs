//! Matches `incrementalBuildIgnoredGlobs`, which have gitignore syntax but ignore case.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::base::{Context, Result};

pub struct IgnoredGlobs(Gitignore);

impl IgnoredGlobs {
    /// `setting` is where the globs come from, for an error.
    pub fn new(globs: &[String], setting: &str) -> Result<Self> {
        let attempt = || format!("cannot use {setting}");
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(true).context(attempt)?;
        for glob in globs {
            builder.add_line(None, &escape_braces(glob)).context(attempt)?;
        }
        builder.build().map(Self).context(attempt)
    }

    /// `file` is relative to the project. Nothing beneath an ignored folder can be included again.
    pub fn ignores(&self, file: &Path) -> bool {
        if self.0.is_empty() {
            return false;
        }
        for (height, path) in file.ancestors().enumerate() {
            let is_project_folder = path.parent().is_none();
            let is_folder = height > 0;
            if !is_project_folder && self.0.matched(path, is_folder).is_ignore() {
                return true;
            }
        }
        false
    }
}

/// Braces are plain characters to Rush, and alternatives to the `ignore` crate.
fn escape_braces(glob: &str) -> String {
    let mut escaped = String::new();
    let mut is_escaped = false;
    for character in glob.chars() {
        if matches!(character, '{' | '}') && !is_escaped {
            escaped.push('\\');
        }
        escaped.push(character);
        is_escaped = character == '\\' && !is_escaped;
    }
    escaped
}
