//! Looks for the reasons to hand a build over that its graph does not settle.

use std::path::Path;

use super::command::build::BuildArguments;
use super::config::build_cache::CacheConfiguration;
use super::config::plugins::PluginProvider;
use super::config::projects::Projects;
use super::config::repository::Repository;
use super::graph::OperationGraph;
use super::read_set::ReadSet;
use super::support::{HandOverReason, Refusal};
use crate::base::Environment;

/// The last of the checks of a build. It reads what an install or the request's environment can change while the graph
/// stays the same, so its answer must not be kept with the graph.
///
/// Returns the build cache that the build uses, if any.
pub fn check_build(
    repository: &Repository,
    projects: &Projects,
    build: &BuildArguments,
    graph: &OperationGraph,
    environment: &Environment,
    read_set: &mut ReadSet,
) -> Result<Option<CacheConfiguration>, Refusal> {
    check_pnpm_sync(repository, projects, graph, environment).map_err(|refusal| build.refuse_configuration(refusal))?;
    load_cache(repository, build, environment, read_set)
}

/// The part of [`check_build`] that needs no graph.
pub fn load_cache(
    repository: &Repository,
    build: &BuildArguments,
    environment: &Environment,
    read_set: &mut ReadSet,
) -> Result<Option<CacheConfiguration>, Refusal> {
    if build.command.disable_build_cache {
        return Ok(None);
    }
    let cache = CacheConfiguration::load(repository, environment, read_set)
        .map_err(|refusal| build.refuse_configuration(refusal))?;
    if let Some(cache) = &cache
        && build.plugin_code.is_empty()
    {
        if let Some(PluginProvider { name, .. }) = cache.plugin_provider() {
            return Err(build.refuse_configuration(HandOverReason::PluginCacheProvider { name }));
        }
        if let Some(PluginProvider { name, .. }) = cache.plugin_lock_provider() {
            return Err(build.refuse_configuration(HandOverReason::PluginLockProvider { name }));
        }
    }
    Ok(cache)
}

fn check_pnpm_sync(
    repository: &Repository,
    projects: &Projects,
    graph: &OperationGraph,
    environment: &Environment,
) -> Result<(), Refusal> {
    let is_needed = graph.operations.iter().any(|operation| {
        let folder = Path::new(&projects[operation.project].folder);
        operation.enabled && operation.command.is_some() && repository.pnpm_sync_file(folder).is_some()
    });
    if is_needed {
        repository.pnpm_sync_script(environment)?;
    }
    Ok(())
}
