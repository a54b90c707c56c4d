//! Which caches the steps of a build may use, and under which keys.

use std::path::Path;

use super::build_context::BuildContext;
use super::hash_parameters::IncrementalStrategy;
use crate::base::Digest;
use crate::cache::eviction::LocalCaches;
use crate::cache::learned::LearnedEntry;
use crate::cache::local::{self, ArchiveSharing, ArchiveSource, CacheEntry};
use crate::cache::{EntryFormat, ObservedKey, SharedCache};
use crate::engine::{Fingerprint, ReuseStrategy};
use crate::store::files;
use crate::workspace::{CacheConfiguration, LearnedCacheConfiguration};

impl BuildContext {
    /// `None` with the build cache off.
    pub fn cache(&self) -> Option<&CacheConfiguration> {
        match &self.hashed.parameters.strategy {
            IncrementalStrategy::Cache(cache, _) => Some(cache),
            IncrementalStrategy::AlwaysRun | IncrementalStrategy::SkipFiles => None,
        }
    }

    /// Whether the cache is on, but Rush would give the entries other ids than we do.
    pub fn has_private_cache_ids(&self) -> bool {
        matches!(&self.hashed.parameters.strategy, IncrementalStrategy::Cache(_, version) if !version.is_shared())
    }

    /// `None` for a step that does not use the cache.
    pub fn cache_id_if_cacheable(&self, step: usize) -> Option<String> {
        if self.plan().steps[step].reuse == ReuseStrategy::Cache {
            self.hashed.cache_id(step)
        } else {
            None
        }
    }

    /// The step's outputs and logs, as the entry `id`.
    pub fn cache_entry(&self, step: usize, id: String) -> Option<CacheEntry> {
        let operation = self.graph().operation(step);
        let cache = self.cache()?;
        Some(CacheEntry {
            cache_folder: cache.folder.clone(),
            id,
            project_folder: self.graph().project_folder(step),
            output_folders: operation.settings.output_folders().to_vec(),
            log_id: operation.log_id.clone(),
            log_base: operation.log_base.clone(),
            environment: self.environment().clone(),
            umask: self.umask(),
            observation: None,
            sharing: self.writable_shared_cache().map(|shared| ArchiveSharing {
                shared: shared.clone(),
                has_remote_cache: cache.is_remote(),
                observed_key: None,
            }),
        })
    }

    /// Whether the build may make entries at all.
    pub fn is_cache_writable(&self) -> bool {
        self.cache().is_some_and(|cache| cache.write_allowed) && !self.arguments().watch
    }

    /// Whether the build may make an entry for the step. A cobuild can want one even if the step is not cacheable.
    pub fn may_write_cache(&self, step: usize) -> bool {
        self.is_cache_writable() && !self.graph().operation_infos[step].depends_on_unselected
    }

    /// Whether Rush would reuse a run of the step that wrote to stderr.
    pub fn keeps_warnings(&self, step: usize) -> bool {
        let experiments = &self.graph().repository.experiments;
        let is_enabled = if self.cache().is_some() {
            experiments.build_cache_with_allow_warnings_in_successful_build
        } else {
            experiments.build_skip_with_allow_warnings_in_successful_build
        };
        is_enabled && self.graph().operation(step).allow_warnings
    }

    /// Where on this machine Rush's entry `id` is.
    pub fn find_archive(&self, id: &str) -> Option<ArchiveSource> {
        let folder = &self.cache()?.folder;
        if local::contains(folder, id) {
            return Some(ArchiveSource::BuildCache);
        }
        let archive = self.shared_cache.as_ref()?.find_archive(folder, id)?;
        Some(ArchiveSource::OtherWorktree(archive))
    }

    fn writable_shared_cache(&self) -> Option<&SharedCache> {
        self.shared_cache.as_ref().filter(|shared| shared.is_writable())
    }

    pub fn local_caches(&self) -> Option<LocalCaches> {
        let repository = &self.graph().repository;
        let build_cache = match self.cache() {
            Some(cache) => cache.folder.clone(),
            None => CacheConfiguration::default_folder(repository, self.environment()),
        };
        Some(LocalCaches {
            shared: self.shared_cache.clone()?,
            build_cache,
            megabytes_max: repository.settings.cache_megabytes_max,
        })
    }

    /// `None` for a step that does not use the cache of learned outputs.
    fn learned_cache(&self, step: usize) -> Option<&LearnedCacheConfiguration> {
        let graph = self.graph();
        if self.plan().steps[step].reuse != ReuseStrategy::SkipFile || graph.operation(step).is_cache_disabled {
            return None;
        }
        let load = || LearnedCacheConfiguration::load(&graph.repository, self.environment());
        let configuration = self.learned_cache.get_or_init(load).as_ref()?;
        if configuration.is_hotlinked(&graph.project(step).subspace) {
            return None;
        }
        Some(configuration)
    }

    /// Whether a run of the step that took this long is worth an entry of learned outputs.
    pub fn is_worth_learned_entry(&self, step: usize, duration_ms: u32) -> bool {
        self.learned_cache(step)
            .is_some_and(|cache| duration_ms >= cache.duration_ms_min)
    }

    /// Whether the build may make such an entry. Rush's conditions for its own apply.
    pub fn may_write_learned_entry(&self, step: usize, duration_ms: u32) -> bool {
        self.is_worth_learned_entry(step, duration_ms)
            && self.learned_cache(step).is_some_and(|cache| cache.write_allowed)
            && !self.arguments().watch
            && !self.graph().operation_infos[step].depends_on_unselected
            && self.writable_shared_cache().is_some()
    }

    /// `None` for a step that has no entries by observation. `unobserved_inputs` is the engine's.
    pub fn observed_key(&self, step: usize, unobserved_inputs: Fingerprint) -> Option<ObservedKey> {
        if !self.observes() {
            return None;
        }
        let shared = self.shared_cache.clone()?;
        let project_folder = self.graph().project_folder(step);
        let project = project_folder.strip_prefix(&shared.checkout).ok()?;
        let format = self.entry_format(step, project)?;

        let mut unobserved_inputs = unobserved_inputs.0.to_le_bytes().to_vec();
        if let Some(cache) = self.learned_cache(step) {
            unobserved_inputs.extend(cache.node.as_ref());
            // Such an entry gives each file the very mode that it had.
            unobserved_inputs.extend(self.umask().bits().to_le_bytes());
        }
        let log_id = &self.graph().operation(step).log_id;
        Some(ObservedKey {
            shared,
            operation: Digest::of_parts([project.as_os_str().as_encoded_bytes(), log_id.as_bytes()]),
            unobserved_inputs: Digest::of(unobserved_inputs),
            own_inputs: Digest::of(self.plan().steps[step].inputs.0.to_le_bytes()),
            format,
        })
    }

    /// `project` is the step's, within the checkout.
    fn entry_format(&self, step: usize, project: &Path) -> Option<EntryFormat> {
        if self.plan().steps[step].reuse != ReuseStrategy::Cache {
            return self.learned_cache(step).map(|_| EntryFormat::Learned);
        }
        let operation = self.graph().operation(step);
        let project_name = &self.graph().project(step).name;
        let output_folders = operation.settings.output_folders().iter();
        Some(EntryFormat::Archive {
            id_pattern: self
                .cache()?
                .entry_name(ObservedKey::HASH_TOKEN, project_name, &operation.phase_name),
            output_folders: output_folders
                .filter_map(|folder| Some(project.join(files::inner_path(folder)?)))
                .collect(),
        })
    }

    pub fn learned_entry(&self, step: usize, key: ObservedKey) -> LearnedEntry {
        let operation = self.graph().operation(step);
        LearnedEntry {
            key,
            project_folder: self.graph().project_folder(step),
            log_id: operation.log_id.clone(),
            log_base: operation.log_base.clone(),
            umask: self.umask(),
        }
    }
}
