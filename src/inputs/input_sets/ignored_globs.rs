//! `incrementalBuildIgnoredGlobs`: gitignore syntax, but blind to case.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::base::{Context, Result};

pub struct IgnoredGlobs(Gitignore);

impl IgnoredGlobs {
    pub fn new(globs: &[String]) -> Result<Self> {
        let attempt = || "cannot use incrementalBuildIgnoredGlobs";
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(true).context(attempt)?;
        for glob in globs {
            builder.add_line(None, &escape_braces(glob)).context(attempt)?;
        }
        builder.build().map(Self).context(attempt)
    }

    /// `file` is relative to the project. Nothing beneath an ignored folder can be included again.
    pub fn ignores(&self, file: &Path) -> bool {
        let mut paths = file.ancestors().take_while(|path| path.parent().is_some()).enumerate();
        !self.0.is_empty() && paths.any(|(height, path)| self.0.matched(path, height > 0).is_ignore())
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
