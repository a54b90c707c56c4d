//! Says whether one request may use the cache of learned outputs, which serves where Rush's build cache is off.

use std::os::unix::fs::MetadataExt;

use super::build_cache::hotlinked_subspaces;
use super::repository::Repository;
use super::variables;
use crate::base::{Digest, Environment};
use crate::workspace::read_set::ReadSet;

const DURATION_VARIABLE: &str = "RUSHD_CACHE_MILLISECONDS_MIN";
/// A quicker script is not worth an entry.
const DEFAULT_DURATION_MS_MIN: u32 = 100;

pub struct LearnedCacheConfiguration {
    pub write_allowed: bool,
    pub duration_ms_min: u32,
    /// Stands for `NODE_ENV` and for Node.js. With its cache off, Rush's users need not declare these, and expect
    /// a build of a clean checkout to go by them.
    pub node: Digest,
    hotlinked_subspaces: Vec<String>,
}

impl LearnedCacheConfiguration {
    /// `None` if it is turned off.
    pub fn load(repository: &Repository, environment: &Environment) -> Option<Self> {
        if variables::switch(environment, "RUSH_BUILD_CACHE_ENABLED") == Some(false) {
            return None;
        }
        let duration = environment.get(DURATION_VARIABLE).and_then(|text| text.parse().ok());
        let temp_folder = repository.temp_folder(environment);
        Some(Self {
            write_allowed: variables::switch(environment, "RUSH_BUILD_CACHE_WRITE_ALLOWED") != Some(false),
            duration_ms_min: duration.unwrap_or(DEFAULT_DURATION_MS_MIN),
            node: describe_node(repository, environment),
            hotlinked_subspaces: hotlinked_subspaces(&temp_folder, &mut ReadSet::default()).ok()?,
        })
    }

    /// As in Rush, its projects then use no cache, since they read packages that no input stands for.
    pub fn is_hotlinked(&self, subspace: &str) -> bool {
        self.hotlinked_subspaces.iter().any(|name| name == subspace)
    }
}

/// The program's size and time tell its versions apart, and need no process.
fn describe_node(repository: &Repository, environment: &Environment) -> Digest {
    let program = environment.programs("node", &repository.root).next();
    let metadata = program.and_then(|path| path.metadata().ok());
    let version = metadata.map(|metadata| (metadata.len(), metadata.mtime()));
    Digest::of(format!("{version:?} {:?}", environment.get("NODE_ENV")))
}
