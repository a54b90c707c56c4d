//! Answers every question on which the releases of Rush differ.

use std::fmt::{self, Display};

use nodejs_semver::Version;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RushVersion(Version);

/// How a release of Rush combines hashes into a cache id. The `cache` module has the formulas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CacheKeyVersion {
    Since5_139,
    Since5_148,
    Since5_152,
    Since5_178,
    /// For releases whose formula we do not know. Its ids are never Rush's.
    Private,
}

impl RushVersion {
    pub fn parse(text: &str) -> Option<Self> {
        Version::parse(text).ok().map(Self)
    }

    /// Whether it may have keys, files, variables, actions or parameters that are unknown here.
    pub fn is_newer_than_known(&self) -> bool {
        self.is_at_least(5, 180)
    }

    /// Whether a link that git tracks is hashed as if it were a file.
    pub fn hashes_symlinks_as_files(&self) -> bool {
        !self.is_at_least(5, 164)
    }

    /// Whether a log says "Invoking (initial):" or "Invoking (incremental):" instead of "Invoking:".
    pub fn labels_script_kind(&self) -> bool {
        self.is_at_least(5, 178)
    }

    pub fn cache_key_version(&self) -> CacheKeyVersion {
        let version = &self.0;
        if version.is_prerelease() || !version.build().is_empty() {
            return CacheKeyVersion::Private;
        }
        match (version.major(), version.minor(), version.patch()) {
            (5, 139..=147, _) => CacheKeyVersion::Since5_139,
            (5, 148..=151, _) => CacheKeyVersion::Since5_148,
            (5, 152..=177, _) => CacheKeyVersion::Since5_152,
            (5, 178, _) | (5, 179, 0) => CacheKeyVersion::Since5_178,
            _ => CacheKeyVersion::Private,
        }
    }

    fn is_at_least(&self, major: u64, minor: u64) -> bool {
        (self.0.major(), self.0.minor()) >= (major, minor)
    }
}

impl Display for RushVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> RushVersion {
        RushVersion::parse(text).unwrap()
    }

    #[test]
    fn each_answer_changes_at_its_release() {
        assert!(version("5.163.9").hashes_symlinks_as_files());
        assert!(!version("5.164.0").hashes_symlinks_as_files());

        assert!(!version("5.177.9").labels_script_kind());
        assert!(version("5.178.0").labels_script_kind());

        assert!(!version("5.179.9").is_newer_than_known());
        assert!(version("5.180.0").is_newer_than_known());
        assert!(version("6.0.0").is_newer_than_known());
    }
}
