//! Lists what an operation is built from, so that the difference between two builds of it can be put into words.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::base::Digest;
use crate::inputs::last_digits;
use crate::store::skip_file::SkipFile;

/// Content is kept as a [`short_hash`]. That is enough to name a change, and no reuse is decided by it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InputManifest {
    pub command: String,
    pub variables: BTreeMap<String, u32>,
    pub node_version: Option<String>,
    pub output_folders: Vec<String>,
    pub cache_settings: Option<u32>,
    pub files: BTreeMap<String, u32>,
    /// By name: the hash of the dependency's own inputs, and of those together with all below it.
    pub dependencies: BTreeMap<String, (u32, u32)>,
}

pub enum Difference {
    /// A sentence about the command, a variable or another setting.
    Setting(String),
    File {
        path: String,
        change: ContentChange,
    },
}

#[derive(Clone, Copy)]
pub enum ContentChange {
    Added,
    Removed,
    /// It now has this content.
    Edited(u32),
}

pub fn short_hash(digest: Digest) -> u32 {
    let Digest([a, b, c, d, ..]) = digest;
    u32::from_le_bytes([a, b, c, d])
}

impl InputManifest {
    /// A skip file may be native Rush's, and then it knows of a later run than the manifest does.
    pub fn update_from(&mut self, skip_file: SkipFile) {
        self.command = skip_file.arguments;
        self.files.clear();
        for (path, id) in skip_file.files {
            self.files
                .insert(path, last_digits(id.as_bytes()).map_or(0, short_hash));
        }
    }

    /// All that differs in the operation itself, settings first.
    pub fn differences_from(&self, then: &Self) -> Vec<Difference> {
        let settings = self.changed_settings(then);
        let mut differences: Vec<_> = settings.into_iter().map(Difference::Setting).collect();
        for (path, change) in compare(&then.files, &self.files) {
            let path = path.to_owned();
            differences.push(Difference::File { path, change });
        }
        differences
    }

    fn changed_settings(&self, then: &Self) -> Vec<String> {
        let mut sentences = Vec::new();
        if then.command.trim_end() != self.command.trim_end() {
            sentences.push(describe_command_change(
                then.command.trim_end(),
                self.command.trim_end(),
            ));
        }
        for (name, change) in compare(&then.variables, &self.variables) {
            sentences.push(match change {
                ContentChange::Edited(_) => format!("the variable {name} changed"),
                ContentChange::Added => format!("the variable {name} was added to dependsOnEnvVars"),
                ContentChange::Removed => format!("the variable {name} was removed from dependsOnEnvVars"),
            });
        }
        if then.node_version != self.node_version {
            sentences.push(match (&then.node_version, &self.node_version) {
                (Some(then), Some(now)) => format!("the Node.js version changed from {then} to {now}"),
                _ => "dependsOnNodeVersion changed".to_owned(),
            });
        }
        if then.output_folders != self.output_folders {
            sentences.push("outputFolderNames changed".to_owned());
        }
        if then.cache_settings != self.cache_settings {
            sentences.push("the settings of the build cache changed".to_owned());
        }
        sentences
    }
}

/// Added and edited names first, then removed ones.
fn compare<'a>(then: &'a BTreeMap<String, u32>, now: &'a BTreeMap<String, u32>) -> Vec<(&'a str, ContentChange)> {
    let mut changes = Vec::new();
    for (name, &content) in now {
        match then.get(name) {
            None => changes.push((name.as_str(), ContentChange::Added)),
            Some(&earlier) if earlier != content => changes.push((name.as_str(), ContentChange::Edited(content))),
            Some(_) => {}
        }
    }
    for name in then.keys() {
        if !now.contains_key(name) {
            changes.push((name.as_str(), ContentChange::Removed));
        }
    }
    changes
}

fn describe_command_change(then: &str, now: &str) -> String {
    if let Some(arguments) = now.strip_prefix(&format!("{then} ")) {
        format!("its command gained {arguments:?}")
    } else if let Some(arguments) = then.strip_prefix(&format!("{now} ")) {
        format!("its command lost {arguments:?}")
    } else {
        format!("its command changed from {then:?} to {now:?}")
    }
}

impl Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting(sentence) => formatter.write_str(sentence),
            Self::File { path, change } => match change {
                ContentChange::Added => write!(formatter, "{path} was added"),
                ContentChange::Removed => write!(formatter, "{path} was removed"),
                ContentChange::Edited(_) => write!(formatter, "{path} changed"),
            },
        }
    }
}
