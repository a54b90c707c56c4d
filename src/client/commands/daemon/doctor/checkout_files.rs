//! Lists for `daemon doctor` the files that git tracks or would add.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::Environment;
use crate::inputs::git_command;

/// By absolute path. Paths sort by component, so a folder comes right before what lies in it.
#[derive(Default)]
pub struct CheckoutFiles(BTreeSet<PathBuf>);

impl CheckoutFiles {
    /// Empty if git fails, which another check reports.
    pub fn list(root: &Path, environment: &Environment) -> Self {
        let arguments = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
        let Ok(mut git) = git_command(environment, root) else {
            return Self::default();
        };
        let Ok(output) = git.args(arguments).output() else {
            return Self::default();
        };
        let names = output.stdout.split(|&byte| byte == 0).filter(|name| !name.is_empty());
        Self(names.map(|name| root.join(OsStr::from_bytes(name))).collect())
    }

    /// The index also has files that were deleted since, and those are no inputs.
    pub fn first_under(&self, folder: &Path) -> Option<&PathBuf> {
        let later = self.0.range(folder.to_owned()..);
        later
            .take_while(|file| file.starts_with(folder))
            .find(|file| file.is_file())
    }
}
