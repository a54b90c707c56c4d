//! What planning keeps between requests.

use std::path::PathBuf;

use super::config_loader::ConfigLoader;
use crate::helpers::NodeVersionCache;

pub struct Planner {
    pub config_loader: ConfigLoader,
    pub(super) node_versions: NodeVersionCache,
    /// Weights and parallelism can be given as a share of this.
    pub(super) cores: u32,
}

impl Planner {
    pub fn new(root: PathBuf, cores: u32) -> Self {
        Self {
            config_loader: ConfigLoader::new(root),
            node_versions: NodeVersionCache::default(),
            cores,
        }
    }
}
