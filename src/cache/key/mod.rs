//! Computes Rush's hashes of an operation, from which its cache id is made.

#[cfg(test)]
mod tests;

use sha1::{Digest as _, Sha1};

use crate::base::Digest;
use crate::inputs::{FileList, js_order};
use crate::workspace::CacheKeyVersion;

/// The hash of what an operation itself depends on. It is the same for every [`CacheKeyVersion`].
///
/// `variables` are the names and values of `dependsOnEnvVars`, where unset is empty. `output_folders` is `None`
/// without an `outputFolderNames` field, which differs from an empty one.
pub fn local_hash(
    files: &FileList,
    variables: &[(&str, &str)],
    node_version: Option<&str>,
    output_folders: Option<&[String]>,
) -> Digest {
    let mut hasher = Sha1::new();
    for (name, value) in variables {
        hasher.update(format!("|${name}={value}"));
    }
    if let Some(version) = node_version {
        hasher.update(format!("|nodeVersion={version}"));
    }
    if let Some(folders) = output_folders {
        hasher.update(format!("|{}", serde_json::Value::from(folders)));
    }
    // Rush hashes U+FFFD for bytes that are not UTF-8, so that several names share an id. Such a list gets its own.
    for (path, id) in files.raw_entries() {
        hasher.update("|");
        hasher.update(path.as_os_str().as_encoded_bytes());
        hasher.update("|");
        id.feed(&mut hasher);
    }
    hasher.into()
}

impl CacheKeyVersion {
    /// Whether native Rush computes the same ids.
    pub fn is_shared(self) -> bool {
        self != Self::Private
    }

    /// `dependencies` are the names and states of all direct ones, in any order. `salt` is empty if there is none.
    pub fn state_hash(
        self,
        dependencies: impl IntoIterator<Item = (impl AsRef<str>, Digest)>,
        local: Digest,
        config: &str,
        salt: &str,
    ) -> Digest {
        let mut parts: Vec<_> = dependencies
            .into_iter()
            .map(|(name, state)| format!("{}={state}", name.as_ref()))
            .collect();
        parts.sort_by(|left, right| js_order(left, right));

        let mut hasher = Sha1::new();
        if matches!(self, Self::Since5_139 | Self::Since5_148) {
            hasher.update(format!("1{salt}"));
            parts.push(local.to_string());
            if self == Self::Since5_148 || !config.is_empty() {
                parts.push(config.to_owned());
            }
        } else {
            parts.extend([format!("local={local}"), format!("config={config}")]);
        }

        let separator = if self == Self::Since5_152 { "||" } else { "|" };
        for part in parts {
            hasher.update(separator);
            hasher.update(part);
        }
        hasher.into()
    }

    /// The `[hash]` of the cache id.
    pub fn cache_id_hash(self, state: Digest, salt: &str) -> Digest {
        match self {
            Self::Since5_139 | Self::Since5_148 => state,
            Self::Since5_152 | Self::Since5_178 if salt.is_empty() => Digest::of(format!("1{state}")),
            Self::Since5_152 | Self::Since5_178 => Digest::of(format!("1|{salt}{state}")),
            Self::Private => Digest::of(format!("rushd|{salt}|{state}")),
        }
    }
}
