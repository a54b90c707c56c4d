//! A planned build, as its runs and its report see it.

use std::cell::OnceCell;
use std::fs;
use std::rc::Rc;

use super::caller::Caller;
use super::reading::{Reading, Strategy};
use crate::base::{Context, Environment, Result};
use crate::cache::local::CacheEntry;
use crate::workspace::{BuildArguments, CacheConfiguration, Operation, Script};

/// It outlives its request for as long as a run that it started serves others.
pub struct Order {
    pub caller: Rc<Caller>,
    pub build: BuildArguments,
    pub reading: Rc<Reading>,
    /// What its scripts have in common, once the first of them starts.
    pub environment: OnceCell<Environment>,
}

impl Order {
    pub fn name(&self, step: usize) -> &Rc<str> {
        &self.reading.blueprint.parts[step].name
    }

    /// Also makes the step's folder for `--node-diagnostic-dir`, which some releases of Node.js expect to exist.
    pub fn prepare_script(&self, step: usize) -> Result<Script> {
        let (blueprint, Caller { environment, cwd, .. }) = (&self.reading.blueprint, &*self.caller);
        let (operation, project) = (blueprint.operation(step), blueprint.project(step));
        let shared = self
            .environment
            .get_or_init(|| Operation::shared_environment(&blueprint.repository, environment, cwd));
        let mut script = operation.script(&blueprint.repository, project, shared);
        if let Some(mut folder) = self.build.diagnostics_folder(cwd) {
            folder.extend([&project.name, &operation.log_id]);
            fs::create_dir_all(&folder).context(|| format!("Cannot create {}", folder.display()))?;
            script.direct_node_diagnostics_to(&folder);
        }
        Ok(script)
    }

    pub fn cache(&self) -> Option<&CacheConfiguration> {
        if let Strategy::Cache(cache, _) = &self.reading.terms.strategy {
            Some(cache)
        } else {
            None
        }
    }

    /// The step's outputs and logs, as the entry `id`.
    pub fn cache_entry(&self, step: usize, id: String) -> Option<CacheEntry> {
        let operation = self.reading.blueprint.operation(step);
        Some(CacheEntry {
            cache_folder: self.cache()?.folder.clone(),
            id,
            project_folder: self.reading.blueprint.project_folder(step),
            output_folders: operation.settings.output_folders().to_vec(),
            log_id: operation.log_id.clone(),
            log_base: operation.log_base.clone(),
            environment: self.caller.environment.clone(),
            umask: self.caller.umask,
        })
    }

    pub fn may_write(&self, step: usize) -> bool {
        self.cache().is_some_and(|cache| cache.write_allowed)
            && !self.build.watch
            && !self.reading.blueprint.parts[step].is_above_unselected
    }

    pub fn may_save(&self, step: usize) -> bool {
        self.may_write(step) && self.reading.blueprint.operation(step).cacheable
    }

    /// Whether Rush would reuse a run of the step that wrote to stderr.
    pub fn reuses_warnings(&self, step: usize) -> bool {
        let blueprint = &self.reading.blueprint;
        let experiments = &blueprint.repository.experiments;
        blueprint.operation(step).allow_warnings
            && match self.reading.terms.strategy {
                Strategy::Cache(..) => experiments.build_cache_with_allow_warnings_in_successful_build,
                _ => experiments.build_skip_with_allow_warnings_in_successful_build,
            }
    }
}
