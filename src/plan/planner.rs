//! What planning keeps between requests.

use std::path::PathBuf;
use std::rc::Rc;

use super::build_graph::BuildGraph;
use super::config_loader::ConfigLoader;
use crate::helpers::NodeVersionCache;

pub struct Planner {
    pub config_loader: ConfigLoader,
    pub(super) node_versions: NodeVersionCache,
    /// Held only for its input sets. The next graph most likely has the same, even after a reload or with a `git:`
    /// selector, and the tracker would otherwise search and hash their additional files again.
    pub(super) last_graph: Option<Rc<BuildGraph>>,
    /// Weights and parallelism can be given as a share of this.
    pub cores: u32,
}

impl Planner {
    pub fn new(root: PathBuf, cores: u32) -> Self {
        Self {
            config_loader: ConfigLoader::new(root),
            node_versions: NodeVersionCache::default(),
            last_graph: None,
            cores,
        }
    }
}
