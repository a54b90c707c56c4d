//! Works out Rush's cache ids. A build with nothing to do needs none, so each hash is computed on first use.

use std::cell::RefCell;
use std::rc::Rc;

use super::build_graph::BuildGraph;
use super::hash_parameters::{HashParameters, IncrementalStrategy};
use crate::base::Digest;
use crate::cache::local_hash;
use crate::inputs::FileList;
use crate::workspace::Operation;

/// One entry for each operation of a graph.
pub struct CacheIds(RefCell<Vec<OperationHashes>>);

/// In Rush's terms.
#[derive(Clone, Copy, Default)]
struct OperationHashes {
    /// Of the operation's own files and settings.
    local: Option<Digest>,
    /// Of that, its command and the state hashes of its dependencies.
    state: Option<Digest>,
}

impl CacheIds {
    pub fn new(operation_count: usize) -> Self {
        Self(RefCell::new(vec![OperationHashes::default(); operation_count]))
    }

    /// For an operation whose own inputs are those that it had in `earlier`.
    pub fn copy_local_hash(&mut self, step: usize, earlier: &Self) {
        self.0.get_mut()[step].local = earlier.0.borrow()[step].local;
    }

    /// `None` with the cache off.
    pub fn id(
        &self,
        step: usize,
        graph: &BuildGraph,
        parameters: &HashParameters,
        files: &[Rc<FileList>],
        derive: impl FnOnce(Digest) -> Digest,
    ) -> Option<String> {
        let IncrementalStrategy::Cache(cache, key_version) = &parameters.strategy else {
            return None;
        };
        let mut hashes = self.0.borrow_mut();

        // Depth first with a stack of its own, since a chain of projects can be longer than ours allows.
        let mut pending = vec![step];
        while let Some(&index) = pending.last() {
            let operation = graph.operation(index);
            let dependencies = operation.dependencies.iter().map(|&dependency| dependency as usize);
            if let Some(unhashed) = dependencies
                .clone()
                .find(|&dependency| hashes[dependency].state.is_none())
            {
                pending.push(unhashed);
                continue;
            }
            let local = *hashes[index]
                .local
                .get_or_insert_with(|| hash_own_inputs(operation, parameters, &files[index]));
            let dependency_states =
                dependencies.filter_map(|dependency| Some((graph.name(dependency), hashes[dependency].state?)));
            let command = operation.command.as_deref().unwrap_or_default();
            let state = key_version.state_hash(dependency_states, local, command, &cache.hash_salt);
            hashes[index].state = Some(state);
            pending.pop();
        }

        let hash = key_version.cache_id_hash(derive(hashes[step].state?), &cache.hash_salt);
        Some(cache.entry_name(hash, &graph.project(step).name, &graph.operation(step).phase_name))
    }
}

fn hash_own_inputs(operation: &Operation, parameters: &HashParameters, files: &FileList) -> Digest {
    local_hash(
        files,
        &parameters.variables_of(operation),
        parameters.node_version_of(operation).as_deref(),
        operation.hashed_settings.output_folder_names.as_deref(),
    )
}
