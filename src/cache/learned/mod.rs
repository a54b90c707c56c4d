//! Saves and restores an operation's learned outputs, where Rush's build cache is off. A helper runs this.
//!
//! An entry is one file: a line with a version and a checksum, a line of JSON, and then the bytes of each output and
//! of the log. The JSON has the observation, by which every one of those bytes is checked.

mod disk_state;
mod entry_file;
mod replacement;
mod restore;
mod save;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::replacement::PreviousOutputs;
pub use self::restore::{LearnedRestore, restore};
pub use self::save::save;
use super::observed_key::ObservedKey;
use super::path_list::is_plain_name;
use crate::base::Umask;

/// One operation, as a save or a restore needs to know it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LearnedEntry {
    pub key: ObservedKey,
    pub project_folder: PathBuf,
    pub log_id: String,
    pub log_base: String,
    pub umask: Umask,
}

impl LearnedEntry {
    fn checkout(&self) -> &Path {
        &self.key.shared.checkout
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.checkout().join(name)
    }

    /// Nothing else is ever written or removed.
    fn is_in_project(&self, name: &str) -> bool {
        let path = self.path_of(name);
        is_plain_name(name) && path.starts_with(&self.project_folder) && path != self.project_folder
    }

    /// Whether a link with this name leads to something in the checkout, as far as its target's text can tell.
    fn is_link_inside(&self, name: &str, target: &Path) -> bool {
        let link = self.path_of(name);
        let mut reached = link.parent().unwrap_or(&link);
        let mut rest = target.strip_prefix(self.checkout()).unwrap_or(target);
        while target.is_relative()
            && let (Ok(after), Some(parent)) = (rest.strip_prefix(".."), reached.parent())
        {
            rest = after;
            reached = parent;
        }
        reached.starts_with(self.checkout()) && rest.is_relative() && !rest.iter().any(|part| part == "..")
    }
}
